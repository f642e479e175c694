// Signals, stalled ranks, wrong launchers and numbers that are not finite.
#include <math.h>
#include <signal.h>

#include "tests/engine/jobs.h"
#include "tests/faults/fault.h"

#define ENDLESS "train.steps=1000000000"

static void a_signal_to_any_rank_saves_and_stops_all(void **state) {
    (void)state;
    test_write_classifier();
    static const struct {
        int number;
        const char *words;
    } signals[] = {{SIGUSR1, "by SIGUSR1"}, {SIGTERM, "by SIGTERM"}, {SIGINT, "by SIGINT"}};
    int steps = 0;
    for (int rank = 0; rank < CD_COUNT(signals); rank++) {
        test_process run = test_start(
            &(test_command){.ranks = 3, .arguments = TEST_WORDS("job.yaml", ENDLESS, "--json")});
        test_await(&run, "out/metrics.jsonl", test_format("\"step\": %d,", steps + 2));
        kill(test_rank_pid(&run, rank), signals[rank].number);
        test_outcome outcome = test_finish(&run);
        assert_ended(75, signals[rank].words, outcome);
        assert_int_equal(test_number(outcome.json, "resumed_at"), steps);
        steps = (int)test_number(outcome.json, "steps");
    }
    test_expect(0, CONVDIST(0, "job.yaml", test_format("train.steps=%d", steps + 1)));
    const json_t *log = test_read_json_lines("out/metrics.jsonl");
    assert_int_equal(json_array_size(log), steps + 1);
    for (int step = 1; step <= steps + 1; step++)
        assert_int_equal(test_number(json_array_get(log, (size_t)step - 1), "step"), step);
}

static void a_stalled_rank_is_named(void **state) {
    (void)state;
    test_write_classifier();
    test_process run = test_start(&(test_command){.ranks = 3,
                                                  .arguments = TEST_WORDS("job.yaml", ENDLESS),
                                                  .environment = TEST_WORDS("CONVDIST_TIMEOUT=8")});
    test_await(&run, "out/metrics.jsonl", "\"step\": 2,");
    kill(test_rank_pid(&run, 2), SIGSTOP);
    test_outcome outcome = test_finish(&run);
    assert_ended(1, "convdist: ", outcome);
    assert_contains(outcome.err, "rank 2 does not answer");
}

static void a_launcher_that_mpi_does_not_know_is_refused(void **state) {
    (void)state;
    test_write_classifier();
    test_command command = {.arguments = TEST_WORDS("job.yaml"),
                            .environment =
                                TEST_WORDS("PMI_SIZE=4", "PMI_RANK=0", TEST_IGNORE_LEAKS)};
    assert_ended(2, "4 tasks", test_run(&command));
    assert_false(test_exists("out"));
}

static void write_summing_job(float value) {
    test_array x = test_array_random(TEST_ARRAY("x", 31, 1, 4, 4), 1);
    x.values[22 * 16 + 5] = value;
    test_remove("set.h5");
    test_hdf5_write("set.h5", x, H5T_NATIVE_FLOAT);
    test_hdf5_write("set.h5", test_array_random(TEST_ARRAY("y", 31, 1), 2), H5T_NATIVE_FLOAT);
    test_write_text("job.yaml",
                    "model: {layers: [scale: {by: 10}, flatten, dense: {channels: 1}]}\n"
                    "data: {train: {file: set.h5, input: x, target: y}, axes: nchw}\n"
                    "loss: mse\n"
                    "train: {optimizer: sgd, lr: 1e-4, batch: 6, steps: 9, shuffle: false,\n"
                    "        checkpoint_every: 1}\n"
                    "output: out\n");
}

static void a_value_that_is_not_finite_stops_before_the_update(void **state) {
    (void)state;
    const float values[] = {3e38F, NAN}; // the first overflows in the network
    for (int i = 0; i < CD_COUNT(values); i++) {
        write_summing_job(values[i]);
        test_remove("good");
        test_remove("out");
        test_expect(0, CONVDIST(0, "job.yaml", "train.steps=3", "output=good"));
        test_outcome outcome = CONVDIST(2, "job.yaml", "partition.default={sample: 2}");
        assert_ended(i == 0 ? 1 : 2, "sample 22", outcome);
        assert_contains(outcome.err, "step 4: ");
        assert_weights_close("out/weights.safetensors", "good/weights.safetensors", 1e-5);
        assert_ended(0, "has all its 3 steps", CONVDIST(0, "job.yaml", "train.steps=3"));
    }
}

static void weights_that_diverged_are_not_saved(void **state) {
    (void)state;
    write_summing_job(0);
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=1"));
    const test_array good = test_weights_tensor("out/weights.safetensors", "dense1.weight");
    assert_ended(1, "dense1.weight is no longer finite",
                 CONVDIST(0, "job.yaml", "train.lr=3e38", "--resume"));
    assert_arrays_close(test_hdf5_read("out/checkpoint.h5", "weights/dense1.weight"), good, 0);
    assert_arrays_close(test_weights_tensor("out/weights.safetensors", "dense1.weight"), good, 0);
}

static void a_stopped_prediction_goes_on(void **state) {
    (void)state;
    test_write_segmenter("tanh");
    test_expect(0, CONVDIST(0, "images.yaml", "data.train.file=images-1.h5"));
    test_write_set("many.h5", 1000, 8, 12, true, 4);
    const char *windows = "predict.window=4"; // one sample a batch
    test_expect(0, CONVDIST(0, "predict", "images.yaml", "many.h5", "whole.h5", windows));
    // The signal comes with a write part of the way through the file, however fast the machine is.
    test_command signalled = {
        .ranks = 2,
        .arguments = TEST_WORDS("predict", "images.yaml", "many.h5", "parts.h5", windows, "--json"),
        .environment = fault("pwrite", -SIGUSR1, 100, 0, "parts.h5")};
    double done = test_number(test_expect(75, test_run(&signalled)).json, "samples");
    assert_in_range(done, 1, 999);
    assert_false(test_exists("parts.h5"));
    test_outcome rest =
        CONVDIST(0, "predict", "images.yaml", "many.h5", "parts.h5", windows, "--json");
    assert_int_equal(test_number(test_expect(0, rest).json, "skipped"), done);
    assert_int_equal(test_number(rest.json, "samples"), 1000 - done);
    assert_arrays_close(test_hdf5_read("parts.h5", "prediction"),
                        test_hdf5_read("whole.h5", "prediction"), 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(a_signal_to_any_rank_saves_and_stops_all),
        test_in_folder(a_stalled_rank_is_named),
        test_in_folder(a_launcher_that_mpi_does_not_know_is_refused),
        test_in_folder(a_value_that_is_not_finite_stops_before_the_update),
        test_in_folder(weights_that_diverged_are_not_saved),
        test_in_folder(a_stopped_prediction_goes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
