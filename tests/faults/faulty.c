// A file system that fails, to be preloaded. FAULT is "CALL ERROR COUNT RANK PART": on that rank,
// the COUNT-th such call on a path that holds PART, and all later ones, fail with the error number.
// An error of 0 kills the process instead, and a negative one raises that signal and lets the
// call go on. The calls are pread, pwrite, fsync, rename and flock.
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool strikes(const char *call, int descriptor, const char *path) {
    static atomic_long calls;
    const char *fault = getenv("FAULT"), *own_rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!fault || strncmp(fault, call, strlen(call)) != 0)
        return false;
    char *rest = NULL, link[64], target[PATH_MAX] = "";
    long error = strtol(fault + strlen(call), &rest, 10);
    long count = strtol(rest, &rest, 10);
    long rank = strtol(rest, &rest, 10);
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (!path && readlink(link, target, sizeof target - 1) < 0)
        return false;
    if (rank != strtol(own_rank ? own_rank : "0", NULL, 10) ||
        !strstr(path ? path : target, rest + 1) || ++calls < count)
        return false;
    if (error <= 0) {
        raise(error == 0 ? SIGKILL : (int)-error);
        return false;
    }
    errno = (int)error;
    return true;
}

// Each takes the place of the C library's function of the name in quotes.
ssize_t faulty_pread(int file, void *data, size_t bytes, off_t offset) __asm__("pread");
ssize_t faulty_pread64(int file, void *data, size_t bytes, off_t offset) __asm__("pread64");
ssize_t faulty_pwrite(int file, const void *data, size_t bytes, off_t offset) __asm__("pwrite");
ssize_t faulty_pwrite64(int file, const void *data, size_t bytes, off_t offset) __asm__("pwrite64");
int faulty_fsync(int file) __asm__("fsync");
int faulty_rename(const char *from, const char *to) __asm__("rename");
int faulty_flock(int file, int operation) __asm__("flock");

#define NEXT(function, name) ((__typeof__(&(function)))dlsym(RTLD_NEXT, name))

ssize_t faulty_pread(int file, void *data, size_t bytes, off_t offset) {
    return strikes("pread", file, NULL) ? -1
                                        : NEXT(faulty_pread, "pread")(file, data, bytes, offset);
}

ssize_t faulty_pread64(int file, void *data, size_t bytes, off_t offset) {
    return faulty_pread(file, data, bytes, offset);
}

ssize_t faulty_pwrite(int file, const void *data, size_t bytes, off_t offset) {
    return strikes("pwrite", file, NULL) ? -1
                                         : NEXT(faulty_pwrite, "pwrite")(file, data, bytes, offset);
}

ssize_t faulty_pwrite64(int file, const void *data, size_t bytes, off_t offset) {
    return faulty_pwrite(file, data, bytes, offset);
}

int faulty_fsync(int file) {
    return strikes("fsync", file, NULL) ? -1 : NEXT(faulty_fsync, "fsync")(file);
}

int faulty_rename(const char *from, const char *to) {
    return strikes("rename", -1, to) ? -1 : NEXT(faulty_rename, "rename")(from, to);
}

int faulty_flock(int file, int operation) {
    return strikes("flock", file, NULL) ? -1 : NEXT(faulty_flock, "flock")(file, operation);
}
