#include "engine/io/outputs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "engine/io/file.h"
#include "engine/io/formats/hdf5.h"

static const cd_source_file *input_file(const cd_outputs *outputs, int file) {
    return &outputs->options.set->fields[CD_SOURCE_INPUT].store.sources.files[file];
}

static bool is_writable(const char *path) {
    const cd_format *format = cd_format_find(path, NULL);
    return cd_path_ends(path, ".csv") || (format && (format->create || format->encode));
}

// The input's own, where that can hold the result without loss.
static const char *extension_for(const cd_outputs *outputs, const char *input) {
    const cd_results_options *options = &outputs->options;
    const cd_format *format = cd_format_find(input, NULL);
    if (!is_writable(input) || !format)
        return ".h5";
    if (format->axes && options->flat)
        return ".csv";
    if (format->integer_bytes && !options->argmax && options->channels != 1 &&
        options->channels != 3)
        return ".tif";
    if (format == &cd_format_jpeg)
        return ".png";
    int stem;
    cd_format_find(input, &stem);
    return format == &cd_format_hdf5 ? ".h5" : input + stem;
}

static const char *path_in_folder(cd_pool *pool, const cd_outputs *outputs, int file,
                                  const char *extension) {
    const cd_source_file *input = input_file(outputs, file);
    int stem;
    cd_format_find(input->name, &stem);
    const char *part = input->part ? cd_pool_printf(pool, "-" CD_HDF5_PART, input->part) : "";
    return cd_pool_printf(pool, "%s/%.*s%s%s", outputs->folder, stem, input->name, part,
                          extension ? extension : extension_for(outputs, input->name));
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static cd_status check_distinct(cd_pool *pool, const cd_outputs *outputs) {
    const char **sorted = CD_NEW(pool, const char *, outputs->count);
    memcpy(sorted, outputs->paths, (size_t)outputs->count * sizeof *sorted);
    qsort(sorted, (size_t)outputs->count, sizeof *sorted, by_text);
    for (int i = 1; i < outputs->count; i++)
        if (strcmp(sorted[i - 1], sorted[i]) == 0)
            return CD_FAIL(CD_BAD_INPUT,
                           "two inputs would both give %s; rename one, or predict "
                           "them into different folders",
                           sorted[i]);
    return CD_OK;
}

typedef struct {
    uint64_t device, node;
} file_identity;

static int by_identity(const void *a, const void *b) {
    return memcmp(a, b, sizeof(file_identity));
}

static cd_status check_unread(cd_pool *pool, const cd_outputs *outputs) {
    const char *const *others = outputs->options.also_read;
    int files = outputs->options.set->file_count;
    file_identity *read = NULL;
    size_t count = 0;
    struct stat facts;
    for (int i = 0; i < files || (others && others[i - files]); i++)
        if (stat(i < files ? input_file(outputs, i)->path : others[i - files], &facts) == 0)
            *CD_PUSH(pool, read, count) = (file_identity){facts.st_dev, facts.st_ino};
    if (count)
        qsort(read, count, sizeof *read, by_identity);
    for (int i = 0; i < outputs->count; i++) {
        if (stat(outputs->paths[i], &facts) != 0)
            continue;
        if (!S_ISREG(facts.st_mode))
            return CD_FAIL(CD_BAD_INPUT, "%s is not a plain file, so no result replaces it",
                           outputs->paths[i]);
        if (count && bsearch(&(file_identity){facts.st_dev, facts.st_ino}, read, count,
                             sizeof *read, by_identity))
            return CD_FAIL(CD_BAD_INPUT,
                           "%s is read by this job, so no result replaces it, even "
                           "with --force; give another name or folder",
                           outputs->paths[i]);
    }
    return CD_OK;
}

static cd_status check_one_file(const cd_outputs *outputs) {
    const cd_results_options *options = &outputs->options;
    const cd_format *format = cd_format_find(options->to, NULL);
    bool several = format && format->axes && options->set->file_count > 1;
    if (several || (!options->flat && options->set->facts.size_count > 1)) {
        int stem;
        cd_format_find(options->to, &stem);
        return CD_FAIL(CD_BAD_INPUT,
                       "%s cannot hold the results of %s; give a folder, or "
                       "'FOLDER/*%s'",
                       options->to, several ? "several files" : "samples of different sizes",
                       options->to + stem);
    }
    return CD_OK;
}

cd_status cd_outputs_name(cd_pool *pool, const cd_results_options *options, cd_outputs *outputs) {
    const char *to = options->to;
    const char *name = cd_path_name(to);
    const char *extension = name[0] == '*' && name[1] == '.' ? name + 1 : NULL;
    *outputs = (cd_outputs){.options = *options, .count = 1};
    if (extension)
        outputs->folder = cd_path_folder(pool, to);
    else if (cd_is_folder(to) || !strchr(name, '.'))
        outputs->folder = *name ? to : cd_path_folder(pool, to);
    if ((extension || !outputs->folder) && !is_writable(to))
        return CD_FAIL(CD_BAD_INPUT,
                       "%s: results are written as .h5, .csv, .png, .jpg, .tif, .nii, "
                       ".nii.gz or .npy; end a folder's name with /",
                       to);
    if (outputs->folder)
        outputs->count = options->set->file_count;
    else
        CD_TRY(check_one_file(outputs));
    outputs->paths = CD_NEW(pool, const char *, outputs->count);
    for (int i = 0; i < outputs->count; i++)
        outputs->paths[i] = outputs->folder ? path_in_folder(pool, outputs, i, extension) : to;

    cd_pool passing = {0};
    cd_status status = check_distinct(&passing, outputs);
    if (status == CD_OK)
        status = check_unread(&passing, outputs);
    cd_pool_free(&passing);
    return status;
}

// ---- One result.

// The input's axes, with those that the result needs as well.
static void input_axes(const cd_layout *input, const int64_t extent[CD_AXES], bool argmax,
                       char axes[CD_AXES + 1]) {
    int count = 0;
    bool lacks_channels = !strchr(input->axes, 'c') && extent[CD_C] > 1;
    if (!strchr(input->axes, 'n') && extent[CD_N] > 1)
        axes[count++] = 'n';
    for (const char *letter = input->axes; *letter; letter++) {
        if (lacks_channels && *letter != 'n') {
            axes[count++] = 'c';
            lacks_channels = false;
        }
        if (*letter != '_' && !(*letter == 'c' && argmax && extent[CD_C] == 1))
            axes[count++] = *letter;
    }
    if (lacks_channels)
        axes[count++] = 'c';
    axes[count] = '\0';
}

// The format's axes, each standing for what it stood for in the input.
static void format_axes(const cd_format *format, const cd_array *array, const cd_layout *input,
                        const int64_t extent[CD_AXES], char axes[CD_AXES + 1]) {
    snprintf(axes, CD_AXES + 1, "%s", format->axes);
    for (char *letter = axes; *letter; letter++) {
        const char *own = array->fixed_axes ? strchr(array->axes, *letter) : NULL;
        if (own && strchr("ndhw", input->axes[own - array->axes]))
            *letter = input->axes[own - array->axes];
    }
    char *depth = strchr(axes, 'd');
    if (depth && extent[CD_D] == 1 && !strchr(axes, 'n'))
        *depth = 'n';
}

static cd_status check_fit(const cd_outputs *outputs, const cd_result_file *output) {
    static const char *const nouns[CD_AXES] = {"samples", "slices", "rows", "columns", "channels"};
    const cd_format *format = output->format;
    const cd_layout *layout = &output->layout;
    const char *name = output->writing.name;
    if (format->axes && outputs->options.flat)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s: the network gives a row of numbers for each sample, not "
                       "an image; write .csv, .h5 or .npy",
                       name);
    if (format == &cd_format_jpeg && outputs->options.argmax)
        return CD_FAIL(CD_BAD_INPUT, "%s: JPEG would blur class numbers; write .png", name);
    for (int axis = 0; axis < CD_AXES; axis++) {
        int64_t most = axis == CD_C ? format->most_channels : format->most_length;
        int64_t length = layout->extent[axis];
        if (length > 1 && (layout->stored[axis] < 0 || (most && length > most) ||
                           (format == &cd_format_jpeg && axis == CD_C && length == 2)))
            return CD_FAIL(CD_BAD_INPUT, "%s: %s cannot hold %" PRId64 " %s; %swrite .h5 or .npy",
                           name, format->name, length, nouns[axis],
                           axis == CD_C ? "set predict.argmax=true, or " : "");
    }
    return CD_OK;
}

static cd_status choose_element(const cd_outputs *outputs, const cd_array *input,
                                cd_result_file *output, cd_element *element) {
    const cd_results_options *options = &outputs->options;
    const cd_dataset *set = options->set;
    int widest = output->format->integer_bytes;
    if (options->argmax) {
        double base = set->options.data->label_base;
        *element = cd_element_holding(
            base, base + (double)cd_max(options->channels / cd_max(options->groups, 1), 2) - 1);
        if (widest && *element != CD_UINT8 && *element != CD_UINT16)
            return CD_FAIL(CD_BAD_INPUT,
                           "%s: %s holds class numbers from 0 to 65535 only; write "
                           ".tif",
                           output->writing.name, output->format->name);
        return CD_OK;
    }
    const cd_set_scale *scale = &set->scales[CD_SOURCE_TARGET];
    bool unit = set->options.unit_images && output->format->picture;
    bool whole = input->element == CD_UINT8 || input->element == CD_UINT16;
    // Where the targets' type does not tell, their scaling or the input's type must.
    bool deep = options->target_peak > 0 ? options->target_peak > UINT8_MAX
                : scale->count           ? scale->mean[0] + scale->std[0] > UINT8_MAX + 1
                                         : input->element == CD_UINT16;
    if (widest || (unit && whole && input->coded))
        *element = deep && widest != 1 ? CD_UINT16 : CD_UINT8;
    if (unit && *element != CD_FLOAT32)
        output->factor = *element == CD_UINT8 ? UINT8_MAX : UINT16_MAX;
    else if (deep && widest == 1)
        return CD_FAIL(CD_BAD_INPUT, "%s: JPEG cannot hold 16-bit values; write .png",
                       output->writing.name);
    return CD_OK;
}

cd_status cd_output_describe(const cd_outputs *outputs, int index, const int64_t extent[CD_AXES],
                             cd_result_file *output) {
    const cd_results_options *options = &outputs->options;
    const cd_dataset *set = options->set;
    const cd_field *field = &set->fields[CD_SOURCE_INPUT];
    *output = (cd_result_file){.format = cd_format_find(outputs->paths[index], NULL),
                               .first_file = index,
                               .end_file = outputs->folder ? index + 1 : set->file_count,
                               .writing.name = outputs->paths[index],
                               .factor = 1};
    if (output->end_file == index + 1)
        output->writing.source = input_file(outputs, index)->path;
    if (!output->format && !options->flat)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s: CSV is for a row of numbers for each sample, and the "
                       "network gives an image; write .h5, .npy or an image format",
                       output->writing.name);
    int64_t whole[CD_AXES];
    memcpy(whole, extent, sizeof whole);
    whole[CD_N] = set->first_samples[output->end_file] - set->first_samples[index];

    const cd_array *input = &cd_store_kind(&field->store, index)->array;
    cd_layout shown = *cd_field_layout(field, index);
    char axes[CD_AXES + 1] = "nc";
    if (output->format && output->format->axes) {
        format_axes(output->format, input, &shown, whole, axes);
    } else if (!options->flat) {
        for (size_t i = 0, count = strlen(shown.axes); input->fortran && !shown.flat && i < count;
             i++)
            shown.axes[i] = cd_field_layout(field, index)->axes[count - 1 - i];
        input_axes(&shown, whole, options->argmax, axes);
    } else if (options->argmax && whole[CD_C] == 1) {
        axes[1] = '\0';
    }
    output->layout = cd_layout_create(axes, whole);
    cd_element element = CD_FLOAT32;
    if (output->format) {
        CD_TRY(check_fit(outputs, output));
        CD_TRY(choose_element(outputs, input, output, &element));
    }
    cd_layout_array(&output->layout, element, &output->writing.array);
    output->writing.array.offset = 0;
    return CD_OK;
}
