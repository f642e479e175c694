// Runs convdist, or any program, alone or under mpirun, and watches it from outside.
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "tests/support/folder.h"

enum { TEST_RANKS = 64 };

// For a process that starts MPI, as every one under a launcher does. Open MPI leaks from modules
// that it has unloaded, which no suppression can name.
#define TEST_IGNORE_LEAKS "LSAN_OPTIONS=detect_leaks=0"

// What it points to lasts until the test's folder is left.
typedef struct {
    int status;         // the exit status, or 128 and the signal's number
    const char *out;    // standard output
    const char *err;    // standard error
    json_t *json;       // standard output parsed, or NULL if it is not one JSON value
    int64_t peak_bytes; // the largest of `rank_peak_bytes`
    int64_t rank_peak_bytes[TEST_RANKS]; // resident, by the kernel's count; 0 for a rank killed
} test_outcome;

// Lists end with NULL; TEST_WORDS makes one.
typedef struct {
    const char *program;            // NULL for convdist; else a path, or a name on PATH
    const char *const *arguments;   // may be NULL, as may the other lists
    int ranks;                      // 0 for no launcher
    const char *const *launcher;    // more options for mpirun
    const char *const *environment; // "NAME=value"
    double timeout_seconds;         // 0 for 400; past it all is killed, and the test fails
} test_command;

#define TEST_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

test_outcome test_run(const test_command *command);

// CONVDIST(3, "train", "job.yaml", "--json")
#define CONVDIST(rank_count, ...)                                                                  \
    test_run(&(test_command){.ranks = (rank_count), .arguments = TEST_WORDS(__VA_ARGS__)})

// Gives the outcome back; shows standard error if the status is another.
test_outcome test_expect(int status, test_outcome outcome);

// A number of a JSON object; fails the test if there is none.
double test_number(const json_t *object, const char *key);

// One JSON value for each line of a file, as an array.
json_t *test_read_json_lines(const char *path);

// ---- For tests that act on a program while it runs.

typedef struct {
    pid_t pid;        // of the launcher, if there is one; it leads a session of its own
    const char *name; // of the folder that holds what the program prints
    int ranks;
    double started_seconds, timeout_seconds;
} test_process;

test_process test_start(const test_command *command);
test_outcome test_finish(const test_process *process);

bool test_running(const test_process *process);

// Waits until the file holds the text; fails if the program ends first, or its time is up.
void test_await(const test_process *process, const char *path, const char *text);

// The process of one rank, once it has started.
pid_t test_rank_pid(const test_process *process, int rank);

// SIGKILL to the launcher and all ranks. test_finish is still to be called.
void test_kill(const test_process *process);

void test_sleep(double seconds);

// Whether a program of this name is on PATH.
bool test_has_program(const char *name);
