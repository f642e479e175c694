// A job of a few layers, on arrays that the test has made.
#pragma once

#include "tests/support/array.h"

// set.h5. The arrays are named "x" and "y".
void test_write_pairs(test_array inputs, test_array targets);

// job.yaml, on set.h5. `rest` is more lines of it.
void test_write_job(const char *layers, const char *rest);
