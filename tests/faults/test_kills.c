// SIGKILL at random moments, each resumed on a random rank count. CONVDIST_TEST_KILLS is how many.
#include <stdlib.h>

#include "base/random.h"
#include "tests/engine/jobs.h"

// Rounding grows from step to step, so a run is short, and a finished one makes way for the next.
#define LENGTH "train.steps=60"

static test_process start(int ranks) {
    return test_start(&(test_command){
        .ranks = ranks == 1 ? 0 : ranks,
        .arguments = TEST_WORDS("job.yaml", LENGTH, "train.checkpoint_every=2"),
        // A killed mpirun leaves its files behind.
        .environment = TEST_WORDS("TMPDIR=.", "OMPI_MCA_btl_vader_backing_directory=.")});
}

static void check_finished(void) {
    assert_weights_close("out/weights.safetensors", "straight/weights.safetensors", 1e-4);
    assert_weights_close("out/best.safetensors", "straight/best.safetensors", 1e-4);
    assert_logs_close("out/metrics.jsonl", "straight/metrics.jsonl", 1e-4);
    test_remove("out");
}

static void killed_runs_end_as_an_unbroken_one(void **state) {
    (void)state;
    test_write_classifier();
    test_outcome straight =
        CONVDIST(0, "job.yaml", LENGTH, "train.checkpoint_every=2", "output=straight", "--json");
    double seconds = test_number(test_expect(0, straight).json, "seconds");
    const char *wanted = getenv("CONVDIST_TEST_KILLS");
    long kills = wanted ? strtol(wanted, NULL, 10) : 10, finished = 0, resumed = 0, in_saves = 0;
    const uint64_t most_draws = 100 + 20 * (uint64_t)kills;
    for (uint64_t draw = 0; (kills > 0 || resumed == 0) && draw < most_draws; draw++) {
        bool saved = test_exists("out/checkpoint.h5");
        test_process run = start(1 + (int)(cd_random_mix(1, draw) % 5));
        // Most kills fall among the steps and saves; the others, anywhere from the start.
        bool early = cd_random_uniform(2, draw) < 0.15;
        if (!early)
            test_await(&run, test_format("%s/err", run.name), "The plan");
        test_sleep(cd_random_uniform(3, draw) * (early ? 0.4 : seconds));
        test_kill(&run);
        test_outcome outcome = test_finish(&run);
        assert_int_equal(test_occurrences(outcome.err, "convdist: "), 0);
        assert_int_equal(test_occurrences(outcome.err, "damaged"), 0);
        resumed += test_occurrences(outcome.err, "resuming at");
        in_saves += test_exists("out/checkpoint.h5.partial");
        if (test_occurrences(outcome.err, "the weights are") == 0) {
            kills--;
        } else {
            // Starting afresh would give the same weights.
            if (saved && test_occurrences(outcome.err, "has all its") == 0)
                assert_contains(outcome.err, "resuming at");
            check_finished();
            finished++;
        }
    }
    assert_true(kills <= 0 && resumed > 0);
    test_process last = start(3);
    test_expect(0, test_finish(&last));
    check_finished();
    print_message("%ld runs finished; %ld resumptions; %ld kills left a checkpoint half written\n",
                  finished + 1, resumed, in_saves);
}

int main(void) {
    const struct CMUnitTest tests[] = {test_in_folder(killed_runs_end_as_an_unbroken_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
