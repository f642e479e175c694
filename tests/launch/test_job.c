#include <stdlib.h>

#include "tests/launch/jobs.h"

#define MODEL "model: {layers: [relu]}\n"

static const char clean[] = "model:\n"
                            "  layers:\n"
                            "    - conv: {channels: 8, kernel: 3}\n"
                            "    - relu\n"
                            "data:\n"
                            "  train: {file: données d'été.h5, input: x, target: y}\n"
                            "  val: {file: val.h5, input: x, target: y}\n"
                            "loss: mse\n"
                            "train: {lr: 0.001, steps: 1000, shuffle: false}\n"
                            "memory: {host: 2147483648, device: 2000000000}\n";

static void defaults_are_filled_in(void **state) {
    (void)state;
    cd_job job = job_of(MODEL, NULL);
    assert_int_equal(job.network.dims, 2);
    assert_int_equal(job.network.init, CD_INIT_HE);
    assert_int_equal(job.train.batch, 32);
    assert_int_equal(job.train.optimizer.kind, CD_OPTIMIZER_ADAM);
    assert_true(job.train.rate.lr == 1e-3 && job.train.optimizer.betas[1] == 0.999);
    assert_true(job.train.shuffle && job.predict.overlap == 0.5 && job.data.augment.crops == 1);
    assert_false(job.precision_given || job.data.has_fill || job.weights_overridden);
    assert_string_equal(job.output, "in/runs/job");
    assert_ptr_equal(job.scratch, job.output);
    assert_true(job_of(MODEL, SET("train.optimizer=adamw")).train.optimizer.weight_decay == 0.01);
}

static const char everything[] =
    "model: {dims: 3, layers: [relu, tanh], weights: /w.safetensors, output: relu1,\n"
    "        init: {truncated_normal: {std: 0.5}}, freeze: relu1, reinit: [tanh1]}\n"
    "data: {train: {file: [a.h5, b.h5], target_file: [c.h5, d.h5]}, val_fraction: 0.25,\n"
    "       axes: [N, d, h, w], shape: [1, 2, 3, 4], mean: [1, 2], std: sample, target_mean: "
    "auto,\n"
    "       target_std: 7, label_base: 1, fill: -1,\n"
    "       augment: {pad: 4, crop: [8, 9, 10], flip: [w, d], foreground: 0.5, crops: 3}}\n"
    "train: {batch: 5, epochs: 6, optimizer: sgd, momentum: 0.9, nesterov: true, clip_norm: 2,\n"
    "        weight_decay: 1e-4, warmup: 7, schedule: {cosine: {period: 10, growth: 2}},\n"
    "        log_every: 1, val_every: 2, checkpoint_every: 3, max_time: 1h}\n"
    "predict: {file: p.h5, input: x, to: q.h5, argmax: true, window: 16, overlap: 0.25}\n"
    "memory: {buffer: 1K, scratch: none}\n"
    "partition: {default: {height: 2}, tanh1: {channel: 4, sample: 3}}\n"
    "device: strict\nprecision: bf16\nseed: 42\noutput: out\n";

static void keys_reach_their_fields(void **state) {
    (void)state;
    cd_job job = job_of(everything, NULL);
    assert_true(job.network.dims == 3 && job.network.output == 0 && job.network.init_std == 0.5);
    assert_true(job.network.layers[0].frozen && job.network.layers[1].reinit);
    assert_string_equal(job.weights, "/w.safetensors");

    const cd_data *data = &job.data;
    assert_true(data->train.file_count == 2 && data->val.file_count == 0);
    assert_string_equal(data->train.target_files[1], "in/d.h5");
    assert_string_equal(data->axes, "ndhw");
    assert_true(data->shape_count == 4 && data->shape[3] == 4 && data->val_fraction == 0.25);
    assert_true(data->mean.count == 2 && data->mean.values[1] == 2);
    assert_true(data->std.kind == CD_SCALING_SAMPLE && data->target_mean.kind == CD_SCALING_AUTO);
    assert_true(data->target_std.values[0] == 7 && data->has_fill && data->fill == -1);
    assert_true(data->augment.pad[0] == 4 && data->augment.crop[2] == 10);
    assert_true(data->augment.flip[0] && !data->augment.flip[1] && data->augment.flip[2]);

    const cd_training *train = &job.train;
    assert_true(train->batch == 5 && train->epochs == 6 && train->steps == 0);
    assert_true(train->optimizer.kind == CD_OPTIMIZER_SGD && train->optimizer.nesterov);
    assert_true(train->rate.kind == CD_RATE_COSINE && train->rate.period == 10);
    assert_true(train->rate.growth == 2 && train->rate.warmup == 7 && train->max_seconds == 3600);
    assert_true(train->log_every == 1 && train->val_every == 2 && train->checkpoint_every == 3);

    assert_true(job.predict.argmax && job.predict.window[0] == 16 && job.predict.overlap == 0.25);
    assert_true(job.buffer_bytes == 1024 && !job.scratch && job.seed == 42);
    assert_true(job.pin_count == 2 && !job.pins[0].layer);
    assert_true(job.pins[1].split.factor[CD_CUT_CHANNEL] == 4);
    assert_true(job.pins[1].split.factor[CD_CUT_HEIGHT] == 0);
    assert_true(job.device == CD_DEVICE_STRICT && job.precision == CD_PRECISION_BF16);

    cd_job flat = job_of(MODEL "data: {augment: {pad: 4, crop: [8, 9]}}", NULL);
    assert_true(flat.data.augment.pad[0] == 0 && flat.data.augment.pad[1] == 4);
    assert_true(flat.data.augment.crop[0] == 0 && flat.data.augment.crop[1] == 8);
}

static void the_resolved_job_is_a_job(void **state) {
    (void)state;
    const char *const texts[] = {clean, everything};
    for (int i = 0; i < CD_COUNT(texts); i++) {
        const char *resolved = job_of(texts[i], NULL).resolved;
        assert_string_equal(job_of(resolved, NULL).resolved, resolved);
    }
}

static void files_as_people_save_them_agree(void **state) {
    (void)state;
    const char *expected = job_of(clean, NULL).resolved;
    const char *windows = "\xef\xbb\xbf";
    for (const char *at = clean; *at; at++)
        windows = test_format("%s%s%c", windows, *at == '\n' ? "\r" : "", *at);
    assert_string_equal(job_of(windows, NULL).resolved, expected);

    const char *other = "---\n"
                        "x-names: &names {input: x, target: wrong}\n"
                        "memory: {device: 2gb, host: 2 GiB}  # a comment\n"
                        "train: {steps: 1_000, lr: 1e-3, shuffle: No, optimizer: Adam, batch: }\n"
                        "loss: [mse: {}]\n"
                        "data:\n"
                        "  train: &set {<<: [{target: y}, *names], file: \"données d'été.h5\"}\n"
                        "  val: {file: [val.h5], <<: *set}\n"
                        "model:\n"
                        "  layers:\n"
                        "  - conv:\n"
                        "      kernel: [3, 3]\n"
                        "      channels: '8'\n"
                        "  - relu:\n"
                        "---\n";
    assert_string_equal(job_of(other, NULL).resolved, expected);

    char wide[2 * sizeof MODEL] = "\xff\xfe";
    for (size_t i = 0; MODEL[i]; i++)
        wide[2 + 2 * i] = MODEL[i];
    cd_job job;
    assert_ok(cd_job_parse(test_pool(), "job.yaml", wide, sizeof wide, NULL, &job));
    assert_int_equal(job.network.layer_count, 1);
}

static void sizes_and_times_are_read(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t value;
    } sizes[] = {{"123", 123},      {"1e6", 1000000},       {"3KiB", 3072},   {"3 kB", 3000},
                 {"2M", 2 << 20},   {"2m", 2 << 20},        {"2MB", 2000000}, {"1.5GiB", 3 << 29},
                 {"1T", 1LL << 40}, {"1tb", 1000000000000}, {"7 B", 7}},
      times[] = {{"90", 90},          {"90s", 90},         {"45 min", 2700},      {"1h30m", 5400},
                 {"1.5 hours", 5400}, {"11:50:00", 42600}, {"2-01:00:05", 176405}};
    for (int i = 0; i < CD_COUNT(sizes); i++)
        assert_int_equal(
            job_of(MODEL, SET(test_format("memory.host=%s", sizes[i].text))).host_bytes,
            sizes[i].value);
    for (int i = 0; i < CD_COUNT(times); i++) {
        cd_job job = job_of(MODEL, SET(test_format("train.max_time=%s", times[i].text)));
        assert_true(job.train.max_seconds == (double)times[i].value);
    }
    for (const char *const *bad = SET("0", "-1G", "1.5", "2Gi", "1,5G", "G", "9e99", "[1]"); *bad;
         bad++)
        assert_refused(MODEL, SET(test_format("memory.host=%s", *bad)), "must be a size");
    for (const char *const *bad = SET("1:30", "1h30", "5ms", "0", "soon", "1:2:3:4"); *bad; bad++)
        assert_refused(MODEL, SET(test_format("train.max_time=%s", *bad)), "must be a time");
}

static void faults_are_named_with_their_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {MODEL "train:\n  epocs: 3", "in/job.yaml:3: unknown key 'epocs' in train; the nearest is "
                                     "'epochs'"},
        {MODEL "train: {batch_size: 3}", "the nearest is 'batch'"},
        {MODEL "lr: 3", ":2: unknown key 'lr' in the job; the nearest is 'train.lr'"},
        {MODEL "Seed: 3", "the nearest is 'seed'"},
        {MODEL "train: {lr:3}", "a space after the colon"},
        {MODEL "seed: 1\n\nseed: 2", ":4: the key 'seed' is repeated; it is first on line 2"},
        {MODEL "train:\n\tlr: 1", ":3: not valid YAML"},
        {MODEL "train:\n\tlr: 1", "indent with spaces"},
        {MODEL "predict:\n  file: *.png", "put quotes around"},
        {MODEL "output: caf\xe9\n", ":2: not YAML text in UTF-8"},
        {MODEL "output: \"a\\0b\"", "zero byte"},
        {MODEL "output: !env OUT", "tags such as !env"},
        {MODEL "---\nseed: 1", ":3: a second YAML document"},
        {MODEL "x-a: &a [*a]", "*a has no anchor"},
        {MODEL "train: {<<: 3}", "<< merges a map"},
        {MODEL "train:\n  lr: 0,01", ":3: train.lr must be a number of at least 0, not '0,01'"},
        {MODEL "train: {lr: .nan}", "train.lr must be a number"},
        {MODEL "train: {batch: 2.5}", "a whole number of at least 1"},
        {MODEL "train: {shuffle: maybe}", "true or false"},
        {MODEL "train: {steps: 1, epochs: 1}", "train.epochs or train.steps, not both"},
        {MODEL "train: {momentum: 0.9}", "a setting of sgd"},
        {MODEL "train: {optimizer: sgd, nesterov: true}", "needs train.momentum"},
        {MODEL "train: {schedule: step}", "train.schedule.step.every is missing"},
        {MODEL "train: 3", "train must be a map"},
        {MODEL "device: gpu", "auto, cpu, cuda or strict, not 'gpu'"},
        {MODEL "data: {train: {input: x}}", "data.train.file is missing"},
        {MODEL "data: {train: {file: [a, b], target_file: c}}", "each of the 2 of inputs, not 1"},
        {MODEL "data: {std: 0}", "above 0"},
        {MODEL "data: {std: []}", "data.std"},
        {MODEL "data: {axes: nhh}", "once at most"},
        {MODEL "data: {augment: {crop: [1, 2, 3]}}", "one number or a list of 2, not of 3"},
        {MODEL "data: {augment: {flip: [d]}}", "h or w, not 'd'"},
        {MODEL "partition: {height: 2}", "{default: {height: 2}}"},
        {MODEL "partition: {default: {hieght: 2}}", "the nearest is 'height'"},
        {MODEL "train:\n  lr:\xc2\xa0"
               "1",
         "no-break spaces"},
        {"```yaml\n" MODEL, "backticks"},
        {"", "the job has no network"},
        {"- relu", "this is no job"},
    };
    for (int i = 0; i < CD_COUNT(cases); i++)
        assert_refused(cases[i][0], NULL, cases[i][1]);
}

static void overrides_replace_keys(void **state) {
    (void)state;
    cd_job job = job_of(clean, SET("train.epochs=2", "memory.host=null", "model.weights=w.h5",
                                   "model.layers.0.conv.channels=5", "partition.a.0.b.height=2",
                                   "partition.a.0.b.width=3", "partition.c.1={filter: 4}",
                                   "data.val_fraction=0.5", "data.std=2", "predict.file=*.png"));
    assert_true(job.train.epochs == 2 && job.train.steps == 0 && job.host_bytes == 0);
    assert_true(job.weights_overridden && job.scaling_overridden && job.data.val.file_count == 0);
    assert_string_equal(job.weights, "w.h5");
    assert_string_equal(job.predict.from.files[0], "*.png");
    assert_true(cd_layer_number(&job.network.layers[0], "channels") == 5);
    assert_int_equal(job.pin_count, 2);
    assert_string_equal(job.pins[0].layer, "a.0.b");
    assert_true(job.pins[0].split.factor[CD_CUT_HEIGHT] == 2);
    assert_string_equal(job.pins[1].layer, "c.1");

    job = job_of(MODEL "data: {train: &set {file: a.h5}, val: *set}", SET("data.val.file=b.h5"));
    assert_string_equal(job.data.train.files[0], "in/a.h5");
    assert_string_equal(job.data.val.files[0], "b.h5");

    assert_true(job_of(everything, SET("train.optimizer=adam")).train.optimizer.momentum == 0);
    assert_refused(clean, SET("train.rl=1"), "argument 'train.rl=1': unknown key 'rl' in train");
    assert_refused(clean, SET("memory.host="), "to unset a key, write null");
    assert_refused(clean, SET("train..lr=1"), "dotted.key=value");
    assert_refused(clean, SET("model.layers.2=relu"), "no place in a list of 2");
    assert_refused(clean, SET("seed=[1"), "argument 'seed=[1': not valid YAML");
}

static void inputs_of_eval_keep_the_names_of_datasets(void **state) {
    (void)state;
    const char *text =
        MODEL "data: {train: {file: a, input: x, target_file: b}, val_fraction: 0.1}";
    cd_overrides overrides = {
        .purpose = CD_PURPOSE_EVAL, .input_count = 2, .inputs = SET("c: #1", "null")};
    cd_job job;
    assert_ok(cd_job_parse(test_pool(), "in/job.yaml", text, strlen(text), &overrides, &job));
    assert_true(job.data.val.file_count == 2 && job.data.val_fraction == 0);
    assert_string_equal(job.data.val.files[0], "c: #1");
    assert_string_equal(job.data.val.input, "x");
    assert_null(job.data.val.target_files);
    assert_string_equal(job.data.train.target_files[0], "in/b");
}

static void globs_are_sorted_and_folders_are_not_patterns(void **state) {
    (void)state;
    for (const char *const *name = SET("b.h5", "a.h5", "x[1].nc", "x1.nc"); *name; name++)
        test_write_text(test_format("run [2]/%s", *name), "x");
    test_write_text("run [2]/job.yaml", MODEL "predict: {file: ['*.h5', 'x[1].nc', '*.png', ~/y]}");
    setenv("HOME", "/somewhere", 1);
    cd_job job;
    assert_ok(cd_job_load(test_pool(), "run [2]/job.yaml", NULL, &job));
    const char *const *expected =
        SET("run [2]/a.h5", "run [2]/b.h5", "run [2]/x[1].nc", "run [2]/*.png", "/somewhere/y");
    assert_int_equal(job.predict.from.file_count, 5);
    for (int i = 0; expected[i]; i++)
        assert_string_equal(job.predict.from.files[i], expected[i]);

    assert_ok(cd_job_load(test_pool(), "nets/big.ONNX", NULL, &job));
    assert_string_equal(job.onnx, "nets/big.ONNX");
    assert_int_equal(cd_job_load(test_pool(), "run [2]", NULL, &job), CD_BAD_INPUT);
    assert_contains(cd_error_message(), "Is a directory");
}

static char *repeated(char letter, size_t count) {
    return memset(CD_NEW(test_pool(), char, count + 1), letter, count);
}

static void limits_count_what_aliases_expand_to(void **state) {
    (void)state;
    assert_refused(repeated('#', CD_DOCUMENT_MOST_BYTES + 1), NULL, "at most 1 MiB");
    assert_refused(repeated('[', 100000), NULL, "past the limit of 64 levels");

    const char *wide = MODEL "x-0: &a0 [1]\n", *deep = wide;
    for (int i = 1; i < 70; i++) {
        wide = test_format("%sx-%d: &a%d [*a%d, *a%d]\n", wide, i, i, i - 1, i - 1);
        deep = test_format("%sx-%d: &a%d [*a%d]\n", deep, i, i, i - 1);
    }
    assert_refused(wide, NULL, "past the limit of 200000 values");
    assert_refused(deep, NULL, "past the limit of 64 levels");
    assert_refused(test_format(MODEL "x-a: &a %s\nx-b: &b [*a, *a, *a]\nx-c: [*b, *b, *b]",
                               repeated('a', 900000)),
                   NULL, "or 8 MiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_filled_in),
        cmocka_unit_test(keys_reach_their_fields),
        cmocka_unit_test(the_resolved_job_is_a_job),
        cmocka_unit_test(files_as_people_save_them_agree),
        cmocka_unit_test(sizes_and_times_are_read),
        cmocka_unit_test(faults_are_named_with_their_line),
        cmocka_unit_test(overrides_replace_keys),
        cmocka_unit_test(inputs_of_eval_keep_the_names_of_datasets),
        cmocka_unit_test(globs_are_sorted_and_folders_are_not_patterns),
        cmocka_unit_test(limits_count_what_aliases_expand_to),
    };
    return cmocka_run_group_tests(tests, test_folder_enter, test_folder_leave);
}
