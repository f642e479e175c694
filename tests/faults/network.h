// A network of the test's own, in which nothing outside can be reached or disturbed.
#pragma once

#include "tests/support/process.h"

enum { TEST_SKIPPED = 77 };

// Moves this process to a new host of this name, with a loopback interface alone. False, with the
// reason printed, without the right to do that or without one of the programs, which end with NULL.
bool test_become_host(const char *name, const char *const *programs);

// Runs a shell command, which must succeed, and gives what it printed.
const char *test_shell(const char *script);
