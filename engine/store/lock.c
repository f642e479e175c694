#include "engine/store/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// The file has three lines: the owner in words; its kernel's and process table's identity with its
// process number; and the count of its heartbeats.
enum { NOTE_BYTES = 512, SILENCE_SECONDS = 5, LOOKS_PER_SECOND = 10 };

struct cd_lock {
    char folder[PATH_MAX], path[PATH_MAX + 8];
    char place[128];        // where our process number has its meaning
    char owner[NOTE_BYTES]; // our first two lines
    int descriptor;
    bool flocked;
    pthread_t heart;
    sem_t released;
};

// Opens the file afresh, which is what makes a network file system show others' writes.
static void read_text(const char *path, char *text, size_t bytes) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = descriptor < 0 ? 0 : read(descriptor, text, bytes - 1);
    text[count > 0 ? count : 0] = '\0';
    if (descriptor >= 0)
        close(descriptor);
}

static bool write_note(const cd_lock *lock, long long beats) {
    int descriptor = open(lock->path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    if (descriptor < 0)
        return false;
    int length = dprintf(descriptor, "%s%lld\n", lock->owner, beats);
    bool written = length > 0 && (beats > 0 || ftruncate(descriptor, length) == 0);
    return close(descriptor) == 0 && written;
}

static void describe_self(cd_lock *lock) {
    char host[HOST_NAME_MAX + 1] = "", boot[40], job[96] = "", since[32];
    gethostname(host, sizeof host - 1);
    read_text("/proc/sys/kernel/random/boot_id", boot, sizeof boot);
    struct stat table = {0};
    stat("/proc/self/ns/pid", &table);
    snprintf(lock->place, sizeof lock->place, "\n%.36s %llu %.40s ", boot,
             (unsigned long long)table.st_ino, host);
    const char *array = getenv("SLURM_ARRAY_JOB_ID"), *task = getenv("SLURM_ARRAY_TASK_ID");
    const char *single = getenv("SLURM_JOB_ID");
    if (array && task)
        snprintf(job, sizeof job, ", Slurm job %.20s_%.20s", array, task);
    else if (single)
        snprintf(job, sizeof job, ", Slurm job %.20s", single);
    struct tm now;
    strftime(since, sizeof since, "%F %T", localtime_r(&(time_t){time(NULL)}, &now));
    snprintf(lock->owner, sizeof lock->owner, "process %d on %s%s, since %s%s%d\n", (int)getpid(),
             host, job, since, lock->place, (int)getpid());
}

static cd_status refuse(const cd_lock *lock, cd_status status, const char *note) {
    return CD_FAIL(status, "%s is in use by another run (%.*s): give each run its own `output`",
                   lock->folder, note[0] ? (int)strcspn(note, "\n") : NOTE_BYTES,
                   note[0] ? note : "which is just starting");
}

static bool owner_lives(const cd_lock *lock, const char *note) {
    const char *here = strstr(note, lock->place);
    if (!note[0] || (here && lock->flocked))
        return false;
    if (here && kill((pid_t)strtol(here + strlen(lock->place), NULL, 10), 0) != 0 && errno == ESRCH)
        return false;
    for (int look = 0; look < SILENCE_SECONDS * LOOKS_PER_SECOND; look++) {
        usleep(1000000 / LOOKS_PER_SECOND);
        char later[NOTE_BYTES];
        read_text(lock->path, later, sizeof later);
        if (strcmp(later, note) != 0)
            return later[0] != '\0';
    }
    return false;
}

// Opens the file and takes the flock, if there are flocks. An owner that has just been killed may
// take a moment to let go, and one that has just started, to sign.
static cd_status open_locked(cd_lock *lock) {
    for (int attempt = 0; attempt < LOOKS_PER_SECOND; attempt++) {
        lock->descriptor = open(lock->path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (lock->descriptor < 0)
            return CD_FAIL(CD_BAD_INPUT, "cannot write in %s: %s", lock->folder, strerror(errno));
        lock->flocked = flock(lock->descriptor, LOCK_EX | LOCK_NB) == 0;
        struct stat held, named;
        if ((lock->flocked || errno != EWOULDBLOCK) && fstat(lock->descriptor, &held) == 0 &&
            stat(lock->path, &named) == 0 && held.st_ino == named.st_ino)
            return CD_OK;
        close(lock->descriptor);
        lock->descriptor = -1;
        usleep(200000 / LOOKS_PER_SECOND);
    }
    char note[NOTE_BYTES];
    read_text(lock->path, note, sizeof note);
    return refuse(lock, CD_BAD_INPUT, note);
}

static cd_status check_as(const cd_lock *lock, cd_status status) {
    char note[NOTE_BYTES];
    read_text(lock->path, note, sizeof note);
    if (note[0] && strncmp(note, lock->owner, strlen(lock->owner)) != 0)
        return refuse(lock, status, note);
    return CD_OK;
}

cd_status cd_lock_check(const cd_lock *lock) {
    return check_as(lock, CD_FAILED);
}

static void *beat(void *context) {
    cd_lock *lock = context;
    for (long long beats = 1;; beats++) {
        struct timespec next;
        clock_gettime(CLOCK_MONOTONIC, &next);
        next.tv_sec++;
        if (sem_clockwait(&lock->released, CLOCK_MONOTONIC, &next) == 0 ||
            cd_lock_check(lock) != CD_OK)
            return NULL;
        write_note(lock, beats);
    }
}

static cd_status claim(cd_lock *lock) {
    CD_TRY(open_locked(lock));
    char note[NOTE_BYTES];
    read_text(lock->path, note, sizeof note);
    if (owner_lives(lock, note))
        return refuse(lock, CD_BAD_INPUT, note);
    if (!write_note(lock, 0))
        return CD_FAIL(CD_FAILED, "cannot write in %s: %s", lock->folder, strerror(errno));
    // Of two runs that start together with no flock between them, the later to sign wins.
    if (!lock->flocked)
        usleep(1000000 / LOOKS_PER_SECOND);
    CD_TRY(check_as(lock, CD_BAD_INPUT));
    sem_init(&lock->released, 0, 0);
    int cause = pthread_create(&lock->heart, NULL, beat, lock);
    return cause ? CD_FAIL(CD_FAILED, "cannot start a thread: %s", strerror(cause)) : CD_OK;
}

static void discard(cd_lock *lock) {
    if (lock->descriptor >= 0)
        close(lock->descriptor);
    free(lock);
}

cd_status cd_lock_take(const char *folder, cd_lock **lock) {
    cd_lock *taken = calloc(1, sizeof *taken);
    if (!taken)
        return CD_FAIL(CD_FAILED, "out of memory");
    snprintf(taken->folder, sizeof taken->folder, "%s", folder);
    snprintf(taken->path, sizeof taken->path, "%s/.lock", taken->folder);
    describe_self(taken);
    cd_status status = claim(taken);
    if (status == CD_OK)
        *lock = taken;
    else
        discard(taken);
    return status;
}

void cd_lock_release(cd_lock *lock) {
    if (!lock)
        return;
    sem_post(&lock->released);
    pthread_join(lock->heart, NULL);
    sem_destroy(&lock->released);
    char note[NOTE_BYTES];
    read_text(lock->path, note, sizeof note);
    if (strncmp(note, lock->owner, strlen(lock->owner)) == 0)
        unlink(lock->path);
    discard(lock);
}
