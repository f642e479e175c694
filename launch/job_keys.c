#include "launch/job_keys.h"

#include <math.h>

#define AT(field) offsetof(cd_job, field)
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define KEYS(...) ((const cd_key[]){__VA_ARGS__, {0}})

static const cd_range any = {.least = -INFINITY, .most = INFINITY};
static const cd_range positive = {.most = INFINITY, .above = true};
static const cd_range not_negative = {.most = INFINITY};
static const cd_range one_or_more = {.least = 1, .most = INFINITY};
static const cd_range share = {.most = 1};
static const cd_range below_one = {.most = 1, .below = true};
static const cd_range natural = {.most = INT32_MAX, .integer = true};
static const cd_range counting = {.least = 1, .most = INT32_MAX, .integer = true};
static const cd_range labels = {.least = INT32_MIN, .most = INT32_MAX, .integer = true};
static const cd_range seeds = {.most = 9007199254740991.0, .integer = true};
static const cd_range axis_counts = {.least = 1, .most = CD_SPATIAL, .integer = true};

// Words and types stand in the order of the enumeration that they fill.

static const cd_key initializers[] = {
    {"he", &cd_kind_section, .help = "normal, with a variance of 2 / fan-in"},
    {"pytorch", &cd_kind_section, .help = "as PyTorch's layers start"},
    {"truncated_normal", &cd_kind_section, .help = "normal, cut at two deviations",
     .keys = KEYS({"std", &cd_kind_number, AT(network.init_std), "the deviation", "0.02",
                   .range = &positive})},
    {0},
};

static const cd_key model[] = {
    {"onnx", &cd_kind_path, AT(onnx), .help = "the network as an ONNX file, in place of layers"},
    {"dims", &cd_kind_dims, AT(network.dims), "spatial axes; else 2, or the ONNX file's",
     .range = &axis_counts},
    {"layers", &cd_kind_layers, AT(network), .help = "the network as a list of layers"},
    {"weights", &cd_kind_path, AT(weights),
     .help = "a safetensors file or a checkpoint to start from"},
    {"init", &cd_kind_choice, AT(network.init), "how weights start", "he", .keys = initializers},
    {"freeze", &cd_kind_names, AT(freeze), "layers or blocks not to train",
     .count_at = AT(freeze_count)},
    {"reinit", &cd_kind_names, AT(reinit), "layers or blocks that start afresh, not from weights",
     .count_at = AT(reinit_count)},
    {"output", &cd_kind_text, AT(model_output),
     .help = "the layer or ONNX output to use; else the last layer or the first output"},
    {0},
};

#define SET_KEYS(set)                                                                              \
    KEYS({"file", &cd_kind_files, AT(data.set.files), "a path, a glob or a list of them",          \
          .required = true, .count_at = AT(data.set.file_count)},                                  \
         {"input", &cd_kind_text, AT(data.set.input), .help = "the dataset of inputs"},            \
         {"target", &cd_kind_text, AT(data.set.target), .help = "the dataset of targets"},         \
         {"target_file", &cd_kind_files_alongside, AT(data.set.target_files),                      \
          "the files of targets, if not the same", .count_at = AT(data.set.file_count)})

static const cd_key augment[] = {
    {"pad", &cd_kind_spatial, AT(data.augment.pad), "zeros added on each side before the crop",
     .range = &natural},
    {"crop", &cd_kind_spatial, AT(data.augment.crop), "the size of a random crop",
     .range = &counting},
    {"flip", &cd_kind_flips, AT(data.augment.flip), "axes to mirror at random",
     .words = WORDS("d", "h", "w")},
    {"foreground", &cd_kind_number, AT(data.augment.foreground),
     "the share of crops centred on a labelled pixel", "0", .range = &share},
    {"crops", &cd_kind_integer, AT(data.augment.crops), "crops that a sample gives an epoch", "1",
     .range = &counting},
    {0},
};

static const cd_key data[] = {
    {"train", &cd_kind_optional_section, .help = "the training set", .keys = SET_KEYS(train)},
    {"val", &cd_kind_optional_section, .help = "the validation set", .keys = SET_KEYS(val)},
    {"val_fraction", &cd_kind_number, AT(data.val_fraction),
     "the share of data.train to hold out, in place of data.val", .range = &below_one},
    {"axes", &cd_kind_axes, AT(data.axes), .help = "the input's axes as stored, such as nhwc"},
    {"shape", &cd_kind_shape, AT(data.shape), "one sample's [c, spatial...] if it is stored flat",
     .range = &counting, .count_at = AT(data.shape_count)},
    {"mean", &cd_kind_scaling, AT(data.mean), "input = (stored - mean) / std", .range = &any},
    {"std", &cd_kind_scaling, AT(data.std), "input = (stored - mean) / std", .range = &positive},
    {"target_mean", &cd_kind_scaling, AT(data.target_mean), "the same for regression targets",
     .range = &any},
    {"target_std", &cd_kind_scaling, AT(data.target_std), "the same for regression targets",
     .range = &positive},
    {"label_base", &cd_kind_number, AT(data.label_base), "the stored value of the first class", "0",
     .range = &labels},
    {"fill", &cd_kind_number, AT(data.fill), "what replaces missing values; else they are an error",
     .range = &any, .given_at = AT(data.has_fill)},
    {"augment", &cd_kind_section, .help = "random changes to training samples", .keys = augment},
    {0},
};

static const cd_key schedules[] = {
    {"constant", &cd_kind_section, .help = "train.lr throughout"},
    {"step", &cd_kind_section, .help = "multiplied by gamma at intervals",
     .keys = KEYS({"every", &cd_kind_integer, AT(train.rate.every), "the interval, in steps",
                   .required = true, .range = &counting},
                  {"gamma", &cd_kind_number, AT(train.rate.gamma), "the factor", "0.1",
                   .range = &not_negative})},
    {"polynomial", &cd_kind_section, .help = "falls to zero at the last step",
     .keys = KEYS({"power", &cd_kind_number, AT(train.rate.power), "1 is a straight line", "1",
                   .range = &not_negative})},
    {"cosine", &cd_kind_section, .help = "half a cosine, with restarts if a period is given",
     .keys = KEYS({"min_lr", &cd_kind_number, AT(train.rate.min_lr), "the rate at a period's end",
                   "0", .range = &not_negative},
                  {"period", &cd_kind_integer, AT(train.rate.period),
                   "steps to the first restart; else the whole run", .range = &counting},
                  {"growth", &cd_kind_number, AT(train.rate.growth),
                   "each period over the one before", "1", .range = &one_or_more})},
    {0},
};

static const cd_key train[] = {
    {"batch", &cd_kind_integer, AT(train.batch), "samples a step, over all ranks", "32",
     .range = &counting},
    {"epochs", &cd_kind_integer, AT(train.epochs), "the run's length in passes over the data",
     .range = &counting},
    {"steps", &cd_kind_integer, AT(train.steps), "the run's length in steps", .range = &counting},
    {"optimizer", &cd_kind_word, AT(train.optimizer.kind), "the update rule", "adam",
     .words = WORDS("sgd", "adam", "adamw")},
    {"lr", &cd_kind_number, AT(train.rate.lr), "the learning rate", "1e-3", .range = &not_negative},
    {"momentum", &cd_kind_number, AT(train.optimizer.momentum), "of sgd", "0", .range = &below_one},
    {"nesterov", &cd_kind_boolean, AT(train.optimizer.nesterov), "Nesterov's momentum, for sgd",
     .fallback = "false"},
    {"betas", &cd_kind_pair, AT(train.optimizer.betas), "of adam and adamw", "[0.9, 0.999]",
     .range = &below_one},
    {"eps", &cd_kind_number, AT(train.optimizer.eps), "of adam and adamw", "1e-8",
     .range = &positive},
    {"weight_decay", &cd_kind_number, AT(train.optimizer.weight_decay),
     "0 if not given, but 0.01 for adamw", .range = &not_negative},
    {"clip_norm", &cd_kind_number, AT(train.optimizer.clip_norm),
     "the largest norm of all gradients together", .range = &positive},
    {"schedule", &cd_kind_choice, AT(train.rate.kind), "the learning rate over the steps",
     "constant", .keys = schedules},
    {"warmup", &cd_kind_integer, AT(train.rate.warmup), "steps over which the rate first rises",
     "0", .range = &natural},
    {"shuffle", &cd_kind_boolean, AT(train.shuffle), "false takes samples in file order",
     .fallback = "true"},
    {"log_every", &cd_kind_integer, AT(train.log_every),
     "steps between lines of metrics.jsonl; else by the clock", .range = &counting},
    {"val_every", &cd_kind_integer, AT(train.val_every),
     "steps between validations; else each epoch", .range = &counting},
    {"checkpoint_every", &cd_kind_integer, AT(train.checkpoint_every),
     "steps between checkpoints; else by the clock", .range = &counting},
    {"max_time", &cd_kind_seconds, AT(train.max_seconds),
     .help = "the time after which to save and stop with status 75"},
    {0},
};

static const cd_key predict[] = {
    {"file", &cd_kind_files, AT(predict.from.files), "what to read: a path, a glob or a list",
     .count_at = AT(predict.from.file_count)},
    {"input", &cd_kind_text, AT(predict.from.input), .help = "the dataset, if there are several"},
    {"to", &cd_kind_path, AT(predict.to), .help = "the file or folder to write"},
    {"argmax", &cd_kind_boolean, AT(predict.argmax), "write class numbers, not scores",
     .fallback = "false"},
    {"window", &cd_kind_spatial, AT(predict.window), "blend windows of this size, in eval too",
     .range = &counting},
    {"overlap", &cd_kind_number, AT(predict.overlap), "the share by which windows overlap", "0.5",
     .range = &below_one},
    {0},
};

static const cd_key memory[] = {
    {"host", &cd_kind_bytes, AT(host_bytes),
     .help = "the limit on each rank's resident memory; else its share of what is free"},
    {"device", &cd_kind_bytes, AT(device_bytes), .help = "the same for each rank's GPU"},
    {"buffer", &cd_kind_bytes, AT(buffer_bytes), .help = "the limit on any one buffer"},
    {"scratch", &cd_kind_scratch, AT(scratch),
     .help = "the folder for what must go to disk, or none; else beside the results"},
    {0},
};

static const cd_key sections[] = {
    {"model", &cd_kind_section, .help = "the network and its weights", .keys = model},
    {"data", &cd_kind_section, .help = "the samples and how to read them", .keys = data},
    {"loss", &cd_kind_losses, AT(network), .help = "one loss, or a list that is summed"},
    {"train", &cd_kind_section, .help = "the optimiser and the run's length", .keys = train},
    {"predict", &cd_kind_section, .help = "what predict reads and writes", .keys = predict},
    {"memory", &cd_kind_section, .help = "limits, for one rank", .keys = memory},
    {"partition", &cd_kind_pins, AT(pins), "splits to pin, by layer or as default", "auto",
     .range = &counting, .count_at = AT(pin_count)},
    {"device", &cd_kind_word, AT(device), "where to compute; strict is for tests", "auto",
     .words = WORDS("auto", "cpu", "cuda", "strict")},
    {"precision", &cd_kind_word, AT(precision), "fp32 on a CPU and tf32 on a GPU if not given",
     .words = WORDS("fp32", "tf32", "bf16"), .given_at = AT(precision_given)},
    {"seed", &cd_kind_integer, AT(seed), "of weights, order, augmentation and dropout", "0",
     .range = &seeds},
    {"output", &cd_kind_path, AT(output), .help = "the run's folder; else runs/NAME by the job"},
    {0},
};

const cd_key cd_job_keys = {"the job", &cd_kind_section, .help = "A job of convdist",
                            .keys = sections};
