// ONNX files that are damaged, inconsistent or unsupported, and external data.
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "model/onnx/operator.h"
#include "tests/model/fixture.h"
#include "tests/onnx/models.h"

#define PLAIN TEST_FIXTURES "/classifier_script.onnx"
#define EXTERNAL TEST_FIXTURES "/upscaler_dynamo.onnx"

static cd_status lower(cd_pool *pool, const cd_onnx *model, const int64_t input[CD_AXES]) {
    cd_network network = {0};
    cd_step step;
    cd_step_options options = {.purpose = CD_PURPOSE_PREDICT};
    memcpy(options.input, input, sizeof options.input);
    CD_TRY(cd_onnx_import(pool, model, NULL, &network));
    return cd_step_build(pool, &network, &options, &step);
}

static cd_status try_model(const char *path, const int64_t input[CD_AXES]) {
    cd_onnx *model = NULL;
    CD_TRY(cd_onnx_open(path, &model));
    cd_pool pool = {0};
    cd_status status = lower(&pool, model, input);
    cd_pool_free(&pool);
    cd_onnx_close(model);
    return status;
}

static const int64_t plain_input[CD_AXES] = {1, 1, 9, 7, 3};

static size_t copy_file(const char *from, const char *to) {
    size_t bytes = 0;
    const char *content = test_read_file(from, &bytes);
    test_write_bytes(to, content, bytes);
    return bytes;
}

static void a_model_that_is_cut_anywhere_is_refused(void **state) {
    (void)state;
    size_t bytes = copy_file(PLAIN, "cut.onnx");
    assert_ok(try_model("cut.onnx", plain_input));
    while (bytes-- > 0) {
        assert_int_equal(truncate("cut.onnx", (off_t)bytes), 0);
        assert_int_equal(try_model("cut.onnx", plain_input), CD_BAD_INPUT);
        assert_contains(cd_error_message(), "cut.onnx: ");
    }
}

// A changed byte may well leave another sound model.
static void a_changed_byte_is_refused_or_lowered(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int64_t input[CD_AXES];
    } models[] = {{"classifier", {1, 1, 9, 7, 3}},
                  {"volume", {1, 4, 4, 6, 1}},
                  {"upscaler", {1, 1, 4, 6, 1}}};
    const char *asked = getenv("CONVDIST_TEST_DRAWS");
    uint64_t draws = asked ? strtoull(asked, NULL, 10) : 1500;
    for (int i = 0; i < CD_COUNT(models); i++) {
        size_t bytes = copy_file(
            test_format(TEST_FIXTURES "/%s_script_free_training.onnx", models[i].name), "a.onnx");
        const char *whole = test_read_file("a.onnx", NULL);
        FILE *file = fopen("a.onnx", "r+e");
        assert_non_null(file);
        uint64_t refused = 0;
        for (uint64_t draw = 0; draw < draws; draw++) {
            uint64_t bits = cd_random_mix((uint64_t)i, draw);
            off_t at = (off_t)((bits >> 16) % bytes);
            char changed = (char)(draw % 2 ? (int)(bits & 255) : whole[at] ^ (1 << bits % 3));
            assert_int_equal(pwrite(fileno(file), &changed, 1, at), 1);
            cd_status status = try_model("a.onnx", models[i].input);
            assert_true(status == CD_OK || status == CD_BAD_INPUT);
            refused += status == CD_BAD_INPUT;
            assert_int_equal(pwrite(fileno(file), &whole[at], 1, at), 1);
        }
        fclose(file);
        assert_in_range(refused, draws / 4, draws - 1);
    }
}

static Onnx__TensorProto *initializer(const Onnx__ModelProto *model, const char *name) {
    size_t i = 0;
    while (strcmp(model->graph->initializer[i]->name, name) != 0)
        i++;
    return model->graph->initializer[i];
}

// Spoils the model in way number `way`, and gives a part of the message; NULL after the last.
static const char *spoil(Onnx__ModelProto *model, int way) {
    Onnx__NodeProto *conv = test_model_node(model, "Conv");
    Onnx__NodeProto *pool = test_model_node(model, "MaxPool");
    Onnx__TensorProto *head = initializer(model, "head.weight");
    switch (way) {
    case 0:
        pool->op_type = "LpPool";
        return "node '/MaxPool' (LpPool): the operator LpPool is not supported";
    case 1:
        pool->domain = "com.example";
        return "of the domain 'com.example'";
    case 2:
        test_node_attribute(pool, "pads")->name = "margins";
        return "its attribute 'margins' is not supported";
    case 3:
        test_node_attribute(pool, "strides")->ints[0] = 0;
        return "its strides has 0";
    case 4:
        test_node_attribute(conv, "group")->i = 2;
        return "do not fit its input";
    case 5:
        test_node_attribute(conv, "kernel_shape")->ints[0] = 5;
        return "kernel_shape is not that of its weights";
    case 6:
        conv->input[1] = "absent";
        return "reads 'absent', which nothing before it gives";
    case 7:
        conv->input[0] = pool->output[0];
        return "which nothing before it gives";
    case 8:
        pool->output[0] = conv->output[0];
        return "two of its values are named";
    case 9:
        head->dims[0]++;
        return "tensor 'head.weight': it is [6, 6], which takes 144 bytes, but it has 120";
    case 10:
        head->dims[0] = INT64_C(1) << 61;
        return "no tensor can be";
    case 11:
        memcpy(head->raw_data.data, &(float){NAN}, sizeof(float));
        return "head.weight holds a value that is not finite";
    case 12:
        model->graph->n_output = 0;
        return "it has no output";
    default:
        return NULL;
    }
}

static void write_inputs(const char *path, int64_t channels, int64_t height, int64_t width) {
    test_hdf5_write(path, test_array_random(TEST_ARRAY("x", 2, channels, height, width), 1),
                    H5T_NATIVE_FLOAT);
}

static void an_inconsistent_model_is_refused_with_the_cause(void **state) {
    (void)state;
    write_inputs("in.h5", 3, 9, 7);
    test_batch batch = {0};
    const char *messages[32];
    for (int way = 0;; way++) {
        Onnx__ModelProto *model = test_model_read(PLAIN);
        messages[way] = spoil(model, way);
        if (!messages[way])
            break;
        test_model_write(test_format("%d.onnx", way), model);
        TEST_ADD(&batch, "predict", test_format("%d.onnx", way), "in.h5", "out.h5");
    }
    test_batch_run(&batch, 3);
    for (int way = 0; way < batch.count; way++)
        test_batch_refused(&batch, way, messages[way]);
    test_batch_conclude(&batch);
    assert_false(test_exists("out.h5"));
}

static void the_program_says_so_once_with_status_2(void **state) {
    (void)state;
    write_inputs("in.h5", 3, 9, 7);
    assert_int_equal(truncate("cut.onnx", (off_t)copy_file(PLAIN, "cut.onnx") / 2), 0);
    test_outcome outcome = test_expect(2, CONVDIST(3, "predict", "cut.onnx", "in.h5", "out.h5"));
    assert_int_equal(test_occurrences(outcome.err, "cut.onnx: it is cut short"), 1);

    off_t bytes = (off_t)copy_file(TEST_FIXTURES "/exported.safetensors", "cut.safetensors");
    assert_int_equal(truncate("cut.safetensors", bytes - 1), 0);
    copy_file(PLAIN, "a.onnx");
    outcome = test_expect(
        2, CONVDIST(3, "predict", "a.onnx", "in.h5", "out.h5", "model.weights=cut.safetensors"));
    assert_int_equal(test_occurrences(outcome.err, "convdist: cut.safetensors"), 1);
    assert_false(test_exists("out.h5"));
}

static void write_pointing_at(const char *path, const char *location) {
    Onnx__ModelProto *model = test_model_read(EXTERNAL);
    for (size_t i = 0; i < model->graph->n_initializer; i++) {
        const Onnx__TensorProto *tensor = model->graph->initializer[i];
        for (size_t k = 0; k < tensor->n_external_data; k++)
            if (strcmp(tensor->external_data[k]->key, "location") == 0)
                tensor->external_data[k]->value = (char *)location;
    }
    test_model_write(path, model);
}

static void external_data_comes_from_the_models_folder_alone(void **state) {
    (void)state;
    static const int64_t input[CD_AXES] = {1, 1, 4, 6, 1};
    static const char *const copies[] = {"model/beside", "model/deeper/data", "model/short",
                                         "outside", "model2/data"};
    off_t bytes = 0;
    for (int i = 0; i < CD_COUNT(copies); i++)
        bytes = (off_t)copy_file(EXTERNAL ".data", copies[i]);
    assert_int_equal(truncate("model/short", bytes - 1), 0);
    assert_int_equal(symlink("../outside", "model/link") | symlink("../model2", "model/door") |
                         symlink("beside", "model/alias") | mkfifo("model/pipe", 0600),
                     0);
    char here[PATH_MAX];
    assert_non_null(getcwd(here, sizeof here));
    const char *const cases[][2] = {
        {"beside", NULL},
        {"./deeper/data", NULL},
        {"alias", NULL},
        {"../outside", "outside the model's folder"},
        {"deeper/../../outside", "outside the model's folder"},
        {test_format("%s/outside", here), "outside the model's folder"},
        {"link", "outside the model's folder"},
        {"door/data", "outside the model's folder"},
        {"absent", "it must lie beside the model"},
        {"short", "cut short"},
        {"pipe", "not a regular file"},
        {"deeper", "not a regular file"},
    };
    for (int i = 0; i < CD_COUNT(cases); i++) {
        write_pointing_at("model/a.onnx", cases[i][0]);
        assert_int_equal(try_model("model/a.onnx", input), cases[i][1] ? CD_BAD_INPUT : CD_OK);
        if (cases[i][1])
            assert_contains(cd_error_message(), cases[i][1]);
    }
    // A download cache links the model and its data into one folder from another.
    write_pointing_at("model2/blob", "door/data");
    assert_int_equal(symlink("../model2/blob", "model/cached.onnx"), 0);
    assert_ok(try_model("model/cached.onnx", input));
}

static void a_size_that_is_written_into_the_model_is_named(void **state) {
    (void)state;
    assert_int_equal(try_model(PLAIN, (int64_t[]){1, 1, 7, 9, 3}), CD_BAD_INPUT);
    assert_contains(cd_error_message(), "its shape [1, 2, 2, 5, 4] is a constant");
    assert_contains(cd_error_message(), "exported for inputs of [9, 7]");
}

static void the_manual_lists_every_operator(void **state) {
    (void)state;
    const char *page = test_read_file(CD_SOURCE_DIR "/docs/onnx.md", NULL);
    for (const cd_onnx_operator *const *table = cd_onnx_operators; *table; table++)
        for (const cd_onnx_operator *op = *table; op->name; op++)
            if (!strstr(page, test_format("`%s`", op->name)))
                fail_msg("docs/onnx.md lacks %s", op->name);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(a_model_that_is_cut_anywhere_is_refused),
        test_in_folder(a_changed_byte_is_refused_or_lowered),
        test_in_folder(an_inconsistent_model_is_refused_with_the_cause),
        test_in_folder(the_program_says_so_once_with_status_2),
        test_in_folder(external_data_comes_from_the_models_folder_alone),
        test_in_folder(a_size_that_is_written_into_the_model_is_named),
        test_in_folder(the_manual_lists_every_operator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
