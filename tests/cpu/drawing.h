// Seeded choices, operands and devices for the tests of the CPU back end.
#pragma once

#include "base/device.h"
#include "base/pool.h"
#include "tests/support/dice.h"

#ifdef __SANITIZE_ADDRESS__
#define TEST_DRAWS(count) ((count) / 5)
#else
#define TEST_DRAWS(count) (count)
#endif

extern test_dice test_cpu_dice;

// In [0, count).
int64_t test_draw(int64_t count);
#define TEST_ANY(...) TEST_PICK(&test_cpu_dice, __VA_ARGS__)

// Values in [-0.4, 0.6), from malloc with no slack, so that the sanitizers see any stray access.
cd_view test_random_view(cd_type type, const cd_box *box);

// Caps CONVDIST_ISA at a random level, and opens the CPU.
cd_device *test_open_any_cpu(int threads);
