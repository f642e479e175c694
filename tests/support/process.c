#include "tests/support/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/number.h"

// For a test that is run without ctest too. The caller's own values win.
static const char *const defaults[] = {CD_MPI_SETTINGS, "OMPI_MCA_odls_base_sigkill_timeout=0"};

void test_sleep(double seconds) {
    usleep((useconds_t)(seconds * 1e6));
}

typedef struct {
    const char **items;
    int count;
} word_list;

static void append(word_list *list, const char *const *words) {
    for (; words && *words; words++)
        *CD_PUSH(test_pool(), list->items, list->count) = *words;
}

__attribute__((noreturn)) static void become(const test_command *command, const char *name,
                                             const char **words) {
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    for (int i = 0; i < CD_COUNT(defaults); i++) {
        int length = (int)strcspn(defaults[i], "=");
        setenv(test_format("%.*s", length, defaults[i]), defaults[i] + length + 1, 0);
    }
    if (command->ranks > 0)
        putenv(TEST_IGNORE_LEAKS);
    for (const char *const *entry = command->environment; entry && *entry; entry++)
        putenv((char *)*entry);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(open(test_format("%s/out", name), O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
    dup2(open(test_format("%s/err", name), O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    execvp(words[0], (char *const *)words);
    perror(words[0]);
    _exit(127);
}

test_process test_start(const test_command *command) {
    assert_in_range(command->ranks, 0, TEST_RANKS);
    char *name = mkdtemp(test_format("%s/convdist-process-XXXXXX", P_tmpdir));
    assert_non_null(name);
    test_write_string(test_format("%s/out", name), "");
    test_write_string(test_format("%s/err", name), "");
    word_list words = {0};
    if (command->ranks > 0) {
        append(&words, TEST_WORDS("mpirun", "-np", test_format("%d", command->ranks)));
        append(&words, command->launcher);
    }
    const char *measure = CD_BINARY_DIR "/tests/measure";
    const char *program = command->program ? command->program : CD_BINARY_DIR "/convdist";
    append(&words, TEST_WORDS(measure, name, program));
    append(&words, command->arguments);
    *CD_PUSH(test_pool(), words.items, words.count) = NULL;
    test_process process = {
        .name = name,
        .ranks = (int)cd_max(command->ranks, 1),
        .started_seconds = cd_clock_seconds(),
        .timeout_seconds = command->timeout_seconds > 0 ? command->timeout_seconds : 400,
        .pid = fork(),
    };
    if (process.pid == 0)
        become(command, name, words.items);
    assert_true(process.pid > 0);
    return process;
}

bool test_running(const test_process *process) {
    siginfo_t info = {0};
    waitid(P_PID, (id_t)process->pid, &info, WEXITED | WNOHANG | WNOWAIT);
    return info.si_pid == 0;
}

// mpirun gives each rank a process group of its own, but all stay in its session.
void test_kill(const test_process *process) {
    kill(process->pid, SIGKILL);
    DIR *all = opendir("/proc");
    for (const struct dirent *entry; all && (entry = readdir(all));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && getsid(pid) == process->pid)
            kill(pid, SIGKILL);
    }
    if (all)
        closedir(all);
}

static const char *printed(const test_process *process, const char *stream) {
    return test_read_file(test_format("%s/%s", process->name, stream), NULL);
}

static void pause_briefly(const test_process *process) {
    if (cd_clock_seconds() - process->started_seconds > process->timeout_seconds) {
        test_kill(process);
        waitpid(process->pid, NULL, 0);
        fail_msg("still running after %g s:\n%s", process->timeout_seconds,
                 printed(process, "err"));
    }
    test_sleep(0.003);
}

void test_await(const test_process *process, const char *path, const char *text) {
    for (;;) {
        bool running = test_running(process);
        if (test_exists(path) && strstr(test_read_file(path, NULL), text))
            return;
        if (!running)
            fail_msg("ended before %s held \"%s\":\n%s", path, text, printed(process, "err"));
        pause_briefly(process);
    }
}

pid_t test_rank_pid(const test_process *process, int rank) {
    const char *path = test_format("%s/pid.%d", process->name, rank);
    test_await(process, path, "\n");
    return (pid_t)strtol(test_read_file(path, NULL), NULL, 10);
}

static void *pool_allocate(size_t bytes) {
    return cd_pool_allocate(test_pool(), bytes, 1);
}

static void pool_keep(void *data) {
    (void)data;
}

// The value lives in the test's pool, so it is never given to json_decref.
static json_t *parse(const char *text, size_t bytes) {
    json_set_alloc_funcs(pool_allocate, pool_keep);
    json_t *value = json_loadb(text, bytes, 0, NULL);
    json_set_alloc_funcs(malloc, free);
    return value;
}

test_outcome test_finish(const test_process *process) {
    while (test_running(process))
        pause_briefly(process);
    test_kill(process);
    int status = 0;
    assert_int_equal(waitpid(process->pid, &status, 0), process->pid);
    test_outcome outcome = {
        .status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
        .out = printed(process, "out"),
        .err = printed(process, "err"),
    };
    outcome.json = parse(outcome.out, strlen(outcome.out));
    for (int rank = 0; rank < process->ranks; rank++) {
        const char *path = test_format("%s/peak.%d", process->name, rank);
        if (test_exists(path))
            outcome.rank_peak_bytes[rank] = strtoll(test_read_file(path, NULL), NULL, 10);
        outcome.peak_bytes = cd_max(outcome.peak_bytes, outcome.rank_peak_bytes[rank]);
    }
    test_remove(process->name);
    return outcome;
}

test_outcome test_run(const test_command *command) {
    test_process process = test_start(command);
    return test_finish(&process);
}

test_outcome test_expect(int status, test_outcome outcome) {
    if (outcome.status != status) {
        fprintf(stderr, "%s%s", outcome.out, outcome.err);
        fail_msg("status %d, not %d", outcome.status, status);
    }
    return outcome;
}

double test_number(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    if (!json_is_number(value))
        fail_msg("no number \"%s\" in the JSON", key);
    return json_number_value(value);
}

json_t *test_read_json_lines(const char *path) {
    char *text = test_format("[%s]", test_read_file(path, NULL));
    for (char *end = strchr(text, '\n'); end; end = strchr(end + 1, '\n'))
        *end = end[1] == ']' ? ' ' : ',';
    json_t *lines = parse(text, strlen(text));
    if (!lines)
        fail_msg("%s is not one JSON value a line", path);
    return lines;
}

bool test_has_program(const char *name) {
    test_command find = {.program = "sh", .arguments = TEST_WORDS("-c", "command -v \"$0\"", name)};
    return test_run(&find).status == 0;
}
