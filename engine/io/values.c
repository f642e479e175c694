// From stored values to what a network takes: missing values, means and standard deviations.
#include <inttypes.h>
#include <math.h>

#include "engine/io/order.h"
#include "engine/io/set.h"

static const char *const scaling_keys[CD_SOURCES][2] = {{"data.mean", "data.std"},
                                                        {"data.target_mean", "data.target_std"}};

static bool all_finite(const float *values, int64_t count) {
    int faults = 0;
    for (int64_t i = 0; i < count; i++)
        faults |= !(fabsf(values[i]) <= 0x1.fffffep127F);
    return !faults;
}

cd_status cd_set_complete(const cd_dataset *set, cd_source source, int file, const cd_view *view) {
    const cd_data *data = set->options.data;
    const cd_array *array = &cd_store_kind(&set->fields[source].store, file)->array;
    if (!array->coded && cd_element_types[array->element].kind != 'f')
        return CD_OK;
    for (cd_stretches run = cd_stretches_of(view); cd_stretches_next(&run);) {
        for (int64_t i = all_finite(run.values, run.length) ? run.length : 0; i < run.length; i++) {
            if (isfinite(run.values[i]))
                continue;
            if (!data->has_fill) {
                cd_box_position(&view->box, run.next - run.length + i, run.position);
                cd_error_set("has a missing value (%s) in its %s; set data.fill to a number that "
                             "replaces such values",
                             isnan(run.values[i]) ? "NaN, or a fill value" : "infinite",
                             source == CD_SOURCE_INPUT ? "input" : "target");
                return cd_set_blame(set, source, (cd_place){file, run.position[CD_N]});
            }
            run.values[i] = (float)data->fill;
        }
    }
    return CD_OK;
}

// ---- Moments.

// Sums are of differences from a value of the data, or a large mean would swamp the variance.
typedef struct {
    cd_dataset *set;
    cd_source source;
    int file;
    int64_t channels;
    double *sums; // for each channel the sum, then for each the sum of squares, then the count
    float *origin;
} moments;

static cd_status add_piece(void *context, const cd_view *piece) {
    moments *self = context;
    CD_TRY(cd_set_complete(self->set, self->source, self->file, piece));
    int64_t pixels = cd_box_volume(&piece->box) / self->channels;
    for (int64_t channel = 0; channel < self->channels; channel++) {
        const float *values = (const float *)piece->data + channel;
        double sum = 0;
        double squares = 0;
        for (int64_t i = 0; i < pixels; i++) {
            double difference = (double)values[i * self->channels] - self->origin[channel];
            sum += difference;
            squares += difference * difference;
        }
        self->sums[channel] += sum;
        self->sums[self->channels + channel] += squares;
    }
    self->sums[2 * self->channels] += (double)pixels;
    return CD_OK;
}

static moments create_moments(cd_pool *pool, cd_dataset *set, cd_source source) {
    int64_t channels = cd_set_extent(set, source, 0)[CD_C];
    return (moments){.set = set,
                     .source = source,
                     .channels = channels,
                     .sums = CD_NEW(pool, double, 2 * channels + 1),
                     .origin = CD_NEW(pool, float, channels)};
}

static cd_status read_origin(moments *self, cd_place place) {
    cd_box corner = cd_set_sample_box(self->set, self->source, place);
    corner.end[CD_D] = corner.end[CD_H] = corner.end[CD_W] = 1;
    cd_view view = cd_view_packed(self->origin, CD_F32, &corner);
    CD_TRY(cd_field_read(&self->set->fields[self->source], place.file, &view));
    for (int64_t channel = 0; channel < self->channels; channel++)
        self->origin[channel] = isfinite(self->origin[channel]) ? self->origin[channel] : 0;
    return CD_OK;
}

static cd_status add_sample(moments *self, cd_place place) {
    cd_box box = cd_set_sample_box(self->set, self->source, place);
    self->file = place.file;
    return cd_field_scan(&self->set->fields[self->source], place.file, &box, self->set->buffer,
                         add_piece, self);
}

static float mean_of(const moments *self, int64_t channel) {
    return (float)(self->origin[channel] + self->sums[channel] / self->sums[2 * self->channels]);
}

// A channel that never changes is left at its size.
static float std_of(const moments *self, int64_t channel) {
    double count = self->sums[2 * self->channels];
    double mean = self->sums[channel] / count;
    float std = (float)sqrt(fmax(self->sums[self->channels + channel] / count - mean * mean, 0));
    return std > 0 ? std : 1;
}

static cd_status add_share(moments *self, const cd_world *world, const cd_subset *kept) {
    cd_dataset *set = self->set;
    int64_t count = cd_subset_before(kept, set->facts.samples);
    CD_TRY(read_origin(self, cd_set_place(set, cd_subset_member(kept, 0))));
    for (int64_t i = count * world->rank / world->ranks;
         i < count * (world->rank + 1) / world->ranks; i++)
        CD_TRY(add_sample(self, cd_set_place(set, cd_subset_member(kept, i))));
    return CD_OK;
}

static cd_status measure(cd_dataset *set, cd_source source, const cd_world *world,
                         const cd_subset *kept, cd_pool *pool, cd_scaling *scalings[2]) {
    if (scalings[0]->kind != CD_SCALING_AUTO && scalings[1]->kind != CD_SCALING_AUTO)
        return CD_OK;
    if (source == CD_SOURCE_TARGET && (!set->options.targets || set->target.classes))
        return CD_FAIL(CD_BAD_INPUT, "data.target_mean and data.target_std are for targets that "
                                     "are values, and this job has none");
    moments self = create_moments(pool, set, source);
    pthread_mutex_lock(&set->lock);
    cd_status status = add_share(&self, world, kept);
    pthread_mutex_unlock(&set->lock);
    CD_TRY(cd_world_agree(world, status));
    CD_TRY(cd_world_sum(world, self.sums, (int)(2 * self.channels + 1)));
    for (int which = 0; which < 2; which++) {
        if (scalings[which]->kind != CD_SCALING_AUTO)
            continue;
        double *values = CD_NEW(pool, double, self.channels);
        for (int64_t channel = 0; channel < self.channels; channel++)
            values[channel] = which ? std_of(&self, channel) : mean_of(&self, channel);
        *scalings[which] = (cd_scaling){CD_SCALING_GIVEN, (int)self.channels, values};
    }
    return CD_OK;
}

cd_status cd_dataset_measure(cd_dataset *set, const cd_world *world, uint64_t seed, cd_pool *pool,
                             cd_data *data) {
    cd_subset kept = cd_subset_create(CD_PART_KEPT, set->facts.samples, data->val_fraction, seed);
    CD_TRY(measure(set, CD_SOURCE_INPUT, world, &kept, pool,
                   (cd_scaling *[]){&data->mean, &data->std}));
    return measure(set, CD_SOURCE_TARGET, world, &kept, pool,
                   (cd_scaling *[]){&data->target_mean, &data->target_std});
}

// ---- Scaling.

static cd_status copy_scale(cd_dataset *set, cd_source source, const cd_scaling *mean,
                            const cd_scaling *std) {
    cd_set_scale *scale = &set->scales[source];
    const cd_scaling *given[] = {mean, std};
    int64_t count = cd_max(cd_max(mean->count, std->count), 1);
    bool read = source == CD_SOURCE_INPUT || set->options.targets;
    int64_t channels = read ? cd_set_extent(set, source, 0)[CD_C] : count;
    *scale = (cd_set_scale){.sample_mean = mean->kind == CD_SCALING_SAMPLE,
                            .sample_std = std->kind == CD_SCALING_SAMPLE};
    if (source == CD_SOURCE_TARGET && (scale->sample_mean || scale->sample_std))
        return CD_FAIL(
            CD_BAD_INPUT,
            "targets cannot be scaled by sample, since predictions could "
            "not undo it; give data.target_mean and data.target_std as numbers, or auto");
    if (scale->sample_mean || scale->sample_std)
        count = channels;
    else if (!mean->count && !std->count)
        return CD_OK;
    scale->mean = CD_NEW(&set->pool, float, count);
    scale->std = CD_NEW(&set->pool, float, count);
    for (int which = 0; which < 2; which++) {
        const cd_scaling *scaling = given[which];
        CD_REQUIRE(scaling->kind != CD_SCALING_AUTO);
        if (scaling->count > 1 && scaling->count != channels)
            return CD_FAIL(CD_BAD_INPUT, "%s has %d numbers, for %" PRId64 " channels",
                           scaling_keys[source][which], scaling->count, channels);
    }
    for (int64_t i = 0; i < count; i++) {
        scale->mean[i] = mean->count ? (float)mean->values[i % mean->count] : 0;
        scale->std[i] = std->count ? (float)std->values[i % std->count] : 1;
        if (scale->std[i] == 0)
            return CD_FAIL(CD_BAD_INPUT, "%s cannot be 0", scaling_keys[source][1]);
    }
    scale->count = count;
    return CD_OK;
}

cd_status cd_dataset_scale(cd_dataset *set, const cd_data *data) {
    CD_TRY(copy_scale(set, CD_SOURCE_INPUT, &data->mean, &data->std));
    const cd_set_scale *scale = &set->scales[CD_SOURCE_INPUT];
    if ((scale->sample_mean || scale->sample_std) && !set->moments.held) {
        // The moments of a small sample are found again faster than they are read back.
        bool costly = cd_extent_volume(set->facts.sizes[0]) > CD_SPARE_ELEMENTS;
        set->moments =
            cd_memo_create(&set->pool, costly ? set->scratch : (cd_scratch){0}, set->facts.samples,
                           2 * scale->count * (int64_t)sizeof(float));
    }
    return copy_scale(set, CD_SOURCE_TARGET, &data->target_mean, &data->target_std);
}

typedef struct {
    cd_dataset *set;
    cd_place place;
} sample_of;

static cd_status measure_sample(void *context, void *record) {
    const sample_of *sample = context;
    cd_pool pool = {0};
    moments self = create_moments(&pool, sample->set, CD_SOURCE_INPUT);
    cd_status status = read_origin(&self, sample->place);
    if (status == CD_OK)
        status = add_sample(&self, sample->place);
    for (int64_t channel = 0; status == CD_OK && channel < self.channels; channel++) {
        ((float *)record)[channel] = mean_of(&self, channel);
        ((float *)record)[self.channels + channel] = std_of(&self, channel);
    }
    cd_pool_free(&pool);
    return status;
}

static void apply(const cd_set_scale *scale, const cd_view *view) {
    int64_t channels = scale->count > 1 ? cd_box_extent(&view->box, CD_C) : 1;
    for (cd_stretches run = cd_stretches_of(view); cd_stretches_next(&run);) {
        for (int64_t channel = 0; channel < channels; channel++) {
            int64_t index = scale->count > 1 ? view->box.begin[CD_C] + channel : 0;
            float mean = scale->mean[index];
            float std = scale->std[index];
            for (int64_t i = channel; i < run.length; i += channels)
                run.values[i] = (run.values[i] - mean) / std;
        }
    }
}

cd_status cd_set_read_values(cd_dataset *set, cd_source source, int file, const cd_view *flipped,
                             const cd_view *view) {
    cd_set_scale scale = set->scales[source];
    if (scale.sample_mean || scale.sample_std) {
        sample_of sample = {set, {file, view->box.begin[CD_N]}};
        const void *record;
        CD_TRY(cd_memo_get(&set->moments, set->first_samples[file] + sample.place.sample,
                           measure_sample, &sample, &record));
        scale.mean = scale.sample_mean ? (float *)record : scale.mean;
        scale.std = scale.sample_std ? (float *)record + scale.count : scale.std;
    }
    CD_TRY(cd_field_read(&set->fields[source], file, flipped));
    CD_TRY(cd_set_complete(set, source, file, view));
    if (scale.count)
        apply(&scale, view);
    return CD_OK;
}
