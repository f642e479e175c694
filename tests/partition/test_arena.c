#include "base/random.h"
#include "partition/arena.h"
#include "tests/testing.h"

enum { BLOCKS = 200, BASE = 1000 };

static void blocks_alive_together_never_overlap(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        cd_block blocks[BLOCKS];
        int64_t offsets[BLOCKS], chunk_bytes = cd_arena_chunk_bytes(seed % 2 ? 6000 : INT64_MAX);
        for (int i = 0; i < BLOCKS; i++) {
            uint64_t bits = cd_random_mix(seed, (uint64_t)i);
            int first = (int)(bits % 100);
            blocks[i] = (cd_block){1 + (int64_t)((bits >> 8) % 5000), first,
                                   first + (int)((bits >> 32) % 20), &offsets[i]};
        }
        int64_t top = cd_arena_pack(blocks, BLOCKS, BASE, chunk_bytes);
        for (const cd_block *a = blocks; a < blocks + BLOCKS; a++) {
            assert_in_range(*a->offset, BASE, top - a->bytes);
            assert_int_equal(*a->offset % CD_ALIGNMENT_BYTES, 0);
            assert_int_equal(*a->offset / chunk_bytes, (*a->offset + a->bytes - 1) / chunk_bytes);
            for (const cd_block *b = blocks; b < a; b++)
                assert_true(a->last < b->first || b->last < a->first ||
                            *a->offset + a->bytes <= *b->offset ||
                            *b->offset + b->bytes <= *a->offset);
        }
    }
}

static void a_chain_takes_two_buffers(void **state) {
    (void)state;
    cd_block blocks[BLOCKS];
    int64_t offsets[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = (cd_block){CD_MIB, i, i + 1, &offsets[i]};
    assert_int_equal(cd_arena_pack(blocks, BLOCKS, 0, INT64_MAX), 2 * CD_MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(blocks_alive_together_never_overlap),
                                       cmocka_unit_test(a_chain_takes_two_buffers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
