// Runs the table of cases on one back end: test_kernels_table [cpu|strict|cuda [DRAWS]].
#include <stdlib.h>

#include "tests/kernels/cases.h"
#include "tests/support/devices.h"
#include "tests/testing.h"

enum { SKIPPED = 77, THREADS = 3 };

#ifdef __SANITIZE_ADDRESS__
enum { DRAWS = 20 };
#else
enum { DRAWS = 80 };
#endif

int main(int count, char **arguments) {
    const char *name = count > 1 ? arguments[1] : "cpu";
    const test_device_kind *kind = test_device_kind_named(name);
    if (!kind) {
        print_error("there is no back end named %s\n", name);
        return CD_BAD_INPUT;
    }
    test_back_end back_end = {.machine = {.ranks = 1, .ranks_per_node = 1, .threads = THREADS},
                              .draws = count > 2 ? (int)strtol(arguments[2], NULL, 10) : DRAWS};
    kind->describe(&back_end.machine);
    cd_device_options options = {.threads = THREADS, .bound_kernels = 1000};
    cd_status opened = kind->open(&options, &back_end.device);
    if (opened != CD_OK) {
        print_error("%s\n", cd_error_message());
        return opened == CD_BAD_INPUT ? SKIPPED : CD_FAILED;
    }
    print_message("%s\n", back_end.device->description);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(test_conv_table, &back_end),
        cmocka_unit_test_prestate(test_conv_drawn, &back_end),
        cmocka_unit_test_prestate(test_map_operations, &back_end),
        cmocka_unit_test_prestate(test_map_programs, &back_end),
        cmocka_unit_test_prestate(test_map_reductions, &back_end),
        cmocka_unit_test_prestate(test_max_pool, &back_end),
        cmocka_unit_test_prestate(test_resample, &back_end),
        cmocka_unit_test_prestate(test_shuffle, &back_end),
        cmocka_unit_test_prestate(test_copy_and_fill, &back_end),
    };
    int failed = cmocka_run_group_tests_name(name, tests, NULL, NULL);
    back_end.device->close(back_end.device);
    return failed != 0;
}
