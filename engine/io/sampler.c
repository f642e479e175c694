#include "engine/io/sampler.h"

#include <hdf5.h>
#include <stdlib.h>

#include "base/random.h"
#include "engine/io/ahead.h"
#include "engine/io/augment.h"
#include "engine/io/order.h"

#define THREAD_BYTES (256 * CD_KIB)

struct cd_sampler {
    cd_dataset *set;
    cd_pool pool;
    cd_sampler_options options;
    const cd_augment *augment; // or NULL
    int64_t crops;
    cd_subset subset;
    // For each file: how many samples the files before it give, and the first that it gives, as a
    // member of the subset.
    int64_t *taken, *first_members;
    bool uniform;
    cd_ahead *ahead;
};

static void choose_files(cd_sampler *sampler) {
    const cd_dataset *set = sampler->set;
    const cd_sampler_options *options = &sampler->options;
    int64_t first_extent[CD_AXES] = {0};
    sampler->taken = CD_NEW(&sampler->pool, int64_t, set->file_count + 1);
    sampler->first_members = CD_NEW(&sampler->pool, int64_t, set->file_count);
    sampler->uniform = true;
    for (int file = 0; file < set->file_count; file++) {
        int size = set->sizes[set->fields[CD_SOURCE_INPUT].store.files[file].kind];
        int64_t end = set->first_samples[file + 1];
        int64_t begin = set->first_samples[file] + (options->skipped ? options->skipped[file] : 0);
        if (options->one_size && size != options->size)
            begin = end;
        sampler->first_members[file] = cd_subset_before(&sampler->subset, begin);
        int64_t count = cd_subset_before(&sampler->subset, end) - sampler->first_members[file];
        sampler->taken[file + 1] = sampler->taken[file] + count;
        if (count == 0)
            continue;
        int64_t extent[CD_AXES];
        cd_crop_extent(set, sampler->augment, file, extent);
        if (sampler->taken[file] == 0)
            memcpy(first_extent, extent, sizeof extent);
        sampler->uniform &= memcmp(first_extent, extent, sizeof extent) == 0;
    }
}

cd_status cd_sampler_open(cd_dataset *set, const cd_sampler_options *options,
                          cd_sampler **sampler) {
    const cd_data *data = set->options.data;
    *sampler = NULL;
    if (options->part != CD_PART_ALL && data->val_fraction > 0 && set->facts.samples < 2)
        return CD_FAIL(CD_BAD_INPUT, "data.val_fraction needs two samples, and %s has one",
                       set->options.key);
    if (options->augment && data->augment.foreground > 0 && set->expected &&
        !cd_extent_is_image(set->target.extent))
        return CD_FAIL(CD_BAD_INPUT, "data.augment.foreground needs targets that are images");
    if (options->augment && (double)data->augment.crops * (double)set->facts.samples > 0x1p60)
        return CD_FAIL(CD_BAD_INPUT, "data.augment.crops makes an epoch longer than 2^60 samples");
    *sampler = calloc(1, sizeof **sampler);
    CD_REQUIRE(*sampler);
    **sampler = (cd_sampler){
        .set = set,
        .options = *options,
        .augment = options->augment ? &data->augment : NULL,
        .crops = options->augment ? cd_max(data->augment.crops, 1) : 1,
        .subset =
            cd_subset_create(options->part, set->facts.samples, data->val_fraction, options->seed),
    };
    choose_files(*sampler);
    return CD_OK;
}

static void release_buffers(cd_dataset *set) {
    if (set->sought) {
        cd_ahead_destroy(set->sought->ahead);
        set->sought->ahead = NULL;
    }
    set->sought = NULL;
}

void cd_sampler_close(cd_sampler *sampler) {
    if (!sampler)
        return;
    if (sampler->ahead)
        release_buffers(sampler->set);
    cd_pool_free(&sampler->pool);
    free(sampler);
}

int64_t cd_sampler_count(const cd_sampler *sampler) {
    return sampler->taken[sampler->set->file_count] * sampler->crops;
}

bool cd_sampler_uniform(const cd_sampler *sampler) {
    return sampler->uniform;
}

static uint64_t epoch_key(const cd_sampler *sampler, cd_stream stream, int64_t epoch) {
    return cd_random_mix(cd_random_mix(sampler->options.seed, stream), (uint64_t)epoch);
}

// Sets `key`, unless it is NULL, to that of the position's augmentation.
static cd_place locate(const cd_sampler *sampler, int64_t epoch, int64_t position, uint64_t *key) {
    const cd_dataset *set = sampler->set;
    CD_REQUIRE(position >= 0 && position < cd_sampler_count(sampler));
    if (sampler->options.shuffle)
        position = cd_permute(epoch_key(sampler, CD_STREAM_SHUFFLE, epoch),
                              cd_sampler_count(sampler), position);
    if (key)
        *key = cd_random_mix(epoch_key(sampler, CD_STREAM_AUGMENT, epoch), (uint64_t)position);
    int64_t index = position / sampler->crops;
    int file = cd_search(sampler->taken, set->file_count, index);
    int64_t member = sampler->first_members[file] + index - sampler->taken[file];
    return (cd_place){file, cd_subset_member(&sampler->subset, member) - set->first_samples[file]};
}

void cd_sampler_extent(const cd_sampler *sampler, int64_t epoch, int64_t position,
                       int64_t extent[CD_AXES]) {
    cd_crop_extent(sampler->set, sampler->augment, locate(sampler, epoch, position, NULL).file,
                   extent);
}

void cd_sampler_name(const cd_sampler *sampler, int64_t epoch, int64_t position, char *text,
                     size_t bytes) {
    cd_set_name(sampler->set, CD_SOURCE_INPUT, locate(sampler, epoch, position, NULL), text, bytes);
}

int64_t cd_sampler_sample(const cd_sampler *sampler, int64_t epoch, int64_t position) {
    cd_place place = locate(sampler, epoch, position, NULL);
    return sampler->set->first_samples[place.file] + place.sample;
}

static cd_status check_target(const cd_dataset *set, cd_place place, const cd_crop *crop,
                              const cd_target *target) {
    if (memcmp(&crop->extent[CD_D], &target->extent[CD_D], CD_SPATIAL * sizeof(int64_t)) == 0)
        return CD_OK;
    cd_pool pool = {0};
    cd_error_set(
        "gives a target of %s, but the network's output wants %s; make the network keep or "
        "reach that size, with `pad` or `upsample` and `like`",
        cd_extent_text(&pool, crop->extent, set->options.dims),
        cd_extent_text(&pool, target->extent, set->options.dims));
    cd_pool_free(&pool);
    return cd_set_blame(set, CD_SOURCE_TARGET, place);
}

static cd_status read_sample(void *context, const cd_batch *batch, cd_source source,
                             const cd_view *view) {
    cd_sampler *sampler = context;
    cd_dataset *set = sampler->set;
    int64_t sample = view->box.begin[CD_N];
    CD_REQUIRE(source == CD_SOURCE_INPUT || (batch->target && set->expected));
    CD_REQUIRE(sample >= 0 && sample < batch->count);
    uint64_t key;
    cd_place place = locate(sampler, batch->epoch, batch->first + sample, &key);
    cd_crop crop;
    pthread_mutex_lock(&set->lock);
    cd_status status = cd_crop_choose(set, sampler->augment, place, key, source, &crop);
    if (status == CD_OK && source == CD_SOURCE_TARGET && !sampler->options.padded)
        status = check_target(set, place, &crop, batch->target);
    if (status == CD_OK)
        status = cd_crop_read(set, source, place, &crop, view);
    pthread_mutex_unlock(&set->lock);
    return status;
}

// The main thread writes checkpoints through HDF5 too, which not every build of it allows.
static bool may_read_ahead(const cd_dataset *set) {
    hbool_t safe = false;
    H5is_library_threadsafe(&safe);
    return safe || !(set->fields[CD_SOURCE_INPUT].store.blocks.shelf.records ||
                     set->fields[CD_SOURCE_TARGET].store.blocks.shelf.records);
}

void cd_sampler_seek(cd_sampler *sampler, const cd_batch *batch) {
    if (!sampler->ahead) {
        int64_t bytes = CD_SAMPLER_BYTES - THREAD_BYTES + sampler->options.ahead_bytes;
        release_buffers(sampler->set);
        sampler->ahead =
            cd_ahead_create(read_sample, sampler, may_read_ahead(sampler->set) ? bytes : 0);
        sampler->set->sought = sampler;
    }
    int64_t count = cd_sampler_count(sampler);
    cd_batch next = *batch;
    next.first += batch->count;
    next.count = cd_min(batch->count, count - next.first);
    // Only training, which augments, goes on to another epoch.
    if (next.first >= count && sampler->augment)
        next =
            (cd_batch){.epoch = batch->epoch + 1, .count = batch->count, .target = batch->target};
    cd_ahead_turn(sampler->ahead, batch, next.count > 0 && sampler->uniform ? &next : NULL);
}

cd_status cd_sampler_read(cd_sampler *sampler, cd_source source, const cd_view *view) {
    CD_REQUIRE(sampler->ahead && view->type == CD_F32 && cd_view_is_packed(view));
    return cd_ahead_read(sampler->ahead, source, view);
}
