#include "tests/model/batch.h"

static const double tolerance = 1e-4, least_scale = 1e-2;

int test_batch_add(test_batch *batch, const char *const *words) {
    const char **kept = NULL;
    int count = 0;
    do
        *CD_PUSH(test_pool(), kept, count) = *words;
    while (*words++);
    *CD_PUSH(test_pool(), batch->commands, batch->count) = kept;
    return batch->count - 1;
}

void test_batch_run(test_batch *batch, int ranks) {
    json_t *lines = json_array();
    for (int i = 0; i < batch->count; i++) {
        json_t *line = json_array();
        for (const char **word = batch->commands[i]; *word; word++)
            json_array_append_new(line, json_string(*word));
        json_array_append_new(lines, line);
    }
    assert_int_equal(json_dump_file(lines, "commands.json", 0), 0);
    json_decref(lines);
    test_outcome outcome =
        test_run(&(test_command){.program = CD_BINARY_DIR "/tests/commands",
                                 .arguments = TEST_WORDS("commands.json", "summaries.jsonl"),
                                 .ranks = ranks,
                                 .timeout_seconds = 500});
    batch->summaries = test_read_json_lines("summaries.jsonl");
    int finished = (int)json_array_size(batch->summaries);
    if (finished < batch->count)
        test_batch_fault(batch, finished, "it ended the launch");
    test_expect(0, outcome);
}

const json_t *test_batch_summary(const test_batch *batch, int command) {
    return json_array_get(batch->summaries, (size_t)command);
}

int test_batch_status(const test_batch *batch, int command) {
    return (int)test_number(test_batch_summary(batch, command), "status");
}

const char *test_batch_error(const test_batch *batch, int command) {
    return json_string_value(json_object_get(test_batch_summary(batch, command), "error"));
}

void test_batch_fault(test_batch *batch, int command, const char *text) {
    batch->faults++;
    for (const char **word = batch->commands[command]; *word; word++)
        print_error("'%s' ", *word);
    print_error("\n    %s\n", text);
}

bool test_batch_succeeded(test_batch *batch, int command) {
    if (test_batch_status(batch, command) != 0)
        test_batch_fault(batch, command, test_batch_error(batch, command));
    return test_batch_status(batch, command) == 0;
}

void test_batch_refused(test_batch *batch, int command, const char *part) {
    int status = test_batch_status(batch, command);
    const char *error = test_batch_error(batch, command);
    if (status != 2 || !test_occurrences(error, part))
        test_batch_fault(batch, command,
                         test_format("status %d, \"%s\": not 2, \"%s\"", status, error, part));
}

void test_batch_agrees(test_batch *batch, int command, test_array actual, test_array expected) {
    double distance = test_array_distance(actual, expected, least_scale);
    if (!(distance <= tolerance))
        test_batch_fault(batch, command, test_format("%s differs by %g", actual.name, distance));
}

void test_batch_conclude(const test_batch *batch) {
    assert_true(batch->count > 0);
    assert_int_equal(batch->faults, 0);
}
