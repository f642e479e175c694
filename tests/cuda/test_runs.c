// The program and its test suites, with the CUDA and NCCL modules unchanged, on the stand-in.
#include <sys/stat.h>

#include "tests/engine/jobs.h"

static const char STAND_IN[] = "LD_PRELOAD=" CD_BINARY_DIR "/tests/libcd_stand_in.so";
static const char MODULES[] = "CONVDIST_MODULES=" CD_BINARY_DIR;
static const char PROGRAM[] = CD_BINARY_DIR "/convdist";
static const char TABLE[] = CD_BINARY_DIR "/tests/test_kernels_table";
static const char DRAWS[] = CD_BINARY_DIR "/tests/draws";
static const char EXERCISE[] = CD_BINARY_DIR "/tests/exercise";
static const char SCRIPT[] = CD_SOURCE_DIR "/scripts/gpu-check";

#define TRAIN PROGRAM, "job.yaml", "--json", "--restart", "device=cuda", "train.steps=6"

// Settings, then a program and its arguments, as `env` takes them. The launcher has no stand-in.
#define ON_STAND_IN(rank_count, ...)                                                               \
    test_run(&(test_command){.program = "env",                                                     \
                             .ranks = (rank_count),                                                \
                             .arguments =                                                          \
                                 TEST_WORDS(STAND_IN, MODULES, "STAND_IN_TRACE=1", __VA_ARGS__)})

static void our_kernels_agree_with_the_reference(void **state) {
    (void)state;
    test_expect(0, ON_STAND_IN(0, TABLE, "cuda"));
}

static void split_equals_unsplit(void **state) {
    (void)state;
    const char *planned = "STAND_IN_NO_DIRECT=1";
    const json_t *results[] = {
        test_expect(0, ON_STAND_IN(2, planned, DRAWS, "3000", "12", "cuda")).json,
        test_expect(0, ON_STAND_IN(4, planned, "CUDA_VISIBLE_DEVICES=0", "CONVDIST_TRANSPORT=nccl",
                                   DRAWS, "3100", "6", "cuda"))
            .json,
        test_expect(0, ON_STAND_IN(2, planned, DRAWS, "3200", "6", "cuda", "bf16")).json,
        test_expect(0, ON_STAND_IN(2, planned, "STAND_IN_CARD=turing", "CUDA_VISIBLE_DEVICES=0",
                                   DRAWS, "3300", "8", "cuda"))
            .json,
    };
    for (int i = 0; i < CD_COUNT(results); i++)
        assert_true(test_number(results[i], "exchanges") >= 3);
}

static void the_transport_keeps_the_rules_of_nccl(void **state) {
    (void)state;
    assert_string_equal(test_expect(0, ON_STAND_IN(5, EXERCISE, "cuda")).out, "NCCL\n");
    assert_contains(test_expect(1, ON_STAND_IN(2, EXERCISE, "cuda", "counts")).err,
                    "NCCL: ranks give different counts");
    assert_contains(test_expect(1, ON_STAND_IN(2, EXERCISE, "cuda", "order")).err,
                    "NCCL: ranks issue their operations in different orders");
}

// ---- Whole runs.

static int train_on_the_cpu(void **state) {
    test_folder_enter(state);
    test_write_classifier();
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=6", "output=cpu"));
    return 0;
}

static const char *assert_trained(const char *transport, test_outcome outcome) {
    test_expect(0, outcome);
    assert_string_equal(json_string_value(json_object_get(outcome.json, "transport")), transport);
    assert_logs_close("out/metrics.jsonl", "cpu/metrics.jsonl", 1e-4);
    return outcome.err;
}

static void steps_are_replayed_as_graphs(void **state) {
    (void)state;
    const char *said = assert_trained("MPI", ON_STAND_IN(0, TRAIN, "device=auto"));
    assert_contains(said, "1 rank on described H100 (GPU 0, 79.2 GiB), tf32");
    assert_true(test_occurrences(said, "launches a graph") >= 5);
}

static void each_rank_takes_its_own_of_the_cards_that_all_see(void **state) {
    (void)state;
    const char *said = assert_trained("NCCL", ON_STAND_IN(3, "CUDA_VISIBLE_DEVICES=5,2,7,1", TRAIN,
                                                          "partition.default={height: 3}"));
    assert_contains(said, "rank 0 launches a graph on card 5");
    assert_contains(said, "rank 1 launches a graph on card 2");
    assert_contains(said, "rank 2 launches a graph on card 7");
}

// As under Slurm's --gpus-per-task: every rank knows its card as GPU 0.
static void each_rank_takes_the_only_card_that_it_sees(void **state) {
    (void)state;
    const char *bind = "CUDA_VISIBLE_DEVICES=$((OMPI_COMM_WORLD_RANK + 3)) exec \"$@\"";
    const char *said = assert_trained(
        "NCCL", ON_STAND_IN(2, "sh", "-c", bind, "sh", TRAIN, "partition.default={filter: 2}"));
    assert_contains(said, "rank 0 takes card 3");
    assert_contains(said, "rank 1 takes card 4");
}

static void ranks_that_share_a_card_share_its_memory(void **state) {
    (void)state;
    const char *said =
        assert_trained("MPI through host memory", ON_STAND_IN(3, "CUDA_VISIBLE_DEVICES=0,1", TRAIN,
                                                              "partition.default={sample: 3}"));
    assert_contains(said, "rank 2 takes card 0");
    assert_contains(said, "37.6 GiB of device memory a rank");
    assert_trained("NCCL", ON_STAND_IN(2, "CUDA_VISIBLE_DEVICES=0", "CONVDIST_TRANSPORT=nccl",
                                       TRAIN, "partition.default={sample: 2}"));
}

static void a_small_old_card_is_used_as_far_as_it_goes(void **state) {
    (void)state;
    const char *card = "STAND_IN_CARD=turing", *one = "CUDA_VISIBLE_DEVICES=0";
    assert_contains(assert_trained("MPI", ON_STAND_IN(0, card, one, TRAIN, "device=auto")),
                    "described GTX 1650 (GPU 0, 4 GiB), fp32");
    assert_contains(assert_trained("MPI", ON_STAND_IN(4, card, one, TRAIN, "device=auto")),
                    "4 ranks on the CPU");
}

static void a_plan_that_is_refused_gives_way_to_the_next(void **state) {
    (void)state;
    assert_trained("MPI", ON_STAND_IN(0, "STAND_IN_FAULT=refusal", "STAND_IN_NO_DIRECT=1", TRAIN));
}

// ---- Failures.

static void what_a_card_cannot_do_is_named(void **state) {
    (void)state;
    assert_ended(2, "no GPU is visible", ON_STAND_IN(2, "CUDA_VISIBLE_DEVICES=", TRAIN));
    assert_ended(2, "bf16 needs compute capability 8.0, and the described GTX 1650 has 7.5",
                 ON_STAND_IN(0, "STAND_IN_CARD=turing", TRAIN, "precision=bf16"));
    assert_ended(3, "does not fit in 512 MiB (memory.device)",
                 ON_STAND_IN(0, TRAIN, "memory.device=512MiB"));
    assert_ended(1, "are all of its libraries installed",
                 ON_STAND_IN(0, "STAND_IN_FAULT=no-engines", TRAIN));
    // The stand-in needs a cuDNN that has dropped Pascal, whichever CUDA it is for.
    assert_ended(2, "the described GTX 1050 has compute capability 6.1, which",
                 ON_STAND_IN(0, "STAND_IN_CARD=pascal", TRAIN));
}

static void trouble_in_nccl_ends_the_job(void **state) {
    (void)state;
    assert_ended(1, "rank 1: NCCL failed",
                 ON_STAND_IN(2, "STAND_IN_FAULT=error", TRAIN, "partition.default={sample: 2}"));
    assert_ended(1, "in an exchange over NCCL",
                 ON_STAND_IN(2, "STAND_IN_FAULT=stall", "CONVDIST_TIMEOUT=3", EXERCISE, "cuda"));
    assert_ended(2, "NCCL 2.26", ON_STAND_IN(2, "STAND_IN_FAULT=nccl-2.26", EXERCISE, "cuda"));
}

// ---- scripts/gpu-check, with a CMake and a Python that do nothing.

static test_outcome run_script(const char *setting, const char *part, const char *other) {
    test_write_string("tools/cmake", "#!/bin/sh\n");
    assert_int_equal(chmod("tools/cmake", S_IRWXU), 0);
    // Its logs go beside links to the build, where they cannot be taken for a real card's.
    const char *search = "mkdir -p build && ln -sf \"$CONVDIST_MODULES\"/convdist* "
                         "\"$CONVDIST_MODULES/tests\" build && "
                         "CONVDIST_BUILD=$PWD/build PATH=$PWD/tools:$PATH PYTHON=true exec \"$@\"";
    return ON_STAND_IN(0, setting, "sh", "-c", search, "sh", SCRIPT, part, other);
}

static void gpu_check_tells_passed_from_failed_and_skipped(void **state) {
    (void)state;
    assert_contains(test_expect(0, run_script("STAND_IN_CARD=turing", "kernels", NULL)).out,
                    "kernels                passed");
    assert_contains(test_expect(77, run_script("CUDA_VISIBLE_DEVICES=", "kernels", NULL)).out,
                    "card                   skipped");
    const char *table =
        test_expect(1, run_script("STAND_IN_FAULT=no-engines", "kernels", "bench")).out;
    assert_contains(table, "kernels                FAILED");
    assert_contains(table, "bench-ResNet-50-bf16   FAILED"); // it printed no ratio
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(our_kernels_agree_with_the_reference),
        cmocka_unit_test(split_equals_unsplit),
        cmocka_unit_test(the_transport_keeps_the_rules_of_nccl),
        cmocka_unit_test(steps_are_replayed_as_graphs),
        cmocka_unit_test(each_rank_takes_its_own_of_the_cards_that_all_see),
        cmocka_unit_test(each_rank_takes_the_only_card_that_it_sees),
        cmocka_unit_test(ranks_that_share_a_card_share_its_memory),
        cmocka_unit_test(a_small_old_card_is_used_as_far_as_it_goes),
        cmocka_unit_test(a_plan_that_is_refused_gives_way_to_the_next),
        cmocka_unit_test(what_a_card_cannot_do_is_named),
        cmocka_unit_test(trouble_in_nccl_ends_the_job),
        cmocka_unit_test(gpu_check_tells_passed_from_failed_and_skipped),
    };
    return cmocka_run_group_tests(tests, train_on_the_cpu, test_folder_leave);
}
