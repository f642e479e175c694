#include <string.h>

#include "launch/arguments.h"
#include "tests/support/folder.h"

static cd_status try_line(const char *line, cd_arguments *arguments) {
    char **words = NULL, *rest = test_format("%s", line);
    int count = 0;
    for (char *word = NULL; (word = strtok_r(rest, " ", &rest));)
        *CD_PUSH(test_pool(), words, count) = word;
    return cd_arguments_parse(test_pool(), count, words, arguments);
}

static cd_arguments parsed(const char *line) {
    cd_arguments arguments;
    assert_ok(try_line(line, &arguments));
    return arguments;
}

static void words_are_sorted_into_flags_overrides_and_paths(void **state) {
    (void)state;
    cd_arguments a = parsed("--json job.yaml train.lr=1 --resume");
    assert_true(a.action == CD_DO_TRAIN && a.json && a.command.resume && a.overrides.count == 1);
    assert_string_equal(a.operands[0], "job.yaml");

    a = parsed("plan job.yaml --ranks 512 --for=predict --shape 3,224,112 --html p.html");
    assert_true(a.action == CD_DO_PLAN && a.command.ranks == 512 && a.operand_count == 1);
    assert_true(a.command.purpose == CD_PURPOSE_PREDICT && a.command.shape_count == 3);
    assert_int_equal(a.command.shape[2], 112);
    assert_string_equal(a.html, "p.html");

    test_write_text("year=1.png", "x");
    a = parsed("predict m.onnx year=1.png ./day=2/b.png seed=3 -- -out");
    assert_true(a.overrides.input_count == 2 && a.overrides.count == 1);
    assert_string_equal(a.overrides.inputs[1], "./day=2/b.png");
    assert_string_equal(a.overrides.output, "-out");
    assert_null(parsed("predict job.yaml in.h5").overrides.output);
    assert_int_equal(parsed("eval job.yaml a.h5 b.h5").overrides.input_count, 2);

    a = parsed("pack out.h5 --force --json --input a=b");
    assert_true(a.action == CD_DO_PACK && a.json && a.operand_count == 4 && !a.command.force);
    assert_true(parsed("export -h").help && parsed("--version").version);
}

static void faults_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "usage: convdist train JOB.yaml"},
        {"trian job.yaml", "the nearest command is train"},
        {"job.yaml --restat", "the nearest is --restart"},
        {"eval job.yaml --resume", "eval has no option --resume"},
        {"job.yaml --resume --restart", "not both"},
        {"job.yaml --resume=no", "takes no value"},
        {"job.yaml other.yaml", "'other.yaml' is one argument too many"},
        {"export job.yaml", "usage: convdist export JOB.yaml OUT.onnx"},
        {"plan job.yaml --html --json", "--html needs a value"},
        {"plan job.yaml --ranks 0", "--ranks must be a whole number of at least 1"},
        {"plan job.yaml --shape 3", "one to three sizes"},
        {"plan job.yaml --shape 1,2,3,4,5", "one to three sizes"},
        {"plan job.yaml --shape 1,,3", "each size of --shape"},
        {"plan job.yaml --for test", "train, eval or predict"},
    };
    for (int i = 0; i < CD_COUNT(cases); i++) {
        cd_arguments arguments;
        assert_int_equal(try_line(cases[i][0], &arguments), CD_BAD_INPUT);
        assert_contains(cd_error_message(), cases[i][1]);
    }
}

static void each_example_in_the_help_is_valid(void **state) {
    (void)state;
    for (int action = 0; action < CD_ACTIONS; action++) {
        const char *line = strstr(cd_actions[action].example, "convdist ");
        assert_int_equal(parsed(line + strlen("convdist ")).action, action);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_are_sorted_into_flags_overrides_and_paths),
        cmocka_unit_test(faults_are_named),
        cmocka_unit_test(each_example_in_the_help_is_valid),
    };
    return cmocka_run_group_tests(tests, test_folder_enter, test_folder_leave);
}
