// Models from PyTorch's exporters give its numbers, and so do our own exports when they are read
// back.
#include <math.h>
#include <string.h>

#include "engine/weights.h"
#include "launch/job_file.h"
#include "model/onnx/onnx.h"
#include "tests/model/fixture.h"
#include "tests/onnx/models.h"

static void check_exported(int ranks, const char *setting) {
    int count = 0;
    const test_case *cases = test_cases_write("exported", &count);
    test_attempt *attempts = CD_NEW(test_pool(), test_attempt, 2 * count);
    test_batch batch = {0};
    for (int i = 0, export = 0; i < count; i++) {
        attempts[i] = test_attempt_add(&batch, &cases[i], NULL, setting);
        const char *again = test_case_export(&batch, &cases[i], &export);
        attempts[count + i] = test_attempt_add(&batch, &cases[i], again, setting);
    }
    test_batch_run(&batch, ranks);
    for (int i = 0; i < 2 * count; i++)
        test_attempt_check(&batch, &attempts[i]);
    test_batch_conclude(&batch);
}

static void pytorchs_exports_predict_and_train_as_in_pytorch(void **state) {
    (void)state;
    check_exported(0, NULL);
}

static void so_they_do_when_split(void **state) {
    (void)state;
    check_exported(4, "partition.default={width: 2, filter: 2}");
}

static void every_layer_exports_to_a_model_that_trains_alike(void **state) {
    (void)state;
    int count = 0;
    const test_case *cases = test_cases_write("layers", &count);
    test_attempt *attempts = CD_NEW(test_pool(), test_attempt, count);
    int *exports = CD_NEW(test_pool(), int, count);
    test_batch batch = {0};
    for (int i = 0; i < count; i++) {
        const char *job = test_case_export(&batch, &cases[i], &exports[i]);
        attempts[i] = test_attempt_add(&batch, &cases[i], job, NULL);
    }
    test_batch_run(&batch, 0);
    for (int i = 0; i < count; i++)
        if (test_batch_succeeded(&batch, exports[i]))
            test_attempt_check(&batch, &attempts[i]);
    test_batch_conclude(&batch);
}

#define CLASSIFIER TEST_FIXTURES "/classifier_script_free_training.onnx"

static void write_job(const char *model, const char *loss, test_array targets) {
    test_array inputs = test_array_random(TEST_ARRAY("x", 4, 3, 8, 10), 1);
    for (int64_t i = 0; i < inputs.count; i++)
        inputs.values[i] = 100 + 50 * inputs.values[i];
    test_hdf5_write("set.h5", inputs, H5T_NATIVE_FLOAT);
    test_hdf5_write("set.h5", targets, H5T_NATIVE_FLOAT);
    test_write_text("job.yaml",
                    "model: %s\nloss: %s\ntrain: {steps: 2, lr: 0.01}\npredict: {input: x}\n"
                    "data: {train: {file: set.h5, input: x, target: y}, axes: nchw}\n",
                    model, loss);
}

// Trains with each pair of settings. Each export replaces the one before.
static void assert_export_predicts_alike(const char *const *scalings, int count) {
    test_batch batch = {0};
    for (int i = 0; i < count; i += 2) {
        const char *output = test_format("output=run%d", i);
        TEST_ADD(&batch, "job.yaml", output, scalings[i], scalings[i + 1]);
        TEST_ADD(&batch, "predict", "job.yaml", "set.h5", test_format("job%d.h5", i), output);
        TEST_ADD(&batch, "export", "job.yaml", "out.onnx", output);
        TEST_ADD(&batch, "predict", "out.onnx", "set.h5", test_format("bare%d.h5", i),
                 "predict.input=x");
    }
    test_batch_run(&batch, 0);
    for (int i = 0; i < batch.count; i++)
        assert_true(test_batch_succeeded(&batch, i));
    for (int i = 0; i < count; i += 2)
        assert_arrays_close(test_hdf5_read(test_format("bare%d.h5", i), "prediction"),
                            test_hdf5_read(test_format("job%d.h5", i), "prediction"), 1e-5);
}

static void an_export_holds_the_scaling(void **state) {
    (void)state;
    static const char *const scalings[] = {
        "data.mean=[90, 100, 110]", "data.std=50",          "data.mean=sample", "data.std=sample",
        "data.target_mean=auto",    "data.target_std=auto", "data.mean=auto",   "data.std=sample"};
    write_job("{layers: [conv: {channels: 2, kernel: 3}]}", "mse",
              test_array_random(TEST_ARRAY("y", 4, 2, 8, 10), 2));
    assert_export_predicts_alike(scalings, CD_COUNT(scalings));
}

static void an_imported_model_is_tuned_by_its_modules_names(void **state) {
    (void)state;
    static const char *const scalings[] = {"data.mean=auto", "data.std=auto"};
    write_job("{onnx: '" CLASSIFIER "', freeze: [stem, norm], reinit: [head]}", "cross_entropy",
              test_array_labels(TEST_ARRAY("y", 4), 5, 2));
    assert_export_predicts_alike(scalings, CD_COUNT(scalings));
    const Onnx__GraphProto *graph = test_model_read(CLASSIFIER)->graph;
    assert_int_equal(graph->n_initializer, 15);
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const char *name = graph->initializer[i]->name;
        test_array tuned = test_weights_tensor("run0/weights.safetensors", name);
        const float *start = (const float *)graph->initializer[i]->raw_data.data;
        double moved = 0;
        for (int64_t k = 0; k < tuned.count; k++)
            moved = fmax(moved, fabsf(tuned.values[k] - start[k]));
        bool frozen = strstr(name, "stem.") || strstr(name, "norm.");
        if (frozen ? moved != 0 : strstr(name, "head.") ? moved < 0.03 : moved == 0 || moved > 0.03)
            fail_msg("%s moved by %g", name, moved);
    }
}

static void an_inner_layer_gives_features(void **state) {
    (void)state;
    write_job("{onnx: '" CLASSIFIER "', output: block.0}", "mse", TEST_ARRAY("y", 4, 4, 4, 5));
    static const char *const scalings[] = {"data.mean=100", "data.std=50"};
    assert_export_predicts_alike(scalings, CD_COUNT(scalings));
    assert_int_equal(test_hdf5_read("job0.h5", "prediction").count, 4 * 4 * 4 * 5);
}

static void training_warns_of_a_folded_model(void **state) {
    (void)state;
    write_job("{onnx: '" CLASSIFIER "'}", "cross_entropy", TEST_ARRAY("y", 4));
    const char *said = test_expect(0, CONVDIST(0, "job.yaml")).err;
    assert_false(strstr(said, "PRESERVE") || strstr(said, "neither trained"));
    const char *folded = "model.onnx=" TEST_FIXTURES "/classifier_dynamo_free.onnx";
    assert_contains(test_expect(0, CONVDIST(0, "job.yaml", folded, "--restart")).err, "PRESERVE");
}

static void training_names_a_weight_that_it_leaves_alone(void **state) {
    (void)state;
    Onnx__ModelProto *model = test_model_read(CLASSIFIER);
    Onnx__NodeProto *norm = test_model_node(model, "LayerNormalization");
    norm->op_type = "Mul";
    norm->n_input = 2;
    norm->n_attribute = 0;
    test_model_write("scaled.onnx", model);
    write_job("{onnx: scaled.onnx}", "cross_entropy", TEST_ARRAY("y", 4));
    assert_contains(test_expect(0, CONVDIST(0, "job.yaml")).err,
                    "neither trained nor saved: 'norm.weight'\n");
}

static cd_status read_first_values(void *context, const cd_state *state, int64_t first,
                                   int64_t count, float *values) {
    return cd_weights_read(context, state, first, count, values);
}

// As a model of more than 2 GiB is written.
static void weights_can_go_to_a_file_of_their_own(void **state) {
    (void)state;
    write_job("{layers: [conv: {channels: 40, kernel: 3}, conv: {channels: 9, kernel: 1}]}", "mse",
              TEST_ARRAY("y", 4));
    cd_job job;
    assert_ok(cd_job_load(test_pool(), "job.yaml", NULL, &job));
    for (int apart = 0; apart < 2; apart++) {
        const char *path = test_format("%d.onnx", apart);
        cd_onnx_export_options options = {.network = &job.network,
                                          .input = {1, 1, 8, 10, 3},
                                          .read = read_first_values,
                                          .context = &(cd_weights){.network = &job.network},
                                          .file = fopen(path, "we"),
                                          .data_file = apart ? fopen("1.data", "we") : NULL,
                                          .data_name = "1.data"};
        assert_ok(cd_onnx_export(&options));
        assert_int_equal(fclose(options.file) | (apart ? fclose(options.data_file) : 0), 0);
        test_expect(0, CONVDIST(0, "predict", path, "set.h5", test_format("%d.h5", apart),
                                "predict.input=x"));
    }
    size_t bytes = 0;
    test_read_file("1.data", &bytes);
    assert_int_equal(bytes, sizeof(float) * (40 * 3 * 9 + 9 * 40));
    assert_arrays_close(test_hdf5_read("1.h5", "prediction"), test_hdf5_read("0.h5", "prediction"),
                        0);
}

static void another_tools_file_is_not_replaced_unasked(void **state) {
    (void)state;
    test_write_text("job.yaml", "model: {onnx: '%s'}", CLASSIFIER);
    test_model_write("theirs.onnx", test_model_read(CLASSIFIER));
    assert_contains(test_expect(2, CONVDIST(0, "export", "job.yaml", "theirs.onnx")).err,
                    "--force");
    test_expect(2, CONVDIST(0, "export", "theirs.onnx", "theirs.onnx", "--force"));
    assert_null(test_model_read("theirs.onnx")->domain);
    test_expect(0, CONVDIST(0, "export", "job.yaml", "theirs.onnx", "--force"));
    assert_string_equal(test_model_read("theirs.onnx")->domain, "convdist");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(pytorchs_exports_predict_and_train_as_in_pytorch),
        test_in_folder(so_they_do_when_split),
        test_in_folder(every_layer_exports_to_a_model_that_trains_alike),
        test_in_folder(an_export_holds_the_scaling),
        test_in_folder(an_imported_model_is_tuned_by_its_modules_names),
        test_in_folder(an_inner_layer_gives_features),
        test_in_folder(training_warns_of_a_folded_model),
        test_in_folder(training_names_a_weight_that_it_leaves_alone),
        test_in_folder(weights_can_go_to_a_file_of_their_own),
        test_in_folder(another_tools_file_is_not_replaced_unasked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
