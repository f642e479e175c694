#include "engine/io/pack/pack.h"

#include <sys/stat.h>
#include <unistd.h>

#include "engine/io/file.h"
#include "engine/io/order.h"
#include "engine/io/pack/gather.h"
#include "engine/io/pack/resize.h"
#include "engine/io/pack/survey.h"
#include "engine/io/pack/writer.h"

// The files whose samples have one size once they are resized.
typedef struct {
    int64_t extents[CD_SOURCES][CD_AXES]; // with the number of samples
    int count;
    int *files;
    int64_t *first_samples;
} group;

typedef struct {
    cd_pool *pool;
    const cd_pack_options *options;
    cd_packed *packed;
    cd_gathered gathered;
    cd_data data;
    cd_dataset **sets; // one for each list of inputs; the first has the targets
    cd_element elements[CD_SOURCES];
    int group_count;
    group *groups;
    const group *current;
} packer;

static bool same_space(const int64_t a[CD_AXES], const int64_t b[CD_AXES]) {
    return memcmp(&a[CD_D], &b[CD_D], CD_SPATIAL * sizeof *a) == 0;
}

static cd_status guess_dims(packer *self) {
    cd_reader reader;
    CD_TRY(cd_reader_open(&(cd_address){.path = self->gathered.inputs[0][0], .key = "a job"},
                          &reader));
    const cd_array *array = &reader.array;
    const char *axes = self->options->axes ? self->options->axes : array->axes;
    const char *depth = strchr(axes, 'd');
    int dims = array->rank == CD_AXES ? 3 : 2;
    if (*axes)
        dims = depth && array->extent[cd_min(depth - axes, CD_C)] > 1 ? 3
               : strchr(axes, 'h')                                    ? 2
                                                                      : 1;
    self->packed->dims = self->options->dims ? self->options->dims : dims;
    self->packed->scans = reader.format->open == cd_format_nifti.open;
    cd_reader_close(&reader);
    if (self->options->resize_count > 1 && self->options->resize_count != self->packed->dims)
        return CD_FAIL(CD_BAD_INPUT, "--resize has %d numbers, for samples of %d spatial axes",
                       self->options->resize_count, self->packed->dims);
    return CD_OK;
}

static cd_status open_sets(packer *self) {
    const cd_gathered *gathered = &self->gathered;
    self->sets = CD_NEW(self->pool, cd_dataset *, gathered->input_count);
    self->data.axes = self->options->axes;
    for (int i = 0; i < gathered->input_count; i++) {
        cd_data_files *files = CD_NEW(self->pool, cd_data_files, 1);
        *files = (cd_data_files){.file_count = gathered->count,
                                 .files = gathered->inputs[i],
                                 .target_files = i == 0 ? gathered->targets : NULL};
        cd_dataset_options options = {.data = &self->data,
                                      .files = files,
                                      .key = "pack",
                                      .targets = files->target_files,
                                      .dims = self->packed->dims,
                                      .channels = self->options->channels,
                                      .scratch_folder =
                                          cd_path_folder(self->pool, self->options->to),
                                      .ranks = 1};
        CD_TRY(cd_dataset_open(&options, &self->sets[i]));
    }
    return CD_OK;
}

static cd_status measure_file(const packer *self, int file, int64_t extents[CD_SOURCES][CD_AXES]) {
    const cd_gathered *gathered = &self->gathered;
    const int64_t *first = cd_set_extent(self->sets[0], CD_SOURCE_INPUT, file);
    int64_t *input = memcpy(extents[CD_SOURCE_INPUT], first, sizeof *extents);
    int64_t *target = extents[CD_SOURCE_TARGET];
    memcpy(target,
           gathered->targets ? cd_set_extent(self->sets[0], CD_SOURCE_TARGET, file)
                             : (const int64_t[]){first[CD_N], 1, 1, 1, 1},
           sizeof *extents);
    for (int i = 1; i < gathered->input_count; i++) {
        const int64_t *other = cd_set_extent(self->sets[i], CD_SOURCE_INPUT, file);
        if (other[CD_N] != first[CD_N] || !same_space(first, other))
            return CD_FAIL(CD_BAD_INPUT,
                           "%s and %s differ in size, so they cannot be channels of "
                           "one sample",
                           gathered->inputs[0][file], gathered->inputs[i][file]);
        input[CD_C] += other[CD_C];
    }
    bool image = gathered->targets && cd_extent_is_image(target);
    for (int axis = CD_C - self->packed->dims; axis < CD_C; axis++) {
        if (image && target[axis] * first[CD_W] !=
                         cd_set_extent(self->sets[0], CD_SOURCE_TARGET, file)[CD_W] * first[axis])
            return CD_FAIL(
                CD_BAD_INPUT,
                "%s is %s and its target %s is %s: they are not in "
                "proportion",
                gathered->inputs[0][file], cd_extent_text(self->pool, first, self->packed->dims),
                gathered->targets[file],
                cd_extent_text(self->pool, cd_set_extent(self->sets[0], CD_SOURCE_TARGET, file),
                               self->packed->dims));
        int given = self->options->resize_count;
        if (!given)
            continue;
        int64_t wanted = self->options->resize[given > 1 ? axis - (CD_C - given) : 0];
        if (image)
            target[axis] = cd_max((target[axis] * wanted + first[axis] / 2) / first[axis], 1);
        input[axis] = wanted;
    }
    return CD_OK;
}

static cd_status group_files(packer *self) {
    for (int file = 0; file < self->gathered.count; file++) {
        int64_t extents[CD_SOURCES][CD_AXES];
        CD_TRY(measure_file(self, file, extents));
        int index = self->group_count - 1;
        while (index >= 0 && !(same_space(self->groups[index].extents[0], extents[0]) &&
                               same_space(self->groups[index].extents[1], extents[1])))
            index--;
        if (self->group_count && extents[1][CD_C] != self->groups[0].extents[1][CD_C])
            return CD_FAIL(CD_BAD_INPUT, "%s and %s differ in their channels",
                           self->gathered.targets[0], self->gathered.targets[file]);
        if (index < 0 && self->group_count && self->gathered.labels)
            return CD_FAIL(CD_BAD_INPUT,
                           "%s and %s differ in size; give all one with --resize, such "
                           "as --resize 128",
                           self->gathered.inputs[0][0], self->gathered.inputs[0][file]);
        group *size =
            index < 0 ? CD_PUSH(self->pool, self->groups, self->group_count) : &self->groups[index];
        int64_t first = size->extents[0][CD_N];
        int count = size->count;
        *CD_PUSH(self->pool, size->first_samples, count) = first;
        *CD_PUSH(self->pool, size->files, size->count) = file;
        memcpy(size->extents, extents, sizeof extents);
        size->extents[0][CD_N] = size->extents[1][CD_N] = first + extents[0][CD_N];
    }
    return CD_OK;
}

// Integers of up to 16 bits are kept as they are, and all else becomes float32.
static void widen(const cd_field *field, cd_element *element) {
    for (int kind = 0; kind < field->store.kind_count; kind++) {
        const cd_array *array = &field->store.kinds[kind]->array;
        bool small = !array->coded && array->element <= CD_INT16;
        bool first = *element == CD_ELEMENTS;
        *element = small && (first || *element == array->element) ? array->element : CD_FLOAT32;
    }
}

static cd_status describe(packer *self) {
    cd_packed *packed = self->packed;
    cd_packed_targets *targets = &packed->targets;
    self->elements[CD_SOURCE_INPUT] = self->elements[CD_SOURCE_TARGET] = CD_ELEMENTS;
    for (int i = 0; i < self->gathered.input_count; i++)
        widen(&self->sets[i]->fields[CD_SOURCE_INPUT], &self->elements[CD_SOURCE_INPUT]);
    if (self->gathered.labels)
        *targets = (cd_packed_targets){
            .present = true, .labels = true, .classes = self->gathered.class_count};
    else if (self->gathered.targets)
        CD_TRY(cd_survey_targets(self->sets[0], self->options->choice, targets));
    if (targets->labels)
        self->elements[CD_SOURCE_TARGET] = cd_element_holding(0, (double)targets->classes - 1);
    else if (targets->present)
        widen(&self->sets[0]->fields[CD_SOURCE_TARGET], &self->elements[CD_SOURCE_TARGET]);

    packed->samples = self->sets[0]->facts.samples;
    packed->size_count = self->group_count;
    packed->element = cd_element_types[self->elements[CD_SOURCE_INPUT]].name;
    packed->class_count = self->gathered.class_count;
    packed->class_names = self->gathered.class_names;
    memcpy(packed->input, self->groups[0].extents[CD_SOURCE_INPUT], sizeof packed->input);
    memcpy(packed->target, self->groups[0].extents[CD_SOURCE_TARGET], sizeof packed->target);
    memcpy(packed->least, packed->input, sizeof packed->least);
    for (int i = 1; i < self->group_count; i++)
        for (int axis = CD_D; axis < CD_C; axis++)
            packed->least[axis] = cd_min(packed->least[axis], self->groups[i].extents[0][axis]);
    return CD_OK;
}

// ---- Writing.

// Numbers the view's sample as in its file, which it gives.
static int locate(const packer *self, cd_view *view) {
    const group *size = self->current;
    int index = cd_search(size->first_samples, size->count, view->box.begin[CD_N]);
    view->box.begin[CD_N] -= size->first_samples[index];
    view->box.end[CD_N] = view->box.begin[CD_N] + 1;
    return size->files[index];
}

static cd_status fill_input(void *context, const cd_view *view) {
    const packer *self = context;
    cd_view part = *view;
    int file = locate(self, &part);
    for (int i = 0; i < self->gathered.input_count; i++) {
        part.box.end[CD_C] = cd_set_extent(self->sets[i], CD_SOURCE_INPUT, file)[CD_C];
        CD_TRY(cd_resize_read(&self->sets[i]->fields[CD_SOURCE_INPUT], file,
                              self->current->extents[CD_SOURCE_INPUT], false, &part));
        part.data = (float *)part.data + part.box.end[CD_C];
    }
    return CD_OK;
}

static cd_status fill_target(void *context, const cd_view *view) {
    const packer *self = context;
    const cd_packed_targets *targets = &self->packed->targets;
    cd_view part = *view;
    int file = locate(self, &part);
    if (self->gathered.labels) {
        *(float *)view->data = (float)self->gathered.labels[file];
        return CD_OK;
    }
    CD_TRY(cd_resize_read(&self->sets[0]->fields[CD_SOURCE_TARGET], file,
                          self->current->extents[CD_SOURCE_TARGET], targets->labels, &part));
    for (cd_stretches run = cd_stretches_of(view); targets->halved && cd_stretches_next(&run);)
        for (int64_t i = 0; i < run.length; i++)
            run.values[i] = run.values[i] > 0 ? 1 : 0;
    return CD_OK;
}

static cd_status write_group(packer *self, hid_t place, const group *size) {
    const cd_packed *packed = self->packed;
    self->current = size;
    for (int source = 0; source <= packed->targets.present; source++) {
        bool image = source == CD_SOURCE_INPUT || cd_extent_is_image(size->extents[source]);
        cd_packed_array array = {
            .path = self->options->to,
            .group = place,
            .name = source == CD_SOURCE_INPUT ? "input" : "target",
            .dims = image ? packed->dims : 0,
            .element = self->elements[source],
            .gzip = image &&
                    (self->options->gzip || (source == CD_SOURCE_TARGET && packed->targets.labels)),
            .fill = source == CD_SOURCE_INPUT ? fill_input : fill_target,
            .context = self,
        };
        memcpy(array.extent, size->extents[source], sizeof array.extent);
        CD_TRY(cd_packed_array_write(&array));
    }
    if (size->extents[CD_SOURCE_INPUT][CD_N] > size->count)
        return CD_OK; // the samples of an array have no names
    const char **names = CD_NEW(self->pool, const char *, size->count);
    for (int i = 0; i < size->count; i++)
        names[i] = self->gathered.names[size->files[i]];
    if (!cd_hdf5_write_names(place, CD_HDF5_NAMES, names, size->count))
        return cd_hdf5_fail(CD_FAILED, "cannot write", self->options->to);
    return CD_OK;
}

static cd_status write_set(packer *self, hid_t file) {
    const cd_gathered *gathered = &self->gathered;
    bool divided = self->group_count > 1;
    if ((gathered->labels && !cd_hdf5_write_names(file, CD_HDF5_CLASSES, gathered->class_names,
                                                  gathered->class_count)) ||
        (divided && !cd_hdf5_write_part_count(file, self->group_count)))
        return cd_hdf5_fail(CD_FAILED, "cannot write", self->options->to);
    if (!divided)
        return write_group(self, file, &self->groups[0]);
    for (int i = 0; i < self->group_count; i++) {
        hid_t part = H5Gcreate2(file, cd_pool_printf(self->pool, CD_HDF5_PART, i + 1), H5P_DEFAULT,
                                H5P_DEFAULT, H5P_DEFAULT);
        cd_status status = write_group(self, part, &self->groups[i]);
        cd_hdf5_release(part);
        CD_TRY(status);
    }
    return CD_OK;
}

static cd_status publish(packer *self) {
    const char *to = self->options->to;
    const char *folder = cd_path_folder(self->pool, to);
    const char *path = cd_pool_printf(self->pool, "%s/.%s.%ld.unfinished", folder, cd_path_name(to),
                                      (long)getpid());
    hid_t file;
    CD_TRY(cd_folder_make(folder));
    cd_status status = cd_hdf5_create(path, to, &file);
    if (status == CD_OK) {
        status = write_set(self, file);
        if (H5Fclose(file) < 0 && status == CD_OK)
            status = cd_hdf5_fail(CD_FAILED, "cannot write", to);
    }
    if (status == CD_OK)
        status = cd_file_publish(path, to);
    if (status != CD_OK)
        unlink(path);
    return status;
}

static cd_status check_destination(const packer *self) {
    const char *to = self->options->to;
    const cd_gathered *gathered = &self->gathered;
    struct stat old;
    if (stat(to, &old) != 0)
        return CD_OK;
    for (int list = 0; list < gathered->input_count + (gathered->targets != NULL); list++)
        for (int i = 0; i < gathered->count; i++)
            if (cd_file_same(list < gathered->input_count ? gathered->inputs[list][i]
                                                          : gathered->targets[i],
                             to))
                return CD_FAIL(CD_BAD_INPUT,
                               "%s is among the files to pack; give another name or folder", to);
    if (!S_ISREG(old.st_mode))
        return CD_FAIL(CD_BAD_INPUT, "%s is not a plain file", to);
    return self->options->force ? CD_OK
                                : CD_FAIL(CD_BAD_INPUT, "%s exists; --force replaces it", to);
}

static cd_status run(packer *self) {
    CD_TRY(cd_gather(self->pool, self->options, &self->gathered));
    CD_TRY(check_destination(self));
    CD_TRY(guess_dims(self));
    CD_TRY(open_sets(self));
    CD_TRY(group_files(self));
    CD_TRY(describe(self));
    return publish(self);
}

cd_status cd_pack(cd_pool *pool, const cd_pack_options *options, cd_packed *packed) {
    *packed = (cd_packed){0};
    packer self = {.pool = pool, .options = options, .packed = packed};
    cd_status status = run(&self);
    for (int i = 0; self.sets && i < self.gathered.input_count; i++)
        cd_dataset_close(self.sets[i]);
    return status;
}
