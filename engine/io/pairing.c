#include "engine/io/pairing.h"

#include <ctype.h>
#include <stdlib.h>

#include "engine/io/formats/format.h"

typedef struct {
    const char *key;
    cd_source_file file;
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
    const entry *one = a, *other = b;
    int order = strcmp(one->key, other->key);
    return order ? order : one->file.part - other->file.part;
}

// Names without their extensions, sorted; and with `trimmed`, without the words that all of them
// start and end with, such as "_mask".
static entry *keyed(cd_pool *pool, const cd_sources *sources, bool trimmed) {
    entry *entries = CD_NEW(pool, entry, sources->count);
    for (int i = 0; i < sources->count; i++) {
        int stem;
        cd_format_find(sources->files[i].name, &stem);
        entries[i] = (entry){cd_pool_printf(pool, "%.*s", stem, sources->files[i].name),
                             sources->files[i], i};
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

static cd_status pair(cd_pool *pool, const cd_sources *first, cd_sources *others) {
    const entry *lonely = NULL;
    for (int trimmed = 0, most = -1; trimmed < 2; trimmed++) {
        const entry *a = keyed(pool, first, trimmed);
        const entry *b = keyed(pool, others, trimmed);
        int pairs;
        const entry *left_over = match(a, first->count, b, others->count, &pairs);
        lonely = pairs > most ? left_over : lonely;
        most = pairs;
        if (pairs < first->count || pairs < others->count)
            continue;
        for (int i = 0; i < first->count; i++) {
            if (i > 0 && by_key(&a[i - 1], &a[i]) == 0)
                return CD_FAIL(CD_BAD_INPUT,
                               "%s and %s have one name, so they cannot be paired by "
                               "it",
                               a[i - 1].file.path, a[i].file.path);
            others->files[a[i].index] = b[i].file;
        }
        return CD_OK;
    }
    return CD_FAIL(CD_BAD_INPUT,
                   "%s has no partner: files are paired by name, apart from the "
                   "extension and a start and an end that a whole list shares (%d and %d files)",
                   lonely ? lonely->file.path : "a file", first->count, others->count);
}

cd_status cd_pair_by_name(const cd_sources *first, cd_sources *others) {
    if (first->count == 1 && others->count == 1)
        return CD_OK;
    cd_pool pool = {0};
    cd_status status = pair(&pool, first, others);
    cd_pool_free(&pool);
    return status;
}
