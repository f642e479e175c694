// The program as users start it: what it prints where, and how often.
#include <string.h>

#include "base/number.h"
#include "launch/arguments.h"
#include "tests/support/process.h"

static const char hostile_name[] = "<script>a&b\"</script>";

static int prepare(void **state) {
    test_folder_enter(state);
    test_expect(0, test_run(&(test_command){.program = CD_BINARY_DIR "/convdist-generate",
                                            .arguments =
                                                TEST_WORDS("classes", "set.h5", "64", "1,12,12")}));
    test_write_text("job.yaml",
                    "model:\n"
                    "  layers:\n"
                    "    - conv: {name: '%s', channels: 4, kernel: 3}\n"
                    "    - global_avg_pool\n"
                    "    - dense: {channels: 10}\n"
                    "data: {train: {file: set.h5, input: input, target: target}, std: 255,\n"
                    "       val_fraction: 0.25}\n"
                    "loss: cross_entropy\n"
                    "train: {batch: 8, steps: 6, log_every: 1}\n",
                    hostile_name);
    return 0;
}

static void a_bad_job_gives_one_message_on_any_rank_count(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"train.epocs=1", "the nearest is 'epochs'"},
        {"data.train.input=images", "images"},
        {"model.layers.1={max_pool: {kernel: 13}}", "max_pool1"},
        {"device=cuda", "GPU"},
        {"--restat", "the nearest is --restart"},
    };
    for (int i = 0; i < CD_COUNT(cases); i++) {
        test_outcome outcome = test_expect(
            CD_BAD_INPUT,
            test_run(&(test_command){.ranks = 3,
                                     .arguments = TEST_WORDS("job.yaml", cases[i][0], "--json"),
                                     .environment = TEST_WORDS("CUDA_VISIBLE_DEVICES=")}));
        const char *error = json_string_value(json_object_get(outcome.json, "error"));
        assert_non_null(error);
        assert_contains(error, cases[i][1]);
        assert_int_equal(test_occurrences(outcome.err, "convdist: "), 1);
        assert_contains(outcome.err, error);
    }
    assert_false(test_exists("runs/job/checkpoint.h5"));

    test_outcome outcome = test_expect(CD_BAD_INPUT, CONVDIST(0, "caf\xe9\033.yaml", "--json"));
    assert_non_null(json_object_get(outcome.json, "error"));
    assert_null(strchr(outcome.err, '\033'));
}

static void help_and_version_are_printed_once(void **state) {
    (void)state;
    assert_int_equal(test_occurrences(test_expect(0, CONVDIST(2, "--help")).out, "usage:"), 1);
    for (int action = 0; action < CD_ACTIONS; action++) {
        const char *name = cd_actions[action].name;
        const char *help = test_expect(0, CONVDIST(0, name, "--help")).out;
        assert_true(test_occurrences(help, test_format("convdist %s ", name)) >= 2);
    }
    json_t *version = test_expect(0, CONVDIST(0, "--version", "--json")).json;
    for (const char *const *key = TEST_WORDS("version", "mpi", "hdf5", "cpu", "gpu"); *key; key++)
        assert_true(json_string_length(json_object_get(version, *key)) > 0);
}

static void the_schema_and_the_docs_have_every_key(void **state) {
    (void)state;
    json_t *schema = test_expect(0, CONVDIST(0, "help", "schema")).json, *section = NULL;
    const char *docs = test_read_file(CD_SOURCE_DIR "/docs/jobs.md", NULL), *name = NULL;
    assert_true(json_object_size(json_object_get(schema, "properties")) > 10);
    json_object_foreach(json_object_get(schema, "properties"), name, section) {
        json_t *keys = json_object_get(section, "properties");
        if (!keys)
            assert_contains(docs, test_format("`%s`", name));
        for (void *at = json_object_iter(keys); at; at = json_object_iter_next(keys, at))
            assert_contains(docs, test_format("`%s.%s`", name, json_object_iter_key(at)));
    }
    json_t *layers = NULL;
    assert_int_equal(json_unpack(schema, "{s{s{s{s[{}{so}]}}}}", "definitions", "layers", "items",
                                 "anyOf", "properties", &layers),
                     0);
    for (int i = 0; cd_layer_types[i]; i++)
        assert_non_null(json_object_get(layers, cd_layer_types[i]->name));
}

static void assert_page(const char *path, int charts) {
    const char *page = test_read_file(path, NULL);
    assert_true(test_occurrences(page, "<svg") >= charts);
    assert_contains(page, "&#60;script&#62;a&#38;b&#34;");
    for (const char *const *part = TEST_WORDS("<script", "src=", "href=", "nan"); *part; part++)
        assert_int_equal(test_occurrences(page, *part), 0);
}

static void a_plan_is_a_table_and_a_page(void **state) {
    (void)state;
    const char *out = test_expect(0, CONVDIST(0, "plan", "job.yaml", "--ranks", "4", "--html",
                                              "plan.html", "partition.default.height=4"))
                          .out;
    for (const char *const *part = TEST_WORDS(hostile_name, "4x12x12", "height 4", "traffic",
                                              "The plan for 4 ranks takes");
         *part; part++)
        assert_contains(out, *part);
    assert_page("plan.html", 3);

    test_outcome outcome =
        test_expect(CD_NO_FIT, CONVDIST(0, "plan", "job.yaml", "memory.host=1MiB", "--json"));
    assert_true(json_is_false(json_object_get(outcome.json, "fits")));
    assert_non_null(json_object_get(outcome.json, "error"));
    assert_int_not_equal(CONVDIST(0, "plan", "job.yaml", "--html", "set.h5/plan.html").status, 0);
}

static void training_logs_plain_lines_and_leaves_a_report(void **state) {
    (void)state;
    test_outcome outcome = test_expect(0, CONVDIST(2, "job.yaml", "output=logged", "--profile"));
    assert_string_equal(outcome.out, "");
    assert_null(strchr(outcome.err, '\033'));
    assert_int_equal(test_occurrences(outcome.err, "train 6/6"), 1);
    assert_int_equal(test_occurrences(outcome.err, "compute"), 1);
    assert_page("logged/report.html", 4);
}

static void a_terminal_gets_a_bar_through_mpirun(void **state) {
    (void)state;
    if (!test_has_program("script"))
        skip();
    const char *line = "mpirun -np 2 '" CD_BINARY_DIR "/convdist' job.yaml output=watched";
    test_outcome outcome =
        test_run(&(test_command){.program = "script",
                                 .arguments = TEST_WORDS("-qec", line, "typed"),
                                 .environment = TEST_WORDS("TERM=xterm", TEST_IGNORE_LEAKS)});
    assert_contains(test_expect(0, outcome).out, "====] 6/6");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_job_gives_one_message_on_any_rank_count),
        cmocka_unit_test(help_and_version_are_printed_once),
        cmocka_unit_test(the_schema_and_the_docs_have_every_key),
        cmocka_unit_test(a_plan_is_a_table_and_a_page),
        cmocka_unit_test(training_logs_plain_lines_and_leaves_a_report),
        cmocka_unit_test(a_terminal_gets_a_bar_through_mpirun),
    };
    return cmocka_run_group_tests(tests, prepare, test_folder_leave);
}
