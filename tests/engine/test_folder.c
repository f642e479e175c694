// The lock, the log and safe replacement.
#include <unistd.h>

#include "engine/store/lock.h"
#include "engine/store/metrics.h"
#include "engine/store/replace.h"
#include "tests/support/process.h"

static void a_lock_has_one_owner(void **state) {
    (void)state;
    cd_lock *first = NULL, *second = NULL;
    assert_ok(cd_lock_take(".", &first));
    assert_int_equal(cd_lock_take(".", &second), CD_BAD_INPUT);
    assert_contains(cd_error_message(), test_format("process %d on ", (int)getpid()));
    assert_ok(cd_lock_check(first));
    cd_lock_release(first);
    assert_false(test_exists(".lock"));
    assert_ok(cd_lock_take(".", &second));
    cd_lock_release(second);
}

// As where flocks reach no further than their node.
static void an_owner_elsewhere_is_known_by_its_heartbeat(void **state) {
    (void)state;
    const char *script = "while :; do n=$((n + 1)); "
                         "printf 'process 1 on far\\nfar 1\\n%s\\n' $n 1<>.lock; sleep 0.05; done";
    test_process owner =
        test_start(&(test_command){.program = "sh", .arguments = TEST_WORDS("-c", script)});
    test_await(&owner, ".lock", "far");
    cd_lock *lock = NULL;
    cd_status status = cd_lock_take(".", &lock);
    test_kill(&owner);
    test_finish(&owner);
    assert_int_equal(status, CD_BAD_INPUT);
    assert_contains(cd_error_message(), "(process 1 on far)");
    assert_ok(cd_lock_take(".", &lock)); // once it has been silent
    cd_lock_release(lock);
}

static void an_owner_learns_that_it_was_replaced(void **state) {
    (void)state;
    cd_lock *lock = NULL;
    assert_ok(cd_lock_take(".", &lock));
    test_write_text(".lock", "process 1 on far\nfar 1\n0\n");
    assert_int_equal(cd_lock_check(lock), CD_FAILED);
    cd_lock_release(lock);
    assert_contains(test_read_file(".lock", NULL), "far");
}

static void the_log_goes_on_from_a_step(void **state) {
    (void)state;
    const char *kept = "{\"step\": 1}\n{\"step\": 4}\n";
    const char *tails[] = {"", "{\"step\": 5}\n{\"step\": 6}\n", "{\"step\": 4, \"lo"};
    for (int i = 0; i < CD_COUNT(tails); i++) {
        test_write_text("log", "%s%s", kept, tails[i]);
        cd_metrics metrics;
        assert_ok(cd_metrics_open("log", 4, &metrics));
        json_t *line = json_pack("{si}", "step", 9);
        assert_ok(cd_metrics_write(&metrics, line));
        assert_string_equal(test_read_file("log", NULL), test_format("%s{\"step\": 9}\n", kept));
        json_decref(line);
        cd_metrics_close(&metrics);
    }
}

static void a_file_is_replaced_only_when_whole(void **state) {
    (void)state;
    test_write_text("file", "old");
    const cd_status endings[] = {CD_FAILED, CD_OK};
    for (int i = 0; i < CD_COUNT(endings); i++) {
        cd_replacement replacement;
        assert_ok(cd_replacement_begin(test_pool(), "file", &replacement));
        fputs("new", replacement.file);
        assert_string_equal(test_read_file("file", NULL), "old");
        assert_false(test_exists("kept"));
        assert_int_equal(cd_replacement_end(&replacement, "kept", endings[i]), endings[i]);
        assert_false(test_exists(replacement.temporary));
    }
    assert_string_equal(test_read_file("file", NULL), "new");
    assert_string_equal(test_read_file("kept", NULL), "old");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(a_lock_has_one_owner),
        test_in_folder(an_owner_elsewhere_is_known_by_its_heartbeat),
        test_in_folder(an_owner_learns_that_it_was_replaced),
        test_in_folder(the_log_goes_on_from_a_step),
        test_in_folder(a_file_is_replaced_only_when_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
