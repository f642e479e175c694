// A first job for a packed set: small enough to try at once, and plain enough to edit.
#include <inttypes.h>

#include "engine/io/axes.h"
#include "engine/io/pack/pack.h"

typedef struct {
    cd_pool *pool;
    const cd_packed *set;
    const char *text;
} job;

#define SAY(self, format, ...)                                                                     \
    ((self)->text = cd_pool_printf((self)->pool, "%s" format "\n", (self)->text, __VA_ARGS__))

// As a YAML string in double quotes.
static const char *quoted(cd_pool *pool, const char *text) {
    const char *result = "";
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        result = *at < ' ' || *at == '"' || *at == '\\' || *at == 0x7f
                     ? cd_pool_printf(pool, "%s\\x%02x", result, *at)
                     : cd_pool_printf(pool, "%s%c", result, *at);
    return cd_pool_printf(pool, "\"%s\"", result);
}

static int64_t shortest_side(const cd_packed *set) {
    int64_t shortest = INT64_MAX;
    for (int axis = CD_C - set->dims; axis < CD_C; axis++)
        shortest = cd_min(shortest, set->least[axis]);
    return shortest;
}

static int64_t output_channels(const cd_packed *set) {
    return set->targets.labels ? set->targets.classes : set->target[CD_C];
}

static void say_classifier(job *self) {
    int64_t side = shortest_side(self->set);
    for (int channels = 16; channels == 16 || (side > 4 && channels <= 256); channels *= 2) {
        SAY(self, "    - conv: {channels: %d, kernel: 3}\n    - relu", channels);
        if (side > 1)
            SAY(self, "%s", "    - max_pool: {kernel: 2}");
        side /= 2;
    }
    SAY(self, "    - %s", self->set->size_count > 1 ? "global_avg_pool" : "flatten");
    SAY(self, "    - dense: {channels: %" PRId64 "}", output_channels(self->set));
}

// A U-Net of two levels, which takes any size.
static void say_image_network(job *self) {
    const cd_packed *set = self->set;
    const char *norm = set->targets.labels ? "\n    - instance_norm" : "";
    SAY(self, "    - conv: {channels: 16, kernel: 3}%s\n    - relu: {name: fine}", norm);
    SAY(self, "    - conv: {channels: 32, kernel: 3, stride: 2}%s\n    - relu", norm);
    SAY(self, "%s",
        "    - upsample: {like: fine, name: coarse}\n    - concat: {from: [fine, coarse]}");
    if (set->target[CD_W] != set->input[CD_W])
        SAY(self, "    - upsample: {scale: %.17g}",
            (double)set->target[CD_W] / (double)set->input[CD_W]);
    SAY(self, "    - conv: {channels: 16, kernel: 3}%s\n    - relu", norm);
    SAY(self, "    - conv: {channels: %" PRId64 ", kernel: 1}", output_channels(set));
}

static void say_crop(job *self) {
    const cd_packed *set = self->set;
    const int64_t most = set->dims == 3 ? 64 : set->dims == 2 ? 256 : 4096;
    const char *list = "";
    bool needed = set->size_count > 1;
    for (int axis = CD_C - set->dims; axis < CD_C; axis++) {
        int64_t crop = cd_min(set->least[axis], most);
        needed |= crop < set->input[axis];
        list = cd_pool_printf(self->pool, "%s%s%" PRId64, list, *list ? ", " : "",
                              crop > 8 ? crop / 8 * 8 : crop);
    }
    if (needed)
        SAY(self, "  augment: {crop: [%s], crops: 4%s}", list,
            set->targets.labels ? ", foreground: 0.33" : "");
}

static const char *loss_of(const cd_packed_targets *targets, bool image) {
    if (!targets->labels)
        return "mse";
    if (targets->binary && !targets->one_hot)
        return "bce";
    if (targets->ignores)
        return "[{cross_entropy: {ignore: 255}}, {dice: {ignore: 255}}]";
    return image ? "[cross_entropy, dice]" : "cross_entropy";
}

const char *cd_pack_job(cd_pool *pool, const char *path, const cd_packed *packed) {
    job self = {pool, packed, ""};
    const cd_packed_targets *targets = &packed->targets;
    bool image = cd_extent_is_image(packed->target);
    if (!targets->present)
        return cd_pool_printf(pool, "predict: {file: %s, input: input}\n", quoted(pool, path));
    SAY(&self, "model:\n  dims: %d\n  layers:", packed->dims);
    if (image)
        say_image_network(&self);
    else
        say_classifier(&self);
    SAY(&self, "data:\n  train: {file: %s, input: input, target: target}", quoted(pool, path));
    if (packed->samples >= 5)
        SAY(&self, "%s", "  val_fraction: 0.2");
    const char *scaling = packed->scans && targets->labels ? "sample" : "auto";
    SAY(&self, "  mean: %s\n  std: %s", scaling, scaling);
    if (!targets->labels)
        SAY(&self, "%s", "  target_mean: auto\n  target_std: auto");
    if (image)
        say_crop(&self);
    SAY(&self, "loss: %s", loss_of(targets, image));
    int batch = image ? (packed->dims == 3 ? 2 : 8) : packed->size_count > 1 ? 1 : 32;
    SAY(&self, "train: {batch: %d, epochs: 10}", batch);
    if (image && targets->labels && (targets->one_hot || !targets->binary))
        SAY(&self, "%s", "predict: {argmax: true}");
    return self.text;
}
