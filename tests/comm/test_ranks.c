// The world and the MPI transport on several ranks. The work is in exercise.c.
#include "tests/engine/jobs.h"

#define EXERCISE(rank_count, setting, ...)                                                         \
    test_run(&(test_command){.program = CD_BINARY_DIR "/tests/exercise",                           \
                             .ranks = (rank_count),                                                \
                             .environment = TEST_WORDS(setting),                                   \
                             .arguments = TEST_WORDS(__VA_ARGS__)})

static void messages_and_sums_arrive(void **state) {
    (void)state;
    assert_string_equal(test_expect(0, EXERCISE(5, NULL, "cpu")).out, "MPI\n");
    assert_string_equal(test_expect(0, EXERCISE(3, "CONVDIST_TRANSPORT=nccl", "strict")).out,
                        "MPI through host memory\n");
}

static void a_rank_that_cannot_go_on_ends_all(void **state) {
    (void)state;
    assert_ended(1, "rank 1: the disk is on fire", EXERCISE(3, NULL, "strict", "abandon"));
}

static void bad_settings_are_named(void **state) {
    (void)state;
    assert_ended(2, "must be auto, mpi or nccl", EXERCISE(2, "CONVDIST_TRANSPORT=ucx", "cpu"));
    assert_ended(2, "CONVDIST_TIMEOUT is '1m'", EXERCISE(0, "CONVDIST_TIMEOUT=1m", "cpu"));
}

int main(void) {
    const struct CMUnitTest tests[] = {test_in_folder(messages_and_sums_arrive),
                                       test_in_folder(a_rank_that_cannot_go_on_ends_all),
                                       test_in_folder(bad_settings_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
