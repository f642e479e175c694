// Seeded choices: the same key gives the same rolls on every machine.
#pragma once

#include <math.h>

#include "base/random.h"

typedef struct {
    uint64_t key, count;
} test_dice;

// Both ends are included.
static inline int64_t test_roll(test_dice *dice, int64_t least, int64_t most) {
    return least +
           (int64_t)(cd_random_mix(dice->key, dice->count++) % (uint64_t)(most - least + 1));
}

// Evenly in the logarithm.
static inline double test_roll_ratio(test_dice *dice, double least, double most) {
    return least * pow(most / least, cd_random_uniform(dice->key, dice->count++));
}

#define TEST_PICK(dice, ...)                                                                       \
    ((const int64_t[]){__VA_ARGS__}[test_roll(                                                     \
        dice, 0, (int64_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)) - 1)])
