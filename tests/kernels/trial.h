// One operation tried on a device and on the reference, from the same bytes. Outputs start as NaN
// and must agree; every other byte, the guards around each operand included, must stay as it was.
#pragma once

#include "base/device.h"
#include "base/pool.h"
#include "tests/support/dice.h"

// ---- Seeded draws.

// CONVDIST_TEST_SEED, or a fixed number. It is printed the first time.
uint64_t test_seed(void);

test_dice test_dice_for(const char *purpose, int number);

// A box of these extents at some origin, and any of the three types.
cd_box test_draw_box(test_dice *dice, const int64_t extent[CD_AXES]);
cd_type test_draw_type(test_dice *dice);

// ---- Trials.

typedef enum {
    TEST_OUTPUT,   // NaN
    TEST_UNIFORM,  // in [-1, 1)
    TEST_POSITIVE, // in [0.5, 1.5)
    TEST_INTEGERS, // from 0 to below `count`, so there are ties
    TEST_SPECIAL,  // small integers of both signs, infinities and NaN
} test_values;

typedef struct {
    cd_box box;
    cd_type type;
    test_values values;
    int count;
    bool strided;    // a part of a larger buffer
    bool misaligned; // one element past an aligned address
    bool updated;    // has values, and is written too
    int same_as;     // 1 + an earlier operand whose memory this one is, or 0
} test_operand;

typedef enum { TEST_CALL, TEST_COPY, TEST_FILL } test_operation;

typedef struct {
    const char *name;
    int number;
    test_operation operation;
    cd_kernel kernel;
    cd_box domain;
    cd_combine combine; // a copy's operands are `to` and `from`
    double value;
    test_operand operand[CD_OPERANDS];
    int64_t workspace_bytes;
    // An output may be off by tolerance * (its size + scale), and one rounding to its type.
    double tolerance, scale;
} test_trial;

void test_try(cd_device *device, const test_trial *trial);
