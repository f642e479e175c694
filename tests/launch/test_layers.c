#include "tests/launch/jobs.h"

static const char *with_layers(const char *layers) {
    return test_format("model: {layers: [%s]}\n", layers);
}

// Each layer as "name(input,input)".
static const char *wiring(const cd_network *network, const cd_layer *layers, int count) {
    const char *text = "";
    for (int i = 0; i < count; i++) {
        text = test_format("%s%s%s", text, i ? " " : "", layers[i].name);
        for (int k = 0; k < layers[i].input_count; k++) {
            int input = layers[i].inputs[k];
            text = test_format("%s%s%s", text, k ? "," : "(",
                               input == CD_NETWORK_INPUT ? "input" : network->layers[input].name);
        }
        text = test_format("%s)", text);
    }
    return text;
}

static void names_and_inputs_follow_the_rules(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"relu, relu: {name: mid}, tanh, relu", "relu1(input) mid(relu1) tanh1(mid) relu3(tanh1)"},
        {"relu, tanh: {from: input}, add: {from: [relu1, tanh1]}",
         "relu1(input) tanh1(input) add1(relu1,tanh1)"},
        {"relu, repeat: {name: b, times: 2, layers: [relu, add: {from: [input, relu1]}]}, relu",
         "relu1(input) b.0.relu1(relu1) b.0.add1(relu1,b.0.relu1) b.1.relu1(b.0.add1) "
         "b.1.add1(b.0.add1,b.1.relu1) relu2(b.1.add1)"},
        {"tanh, repeat: {from: input, layers: [repeat: {times: 2, layers: [mul: {from: [input, "
         "tanh1]}]}]}, add: {from: [repeat1, repeat1.0.repeat1.0.mul1]}",
         "tanh1(input) repeat1.0.repeat1.0.mul1(input,tanh1) "
         "repeat1.0.repeat1.1.mul1(repeat1.0.repeat1.0.mul1,tanh1) "
         "add1(repeat1.0.repeat1.1.mul1,repeat1.0.repeat1.0.mul1)"},
        {"repeat: &block {name: a, layers: [relu]}, repeat: {<<: *block, name: b}",
         "a.0.relu1(input) b.0.relu1(a.0.relu1)"},
    };
    for (int i = 0; i < CD_COUNT(cases); i++) {
        cd_job job = job_of(with_layers(cases[i][0]), NULL);
        const cd_network *network = &job.network;
        assert_string_equal(wiring(network, network->layers, network->layer_count), cases[i][1]);
        assert_int_equal(network->output, network->layer_count - 1);
        assert_string_equal(job_of(job.resolved, NULL).resolved, job.resolved);
    }
}

static void options_take_every_form(void **state) {
    (void)state;
    cd_job job = job_of(with_layers("conv: {channels: 4, kernel: [3, 5], stride: 2, padding: valid,"
                                    " bias: no}, upsample: {like: input, mode: linear}"),
                        SET("loss=[cross_entropy: {weights: [1, 2, 3]}, mse: {from: conv1}]"));
    const cd_layer *conv = &job.network.layers[0], *upsample = &job.network.layers[1];
    assert_true(cd_layer_option(conv, "kernel")->numbers[1] == 5);
    assert_true(cd_layer_option(conv, "stride")->numbers[1] == 2);
    assert_true(cd_layer_word_is(conv, "padding", "valid") && cd_layer_number(conv, "bias") == 0);
    assert_false(cd_layer_option(conv, "groups")->given);
    assert_int_equal(cd_layer_option(upsample, "like")->layer, CD_NETWORK_INPUT);
    assert_true(cd_layer_word_is(upsample, "mode", "linear"));
    assert_string_equal(conv->where, "in/job.yaml:1");
    assert_string_equal(wiring(&job.network, job.network.losses, job.network.loss_count),
                        "cross_entropy1(upsample1) mse1(conv1)");
    assert_int_equal(cd_layer_option(&job.network.losses[0], "weights")->count, 3);
}

static void faults_name_the_layer(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"rellu", "unknown type 'rellu' for a layer; the nearest is 'relu'"},
        {"conv2d", "the nearest is 'conv'"},
        {"conv: {channels: 1, kernel_size: 3}", "'kernel_size' in conv1; the nearest is 'kernel'"},
        {"conv: {kernel: 3}", "channels of conv1 is missing"},
        {"conv: {channels: 0, kernel: 3}", "channels of conv1 must be a whole number"},
        {"conv: {channels: 1, kernel: [1, 2, 3]}", "a list of 2, not of 3"},
        {"conv: {channels: 1, kernel: 1, padding: full}", "not 'full'"},
        {"{conv: , channels: 3}", "indent options under their type"},
        {"dense: 10", "followed by a map of options"},
        {"relu, add", "add1 takes at least 2 inputs"},
        {"relu: {from: [input, input]}", "at most 1 input"},
        {"relu, tanh: {from: relu}", "no earlier layer is named 'relu'; the nearest is 'relu1'"},
        {"relu: {from: tanh1}, tanh", "no earlier layer is named 'tanh1'"},
        {"relu: {name: tanh1}, tanh", "two layers are named 'tanh1'"},
        {"relu: {name: input}", "may not be named 'input'"},
        {"relu: {name: \"a\\nb\"}", "a name is one line"},
        {"repeat: {times: 2}", "layers of repeat1 is missing"},
        {"repeat: {times: 0, layers: [relu]}", "times must be a whole number of at least 1"},
        {"repeat: {times: 2, layers: []}", "a list of one or more"},
        {"repeat: {times: 9999, layers: [repeat: {times: 9999, layers: [relu]}]}",
         "past the limit of 10000 layers"},
    };
    for (int i = 0; i < CD_COUNT(cases); i++)
        assert_refused(with_layers(cases[i][0]), NULL, cases[i][1]);
    assert_refused(with_layers("relu"), SET("model.output=input"), "must be a layer");
    assert_refused(with_layers("relu"), SET("model.freeze=[conv1]"), "conv1");
    assert_refused(with_layers("relu"), SET("loss=crossentropy"), "nearest is 'cross_entropy'");
    assert_refused("model: {onnx: a.onnx}", SET("loss={mse: {from: x}}"), "set model.output");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_and_inputs_follow_the_rules),
        cmocka_unit_test(options_take_every_form),
        cmocka_unit_test(faults_name_the_layer),
    };
    return cmocka_run_group_tests(tests, test_folder_enter, test_folder_leave);
}
