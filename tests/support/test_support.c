// The checks that other tests rely on can themselves fail.
#include <math.h>

#include "base/number.h"
#include "tests/support/array.h"
#include "tests/support/process.h"

static void distance_is_infinite_for_nan_and_other_shapes(void **state) {
    (void)state;
    test_array a = test_array_random(TEST_ARRAY("a", 2, 3), 1);
    test_array b = test_array_random(TEST_ARRAY("b", 2, 3), 1);
    assert_true(test_array_distance(a, b, 0) == 0);
    b.values[4] += 0.25F;
    assert_number_close(test_array_distance(b, a, 1), 0.25, 1e-6);
    b.values[4] = NAN;
    assert_true(isinf(test_array_distance(a, b, 0)) && isinf(test_array_distance(b, b, 0)));
    assert_true(isinf(test_array_distance(a, test_array_random(TEST_ARRAY("c", 3, 2), 1), 0)));
}

static void files_give_back_their_arrays(void **state) {
    (void)state;
    test_array arrays[] = {test_array_random(TEST_ARRAY("x", 5, 2, 3), 1),
                           test_array_labels(TEST_ARRAY("y", 5), 7, 2)};
    test_hdf5_write("set.h5", arrays[0], H5T_NATIVE_FLOAT);
    test_hdf5_write("set.h5", arrays[1], H5T_NATIVE_UINT8);
    test_weights_write("deep/w.safetensors", arrays, 2, "{\"a\": \"b\"}");
    for (int i = 0; i < 2; i++) {
        assert_arrays_close(test_hdf5_read("set.h5", arrays[i].name), arrays[i], 0);
        assert_arrays_close(test_weights_tensor("deep/w.safetensors", arrays[i].name), arrays[i],
                            0);
    }
}

static void a_file_of_no_stated_size_is_read_whole(void **state) {
    (void)state;
    assert_contains(test_read_file("/proc/self/status", NULL), "VmRSS:");
}

static void each_rank_is_measured(void **state) {
    (void)state;
    const char *script = "dd if=/dev/zero of=/dev/null count=1 "
                         "bs=$((1 + 40 * OMPI_COMM_WORLD_RANK))M && "
                         "if [ $OMPI_COMM_WORLD_RANK = 0 ]; then echo '{\"a\": 2}'; fi";
    test_command command = {.program = "sh", .arguments = TEST_WORDS("-c", script), .ranks = 2};
    test_outcome outcome = test_expect(0, test_run(&command));
    assert_number_close(test_number(outcome.json, "a"), 2, 0);
    assert_int_equal(test_occurrences(outcome.err, "1+0"), 4);
    assert_in_range(outcome.rank_peak_bytes[0], CD_MIB, 30 * CD_MIB);
    assert_in_range(outcome.rank_peak_bytes[1], 41 * CD_MIB, 70 * CD_MIB);
}

static void a_program_can_be_killed(void **state) {
    (void)state;
    test_process process = test_start(&(test_command){
        .program = "sh", .arguments = TEST_WORDS("-c", "echo begun > note; sleep 60")});
    test_await(&process, "note", "begun");
    test_kill(&process);
    test_expect(128 + 9, test_finish(&process));
    assert_true(test_has_program("sh") && !test_has_program("no-such-program"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(distance_is_infinite_for_nan_and_other_shapes),
        test_in_folder(files_give_back_their_arrays),
        test_in_folder(a_file_of_no_stated_size_is_read_whole),
        test_in_folder(each_rank_is_measured),
        test_in_folder(a_program_can_be_killed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
