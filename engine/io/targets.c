// Targets: which reading suits the losses, labels and their checks, and where the labelled pixels
// are.
#include <inttypes.h>
#include <math.h>

#include "base/random.h"
#include "base/units.h"
#include "engine/io/set.h"

static bool is_one_hot(const cd_target *target, const cd_layout *layout) {
    return target->classes > 1 && layout->extent[CD_C] == target->classes * target->extent[CD_C];
}

static bool suits(const cd_target *target, const cd_layout *layout) {
    return cd_extent_is_image(layout->extent) == cd_extent_is_image(target->extent) &&
           (layout->extent[CD_C] == target->extent[CD_C] || is_one_hot(target, layout));
}

static cd_status refuse_shape(cd_dataset *set, int file) {
    const cd_target *target = &set->target;
    cd_pool *pool = &set->pool;
    const cd_store *store = &set->fields[CD_SOURCE_TARGET].store;
    const char *wanted =
        target->classes ? cd_pool_printf(pool, "class number%s below %" PRId64 " (or one-hot rows)",
                                         target->extent[CD_C] == 1 ? "" : "s", target->classes)
        : target->extent[CD_C] == 1 ? "value"
                                    : "values";
    return CD_FAIL(CD_BAD_INPUT,
                   "%s has targets of %s, but the network's output and its loss want %" PRId64
                   " %s for each %s",
                   store->sources.files[file].path,
                   cd_array_shape(pool, &cd_store_kind(store, file)->array), target->extent[CD_C],
                   wanted, cd_extent_is_image(target->extent) ? "pixel" : "sample");
}

static cd_status choose_layout(cd_dataset *set, int kind) {
    cd_field *field = &set->fields[CD_SOURCE_TARGET];
    int file = field->store.kinds[kind]->first_file;
    cd_axes_query query = cd_set_query(set, file);
    cd_layout layouts[CD_TARGET_LAYOUTS];
    int count =
        cd_axes_of_target(&query, cd_field_layout(&set->fields[CD_SOURCE_INPUT], file), layouts);
    for (int i = 0; i < count && !suits(&set->target, &field->layouts[kind]); i++)
        field->layouts[kind] = layouts[i];
    const cd_layout *layout = &field->layouts[kind];
    if (!suits(&set->target, layout) || layout->extent[CD_C] != field->layouts[0].extent[CD_C])
        return refuse_shape(set, file);
    set->one_hot = is_one_hot(&set->target, layout);
    return CD_OK;
}

static cd_status refuse_label(const cd_dataset *set, cd_place place, float stored) {
    double base = set->options.data->label_base;
    int64_t classes = set->target.classes;
    const char *cure = "give the last layer a channel for each class";
    if (stored != floorf(stored))
        cure = "a class is a whole number; for values, use the loss mse or l1";
    else if (stored < base || stored == UINT8_MAX)
        cure = "set data.label_base, or `ignore` in the loss";
    else if (stored == base + (double)classes && classes > 1)
        cure = "set data.label_base if classes count from 1, or give the last layer more channels";
    cd_error_set("has the label %.9g, but the network has %s, for the classes %g "
                 "to %g; %s",
                 (double)stored, cd_count_text(classes, "output").text, base,
                 base + (double)classes - 1, cure);
    return cd_set_blame(set, CD_SOURCE_TARGET, place);
}

// In place, from stored labels. The view may have many samples.
static cd_status number_labels(const cd_dataset *set, int file, const cd_view *view) {
    float base = (float)set->options.data->label_base;
    float classes = (float)set->target.classes;
    float ignored = set->target.ignores ? (float)set->target.ignored : NAN;
    CD_TRY(cd_set_complete(set, CD_SOURCE_TARGET, file, view));
    for (cd_stretches run = cd_stretches_of(view); cd_stretches_next(&run);) {
        for (int64_t i = 0; i < run.length; i++) {
            float stored = run.values[i];
            float class = stored - base;
            if (stored != ignored &&
                !(class >= 0 && class < classes && class == (float)(int64_t) class)) {
                cd_box_position(&view->box, run.next - run.length + i, run.position);
                return refuse_label(set, (cd_place){file, run.position[CD_N]}, stored);
            }
            run.values[i] = stored == ignored ? -1 : class;
        }
    }
    return CD_OK;
}

// In place, from a packed view of one-hot rows to a packed view of class numbers.
static cd_status number_rows(const cd_dataset *set, int file, cd_view *view) {
    int64_t classes = set->target.classes;
    double ignored =
        set->target.ignores ? set->target.ignored - set->options.data->label_base : NAN;
    float *values = view->data;
    cd_box box = view->box;
    box.end[CD_C] /= classes;
    for (int64_t index = 0, count = cd_box_volume(&box); index < count; index++) {
        int64_t zeros = 0;
        int64_t class = -1;
        for (int64_t i = 0; i < classes; i++) {
            zeros += values[index * classes + i] == 0;
            class = values[index * classes + i] == 1 ? i : class;
        }
        if (class < 0 || zeros != classes - 1) {
            int64_t position[CD_AXES];
            cd_box_position(&box, index, position);
            cd_error_set("has a target of %" PRId64 " values that is not one-hot: one of them must "
                         "be 1, and the others 0",
                         classes);
            return cd_set_blame(set, CD_SOURCE_TARGET, (cd_place){file, position[CD_N]});
        }
        values[index] = (double)class == ignored ? -1 : (float)class;
    }
    *view = cd_view_packed(values, CD_F32, &box);
    return CD_OK;
}

// Shows class numbers, or stored values, to `visit`, if there is one.
typedef struct {
    cd_dataset *set;
    int file;
    cd_field_visitor visit;
    void *context;
} label_scan;

static cd_status visit_labels(void *context, const cd_view *piece) {
    const label_scan *scan = context;
    cd_view labels = *piece;
    if (scan->set->target.classes)
        CD_TRY(scan->set->one_hot ? number_rows(scan->set, scan->file, &labels)
                                  : number_labels(scan->set, scan->file, &labels));
    return scan->visit ? scan->visit(scan->context, &labels) : CD_OK;
}

static cd_status scan_labels(label_scan scan, cd_box box) {
    box.begin[CD_C] = 0;
    box.end[CD_C] = cd_set_extent(scan.set, CD_SOURCE_TARGET, scan.file)[CD_C];
    return cd_field_scan(&scan.set->fields[CD_SOURCE_TARGET], scan.file, &box, scan.set->buffer,
                         visit_labels, &scan);
}

static cd_status expect(cd_dataset *set) {
    cd_field *field = &set->fields[CD_SOURCE_TARGET];
    bool coloured = false;
    for (int kind = 0; kind < field->store.kind_count; kind++) {
        cd_layout *layout = &field->layouts[kind];
        coloured |= field->store.kinds[kind]->array.picture && layout->extent[CD_C] > 1;
        layout->extent[CD_C] = layout->colours ? layout->colours : layout->extent[CD_C];
        layout->colours = 0;
    }
    // Colours that stand for classes would turn into shades of grey, and those into wrong labels.
    cd_field_colour(field, set->target.classes && coloured ? 0 : set->target.extent[CD_C]);
    for (int kind = 0; kind < field->store.kind_count; kind++)
        CD_TRY(choose_layout(set, kind));
    if (cd_field_scan_elements(field) > set->buffer_elements) {
        set->buffer_elements = cd_field_scan_elements(field);
        set->buffer = CD_NEW(&set->pool, float, set->buffer_elements);
    }
    if (!set->target.classes || cd_extent_is_image(set->target.extent))
        return CD_OK;
    for (int file = 0; file < set->file_count; file++)
        CD_TRY(scan_labels((label_scan){.set = set, .file = file},
                           cd_box_whole(cd_set_extent(set, CD_SOURCE_TARGET, file))));
    return CD_OK;
}

cd_status cd_dataset_expect(cd_dataset *set, const cd_target *target) {
    CD_REQUIRE(set->options.targets);
    if (set->expected && set->target.classes == target->classes &&
        set->target.extent[CD_C] == target->extent[CD_C])
        return CD_OK;
    pthread_mutex_lock(&set->lock);
    set->target = *target;
    cd_status status = expect(set);
    set->expected = status == CD_OK;
    pthread_mutex_unlock(&set->lock);
    return status;
}

static cd_status copy_labels(void *context, const cd_view *labels) {
    const cd_view *to = context;
    cd_box box = cd_box_intersect(&labels->box, &to->box);
    cd_view from = cd_view_part(labels, &box);
    cd_view part = cd_view_part(to, &box);
    cd_array_convert(NULL, from.data, from.stride, &part);
    return CD_OK;
}

static cd_status check_probabilities(const cd_dataset *set, int file, const cd_view *view) {
    for (cd_stretches run = cd_stretches_of(view); cd_stretches_next(&run);) {
        for (int64_t i = 0; i < run.length; i++) {
            if (run.values[i] >= 0 && run.values[i] <= 1)
                continue;
            cd_error_set(
                "has the target %.9g, but bce takes 0 to 1; for classes, use cross_entropy "
                "and a channel for each; for masks of 0 and 255, set data.target_std: 255",
                (double)run.values[i]);
            return cd_set_blame(set, CD_SOURCE_TARGET, (cd_place){file, view->box.begin[CD_N]});
        }
    }
    return CD_OK;
}

cd_status cd_set_read_targets(cd_dataset *set, int file, const cd_view *flipped,
                              const cd_view *view) {
    if (!set->target.classes) {
        CD_TRY(cd_set_read_values(set, CD_SOURCE_TARGET, file, flipped, view));
        return set->target.probabilities ? check_probabilities(set, file, view) : CD_OK;
    }
    if (set->one_hot)
        return scan_labels((label_scan){set, file, copy_labels, (void *)flipped}, flipped->box);
    CD_TRY(cd_field_read(&set->fields[CD_SOURCE_TARGET], file, flipped));
    return number_labels(set, file, view);
}

// ---- Labelled pixels. Each falls into a bucket by its hash, and a bucket keeps the one whose hash
// is lowest: a fair draw that does not depend on the order of reading.

typedef struct {
    cd_dataset *set;
    cd_place place;
    cd_view whole;   // no memory: it numbers the pixels
    int64_t *pixels; // each plus 1, or 0
} survey;

static uint64_t hash_of(int64_t pixel) {
    return cd_random_mix(CD_STREAM_AUGMENT, (uint64_t)pixel);
}

static cd_status note_labelled(void *context, const cd_view *piece) {
    survey *self = context;
    const float *values = piece->data;
    for (int64_t i = 0, count = cd_box_volume(&piece->box); i < count; i++) {
        if (!(values[i] > 0))
            continue;
        int64_t position[CD_AXES];
        cd_box_position(&piece->box, i, position);
        position[CD_C] = 0;
        int64_t pixel = cd_view_offset(&self->whole, position) + 1;
        int64_t *bucket = &self->pixels[hash_of(pixel) % CD_FOREGROUND_PIXELS];
        if (!*bucket || hash_of(pixel) < hash_of(*bucket))
            *bucket = pixel;
    }
    return CD_OK;
}

static cd_status find_labelled(void *context, void *record) {
    survey *self = context;
    self->pixels = memset(record, 0, CD_FOREGROUND_PIXELS * sizeof *self->pixels);
    return scan_labels((label_scan){self->set, self->place.file, note_labelled, self},
                       self->whole.box);
}

cd_status cd_set_labelled_pixel(cd_dataset *set, cd_place place, uint64_t random,
                                int64_t pixel[CD_AXES], bool *found) {
    cd_box box = cd_set_sample_box(set, CD_SOURCE_TARGET, place);
    box.end[CD_C] = 1;
    survey self = {.set = set, .place = place, .whole = cd_view_packed(NULL, CD_F32, &box)};
    const void *record;
    CD_TRY(cd_memo_get(&set->foreground, set->first_samples[place.file] + place.sample,
                       find_labelled, &self, &record));
    const int64_t *buckets = record;
    uint64_t filled = 0;
    for (int i = 0; i < CD_FOREGROUND_PIXELS; i++)
        filled += buckets[i] != 0;
    *found = filled > 0;
    for (uint64_t i = 0, left = filled ? random % filled + 1 : 0; left > 0; i++)
        if (buckets[i] && --left == 0)
            cd_box_position(&box, buckets[i] - 1, pixel);
    return CD_OK;
}
