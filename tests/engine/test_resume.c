// Running a job again: when it goes on, from what, and when it is refused.
#include <stdio.h>
#include <string.h>

#include "tests/engine/jobs.h"

#define WEIGHTS "out/weights.safetensors"
#define STRAIGHT "straight/weights.safetensors"

// Validation at the end of the first run falls where the unbroken run has one too.
#define OFTEN "train.val_every=7"

static void write_unbroken_run(void) {
    test_write_classifier();
    test_expect(0, CONVDIST(0, "job.yaml", OFTEN, "output=straight"));
}

static void seven_steps_and_thirteen_on_other_ranks_are_twenty(void **state) {
    (void)state;
    write_unbroken_run();
    test_expect(0,
                CONVDIST(4, "job.yaml", OFTEN, "train.steps=7", "partition.default={filter: 2}"));
    assert_ended(0, "resuming at step 8 of 20",
                 CONVDIST(6, "job.yaml", OFTEN, "memory.host=1GiB", "memory.buffer=16KiB",
                          "partition.default={height: 3, sample: 2}"));
    assert_weights_close(WEIGHTS, STRAIGHT, 1e-4);
    assert_weights_close("out/best.safetensors", "straight/best.safetensors", 1e-4);
    assert_logs_close("out/metrics.jsonl", "straight/metrics.jsonl", 1e-4);
}

// Each run takes one step; those that stop where validation is due leave it to the next.
static void on_the_same_plan_it_is_equal_bit_for_bit(void **state) {
    (void)state;
    write_unbroken_run();
    for (int step = 1; step < 20; step++) {
        test_outcome outcome = CONVDIST(0, "job.yaml", OFTEN, "train.max_time=1e-6", "--json");
        assert_ended(75, "stopped by train.max_time", outcome);
        assert_int_equal(test_number(outcome.json, "steps"), step);
    }
    test_expect(0, CONVDIST(0, "job.yaml", OFTEN, "train.max_time=1e-6"));
    test_remove(WEIGHTS);
    assert_ended(0, "has all its 20 steps", CONVDIST(0, "job.yaml", OFTEN));
    assert_files_equal(WEIGHTS, STRAIGHT);
    assert_files_equal("out/best.safetensors", "straight/best.safetensors");
    assert_logs_close("out/metrics.jsonl", "straight/metrics.jsonl", 0);
}

static void spoil(const char *path) {
    size_t bytes = 0;
    char *file = test_read_file(path, &bytes);
    test_array values = test_hdf5_read(path, "optimizer/head.weight.exp_avg");
    char *place = memmem(file, bytes, values.values, 4 * (size_t)values.count);
    assert_non_null(place);
    place[100] ^= 1;
    test_write_bytes(path, file, bytes);
}

static void a_damaged_checkpoint_gives_way_to_the_one_before(void **state) {
    (void)state;
    write_unbroken_run();
    test_expect(0, CONVDIST(0, "job.yaml", OFTEN, "train.steps=10", "train.checkpoint_every=4"));
    spoil("out/checkpoint.h5");
    test_outcome outcome = CONVDIST(0, "job.yaml", OFTEN, "--json");
    assert_ended(0, "checkpoint.h5 is damaged: head.weight.exp_avg", outcome);
    assert_int_equal(test_number(outcome.json, "resumed_at"), 8);
    assert_files_equal(WEIGHTS, STRAIGHT);
    assert_logs_close("out/metrics.jsonl", "straight/metrics.jsonl", 0);
    assert_true(test_exists("out/checkpoint.damaged.h5"));

    spoil("out/checkpoint.h5");
    test_write_text("out/checkpoint.previous.h5", "not a checkpoint");
    assert_ended(2, "--restart starts again", CONVDIST(0, "job.yaml"));
    assert_files_equal(WEIGHTS, STRAIGHT);
}

static void a_changed_job_is_refused_with_the_difference(void **state) {
    (void)state;
    test_write_classifier();
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=3"));
    assert_ended(2, "train.lr: was 0.01, is 0.02", CONVDIST(0, "job.yaml", "train.lr=0.02"));
    assert_ended(2, "dropout.p: was 0.25, is 0.5",
                 CONVDIST(0, "job.yaml", "model.layers.6.dropout.p=0.5", "--resume"));
    assert_int_equal(rename("train.h5", "moved.h5"), 0);
    test_expect(0, CONVDIST(0, "job.yaml", "data.train.file=moved.h5", "train.steps=4"));
    test_write_set("train.h5", TEST_TRAIN_SAMPLES, 7, 9, false, 5);
    assert_ended(2, "data.train: was 31 samples", CONVDIST(0, "job.yaml"));

    // 24 samples of the first epoch are done, which leaves one batch of it and two of the next.
    test_outcome outcome = CONVDIST(0, "job.yaml", "--resume", "train.optimizer=sgd",
                                    "train.eps=null", "train.batch=16", "train.epochs=2", "--json");
    assert_int_equal(test_number(test_expect(0, outcome).json, "steps"), 4 + 1 + 2);
}

static void nothing_is_lost_by_starting_again(void **state) {
    (void)state;
    write_unbroken_run();
    test_expect(0, CONVDIST(0, "job.yaml"));
    test_write_text("out/notes.txt", "mine");
    assert_ended(3, "convdist: ", CONVDIST(0, "job.yaml", "--restart", "memory.host=1MiB"));
    assert_false(test_exists("out/old-1"));
    const char *from_old = "model.weights=" WEIGHTS;
    test_expect(0, CONVDIST(0, "job.yaml", "--restart", "train.steps=2", from_old));
    assert_files_equal("out/old-1/weights.safetensors", STRAIGHT);
    assert_int_equal(json_array_size(test_read_json_lines("out/metrics.jsonl")), 2);
    assert_true(test_exists("out/notes.txt"));

    test_remove("straight/checkpoint.h5");
    test_remove("straight/checkpoint.previous.h5");
    assert_ended(2, "weights but no checkpoint", CONVDIST(0, "job.yaml", "output=straight"));
}

// The fixtures are this job after 7 steps, in the first formats. They are never made again.
static void a_version_1_checkpoint_opens(void **state) {
    (void)state;
    write_unbroken_run();
    size_t bytes = 0;
    const char *fixture = test_read_file(CD_SOURCE_DIR "/tests/engine/checkpoint-1.h5", &bytes);
    test_write_bytes("out/checkpoint.h5", fixture, bytes);
    const char *weights = "model.weights=" CD_SOURCE_DIR "/tests/engine/weights-1.safetensors";
    assert_number_close(
        test_number(test_expect(0, CONVDIST(0, "eval", "job.yaml", weights, "--json")).json,
                    "loss"),
        test_number(json_array_get(test_read_json_lines("straight/metrics.jsonl"), 6), "val_loss"),
        1e-4);
    assert_ended(0, "resuming at step 8", CONVDIST(0, "job.yaml"));
    assert_weights_close(WEIGHTS, STRAIGHT, 1e-4);

    hid_t file = H5Fopen("out/checkpoint.h5", H5F_ACC_RDWR, H5P_DEFAULT);
    hid_t version = H5Aopen(file, "convdist_checkpoint", H5P_DEFAULT);
    assert_true(H5Awrite(version, H5T_NATIVE_INT, &(int){99}) >= 0);
    H5Aclose(version);
    H5Fclose(file);
    assert_ended(2, "version 99, from a later convdist", CONVDIST(0, "job.yaml"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(seven_steps_and_thirteen_on_other_ranks_are_twenty),
        test_in_folder(on_the_same_plan_it_is_equal_bit_for_bit),
        test_in_folder(a_damaged_checkpoint_gives_way_to_the_one_before),
        test_in_folder(a_changed_job_is_refused_with_the_difference),
        test_in_folder(nothing_is_lost_by_starting_again),
        test_in_folder(a_version_1_checkpoint_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
