// On the strict device the split-equals-unsplit suite catches each copy or wait that removing.c
// leaves out. On the CPU it catches none.
#include <signal.h>

#include "tests/support/process.h"

static test_outcome draw_without(const char *removed, const char *device, int ranks) {
    return test_run(&(test_command){
        .program = CD_BINARY_DIR "/tests/draws_removing",
        .arguments = TEST_WORDS("1100", "4", device),
        .environment = TEST_WORDS(test_format("REMOVE=%s", removed), "ASAN_OPTIONS=handle_segv=0"),
        .ranks = ranks});
}

static void the_draws_pass_whole_or_on_the_cpu(void **state) {
    (void)state;
    test_expect(0, draw_without("", "strict", 0));
    test_expect(0, draw_without("", "strict", 2));
    test_expect(0, draw_without("upload,download,read-wait,write-wait", "cpu", 0));
}

static void a_removed_copy_is_caught(void **state) {
    (void)state;
    test_expect(128 + SIGSEGV, draw_without("upload", "strict", 0));
    test_expect(128 + SIGSEGV, draw_without("download", "strict", 0));
    assert_contains(test_expect(1, draw_without("one-upload", "strict", 0)).err, "unsplit");
}

static void a_removed_wait_is_caught(void **state) {
    (void)state;
    assert_contains(test_expect(1, draw_without("read-wait", "strict", 0)).err, "unsplit");
    assert_contains(test_expect(1, draw_without("write-wait", "strict", 0)).err, "unsplit");
    assert_contains(test_expect(1, draw_without("compute-wait", "strict", 0)).err, "unsplit");
    assert_contains(test_expect(1, draw_without("exchange-wait", "strict", 2)).err, "unsplit");
}

int main(void) {
    const struct CMUnitTest tests[] = {test_in_folder(the_draws_pass_whole_or_on_the_cpu),
                                       test_in_folder(a_removed_copy_is_caught),
                                       test_in_folder(a_removed_wait_is_caught)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
