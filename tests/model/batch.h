// Many commands in one launch, since starting MPI takes longer than a small job does. A fault is
// printed and counted, so that one run shows all of them.
#pragma once

#include "tests/support/array.h"
#include "tests/support/process.h"

// Starts as {0}.
typedef struct {
    int count, faults;
    const char ***commands;
    json_t *summaries;
} test_batch;

// Gives the command's number. The words end at the first NULL.
int test_batch_add(test_batch *batch, const char *const *words);
#define TEST_ADD(batch, ...) test_batch_add(batch, TEST_WORDS(__VA_ARGS__))

// 0 ranks for no launcher.
void test_batch_run(test_batch *batch, int ranks);

// What a command would have printed under --json, its exit status, and its message or "".
const json_t *test_batch_summary(const test_batch *batch, int command);
int test_batch_status(const test_batch *batch, int command);
const char *test_batch_error(const test_batch *batch, int command);

void test_batch_fault(test_batch *batch, int command, const char *text);

// Each counts a fault unless what it says holds.
bool test_batch_succeeded(test_batch *batch, int command);
void test_batch_refused(test_batch *batch, int command, const char *part); // status 2, saying that
void test_batch_agrees(test_batch *batch, int command, test_array actual, test_array expected);

// Fails the test if there were faults, or no commands.
void test_batch_conclude(const test_batch *batch);
