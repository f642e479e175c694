#include "engine/io/results.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "engine/io/file.h"
#include "engine/io/progress.h"

enum { PIECE_ELEMENTS = 64 * 1024, SAVE_SECONDS = 30 };

struct cd_results {
    cd_pool pool;
    const cd_world *world;
    cd_dataset *set;
    cd_outputs outputs;
    cd_progress_record progress;
    int64_t *done, *offsets; // the two parts of its state
    int64_t *done_before;
    int64_t left; // samples
    bool started;
    time_t saved;

    const cd_sampler *sampler;
    cd_batch batch;
    int64_t extent[CD_AXES];
    int current, file; // the output that is open for writing, and its descriptor
    cd_result_file output;
    float *scaled, *ordered; // a piece each
};

static int64_t channels_of(const cd_results_options *options) {
    return options->argmax ? cd_max(options->groups, 1) : options->channels;
}

static cd_status open_results(cd_results *results, const cd_results_options *options) {
    const cd_world *world = options->world;
    cd_dataset *set = options->set;
    cd_progress_record *progress = &results->progress;
    CD_TRY(cd_world_agree(world, cd_outputs_name(&results->pool, options, &results->outputs)));
    cd_progress_create(&results->pool, &results->outputs, progress);
    // What no size of image would mend is refused now.
    const int64_t least[CD_AXES] = {1, 1, 1, 1, channels_of(options)};
    cd_status status = CD_OK;
    for (int index = 0; status == CD_OK && index < results->outputs.count; index++)
        status = cd_output_describe(&results->outputs, index, least, &results->output);
    if (status == CD_OK && world->rank == 0)
        status = cd_progress_load(progress);
    CD_TRY(cd_world_agree(world, status));
    CD_TRY(cd_world_broadcast(world, &progress->identity, sizeof progress->identity));
    CD_TRY(cd_world_broadcast(world, progress->state, progress->state_bytes));

    results->done = progress->state;
    results->offsets = progress->state + set->file_count;
    results->done_before = CD_NEW(&results->pool, int64_t, set->file_count);
    results->left = set->facts.samples;
    for (int file = 0; file < set->file_count; file++) {
        results->done_before[file] = results->done[file];
        results->left -= results->done[file];
    }
    results->scaled = CD_NEW(&results->pool, float, PIECE_ELEMENTS);
    results->ordered = CD_NEW(&results->pool, float, PIECE_ELEMENTS);
    return CD_OK;
}

cd_status cd_results_open(const cd_results_options *options, cd_results **results) {
    *results = calloc(1, sizeof **results);
    CD_REQUIRE(*results);
    **results = (cd_results){.world = options->world, .set = options->set, .file = -1};
    cd_status status = open_results(*results, options);
    if (status != CD_OK) {
        cd_results_close(*results);
        *results = NULL;
    }
    return status;
}

void cd_results_close(cd_results *results) {
    if (!results)
        return;
    cd_file_close(&results->file);
    // A run that fails before it has done anything leaves nothing.
    bool fruitless = results->progress.lock >= 0 && results->left == results->set->facts.samples;
    if (results->done_before && results->world->rank == 0)
        cd_progress_end(&results->progress, results->left == 0 || fruitless);
    cd_pool_free(&results->pool);
    free(results);
}

const int64_t *cd_results_done(const cd_results *results) {
    return results->done_before;
}

// ---- A batch.

static cd_place place_at(const cd_results *results, int64_t sample) {
    return cd_set_place(results->set, cd_sampler_sample(results->sampler, results->batch.epoch,
                                                        results->batch.first + sample));
}

static int output_of(const cd_results *results, int file) {
    return results->outputs.folder ? file : 0;
}

static cd_status create(cd_results *results, int index) {
    cd_result_file output;
    CD_TRY(cd_output_describe(&results->outputs, index, results->extent, &output));
    cd_pool pool = {0};
    const char *path = cd_progress_path(&pool, &results->progress, index);
    cd_status status = output.format && output.format->create
                           ? output.format->create(&output.writing, path)
                           : cd_written_close(fopen(path, "wbe"), output.writing.name, CD_OK);
    results->offsets[index] = output.writing.array.offset;
    cd_pool_free(&pool);
    return status;
}

static cd_status create_all(cd_results *results) {
    if (!results->started)
        CD_TRY(cd_progress_start(&results->progress));
    if (!results->outputs.folder)
        return results->left == results->set->facts.samples ? create(results, 0) : CD_OK;
    for (int64_t sample = 0; sample < results->batch.count; sample++) {
        cd_place place = place_at(results, sample);
        if (place.sample == 0)
            CD_TRY(create(results, place.file));
    }
    return CD_OK;
}

cd_status cd_results_begin(cd_results *results, const cd_sampler *sampler, const cd_batch *batch,
                           const int64_t extent[CD_AXES]) {
    const cd_world *world = results->world;
    results->sampler = sampler;
    results->batch = *batch;
    memcpy(results->extent, extent, sizeof results->extent);
    results->extent[CD_C] = channels_of(&results->outputs.options);
    cd_status status = world->rank == 0 ? create_all(results) : CD_OK;
    if (!results->started)
        results->saved = time(NULL);
    results->started = true;
    CD_TRY(cd_world_agree(world, status));
    int first = output_of(results, place_at(results, 0).file);
    int last = output_of(results, place_at(results, batch->count - 1).file);
    return cd_world_broadcast(world, results->offsets + first,
                              (last - first + 1) * (int64_t)sizeof(int64_t));
}

// A network file system reports a failed write, and shows a good one to others, only on closing.
static cd_status close_current(cd_results *results, bool durable) {
    if (results->file < 0)
        return CD_OK;
    bool written = !durable || fdatasync(results->file) == 0;
    written = close(results->file) == 0 && written;
    results->file = -1;
    return written ? CD_OK
                   : CD_FAIL(CD_FAILED, "cannot write %s: %s", results->output.writing.name,
                             strerror(errno));
}

static cd_status turn_to(cd_results *results, int index) {
    if (results->file >= 0 && results->current == index)
        return CD_OK;
    CD_TRY(close_current(results, false));
    CD_TRY(cd_output_describe(&results->outputs, index, results->extent, &results->output));
    cd_pool pool = {0};
    results->current = index;
    results->file = open(cd_progress_path(&pool, &results->progress, index), O_WRONLY | O_CLOEXEC);
    int error = errno;
    cd_pool_free(&pool);
    if (results->file < 0)
        return CD_FAIL(CD_FAILED, "cannot write %s: %s; every rank must see its folder",
                       results->outputs.paths[index], strerror(error));
    return CD_OK;
}

static void unscale(const cd_results *results, const cd_view *view) {
    const cd_set_scale *scale = &results->set->scales[CD_SOURCE_TARGET];
    bool argmax = results->outputs.options.argmax;
    int64_t channels = scale->count > 1 && !argmax ? cd_box_extent(&view->box, CD_C) : 1;
    int64_t volume = cd_box_volume(&view->box);
    float *values = view->data;
    for (int64_t channel = 0; channel < channels; channel++) {
        float factor = (float)results->output.factor;
        float shift = argmax ? (float)results->set->options.data->label_base : 0;
        if (scale->count && !argmax) {
            int64_t index = (view->box.begin[CD_C] + channel) % scale->count;
            shift = scale->mean[index] * factor;
            factor *= scale->std[index];
        }
        for (int64_t i = factor == 1 && shift == 0 ? volume : channel; i < volume; i += channels)
            values[i] = values[i] * factor + shift;
    }
}

// `from` has the samples' numbers in the output.
static cd_status write_piece(cd_results *results, const cd_view *from) {
    const cd_result_file *output = &results->output;
    const cd_array *array = &output->writing.array;
    cd_view scaled = cd_view_packed(results->scaled, CD_F32, &from->box);
    cd_array_convert(NULL, from->data, from->stride, &scaled);
    unscale(results, &scaled);
    cd_view turned = cd_layout_view(&output->layout, &scaled);
    cd_view ordered = cd_view_packed(results->ordered, CD_F32, &turned.box);
    cd_array_convert(NULL, turned.data, turned.stride, &ordered);
    if (!cd_element_store(array->element, ordered.data, cd_box_volume(&ordered.box), scaled.data))
        return CD_FAIL(CD_FAILED, "%s: the network gives NaN, which %s cannot hold",
                       output->writing.name, cd_element_types[array->element].name);
    cd_region region = {results->file, output->writing.name, results->offsets[results->current],
                        cd_box_whole(array->extent)};
    return cd_region_move(&region, cd_element_types[array->element].bytes, &ordered.box,
                          scaled.data, true);
}

cd_status cd_results_write(cd_results *results, const cd_view *view) {
    cd_box whole = cd_box_whole(results->extent);
    whole.end[CD_N] = results->batch.count;
    cd_box left = cd_box_intersect(&whole, &view->box);
    while (!cd_box_empty(&left)) {
        // The samples that follow one another in one input file.
        cd_place place = place_at(results, left.begin[CD_N]);
        int64_t samples =
            cd_min(cd_box_extent(&left, CD_N),
                   cd_set_extent(results->set, CD_SOURCE_INPUT, place.file)[CD_N] - place.sample);
        CD_TRY(turn_to(results, output_of(results, place.file)));
        cd_view part = cd_view_part(view, &left);
        part.box.begin[CD_N] =
            place.sample + (results->outputs.folder ? 0 : results->set->first_samples[place.file]);
        part.box.end[CD_N] = part.box.begin[CD_N] + samples;
        cd_pieces pieces = cd_pieces_cut(&part.box, PIECE_ELEMENTS);
        for (int64_t index = 0; index < pieces.count; index++) {
            cd_box box = cd_pieces_at(&pieces, index);
            cd_view piece = cd_view_part(&part, &box);
            CD_TRY(write_piece(results, &piece));
        }
        left.begin[CD_N] += samples;
    }
    return CD_OK;
}

// ---- Finishing.

// Sets `whole` to the file that is to get the output's name.
static cd_status encode(cd_results *results, cd_pool *pool, int index, const char **whole) {
    cd_result_file output;
    CD_TRY(cd_output_describe(&results->outputs, index, results->extent, &output));
    output.writing.array.offset = results->offsets[index];
    const char *plain_path = *whole = cd_progress_path(pool, &results->progress, index);
    CD_TRY(cd_folder_make(cd_path_folder(pool, output.writing.name)));
    if (output.format && !output.format->encode)
        return CD_OK;

    *whole = cd_pool_printf(pool, "%s.encoded", plain_path);
    FILE *plain = fopen(plain_path, "rbe");
    if (!plain)
        return CD_FAIL(CD_FAILED, "cannot read %s: %s", plain_path, strerror(errno));
    cd_status status = output.format ? output.format->encode(&output.writing, plain, *whole)
                                     : cd_csv_encode(&results->outputs, &output, plain, *whole);
    fclose(plain);
    if (status == CD_OK)
        unlink(plain_path);
    return status;
}

// Ranks take turns.
static cd_status finish(cd_results *results, cd_pool *pool, const int *outputs, int count) {
    const cd_world *world = results->world;
    const char **paths = CD_NEW(pool, const char *, count);
    cd_status status = CD_OK;
    for (int i = world->rank; i < count && status == CD_OK; i += world->ranks)
        status = encode(results, pool, outputs[i], &paths[i]);
    CD_TRY(cd_world_agree(world, status));
    CD_TRY(cd_world_agree(
        world, world->rank == 0 ? cd_progress_note(&results->progress, outputs, count) : CD_OK));
    for (int i = world->rank; i < count && status == CD_OK; i += world->ranks)
        status = cd_file_publish(paths[i], results->outputs.paths[outputs[i]]);
    return cd_world_agree(world, status);
}

// Counts the batch as done, and finishes the outputs that it makes whole.
static cd_status finish_all(cd_results *results, cd_pool *pool) {
    int *whole = NULL;
    int count = 0;
    for (int64_t sample = 0; sample < results->batch.count; sample++) {
        int file = place_at(results, sample).file;
        bool last =
            ++results->done[file] == cd_set_extent(results->set, CD_SOURCE_INPUT, file)[CD_N];
        if (--results->left == 0 || (results->outputs.folder && last))
            *CD_PUSH(pool, whole, count) = output_of(results, file);
    }
    return count ? finish(results, pool, whole, count) : CD_OK;
}

cd_status cd_results_commit(cd_results *results, bool stopping) {
    const cd_world *world = results->world;
    int64_t saving = stopping || time(NULL) - results->saved >= SAVE_SECONDS;
    CD_TRY(cd_world_max(world, &saving, 1));
    // Only the batch's last file can be left unfinished, and this rank may have written to it
    // before.
    cd_status status = CD_OK;
    if (saving)
        status =
            turn_to(results, output_of(results, place_at(results, results->batch.count - 1).file));
    CD_TRY(cd_world_agree(world, status == CD_OK ? close_current(results, saving) : status));

    cd_pool pool = {0};
    status = finish_all(results, &pool);
    cd_pool_free(&pool);
    results->left += status != CD_OK && results->left == 0; // the unfinished files are kept
    CD_TRY(status);
    if (!saving || results->left == 0)
        return CD_OK;
    results->saved = time(NULL);
    return cd_world_agree(world, world->rank == 0 ? cd_progress_save(&results->progress) : CD_OK);
}
