// `train`, through the program: what it leaves, what it starts from, and what it refuses.
#include <math.h>
#include <string.h>

#include "tests/engine/jobs.h"

#define WEIGHTS "out/weights.safetensors"

static void a_run_leaves_its_log_its_weights_and_the_best(void **state) {
    (void)state;
    test_write_classifier();
    const json_t *summary = test_expect(0, CONVDIST(0, "job.yaml", "--json", "--profile")).json;
    const json_t *log = test_read_json_lines("out/metrics.jsonl");
    assert_int_equal(json_array_size(log), 20);
    double best = INFINITY;
    for (int step = 1; step <= 20; step++) {
        const json_t *line = json_array_get(log, (size_t)step - 1);
        assert_int_equal(test_number(line, "step"), step);
        assert_int_equal(test_number(line, "epoch"), (step + 5) / 6); // the sixth batch has 1
        assert_int_equal(json_object_get(line, "val_accuracy") != NULL,
                         step % 6 == 0 || step == 20);
        if (json_object_get(line, "val_loss"))
            best = fmin(best, test_number(line, "val_loss"));
    }
    assert_number_close(test_number(json_array_get(log, 0), "lr"), 0.01 / 3, 1e-9);
    assert_int_equal(test_number(summary, "steps"), 20);
    assert_number_close(test_number(summary, "loss"), test_number(json_array_get(log, 19), "loss"),
                        1e-9);
    assert_contains(test_read_file("out/report.html", NULL), "<svg");
    assert_contains(test_read_file(WEIGHTS, NULL) + 8, "batch_norm1.num_batches_tracked");
    const int64_t dims[TEST_RANK] = {4, 5, 3, 3};
    assert_memory_equal(test_weights_tensor(WEIGHTS, "conv2.weight").dims, dims, sizeof dims);

    const json_t *last = test_expect(0, CONVDIST(0, "eval", "job.yaml", "--json")).json;
    assert_number_close(test_number(last, "loss"), test_number(summary, "val_loss"), 1e-6);

    // Steps that are far too long make the last weights worse than the best.
    test_outcome ruined =
        CONVDIST(0, "job.yaml", "train.steps=24", "train.lr=10", "--resume", "--json");
    assert_true(test_number(test_expect(0, ruined).json, "val_loss") > 2 * best);
    test_outcome kept =
        CONVDIST(0, "eval", "job.yaml", "model.weights=out/best.safetensors", "--json");
    assert_number_close(test_number(test_expect(0, kept).json, "loss"), best, 1e-6);
}

static void the_test_device_trains_alike(void **state) {
    (void)state;
    test_write_classifier();
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=4"));
    assert_ended(0, "the test device",
                 CONVDIST(0, "job.yaml", "train.steps=4", "device=strict", "output=strict"));
    assert_weights_close("strict/weights.safetensors", WEIGHTS, 1e-4);
}

static void loading_is_strict_but_for_new_layers(void **state) {
    (void)state;
    test_write_classifier();
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=2"));
    const char *from = "model.weights=" WEIGHTS, *wider = "model.layers.7.dense.channels=5";
    assert_ended(2, "head.weight is [3, 80], and the network needs [5, 80]",
                 CONVDIST(0, "job.yaml", from, wider, "output=tuned"));
    assert_ended(2, "it lacks tail.weight, tail.bias; the network has no head.bias, head.weight",
                 CONVDIST(0, "job.yaml", from, "model.layers.7.dense.name=tail", "output=tuned"));
    assert_false(test_exists("tuned"));
    test_expect(0, CONVDIST(0, "job.yaml", "model.weights=out/checkpoint.h5", wider, "output=tuned",
                            "model.reinit=[head]", "model.freeze=[conv2]"));
    const char *tuned = "tuned/weights.safetensors";
    assert_arrays_close(test_weights_tensor(tuned, "conv2.weight"),
                        test_weights_tensor(WEIGHTS, "conv2.weight"), 0);
    assert_int_equal(test_weights_tensor(tuned, "head.bias").count, 5);

    int count = 0;
    test_array *tensors = test_weights_read(WEIGHTS, &count);
    tensors[0].values[1] = NAN;
    test_weights_write("nan.safetensors", tensors, count, NULL);
    assert_ended(2, "is not finite",
                 CONVDIST(0, "job.yaml", "model.weights=nan.safetensors", "output=nan"));
}

// Three runs of one size each, every one from the last one's weights, must give the same.
static void samples_of_several_sizes_train_one_at_a_time(void **state) {
    (void)state;
    test_write_segmenter("tanh");
    const char *plain = "train.momentum=0", *ordered = "train.shuffle=false";
    test_expect(0, CONVDIST(2, "images.yaml", plain, ordered));
    for (int file = 1; file <= 3; file++)
        test_expect(
            0, CONVDIST(0, "images.yaml", plain, ordered, test_format("output=%d", file),
                        test_format("data.train.file=images-%d.h5", file),
                        file == 1 ? "seed=0"
                                  : test_format("model.weights=%d/weights.safetensors", file - 1)));
    assert_weights_close(WEIGHTS, "3/weights.safetensors", 1e-4);
    assert_ended(2, "give data.augment a crop",
                 CONVDIST(0, "images.yaml", "train.batch=2", "output=b"));
}

// Validation of several sizes takes the training session's memory, and must give its states back.
static void validation_leaves_training_as_it_was(void **state) {
    (void)state;
    test_write_segmenter("instance_norm");
    const char *crop = "data.augment={crop: 6}", *batch = "train.batch=2";
    test_outcome run = CONVDIST(0, "images.yaml", crop, batch, "train.val_every=1", "--json");
    test_expect(0, CONVDIST(0, "images.yaml", crop, batch, "data.val=null", "output=alone"));
    assert_weights_close(WEIGHTS, "alone/weights.safetensors", 0);
    test_outcome eval = CONVDIST(0, "eval", "images.yaml", crop, "--json");
    assert_ended(0, "blending windows of 6x6", eval);
    assert_number_close(test_number(test_expect(0, run).json, "val_loss"),
                        test_number(eval.json, "loss"), 1e-6);
    assert_false(test_exists("out/states.partial"));
}

static void a_share_can_be_held_out(void **state) {
    (void)state;
    test_write_classifier();
    const char *none = "data.val=null", *share = "data.val_fraction=0.25";
    test_outcome run = CONVDIST(0, "job.yaml", none, share, "train.epochs=2", "--json");
    assert_int_equal(test_number(test_expect(0, run).json, "steps"), 2 * 4);
    const json_t *eval =
        test_expect(0, CONVDIST(0, "eval", "job.yaml", none, share, "--json")).json;
    assert_in_range(test_number(eval, "samples"), 7, 8);
    assert_number_close(test_number(eval, "loss"), test_number(run.json, "val_loss"), 1e-6);
}

static void a_limit_too_small_for_a_gpu_chooses_the_cpu(void **state) {
    (void)state;
    test_write_classifier();
    test_outcome plan =
        CONVDIST(2, "plan", "job.yaml", "device=auto", "memory.host=1GiB", "--json");
    assert_ended(0, "no GPU is usable: a rank has 1 GiB of host memory", plan);
    assert_string_equal(json_string_value(json_object_get(plan.json, "device")), "cpu");
}

static void a_bad_job_gets_one_message_and_leaves_nothing(void **state) {
    (void)state;
    test_write_classifier();
    test_write_set("small.h5", 4, 5, 5, false, 1);
    static const char *const cases[][2] = {
        {"data.train.input=images", "images"},
        {"data.train=null", "has no `data.train`"},
        {"loss=null", "has no `loss`"},
        {"train.steps=null", "neither train.epochs nor train.steps"},
        {"partition.conv9={height: 1}", "conv9"},
        {"data.val.file=small.h5", "head cannot take both"},
        {"model.weights=absent.safetensors", "No such file"},
    };
    for (int i = 0; i < CD_COUNT(cases); i++) {
        test_outcome outcome = CONVDIST(0, "job.yaml", cases[i][0], "output=new/out", "--json");
        assert_ended(2, "convdist: ", outcome);
        assert_contains(json_string_value(json_object_get(outcome.json, "error")), cases[i][1]);
        assert_false(test_exists("new"));
    }
    test_command no_gpu = {.ranks = 2,
                           .arguments = TEST_WORDS("job.yaml", "device=cuda"),
                           .environment = TEST_WORDS("CUDA_VISIBLE_DEVICES=")};
    assert_ended(2, "no GPU is usable", test_run(&no_gpu));
}

static void a_shape_is_planned_without_the_augmentations_padding(void **state) {
    (void)state;
    test_write_classifier();
    double bytes[2];
    for (int i = 0; i < 2; i++) {
        test_outcome outcome = CONVDIST(0, "plan", "job.yaml", "--json", "--shape", "2,64,64",
                                        i ? "data.augment={pad: 64}" : "data.augment={pad: 0}");
        bytes[i] = test_number(test_expect(0, outcome).json, "largest_buffer_bytes");
    }
    assert_number_close(bytes[1], bytes[0], 0);
}

static void a_refusal_names_each_limit_that_is_too_small(void **state) {
    (void)state;
    test_write_classifier();
    static const char *const limits[][2] = {{"memory.device=8MiB", NULL},
                                            {"memory.host=8MiB", NULL},
                                            {"memory.device=8MiB", "memory.host=9MiB"}};
    for (int i = 0; i < CD_COUNT(limits); i++) {
        test_outcome outcome = test_expect(3, CONVDIST(0, "job.yaml", limits[i][0], limits[i][1]));
        assert_int_equal(test_occurrences(outcome.err, "memory.device="), i != 1);
        assert_int_equal(test_occurrences(outcome.err, "memory.host="), i != 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(a_run_leaves_its_log_its_weights_and_the_best),
        test_in_folder(the_test_device_trains_alike),
        test_in_folder(loading_is_strict_but_for_new_layers),
        test_in_folder(samples_of_several_sizes_train_one_at_a_time),
        test_in_folder(validation_leaves_training_as_it_was),
        test_in_folder(a_share_can_be_held_out),
        test_in_folder(a_limit_too_small_for_a_gpu_chooses_the_cpu),
        test_in_folder(a_bad_job_gets_one_message_and_leaves_nothing),
        test_in_folder(a_shape_is_planned_without_the_augmentations_padding),
        test_in_folder(a_refusal_names_each_limit_that_is_too_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
