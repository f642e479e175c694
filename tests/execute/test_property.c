// Split equals unsplit, within the limit, for random jobs. The work is in draws.c.
#include <stdio.h>

#include "tests/support/process.h"
#include "tests/testing.h"

#ifdef __SANITIZE_ADDRESS__
enum { THINNING = 5 };
#else
enum { THINNING = 1 };
#endif

typedef struct {
    int ranks, draws;
} test_launch;

// 200 draws on each device.
static const test_launch launches[] = {{1, 60}, {2, 45}, {3, 30}, {4, 25},
                                       {6, 15}, {7, 10}, {8, 10}, {12, 5}};

// The draws count for nothing unless they meet every mechanism.
static void check_device(const char *device, int first_seed, const char *const *mechanisms) {
    json_t *results[CD_COUNT(launches)];
    for (int i = 0; i < CD_COUNT(launches); i++) {
        char first[16], count[16];
        snprintf(first, sizeof first, "%d", first_seed + 100 * i);
        snprintf(count, sizeof count, "%d", launches[i].draws / THINNING);
        results[i] =
            test_expect(0, test_run(&(test_command){.program = CD_BINARY_DIR "/tests/draws",
                                                    .arguments = TEST_WORDS(first, count, device),
                                                    .ranks = launches[i].ranks}))
                .json;
    }
    for (; *mechanisms; mechanisms++) {
        double met = 0;
        for (int i = 0; i < CD_COUNT(launches); i++)
            met += test_number(results[i], *mechanisms);
        if (met < 10.0 / THINNING)
            fail_msg("only %.0f draws had %s", met, *mechanisms);
    }
}

static void on_the_cpu(void **state) {
    (void)state;
    check_device("cpu", 0,
                 TEST_WORDS("groups", "tiles", "fused_tiles", "files", "parking", "exchanges"));
}

static void under_the_rules_of_a_gpu(void **state) {
    (void)state;
    check_device("strict", 1000,
                 TEST_WORDS("groups", "tiles", "host_homes", "files", "parking", "exchanges"));
}

static void in_bf16(void **state) {
    (void)state;
    test_expect(0, test_run(&(test_command){
                       .program = CD_BINARY_DIR "/tests/draws",
                       .arguments = TEST_WORDS("2000", THINNING > 1 ? "6" : "30", "strict", "bf16"),
                       .ranks = 3}));
}

int main(void) {
    const struct CMUnitTest tests[] = {test_in_folder(on_the_cpu),
                                       test_in_folder(under_the_rules_of_a_gpu),
                                       test_in_folder(in_bf16)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
