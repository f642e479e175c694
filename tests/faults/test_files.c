// Files that cannot be read, disks that fill, and locks.
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "tests/engine/jobs.h"
#include "tests/faults/fault.h"

#define WEIGHTS "out/weights.safetensors"

static void one_rank_that_cannot_read_ends_all(void **state) {
    (void)state;
    test_write_classifier();
    test_command command = {.ranks = 3,
                            .arguments = TEST_WORDS("job.yaml", "partition.default={sample: 3}",
                                                    "train.epochs=40", "--restart", "--json"),
                            .timeout_seconds = 60};
    assert_int_equal(test_number(test_expect(0, test_run(&command)).json, "steps"), 6 * 40);
    // As it opens the file, and in the middle of training.
    for (int count = 1; count <= 101; count += 100) {
        command.environment = fault("pread", EIO, count, 1, "train.h5");
        test_outcome outcome = test_run(&command);
        assert_ended(count == 1 ? 2 : 1, "convdist: ", outcome);
        assert_contains(json_string_value(json_object_get(outcome.json, "error")), "train.h5");
        assert_int_equal(json_object_get(outcome.json, "steps") != NULL, count > 1);
    }
}

// The save after step 6 is cut short at each point in turn; the one after step 3 must serve.
static void cut_saves_short(const char *call, int error, int stride) {
    int count = 1;
    for (;; count += stride) {
        test_remove("out");
        test_expect(0, CONVDIST(0, "job.yaml", "train.steps=3"));
        test_outcome outcome =
            test_run(&(test_command){.arguments = TEST_WORDS("job.yaml", "train.steps=6"),
                                     .environment = fault(call, error, count, 0, "out/")});
        if (outcome.status == 0)
            break;
        if (error)
            assert_ended(1, strerror(error), outcome);
        else
            test_expect(128 + SIGKILL, outcome);
        assert_false(error && test_exists("out/checkpoint.h5.partial"));
        assert_true(test_weights_tensor(WEIGHTS, "head.bias").count == 3);
        outcome = test_expect(0, CONVDIST(0, "job.yaml", "train.steps=6", "--json"));
        assert_in_range(test_number(outcome.json, "resumed_at"), 3, 6);
        assert_int_equal(test_occurrences(outcome.err, "damaged"), 0);
        assert_files_equal(WEIGHTS, "straight/weights.safetensors");
        assert_false(test_exists("out/checkpoint.h5.partial"));
    }
    assert_true(count > 3 * stride);
}

static void the_last_checkpoint_outlives_a_save_that_is_cut_short(void **state) {
    (void)state;
    test_write_classifier();
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=6", "output=straight"));
    cut_saves_short("pwrite", ENOSPC, 5);
    cut_saves_short("fsync", ENOSPC, 1);
    cut_saves_short("pwrite", 0, 7);
    cut_saves_short("rename", 0, 1);
}

// A real limit, which the log meets first.
static void a_log_that_cannot_be_written_ends_the_run(void **state) {
    (void)state;
    test_write_classifier();
    const char *script = "ulimit -f 4; exec " CD_BINARY_DIR "/convdist job.yaml data.val=null "
                         "train.steps=1000000000";
    assert_ended(1, "cannot write out/metrics.jsonl: File too large",
                 test_run(&(test_command){.program = "sh", .arguments = TEST_WORDS("-c", script)}));
}

static void second_run_is_refused(const char *const *environment, const char *named) {
    test_write_classifier();
    test_process first = test_start(&(test_command){
        .arguments = TEST_WORDS("job.yaml", "train.steps=1000000000"), .environment = environment});
    test_await(&first, "out/metrics.jsonl", "\"step\": 7,");
    test_command second = {.arguments = TEST_WORDS("job.yaml", "--restart"),
                           .environment = environment};
    test_outcome refusal = test_run(&second);
    pid_t owner = test_rank_pid(&first, 0);
    kill(owner, SIGKILL);
    test_finish(&first);
    assert_ended(2, test_format("out is in use by another run (process %d on ", owner), refusal);
    assert_contains(refusal.err, named);
    assert_false(test_exists("out/old-1"));
    test_expect(0, test_run(&second)); // the lock has died with its owner
    assert_true(test_exists("out/checkpoint.h5"));
}

static void tasks_of_an_array_cannot_share_an_output(void **state) {
    (void)state;
    second_run_is_refused(TEST_WORDS("SLURM_ARRAY_JOB_ID=41", "SLURM_ARRAY_TASK_ID=3"),
                          "Slurm job 41_3");
}

static void all_works_where_flock_does_not(void **state) {
    (void)state;
    const char *const *no_locks = fault("flock", ENOLCK, 1, 0, "/");
    second_run_is_refused(no_locks, "since");
    test_command longer = {.arguments = TEST_WORDS("job.yaml", "train.steps=22"),
                           .environment = no_locks};
    assert_ended(0, "resuming at step 21", test_run(&longer));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(one_rank_that_cannot_read_ends_all),
        test_in_folder(the_last_checkpoint_outlives_a_save_that_is_cut_short),
        test_in_folder(a_log_that_cannot_be_written_ends_the_run),
        test_in_folder(tasks_of_an_array_cannot_share_an_output),
        test_in_folder(all_works_where_flock_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
