#include "tests/execute/random_job.h"

#include "launch/job_file.h"

enum { MOST_ELEMENTS = 2500 }; // of one sample, in any layer

typedef struct {
    cd_pool *pool;
    test_dice *dice;
    int dims, layer_count;
    const char *layers;
    test_job job;
    bool normalised; // the last layer is an instance norm
} test_writer;

static const char *pick(test_dice *dice, const char *const *words, int count) {
    return words[test_roll(dice, 0, count - 1)];
}

#define PICK(dice, ...)                                                                            \
    pick(dice, (const char *const[]){__VA_ARGS__}, CD_COUNT(((const char *const[]){__VA_ARGS__})))

// One number for each spatial axis.
static const char *sizes(test_writer *writer, int least, int most) {
    const char *text = "[";
    for (int i = 0; i < writer->dims; i++)
        text = cd_pool_printf(writer->pool, "%s%s%d", text, i ? ", " : "",
                              (int)test_roll(writer->dice, least, most));
    return cd_pool_printf(writer->pool, "%s]", text);
}

static const char *earlier_layer(test_writer *writer) {
    int layer = (int)test_roll(writer->dice, -1, writer->layer_count - 1);
    return layer < 0 ? "input" : cd_pool_printf(writer->pool, "l%d", layer);
}

// Fills each % and a letter of the pattern, from left to right.
static const char *fill(test_writer *writer, const char *pattern) {
    cd_pool *pool = writer->pool;
    test_dice *dice = writer->dice;
    const char *mark = strchr(pattern, '%'), *value;
    if (!mark)
        return pattern;
    switch (mark[1]) {
    case 'c': // channels
        value = PICK(dice, "1", "2", "3", "4", "4", "6", "7", "8", "12");
        break;
    case 'g': // groups
        value = PICK(dice, "1", "1", "1", "2", "3", "4");
        break;
    case 'k': // a kernel
        value = sizes(writer, 1, test_roll(dice, 0, 3) ? 3 : 6);
        break;
    case 's': // a stride, a dilation or a scale
        value = sizes(writer, 1, (int)test_roll(dice, 1, 3));
        break;
    case 'p': // padding
        value = sizes(writer, 0, (int)test_roll(dice, 0, 3));
        break;
    case 'q': // padding or cropping
        value = sizes(writer, -2, 4);
        break;
    case 'b':
        value = PICK(dice, "true", "false");
        break;
    case 'm':
        value = PICK(dice, "zero", "reflect", "replicate", "circular");
        break;
    case 'l':
        value = earlier_layer(writer);
        break;
    default: // the last layer
        value =
            writer->layer_count ? cd_pool_printf(pool, "l%d", writer->layer_count - 1) : "input";
    }
    return cd_pool_printf(pool, "%.*s%s%s", (int)(mark - pattern), pattern, value,
                          fill(writer, mark + 2));
}

static const char *const layer_patterns[] = {
    "conv: {channels: %c, kernel: 3,",
    "conv: {channels: %c, kernel: 3,",
    "conv: {channels: %c, kernel: %k, bias: %b,",
    "conv: {channels: %c, kernel: %k, from: %l,",
    "conv: {channels: %c, kernel: %k, stride: %s, dilation: %s, groups: %g,",
    "conv: {channels: %c, kernel: %k, stride: %s, padding: %p, groups: %g,",
    "conv_transpose: {channels: %c, kernel: %k, stride: %s, padding: %p, groups: %g,",
    "conv_transpose: {channels: %c, kernel: %k, stride: 2, dilation: %s, output_padding: 1,",
    "dense: {channels: %c,",
    "max_pool: {kernel: %k, stride: %s, padding: %p, ceil: %b,",
    "max_pool: {kernel: 2,",
    "avg_pool: {kernel: %k, stride: %s, padding: %p, ceil: %b, count_padding: %b,",
    "global_avg_pool: {",
    "global_max_pool: {",
    "batch_norm: {affine: %b, eps: 0.01,",
    "instance_norm: {eps: 0.01,",
    "group_norm: {groups: %g, eps: 0.01,",
    "relu: {",
    "relu: {",
    "tanh: {",
    "silu: {",
    "gelu: {",
    "elu: {",
    "prelu: {",
    "sigmoid: {",
    "hard_swish: {",
    "softmax: {",
    "dropout: {p: 0.3,",
    "add: {from: [%t, %l],",
    "add: {from: [%t, %l, %l],",
    "mul: {from: [%t, %l],",
    "concat: {from: [%t, %l],",
    "concat: {from: [%l, %t, %l],",
    "flatten: {",
    "upsample: {scale: %s,",
    "upsample: {scale: %s, mode: linear, align_corners: %b,",
    "upsample: {like: %l, mode: linear,",
    "pixel_shuffle: {scale: 2,",
    "pixel_unshuffle: {scale: 2,",
    "pad: {before: %q, after: %q, mode: %m,",
    "pad: {like: %l,",
};

static const char *const loss_patterns[] = {
    "mse",
    "bce",
    "cross_entropy",
    "{cross_entropy: {ignore: 99}}",
    "{cross_entropy: {groups: 2}}",
    "[cross_entropy, {dice: {background: %b, weight: 0.5}}]",
};

// Adam's eps is large, or it would turn the rounding of a gradient that is 0 into a whole step.
static const char *const train_patterns[] = {
    "{optimizer: sgd}",
    "{optimizer: sgd, momentum: 0.9, nesterov: %b, weight_decay: 0.01}",
    "{optimizer: adam, eps: 0.1}",
    "{optimizer: adamw, eps: 0.1, weight_decay: 0.1, clip_norm: 0.5}",
};

// Keeps the job if it is a valid one, and small.
static bool try_job(test_writer *writer, const char *layers, const char *rest, cd_purpose purpose) {
    test_job job = writer->job;
    job.text = cd_pool_printf(writer->pool, "model:\n  dims: %d\n  layers:\n%s%s", writer->dims,
                              layers, rest);
    if (cd_job_parse(writer->pool, "draw.yaml", job.text, strlen(job.text), NULL, &job.job) !=
        CD_OK)
        return false;
    cd_step_options options = {.purpose = purpose, .optimizer = job.job.train.optimizer};
    memcpy(options.input, job.input, sizeof options.input);
    cd_pool pool = {0};
    cd_step step;
    bool valid = cd_step_build(&pool, &job.job.network, &options, &step) == CD_OK;
    for (int layer = 0; valid && layer < job.job.network.layer_count; layer++)
        valid = cd_shape_volume(&cd_graph_layer_at(step.graph, layer)->shape) <= MOST_ELEMENTS;
    cd_pool_free(&pool);
    if (valid)
        writer->job = job;
    return valid;
}

static bool try_layer(test_writer *writer, const char *pattern) {
    const char *layers = cd_pool_printf(writer->pool, "%s    - %s name: l%d}\n", writer->layers,
                                        fill(writer, pattern), writer->layer_count);
    // The mean of a normalised image is its bias, at first 0: a tie for every ReLU and argmax.
    bool ties = strstr(pattern, "global_avg_pool") && writer->normalised;
    if (ties || !try_job(writer, layers, "", CD_PURPOSE_PREDICT))
        return false;
    writer->layers = layers;
    writer->layer_count++;
    writer->normalised = strstr(pattern, "instance_norm");
    return true;
}

static bool try_writing(test_writer *writer) {
    test_dice *dice = writer->dice;
    writer->dims = (int)test_roll(dice, 1, 3);
    int most = writer->dims == 1 ? 40 : writer->dims == 2 ? 14 : 7;
    writer->layers = "";
    writer->layer_count = 0;
    writer->normalised = false;
    for (int axis = 0; axis < CD_C; axis++)
        writer->job.input[axis] = axis < CD_C - writer->dims ? 1 : test_roll(dice, 2, most);
    writer->job.input[CD_C] = test_roll(dice, 1, 4);
    for (int64_t count = test_roll(dice, 1, 10); writer->layer_count < count;)
        try_layer(writer,
                  pick(dice, layer_patterns, writer->layer_count ? CD_COUNT(layer_patterns) : 12));
    if (test_roll(dice, 0, 2) && !try_layer(writer, "dense: {channels: %c,"))
        try_layer(writer, layer_patterns[0]);
    const char *loss = fill(writer, pick(dice, loss_patterns, CD_COUNT(loss_patterns)));
    const char *train = fill(writer, pick(dice, train_patterns, CD_COUNT(train_patterns)));
    return try_job(writer, writer->layers,
                   cd_pool_printf(writer->pool, "loss: %s\ntrain: %s\n", loss, train),
                   CD_PURPOSE_TRAIN);
}

test_job test_job_draw(cd_pool *pool, test_dice *dice) {
    test_writer writer = {.pool = pool, .dice = dice};
    while (!try_writing(&writer))
        continue;
    return writer.job;
}

cd_split test_split_draw(test_dice *dice, int ranks) {
    cd_split split;
    int open = (int)test_roll(dice, 0, 3) == 0;
    for (int cut = 0; cut < CD_CUTS; cut++)
        split.factor[cut] = !open;
    for (int64_t tries = test_roll(dice, 1, 4); tries > 0 && ranks > 1; tries--) {
        int factor = (int)test_roll(dice, 2, test_roll(dice, 0, 1) ? ranks : 2);
        int *pinned = &split.factor[test_roll(dice, 0, CD_CUTS - 1)];
        *pinned = (int)cd_max(*pinned, 1) * factor;
        ranks /= factor;
    }
    return split;
}
