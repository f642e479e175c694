#include "engine/io/order.h"

#include <math.h>

#include "base/random.h"

enum { FEISTEL_ROUNDS = 8, LEAST_HALF_BITS = 3 };

// A Feistel network over a power of four, applied until it lands inside the range.
int64_t cd_permute(uint64_t key, int64_t count, int64_t position) {
    int half_bits = LEAST_HALF_BITS;
    while (half_bits < 31 && INT64_C(1) << 2 * half_bits < count)
        half_bits++;
    uint64_t mask = (UINT64_C(1) << half_bits) - 1;
    uint64_t value = (uint64_t)position;
    do {
        uint64_t left = value >> half_bits;
        uint64_t right = value & mask;
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round++) {
            uint64_t mixed = (left + cd_random_mix(key, right * FEISTEL_ROUNDS + round)) & mask;
            left = right;
            right = mixed;
        }
        value = left << half_bits | right;
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

cd_subset cd_subset_create(cd_part part, int64_t samples, double fraction, uint64_t seed) {
    int64_t held = cd_min(cd_max(llround(fraction * (double)samples), 1), samples - 1);
    return (cd_subset){.part = part,
                       .samples = samples,
                       .held = fraction > 0 && part != CD_PART_ALL ? held : 0,
                       .key = cd_random_mix(seed, CD_STREAM_HOLDOUT)};
}

__extension__ typedef __int128 wide;

static int64_t run_start(const cd_subset *subset, int64_t run) {
    return (int64_t)((wide)run * subset->samples / subset->held);
}

static int64_t held_sample(const cd_subset *subset, int64_t run) {
    uint64_t length = (uint64_t)(run_start(subset, run + 1) - run_start(subset, run));
    return run_start(subset, run) + (int64_t)(cd_random_mix(subset->key, (uint64_t)run) % length);
}

int64_t cd_subset_before(const cd_subset *subset, int64_t sample) {
    int64_t held = subset->held;
    if (held && sample < subset->samples) {
        int64_t run = (int64_t)((((wide)sample + 1) * held - 1) / subset->samples);
        held = run + (held_sample(subset, run) < sample);
    }
    return subset->part == CD_PART_HELD_OUT ? held : sample - held;
}

int64_t cd_subset_member(const cd_subset *subset, int64_t index) {
    if (!subset->held)
        return index;
    if (subset->part == CD_PART_HELD_OUT)
        return held_sample(subset, index);
    // Run r has floor(r * kept / held) kept samples before it.
    int64_t run =
        (int64_t)((((wide)index + 1) * subset->held - 1) / (subset->samples - subset->held));
    return index + run + (held_sample(subset, run) <= index + run);
}

int cd_search(const int64_t *numbers, int count, int64_t value) {
    int low = 0;
    for (int high = count; high - low > 1;) {
        int middle = low + (high - low) / 2;
        if (numbers[middle] <= value)
            low = middle;
        else
            high = middle;
    }
    return low;
}
