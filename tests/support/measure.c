// measure FOLDER PROGRAM [ARGUMENT...]: runs one rank, and leaves its process number in
// FOLDER/pid.RANK and its peak resident bytes in FOLDER/peak.RANK.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void note(const char *folder, const char *kind, long long number) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.%s", folder, kind, rank ? rank : "0");
    FILE *file = fopen(path, "w");
    if (file) {
        fprintf(file, "%lld\n", number);
        fclose(file);
    }
}

int main(int count, char **arguments) {
    if (count < 3)
        return 125;
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execvp(arguments[2], arguments + 2);
        perror(arguments[2]);
        _exit(127);
    }
    // A launcher signals the whole process group, so the program gets these by itself.
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGUSR1, SIG_IGN);
    note(arguments[1], "pid", child);
    int status = 0;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) != child)
        return 125;
    note(arguments[1], "peak", usage.ru_maxrss * 1024LL);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
