#include "launch/pack_command.h"

#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/units.h"
#include "engine/io/axes.h"
#include "engine/io/formats/format.h"
#include "engine/io/pack/pack.h"
#include "launch/values.h"

enum { MOST_SIDE = 1 << 16 };

const char cd_pack_help[] =
    "usage: convdist pack OUT.h5 --classes FOLDER [OPTION...]\n"
    "       convdist pack OUT.h5 --input FILES [--input FILES]... [--target FILES] [OPTION...]\n"
    "\n"
    "Packs PNG, JPEG, TIFF, NIfTI, NPY and IDX files into one HDF5 set, and prints a job that\n"
    "trains on it. FILES are files, folders or patterns; lists are paired by name.\n"
    "\n"
    "  --classes FOLDER   holds a folder of samples for each class\n"
    "  --input FILES      each --input gives the next channels\n"
    "  --target FILES     labels or values, for whole samples or for each pixel\n"
    "  --labels, --values what the targets are (guessed from their values)\n"
    "  --resize SIZE      one number, or H,W or D,H,W\n"
    "  --channels 1|3     turn pictures into grey or RGB (RGB if any has colour)\n"
    "  --dims 1|2|3       spatial axes (3 for stacks and volumes, else 2)\n"
    "  --axes LETTERS     the axes of NPY arrays, from ncdhw (inferred)\n"
    "  --gzip             compress the inputs\n"
    "  --force            replace OUT.h5\n";

typedef struct {
    cd_pool *pool;
    char *const *next, *const *end;
    cd_pack_options options;
} parser;

static bool has_value(const parser *self) {
    return self->next < self->end && strncmp(*self->next, "--", 2) != 0;
}

static cd_status take_value(parser *self, const char *option, const char **value) {
    if (!has_value(self))
        return CD_FAIL(CD_BAD_INPUT, "%s needs a value", option);
    *value = *self->next++;
    return CD_OK;
}

static cd_status take_paths(parser *self, const char *option, cd_path_list *list) {
    do {
        const char *word;
        glob_t found = {0};
        CD_TRY(take_value(self, option, &word));
        if (access(word, F_OK) == 0 || glob(word, 0, NULL, &found) != 0)
            *CD_PUSH(self->pool, list->paths, list->count) = word;
        for (size_t i = 0; i < found.gl_pathc; i++)
            *CD_PUSH(self->pool, list->paths, list->count) =
                cd_pool_printf(self->pool, "%s", found.gl_pathv[i]);
        globfree(&found);
    } while (has_value(self));
    return CD_OK;
}

// At most `room` numbers from 1 to `most`, with commas or `x` between them.
static cd_status take_numbers(parser *self, const char *option, int64_t most, int room,
                              int64_t *numbers, int *count) {
    const char *text;
    CD_TRY(take_value(self, option, &text));
    *count = 0;
    for (const char *at = text;; at++) {
        char *end;
        int64_t number = strtoll(at, &end, 10);
        if (*count == room || number < 1 || number > most || !strchr(",x", *end))
            return CD_FAIL(CD_BAD_INPUT, "%s %s: it takes %s from 1 to %" PRId64, option, text,
                           room > 1 ? "up to three numbers, with commas, each" : "a number", most);
        numbers[(*count)++] = number;
        if (!*(at = end))
            return CD_OK;
    }
}

static cd_status take_option(parser *self, const char *option) {
    cd_pack_options *options = &self->options;
    int64_t dims = options->dims;
    int count;
    if (strcmp(option, "--classes") == 0)
        return take_value(self, option, &options->classes);
    if (strcmp(option, "--axes") == 0)
        return take_value(self, option, &options->axes);
    if (strcmp(option, "--input") == 0)
        return take_paths(self, option, CD_PUSH(self->pool, options->inputs, options->input_count));
    if (strcmp(option, "--target") == 0)
        return take_paths(self, option, &options->targets);
    if (strcmp(option, "--resize") == 0)
        return take_numbers(self, option, MOST_SIDE, CD_SPATIAL, options->resize,
                            &options->resize_count);
    if (strcmp(option, "--channels") == 0)
        return take_numbers(self, option, INT32_MAX, 1, &options->channels, &count);
    if (strcmp(option, "--dims") == 0)
        CD_TRY(take_numbers(self, option, CD_SPATIAL, 1, &dims, &count));
    else if (strcmp(option, "--labels") == 0)
        options->choice = CD_TARGETS_LABELS;
    else if (strcmp(option, "--values") == 0)
        options->choice = CD_TARGETS_VALUES;
    else if (strcmp(option, "--gzip") == 0)
        options->gzip = true;
    else if (strcmp(option, "--force") == 0)
        options->force = true;
    else if (option[0] != '-' && !options->to)
        options->to = option;
    else
        return CD_FAIL(CD_BAD_INPUT, "pack does not take %s; see `convdist pack --help`", option);
    options->dims = (int)dims;
    return CD_OK;
}

static cd_status parse(parser *self) {
    const cd_pack_options *options = &self->options;
    while (self->next < self->end)
        CD_TRY(take_option(self, *self->next++));
    if (!options->to || cd_format_find(options->to, NULL) != &cd_format_hdf5)
        return CD_FAIL(CD_BAD_INPUT, "pack first takes the file to write, named as OUT.h5; see "
                                     "`convdist pack --help`");
    if (options->classes ? options->input_count || options->targets.count : !options->input_count)
        return CD_FAIL(CD_BAD_INPUT, "pack takes either --classes FOLDER, or --input FILES and "
                                     "perhaps --target FILES");
    return CD_OK;
}

static const char *describe(cd_pool *pool, const char *path, const cd_packed *packed) {
    const cd_packed_targets *targets = &packed->targets;
    const char *sizes = packed->size_count == 1
                            ? cd_extent_text(pool, packed->input, packed->dims)
                            : cd_pool_printf(pool, "%d sizes", packed->size_count);
    const char *text =
        cd_pool_printf(pool, "%s: %s of %s, %s", path,
                       cd_count_text(packed->samples, "sample").text, sizes, packed->element);
    if (!targets->labels)
        return targets->present ? cd_pool_printf(pool, "%s; the targets are values", text) : text;
    return cd_pool_printf(pool, "%s; the targets are labels of %" PRId64 " classes%s", text,
                          targets->classes,
                          targets->halved    ? ", with 255 stored as 1"
                          : targets->ignores ? ", and 255 for pixels to ignore"
                                             : "");
}

static void summarize(cd_pool *pool, const char *path, const cd_packed *packed, json_t *summary) {
    json_object_set_new(summary, "file", cd_json_text(path));
    json_object_set_new(summary, "samples", json_integer(packed->samples));
    json_object_set_new(summary, "sizes", json_integer(packed->size_count));
    json_object_set_new(summary, "channels", json_integer(packed->input[CD_C]));
    if (packed->targets.labels)
        json_object_set_new(summary, "classes", json_integer(packed->targets.classes));
    if (packed->class_count) {
        json_t *names = json_array();
        for (int i = 0; i < packed->class_count; i++)
            json_array_append_new(names, cd_json_text(packed->class_names[i]));
        json_object_set_new(summary, "class_names", names);
    }
    json_object_set_new(summary, "text", cd_json_text(describe(pool, path, packed)));
    json_object_set_new(summary, "job", cd_json_text(cd_pack_job(pool, path, packed)));
}

cd_status cd_pack_command(int count, char *const *arguments, json_t *summary) {
    cd_pool pool = {0};
    parser self = {.pool = &pool, .next = arguments, .end = arguments + count};
    cd_packed packed;
    cd_status status = parse(&self);
    if (status == CD_OK)
        status = cd_pack(&pool, &self.options, &packed);
    if (status == CD_OK)
        summarize(&pool, self.options.to, &packed, summary);
    cd_pool_free(&pool);
    return status;
}
