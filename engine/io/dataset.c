#include <inttypes.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/units.h"
#include "engine/io/file.h"
#include "engine/io/formats/hdf5.h"
#include "engine/io/order.h"
#include "engine/io/pairing.h"
#include "engine/io/set.h"

enum {
    PROBED_SAMPLES = 4,
    PROBED_ELEMENTS = 256,
    LARGE_ELEMENTS = 1 << 20,
    MOST_CLASS_NAMES = 1 << 20
};

cd_axes_query cd_set_query(const cd_dataset *set, int file) {
    const cd_store *inputs = &set->fields[CD_SOURCE_INPUT].store;
    const cd_store *targets = &set->fields[CD_SOURCE_TARGET].store;
    return (cd_axes_query){
        .input = &cd_store_kind(inputs, file)->array,
        .target = set->options.targets ? &cd_store_kind(targets, file)->array : NULL,
        .data = set->options.data,
        .dims = set->options.dims,
        .channels = set->options.channels,
        .path = inputs->sources.files[file].path,
    };
}

cd_place cd_set_place(const cd_dataset *set, int64_t sample) {
    int file = cd_search(set->first_samples, set->file_count, sample);
    return (cd_place){file, sample - set->first_samples[file]};
}

const int64_t *cd_set_extent(const cd_dataset *set, cd_source source, int file) {
    return cd_field_layout(&set->fields[source], file)->extent;
}

cd_box cd_set_sample_box(const cd_dataset *set, cd_source source, cd_place place) {
    cd_box box = cd_box_whole(cd_set_extent(set, source, place.file));
    box.begin[CD_N] = place.sample;
    box.end[CD_N] = place.sample + 1;
    return box;
}

void cd_set_name(const cd_dataset *set, cd_source source, cd_place place, char *text,
                 size_t bytes) {
    const cd_source_file *files = set->fields[source].store.sources.files;
    int part = files[place.file].part;
    if (part)
        snprintf(text, bytes, "sample %" PRId64 " of " CD_HDF5_PART " in %s", place.sample, part,
                 files[place.file].path);
    else if (cd_set_extent(set, source, place.file)[CD_N] > 1)
        snprintf(text, bytes, "sample %" PRId64 " of %s", place.sample, files[place.file].path);
    else
        snprintf(text, bytes, "%s", files[place.file].path);
}

cd_status cd_set_blame(const cd_dataset *set, cd_source source, cd_place place) {
    char name[CD_MESSAGE_BYTES / 2];
    cd_set_name(set, source, place, name, sizeof name);
    return CD_FAIL(CD_BAD_INPUT, "%s %s", name, cd_error_message());
}

cd_stretches cd_stretches_of(const cd_view *view) {
    return (cd_stretches){
        .view = view, .length = cd_view_run(view), .volume = cd_box_volume(&view->box)};
}

bool cd_stretches_next(cd_stretches *stretches) {
    const cd_view *view = stretches->view;
    if (stretches->next >= stretches->volume)
        return false;
    cd_box_position(&view->box, stretches->next, stretches->position);
    stretches->values = (float *)view->data + cd_view_offset(view, stretches->position);
    stretches->next += stretches->length;
    return true;
}

// ---- Opening.

static cd_status list_targets(cd_dataset *set, const cd_sources *inputs, cd_sources *targets) {
    const cd_data_files *files = set->options.files;
    CD_TRY(cd_sources_list(&set->pool, files->target_files, files->file_count, targets));
    bool by_name = files->globbed;
    for (int i = 0; i < files->file_count && !by_name; i++)
        by_name = cd_is_folder(files->files[i]) || cd_is_folder(files->target_files[i]);
    if (by_name && cd_pair_by_name(inputs, targets) != CD_OK)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s: %s; files that are listed one by one are paired in that order",
                       set->options.key, cd_error_message());
    return CD_OK;
}

static cd_status open_stores(cd_dataset *set) {
    const cd_dataset_options *options = &set->options;
    const cd_data_files *files = options->files;
    cd_store *inputs = &set->fields[CD_SOURCE_INPUT].store;
    cd_store *targets = &set->fields[CD_SOURCE_TARGET].store;
    if (!files->file_count)
        return CD_FAIL(CD_BAD_INPUT, "%s names no file", options->key);
    CD_TRY(cd_sources_list(&set->pool, files->files, files->file_count, &inputs->sources));
    inputs->address = (cd_address){
        .dataset = files->input,
        .fallback = options->data->train.input ? options->data->train.input : "input",
        .key = cd_pool_printf(&set->pool, "%s.input", options->key),
    };
    inputs->unit_images = targets->unit_images = options->unit_images;
    set->file_count = inputs->sources.count;
    CD_TRY(cd_store_open(inputs, &set->pool, set->scratch));
    if (!options->targets)
        return CD_OK;

    targets->sources = inputs->sources;
    if (files->target_files)
        CD_TRY(list_targets(set, &inputs->sources, &targets->sources));
    if (targets->sources.count != set->file_count)
        return CD_FAIL(CD_BAD_INPUT, "%s has %d files of inputs and %d of targets", options->key,
                       set->file_count, targets->sources.count);
    for (int file = 0; !files->target_files && file < set->file_count; file++) {
        const cd_format *format;
        CD_TRY(cd_format_detect(inputs->sources.files[file].path, &format));
        if (format != &cd_format_hdf5)
            return CD_FAIL(CD_BAD_INPUT,
                           "%s holds no targets; give %s.target_file, or make a set "
                           "with `convdist pack`",
                           inputs->sources.files[file].path, options->key);
    }
    targets->address = (cd_address){
        .dataset = files->target || files->target_files ? files->target : "target",
        .key = cd_pool_printf(&set->pool, "%s.target", options->key),
        .labels = true,
    };
    return cd_store_open(targets, &set->pool, set->scratch);
}

static cd_status lay_out_inputs(cd_dataset *set) {
    cd_field *field = &set->fields[CD_SOURCE_INPUT];
    const cd_store *store = &field->store;
    field->layouts = CD_NEW(&set->pool, cd_layout, store->kind_count);
    for (int kind = 0; kind < store->kind_count; kind++) {
        const cd_array *first = &store->kinds[0]->array;
        cd_axes_query query = cd_set_query(set, store->kinds[kind]->first_file);
        if (kind > 0 && !first->fixed_axes && first->fortran == query.input->fortran)
            query.like = &field->layouts[0];
        CD_TRY(cd_axes_infer(&query, &field->layouts[kind]));
    }
    cd_field_colour(field, set->options.channels);
    int64_t channels =
        set->options.channels ? set->options.channels : field->layouts[0].extent[CD_C];
    for (int kind = 0; kind < store->kind_count; kind++)
        if (field->layouts[kind].extent[CD_C] != channels)
            return CD_FAIL(CD_BAD_INPUT,
                           "%s has %" PRId64 " channels, read as %s, but %s %s %" PRId64,
                           store->sources.files[store->kinds[kind]->first_file].path,
                           field->layouts[kind].extent[CD_C], field->layouts[kind].axes,
                           set->options.channels ? "the network" : store->sources.files[0].path,
                           set->options.channels ? "takes" : "has", channels);
    cd_field_prepare(field, &set->pool);
    return CD_OK;
}

// The likeliest reading of each, until cd_dataset_expect knows better.
static cd_status lay_out_targets(cd_dataset *set) {
    cd_field *field = &set->fields[CD_SOURCE_TARGET];
    field->layouts = CD_NEW(&set->pool, cd_layout, field->store.kind_count);
    for (int file = 0; file < set->file_count; file++) {
        cd_axes_query query = cd_set_query(set, file);
        const cd_layout *input = cd_field_layout(&set->fields[CD_SOURCE_INPUT], file);
        cd_layout layouts[CD_TARGET_LAYOUTS];
        if (!cd_axes_of_target(&query, input, layouts))
            return CD_FAIL(
                CD_BAD_INPUT,
                "%s: targets of %s are not one for each of the %" PRId64 " samples of %s",
                field->store.sources.files[file].path, cd_array_shape(&set->pool, query.target),
                input->extent[CD_N], query.path);
        field->layouts[field->store.files[file].kind] = layouts[0];
    }
    cd_field_colour(field, 0);
    cd_field_prepare(field, &set->pool);
    return CD_OK;
}

static void count_samples(cd_dataset *set) {
    const cd_field *field = &set->fields[CD_SOURCE_INPUT];
    cd_dataset_facts *facts = &set->facts;
    int64_t(*sizes)[CD_AXES] =
        cd_pool_allocate(&set->pool, (size_t)field->store.kind_count, sizeof *sizes);
    set->sizes = CD_NEW(&set->pool, int, field->store.kind_count);
    for (int kind = 0; kind < field->store.kind_count; kind++) {
        int64_t *size = sizes[facts->size_count];
        memcpy(size, field->layouts[kind].extent, sizeof *sizes);
        size[CD_N] = 1;
        while (memcmp(sizes[set->sizes[kind]], size, sizeof *sizes) != 0)
            set->sizes[kind]++;
        facts->size_count += set->sizes[kind] == facts->size_count;
    }
    facts->sizes = (const int64_t(*)[CD_AXES])sizes;
    set->first_samples = CD_NEW(&set->pool, int64_t, set->file_count + 1);
    for (int file = 0; file < set->file_count; file++) {
        facts->samples += cd_set_extent(set, CD_SOURCE_INPUT, file)[CD_N];
        set->first_samples[file + 1] = facts->samples;
    }
}

static const char *describe_reading(cd_dataset *set) {
    cd_pool *pool = &set->pool;
    const cd_field *field = &set->fields[CD_SOURCE_INPUT];
    const cd_array *array = &field->store.kinds[0]->array;
    const cd_layout *layout = &field->layouts[0];
    char axes[CD_AXES + 1] = "";
    for (size_t i = 0, count = strlen(layout->axes); i < count; i++)
        axes[i] = layout->axes[array->fortran && !layout->flat ? count - 1 - i : i];
    const char *text = cd_pool_printf(pool, "%s: %s of %s", set->options.key,
                                      cd_count_text(set->facts.samples, "sample").text,
                                      cd_extent_text(pool, layout->extent, set->options.dims));
    if (set->facts.size_count > 1)
        text = cd_pool_printf(pool, "%s and %d other size%s", text, set->facts.size_count - 1,
                              set->facts.size_count == 2 ? "" : "s");
    text = cd_pool_printf(pool, "%s, from %s %s read as %s", text,
                          cd_element_types[array->element].name, cd_array_shape(pool, array), axes);
    bool coloured = false;
    bool thrashes = false;
    for (int kind = 0; kind < field->store.kind_count; kind++) {
        const cd_array *stored = &field->store.kinds[kind]->array;
        int axis = field->layouts[kind].stored[CD_N];
        coloured |= field->layouts[kind].colours > 0;
        thrashes |= stored->offset < 0 && axis >= 0 && stored->block[axis] > 1 &&
                    cd_array_block_bytes(stored) < cd_array_bytes(stored);
    }
    if (coloured)
        text = cd_pool_printf(pool, "%s; pictures are turned into %s", text,
                              layout->extent[CD_C] == 1 ? "grey" : "RGB");
    if (thrashes && set->options.targets && !set->scratch.folder)
        text = cd_pool_printf(pool,
                              "%s; with no scratch folder, shuffling decodes a whole chunk "
                              "for each sample",
                              text);
    return text;
}

// Hashes a few values from the middle of a sample.
static cd_status probe(cd_dataset *set, cd_source source, cd_place place) {
    cd_field *field = &set->fields[source];
    cd_box box = cd_set_sample_box(set, source, place);
    cd_pieces pieces = cd_pieces_cut(&box, PROBED_ELEMENTS);
    cd_box piece = cd_pieces_at(&pieces, pieces.count / 2);
    cd_view view = cd_view_packed(set->buffer, CD_F32, &piece);
    CD_TRY(cd_field_read(field, place.file, &view));
    field->store.blocks.unused = field->store.bands.unused = 0; // no sign that it is worth keeping
    set->facts.fingerprint = cd_hash_bytes(set->facts.fingerprint, set->buffer,
                                           (size_t)cd_box_volume(&piece) * sizeof(float));
    return CD_OK;
}

static cd_status take_fingerprint(cd_dataset *set) {
    cd_dataset_facts *facts = &set->facts;
    facts->fingerprint = cd_hash_bytes((uint64_t)facts->samples, facts->sizes,
                                       (size_t)facts->size_count * sizeof *facts->sizes);
    // A large sample may have to be decoded whole. Storage must have no say in which are probed.
    bool large = cd_extent_volume(facts->sizes[0]) > LARGE_ELEMENTS;
    int64_t count = set->options.targets ? cd_min(facts->samples, large ? 2 : PROBED_SAMPLES) : 0;
    for (int64_t i = 0; i < count; i++) {
        cd_place place = cd_set_place(set, (facts->samples - 1) * i / cd_max(count - 1, 1));
        CD_TRY(probe(set, CD_SOURCE_INPUT, place));
        CD_TRY(probe(set, CD_SOURCE_TARGET, place));
    }
    return CD_OK;
}

// The first file that names classes speaks for the set, and the labels of the others must mean the
// same.
static cd_status take_class_names(cd_dataset *set, cd_pool *pool, const char *path) {
    cd_dataset_facts *facts = &set->facts;
    const cd_format *format;
    const char **names = NULL;
    int64_t count = 0;
    CD_TRY(cd_format_detect(path, &format));
    if (format == &cd_format_hdf5)
        CD_TRY(cd_hdf5_read_names(facts->class_count ? pool : &set->pool, path, 0, CD_HDF5_CLASSES,
                                  0, MOST_CLASS_NAMES, &names, &count));
    if (!facts->class_count) {
        facts->class_names = names;
        facts->class_count = count;
    }
    for (int64_t i = 0; i < count; i++)
        if (count != facts->class_count || strcmp(names[i], facts->class_names[i]) != 0)
            return CD_FAIL(
                CD_BAD_INPUT,
                "%s has other classes than the files of %s before it; pack them as one set", path,
                set->options.key);
    return CD_OK;
}

static cd_status read_class_names(cd_dataset *set) {
    const cd_source_file *files = set->fields[CD_SOURCE_INPUT].store.sources.files;
    cd_status status = CD_OK;
    for (int file = 0; status == CD_OK && file < (set->options.targets ? set->file_count : 1);
         file++) {
        cd_pool passing = {0};
        if (files[file].part <= 1)
            status = take_class_names(set, &passing, files[file].path);
        cd_pool_free(&passing);
    }
    return status;
}

static void take_buffers(cd_dataset *set) {
    cd_dataset_facts *facts = &set->facts;
    const cd_data *data = set->options.data;
    for (int source = 0; source <= set->options.targets; source++) {
        const cd_field *field = &set->fields[source];
        set->buffer_elements = cd_max(set->buffer_elements, cd_field_scan_elements(field));
        facts->resident_bytes += cd_store_resident_bytes(&field->store) +
                                 CD_SPARE_ELEMENTS * (int64_t)sizeof(float) +
                                 field->store.kind_count * (int64_t)sizeof(cd_layout);
        facts->scratch_bytes += field->store.blocks.spare_bytes;
    }
    set->buffer = CD_NEW(&set->pool, float, set->buffer_elements);
    // The scaling may yet come from the weights, so room for samples' moments is always counted.
    int64_t moment_bytes = 2 * facts->sizes[0][CD_C] * (int64_t)sizeof(float);
    facts->resident_bytes += set->buffer_elements * (int64_t)sizeof(float) +
                             64 * facts->class_count + cd_memo_bytes(facts->samples, moment_bytes) +
                             8 * moment_bytes;
    if (set->options.targets && data->augment.foreground > 0) {
        int64_t bytes = CD_FOREGROUND_PIXELS * (int64_t)sizeof(int64_t);
        set->foreground = cd_memo_create(&set->pool, set->scratch, facts->samples, bytes);
        facts->resident_bytes += cd_memo_bytes(facts->samples, bytes);
    }
}

static cd_status open_set(cd_dataset *set) {
    CD_TRY(open_stores(set));
    CD_TRY(lay_out_inputs(set));
    count_samples(set);
    if (set->options.targets) {
        CD_TRY(lay_out_targets(set));
        const cd_array *array = &set->fields[CD_SOURCE_TARGET].store.kinds[0]->array;
        if (!array->coded && (array->element == CD_UINT8 || array->element == CD_UINT16))
            set->facts.target_peak = array->element == CD_UINT8 ? UINT8_MAX : UINT16_MAX;
    }
    set->facts.reading = describe_reading(set);
    CD_TRY(read_class_names(set));
    take_buffers(set);
    return take_fingerprint(set);
}

cd_status cd_dataset_open(const cd_dataset_options *options, cd_dataset **set) {
    *set = calloc(1, sizeof **set);
    CD_REQUIRE(*set);
    (*set)->options = *options;
    (*set)->scratch = (cd_scratch){options->scratch_folder, options->ranks};
    pthread_mutex_init(&(*set)->lock, NULL);
    cd_status status = open_set(*set);
    if (status != CD_OK) {
        cd_dataset_close(*set);
        *set = NULL;
    }
    return status;
}

void cd_dataset_close(cd_dataset *set) {
    if (!set)
        return;
    for (int source = 0; source < CD_SOURCES; source++)
        cd_store_close(&set->fields[source].store);
    cd_shelf_close(&set->moments.shelf);
    cd_shelf_close(&set->foreground.shelf);
    pthread_mutex_destroy(&set->lock);
    cd_pool_free(&set->pool);
    free(set);
}

const cd_dataset_facts *cd_dataset_describe(const cd_dataset *set) {
    return &set->facts;
}
