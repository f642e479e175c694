// `verify` passes sound plans, and fails one whose exchanges are broken on purpose.
#include "tests/engine/jobs.h"

static test_outcome verify(const char *spoil, const char *split) {
    return test_run(&(test_command){.program = CD_BINARY_DIR "/tests/convdist_spoiling",
                                    .ranks = 2,
                                    .arguments = TEST_WORDS("verify", "job.yaml", split, "--json"),
                                    .environment = TEST_WORDS(spoil)});
}

static void assert_agrees(const char *against, test_outcome outcome) {
    assert_ended(0, test_format("agrees with %s", against), outcome);
    assert_true(json_is_true(json_object_get(outcome.json, "agree")));
    assert_true(test_number(outcome.json, "largest_relative") < 1e-3);
    assert_int_equal(json_array_size(json_object_get(outcome.json, "layers")), 4);
    assert_false(test_exists("out"));
}

static void sound_plans_agree(void **state) {
    (void)state;
    test_write_classifier();
    assert_agrees("one rank alone", verify("SPOIL=nothing", "partition.default={height: 2}"));
    assert_agrees("smaller tiles", CONVDIST(0, "verify", "job.yaml", "--json"));
    assert_agrees("larger tiles",
                  CONVDIST(0, "verify", "job.yaml", "memory.buffer=1MiB", "data.val=null",
                           "data.augment={pad: 64, crop: [120, 120]}", "--json"));
}

static void a_lost_halo_is_caught(void **state) {
    (void)state;
    test_write_classifier();
    assert_ended(1, "disagree", verify("SPOIL=halo", "partition.default={height: 2}"));
}

// The first loss is right, so only the updates can show it.
static void a_lost_gradient_is_caught(void **state) {
    (void)state;
    test_write_classifier();
    test_outcome outcome = verify("SPOIL=sum", "partition.default={sample: 2}");
    assert_ended(1, "disagree", outcome);
    assert_true(json_is_false(json_object_get(outcome.json, "agree")));
    assert_true(test_number(outcome.json, "loss_difference") < 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(sound_plans_agree),
        test_in_folder(a_lost_halo_is_caught),
        test_in_folder(a_lost_gradient_is_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
