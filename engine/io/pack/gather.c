#include "engine/io/pack/gather.h"

#include <ctype.h>
#include <stdlib.h>

#include "engine/io/file.h"
#include "engine/io/formats/format.h"
#include "engine/io/sources.h"

static cd_status list(cd_pool *pool, const cd_path_list *paths, cd_sources *sources) {
    CD_TRY(cd_sources_list(pool, paths->paths, paths->count, sources));
    for (int i = 0; i < sources->count; i++)
        if (sources->files[i].part)
            return CD_FAIL(CD_BAD_INPUT, "%s is a packed set already", sources->files[i].path);
    return CD_OK;
}

static void take_first(cd_pool *pool, const cd_sources *sources, int lists, cd_gathered *gathered) {
    gathered->count = sources->count;
    gathered->input_count = lists;
    gathered->names = CD_NEW(pool, const char *, sources->count);
    gathered->inputs = CD_NEW(pool, const char **, lists);
    gathered->inputs[0] = CD_NEW(pool, const char *, sources->count);
    for (int i = 0; i < sources->count; i++) {
        gathered->names[i] = sources->files[i].name;
        gathered->inputs[0][i] = sources->files[i].path;
    }
}

// Classes are numbered in the order of their folders' names.
static cd_status gather_classes(cd_pool *pool, const char *folder, cd_gathered *gathered) {
    cd_sources sources;
    if (!cd_is_folder(folder))
        return CD_FAIL(CD_BAD_INPUT, "--classes takes a folder, and %s is none", folder);
    CD_TRY(list(pool, &(cd_path_list){1, &folder}, &sources));
    take_first(pool, &sources, 1, gathered);
    gathered->labels = CD_NEW(pool, int, sources.count);
    const char *class = NULL;
    for (int i = 0; i < sources.count; i++) {
        const char *name = sources.files[i].name;
        size_t length = strcspn(name, "/");
        if (!name[length])
            return CD_FAIL(CD_BAD_INPUT,
                           "%s is in no class: --classes takes a folder that holds a "
                           "folder for each",
                           sources.files[i].path);
        if (!class || strlen(class) != length || strncmp(class, name, length) != 0)
            *CD_PUSH(pool, gathered->class_names, gathered->class_count) = class =
                cd_pool_printf(pool, "%.*s", (int)length, name);
        gathered->labels[i] = gathered->class_count - 1;
    }
    if (gathered->class_count < 2)
        return CD_FAIL(
            CD_BAD_INPUT,
            "%s holds only the class %s; --classes takes the folder that holds a folder for each",
            folder, class);
    return CD_OK;
}

// ---- Pairing by name.

typedef struct {
    const char *key, *path;
    int index;
} entry;

// Whether a name may be cut before `at`: beside a separator, or between a word and a number.
static bool is_seam(const char *name, size_t at) {
    if (at == 0 || !name[at])
        return true;
    unsigned char before = (unsigned char)name[at - 1];
    unsigned char after = (unsigned char)name[at];
    return strchr("_-. /", before) || strchr("_-. /", after) || !isdigit(before) != !isdigit(after);
}

static bool all_share(const entry *entries, int count, size_t length, bool ending) {
    const char *first = entries[0].key + (ending ? strlen(entries[0].key) - length : 0);
    for (int i = 0; i < count; i++) {
        const char *key = entries[i].key;
        if (strlen(key) <= length)
            return false;
        size_t cut = ending ? strlen(key) - length : length;
        if (strncmp(key + (ending ? cut : 0), first, length) != 0 || !is_seam(key, cut))
            return false;
    }
    return true;
}

static int by_key(const void *a, const void *b) {
    return strcmp(((const entry *)a)->key, ((const entry *)b)->key);
}

// Names without their extensions, sorted; and with `trimmed`, without the words that all of them
// start and end with, such as "_mask".
static entry *keyed(cd_pool *pool, const cd_sources *sources, bool trimmed) {
    entry *entries = CD_NEW(pool, entry, sources->count);
    for (int i = 0; i < sources->count; i++) {
        int stem;
        cd_format_find(sources->files[i].name, &stem);
        entries[i] = (entry){cd_pool_printf(pool, "%.*s", stem, sources->files[i].name),
                             sources->files[i].path, i};
    }
    for (int ending = 1; trimmed && ending >= 0; ending--) {
        size_t length = strlen(entries[0].key);
        while (length && !all_share(entries, sources->count, length, ending))
            length--;
        for (int i = 0; i < sources->count; i++)
            entries[i].key = cd_pool_printf(pool, "%.*s", (int)(strlen(entries[i].key) - length),
                                            entries[i].key + (ending ? 0 : length));
    }
    qsort(entries, (size_t)sources->count, sizeof *entries, by_key);
    return entries;
}

// Gives the first file that has no partner, or NULL, and how many have one.
static const entry *match(const entry *a, int a_count, const entry *b, int b_count, int *pairs) {
    const entry *lonely = NULL;
    *pairs = 0;
    for (int i = 0, j = 0; i < a_count || j < b_count;) {
        int order = i == a_count ? 1 : j == b_count ? -1 : by_key(&a[i], &b[j]);
        if (order && !lonely)
            lonely = order < 0 ? &a[i] : &b[j];
        *pairs += order == 0;
        i += order <= 0;
        j += order >= 0;
    }
    return lonely;
}

static cd_status pair(cd_pool *pool, const cd_sources *first, const cd_path_list *paths,
                      const char ***partners) {
    cd_sources others;
    CD_TRY(list(pool, paths, &others));
    *partners = CD_NEW(pool, const char *, first->count);
    if (first->count == 1 && others.count == 1) {
        (*partners)[0] = others.files[0].path;
        return CD_OK;
    }
    const entry *lonely = NULL;
    for (int trimmed = 0, most = -1; trimmed < 2; trimmed++) {
        const entry *a = keyed(pool, first, trimmed);
        const entry *b = keyed(pool, &others, trimmed);
        int pairs;
        const entry *left_over = match(a, first->count, b, others.count, &pairs);
        lonely = pairs > most ? left_over : lonely;
        most = pairs;
        if (left_over)
            continue;
        for (int i = 0; i < first->count; i++) {
            if (i > 0 && by_key(&a[i - 1], &a[i]) == 0)
                return CD_FAIL(CD_BAD_INPUT,
                               "%s and %s have one name, so they cannot be paired by "
                               "it",
                               a[i - 1].path, a[i].path);
            (*partners)[a[i].index] = b[i].path;
        }
        return CD_OK;
    }
    return CD_FAIL(CD_BAD_INPUT,
                   "%s has no partner: files are paired by name, apart from the "
                   "extension and a start and an end that a whole list shares (%d and %d files)",
                   lonely ? lonely->path : "a file", first->count, others.count);
}

cd_status cd_gather(cd_pool *pool, const cd_pack_options *options, cd_gathered *gathered) {
    *gathered = (cd_gathered){0};
    if (options->classes)
        return gather_classes(pool, options->classes, gathered);
    cd_sources first;
    CD_TRY(list(pool, &options->inputs[0], &first));
    take_first(pool, &first, options->input_count, gathered);
    for (int i = 1; i < options->input_count; i++)
        CD_TRY(pair(pool, &first, &options->inputs[i], &gathered->inputs[i]));
    return options->targets.count ? pair(pool, &first, &options->targets, &gathered->targets)
                                  : CD_OK;
}
