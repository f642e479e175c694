// What `plan` promises, against each command's peak as the kernel measured it.
#include "base/number.h"
#include "tests/engine/jobs.h"

// Its dense layer has 32 MiB of weights, and 96 MiB with Adam's state.
static void write_wide_job(void) {
    test_write_set("set.h5", 4, 32, 32, false, 1);
    test_write_text("job.yaml",
                    "model:\n"
                    "  layers: [conv: {channels: 8, kernel: 3}, relu, flatten,\n"
                    "           dense: {channels: 1024}, relu, dense: {channels: 3}]\n"
                    "data: {train: &set {file: set.h5, input: x, target: y}, val: *set, std: 64}\n"
                    "predict: {file: set.h5, to: result.h5}\n"
                    "loss: cross_entropy\n"
                    "train: {batch: 4, steps: 1}\n"
                    "device: cpu\n"
                    "output: out\n");
}

static int64_t check_promise(int ranks, const char *command, const char *limit, const char *more) {
    test_outcome plan = CONVDIST(0, "plan", "job.yaml", "--for", command, "--ranks",
                                 test_format("%d", (int)cd_max(ranks, 1)), limit, "--json");
    int64_t promised = (int64_t)test_number(test_expect(0, plan).json, "peak_host_bytes");
    test_outcome run = test_expect(0, CONVDIST(ranks, command, "job.yaml", limit, more, "--json"));
    print_message("%s on %d: %.1f MiB promised, %.1f measured\n", command, ranks,
                  (double)promised / CD_MIB, (double)run.peak_bytes / CD_MIB);
    assert_in_range(promised, run.peak_bytes,
                    run.peak_bytes + cd_max(16 * CD_MIB, run.peak_bytes * 15 / 100));
    assert_in_range(test_number(run.json, "peak_host_bytes"), run.peak_bytes - 2 * CD_MIB,
                    run.peak_bytes + CD_MIB);
    return run.peak_bytes;
}

static void no_rank_holds_a_whole_tensor_to_save_or_load_it(void **state) {
    (void)state;
    write_wide_job();
    const char *limit = "memory.host=56MiB";
    assert_in_range(check_promise(0, "train", limit, "train.steps=1"), 0, 56 * CD_MIB);
    assert_in_range(check_promise(3, "train", limit, "train.steps=2"), 0, 56 * CD_MIB);
    assert_in_range(check_promise(0, "eval", limit, "seed=0"), 0, 56 * CD_MIB);
    assert_in_range(check_promise(2, "predict", limit, "seed=0"), 0, 56 * CD_MIB);
    check_promise(0, "predict", "memory.host=null", "--force");
}

static void the_least_limit_that_is_named_is_enough(void **state) {
    (void)state;
    write_wide_job();
    test_outcome refusal = CONVDIST(0, "plan", "job.yaml", "memory.host=8MiB", "--json");
    assert_true(json_is_false(json_object_get(test_expect(3, refusal).json, "fits")));
    assert_true(json_is_string(json_object_get(refusal.json, "layer")));
    assert_false(test_exists("out"));
    long long least = (long long)test_number(refusal.json, "minimum_bytes");
    assert_in_range(check_promise(0, "train", test_format("memory.host=%lld", least), "seed=0"), 0,
                    least);
}

static void scratch_in_memory_counts_as_memory(void **state) {
    (void)state;
    write_wide_job();
    test_expect(3, CONVDIST(0, "plan", "job.yaml", "memory.host=64MiB", "memory.scratch=/dev/shm"));
}

static void with_no_limit_the_allocation_is_shared_out(void **state) {
    (void)state;
    write_wide_job();
    test_command command = {.arguments = TEST_WORDS("plan", "job.yaml", "--ranks", "2", "--json"),
                            .environment = TEST_WORDS("SLURM_MEM_PER_NODE=160")};
    const json_t *plan = test_expect(0, test_run(&command)).json;
    assert_int_equal(test_number(plan, "host_limit_bytes"), 72 * CD_MIB);
    assert_in_range(test_number(plan, "peak_host_bytes"), 0, 72 * CD_MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(no_rank_holds_a_whole_tensor_to_save_or_load_it),
        test_in_folder(the_least_limit_that_is_named_is_enough),
        test_in_folder(scratch_in_memory_counts_as_memory),
        test_in_folder(with_no_limit_the_allocation_is_shared_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
