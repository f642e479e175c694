#include "tests/model/fixture.h"

#include <string.h>

static test_array tensor(const test_case *of, const json_t *key, const char *name) {
    for (int i = 0; i < of->tensor_count; i++) {
        test_array found = of->tensors[i];
        if (strcmp(found.name, json_string_value(key)) == 0) {
            found.name = name;
            return found;
        }
    }
    fail_msg("the fixtures lack %s of %s", name, of->folder);
    return (test_array){0};
}

static const json_t *field(const test_case *of, const char *name) {
    return json_object_get(of->record, name);
}

static const char *path_in(const test_case *of, const char *name) {
    return test_format("%s/%s", of->folder, name);
}

// Takes over `model`.
static void write_job(const test_case *of, const char *path, json_t *model) {
    json_t *job = json_deep_copy(field(of, "job"));
    const char *spatial = &"dhw"[5 - tensor(of, field(of, "inputs"), "x").rank];
    json_object_set_new(job, "model", model);
    json_object_set_new(job, "data",
                        json_pack("{s{ss ss ss} ss+}", "train", "file", "set.h5", "input", "x",
                                  "target", "y", "axes", "nc", spatial));
    char *text = json_dumps(job, 0);
    test_write_string(path, text);
    free(text);
    json_decref(job);
}

static void write_start(const test_case *of) {
    json_t *start = (json_t *)field(of, "start"), *key = NULL;
    test_array *weights = CD_NEW(test_pool(), test_array, json_object_size(start));
    int count = 0;
    const char *name = NULL;
    json_object_foreach(start, name, key) weights[count++] = tensor(of, key, name);
    test_weights_write(path_in(of, "start.safetensors"), weights, count, NULL);
}

static void write_case(const test_case *of) {
    json_t *model = json_deep_copy(json_object_get(field(of, "job"), "model"));
    const char *onnx = json_string_value(json_object_get(model, "onnx"));
    if (onnx) {
        json_object_set_new(model, "onnx", json_sprintf(TEST_FIXTURES "/%s", onnx));
    } else {
        json_object_set_new(model, "weights", json_string("start.safetensors"));
        write_start(of);
    }
    write_job(of, of->job, model);
    const char *set = path_in(of, "set.h5");
    test_hdf5_write(set, tensor(of, field(of, "inputs"), "x"), H5T_NATIVE_FLOAT);
    test_hdf5_write(set, tensor(of, field(of, "targets"), "y"), H5T_NATIVE_FLOAT);
    test_hdf5_write(path_in(of, "probe.h5"), tensor(of, field(of, "probe"), "x"), H5T_NATIVE_FLOAT);
}

test_case *test_cases_write(const char *set, int *count) {
    const json_t *records = test_read_json_lines(test_format(TEST_FIXTURES "/%s.jsonl", set));
    test_case shared = {0};
    shared.tensors =
        test_weights_read(test_format(TEST_FIXTURES "/%s.safetensors", set), &shared.tensor_count);
    *count = (int)json_array_size(records);
    test_case *cases = CD_NEW(test_pool(), test_case, *count);
    for (int i = 0; i < *count; i++) {
        cases[i] = shared;
        cases[i].record = json_array_get(records, (size_t)i);
        // What is left is neither a glob nor YAML.
        char *name = test_format("%d %.200s", i, json_string_value(field(&cases[i], "name")));
        for (char *at = name; (at = strpbrk(at, "[]{}:,'")) != NULL;)
            memmove(at, at + 1, strlen(at));
        cases[i].folder = name;
        cases[i].job = path_in(&cases[i], "job.yaml");
        write_case(&cases[i]);
    }
    return cases;
}

test_attempt test_attempt_add(test_batch *batch, const test_case *of, const char *job,
                              const char *setting) {
    static int attempts;
    test_attempt attempt = {of, job ? job : of->job, path_in(of, test_format("run%d", attempts++)),
                            .train = -1};
    const char *output = test_format("output=%s", attempt.output);
    if (field(of, "end"))
        attempt.train = TEST_ADD(batch, "train", attempt.job, output, setting);
    attempt.eval = TEST_ADD(batch, "eval", attempt.job, path_in(of, "set.h5"), output, setting);
    attempt.predict = TEST_ADD(batch, "predict", attempt.job, path_in(of, "probe.h5"),
                               test_format("%s.h5", attempt.output), output, setting);
    return attempt;
}

// A number, or a list of them.
static test_array figure(const json_t *object, const char *name) {
    const json_t *value = json_object_get(object, name);
    test_array array = TEST_ARRAY(name, json_is_number(value) + (int64_t)json_array_size(value));
    for (int64_t i = 0; i < array.count; i++)
        array.values[i] = (float)json_number_value(
            json_is_array(value) ? json_array_get(value, (size_t)i) : value);
    return array;
}

static void check_figures(test_batch *batch, int command, const json_t *ours, json_t *theirs) {
    for (void *at = json_object_iter(theirs); at; at = json_object_iter_next(theirs, at)) {
        const char *name = json_object_iter_key(at);
        test_batch_agrees(batch, command, figure(ours, name), figure(theirs, name));
    }
}

static test_array movement(test_array start, test_array end) {
    test_array moved = test_array_create(end.name, end.rank, end.dims);
    for (int64_t i = 0; i < end.count && i < start.count; i++)
        moved.values[i] = end.values[i] - start.values[i];
    return moved;
}

static void check_training(test_batch *batch, const test_attempt *attempt) {
    const test_case *of = attempt->of;
    const json_t *log = test_read_json_lines(test_format("%s/metrics.jsonl", attempt->output));
    for (size_t step = 0; step < json_array_size(field(of, "log")); step++)
        check_figures(batch, attempt->train, json_array_get(log, step),
                      json_array_get(field(of, "log"), step));
    int count = 0;
    const test_array *weights =
        test_weights_read(test_format("%s/weights.safetensors", attempt->output), &count);
    for (int i = 0; i < count; i++) {
        const char *name = weights[i].name;
        const json_t *end = json_object_get(field(of, "end"), name);
        if (!end) {
            test_batch_fault(batch, attempt->train, test_format("PyTorch has no %s", name));
            continue;
        }
        test_array start = tensor(of, json_object_get(field(of, "start"), name), name);
        test_batch_agrees(batch, attempt->train, movement(start, weights[i]),
                          movement(start, tensor(of, end, name)));
    }
    // An export leaves out the layers after the output.
    if (count < (int)json_object_size(field(of, "end")) && attempt->job == of->job)
        test_batch_fault(batch, attempt->train, "PyTorch has more weights");
}

void test_attempt_check(test_batch *batch, const test_attempt *attempt) {
    const test_case *of = attempt->of;
    if (attempt->train >= 0 && !test_batch_succeeded(batch, attempt->train))
        return;
    if (attempt->train >= 0)
        check_training(batch, attempt);
    if (test_batch_succeeded(batch, attempt->eval))
        check_figures(batch, attempt->eval, test_batch_summary(batch, attempt->eval),
                      json_object_get(of->record, "figures"));
    if (test_batch_succeeded(batch, attempt->predict))
        test_batch_agrees(batch, attempt->predict,
                          test_hdf5_read(test_format("%s.h5", attempt->output), "prediction"),
                          tensor(of, field(of, "prediction"), "prediction"));
}

const char *test_case_export(test_batch *batch, const test_case *of, int *command) {
    *command = TEST_ADD(batch, "export", of->job, path_in(of, "start.onnx"));
    write_job(of, path_in(of, "exported.yaml"), json_pack("{ss}", "onnx", "start.onnx"));
    return path_in(of, "exported.yaml");
}
