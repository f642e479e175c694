#include "engine/io/sources.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "engine/io/file.h"
#include "engine/io/formats/hdf5.h"

enum { DEEPEST_FOLDER = 16 };

static cd_status add_file(cd_pool *pool, const char *path, cd_sources *sources) {
    const cd_format *format;
    int parts = 0;
    CD_TRY(cd_format_detect(path, &format));
    if (format == &cd_format_hdf5)
        CD_TRY(cd_hdf5_count_parts(path, &parts));
    for (int part = parts > 0; part <= parts; part++)
        *CD_PUSH(pool, sources->files, sources->count) =
            (cd_source_file){.path = path, .part = part};
    return CD_OK;
}

static int is_shown(const struct dirent *entry) {
    return entry->d_name[0] != '.' && strcmp(entry->d_name, "__MACOSX") != 0;
}

static int by_name(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static cd_status add_folder(cd_pool *pool, const char *folder, int depth, cd_sources *sources) {
    if (depth > DEEPEST_FOLDER)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s is more than %d folders deep; does a link lead in a circle?", folder,
                       DEEPEST_FOLDER);
    struct dirent **entries;
    int count = scandir(folder, &entries, is_shown, by_name);
    if (count < 0)
        return CD_FAIL(CD_BAD_INPUT, "cannot read the folder %s: %s", folder, strerror(errno));
    cd_status status = CD_OK;
    for (int i = 0; i < count && status == CD_OK; i++) {
        const char *path = cd_pool_printf(pool, "%s%s%s", folder,
                                          cd_path_ends(folder, "/") ? "" : "/", entries[i]->d_name);
        if (!cd_is_folder(path))
            status = cd_format_find(path, NULL) ? add_file(pool, path, sources) : CD_OK;
        else if (!cd_file_stamp(cd_pool_printf(pool, "%s/" CD_JOURNAL_NAME, path)))
            status = add_folder(pool, path, depth + 1, sources);
    }
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return status;
}

// The length of the folder that all paths start with, with its slash.
static size_t shared_length(const cd_sources *sources) {
    const char *first = sources->files[0].path;
    size_t length = (size_t)(cd_path_name(first) - first);
    for (int i = 1; i < sources->count; i++)
        while (length &&
               (first[length - 1] != '/' || strncmp(first, sources->files[i].path, length) != 0))
            length--;
    return length;
}

cd_status cd_sources_list(cd_pool *pool, const char *const *paths, int count, cd_sources *sources) {
    *sources = (cd_sources){0};
    CD_REQUIRE(count > 0);
    for (int i = 0; i < count; i++) {
        int before = sources->count;
        CD_TRY(cd_is_folder(paths[i]) ? add_folder(pool, paths[i], 0, sources)
                                      : add_file(pool, paths[i], sources));
        if (sources->count == before)
            return CD_FAIL(CD_BAD_INPUT,
                           "the folder %s holds no HDF5, PNG, JPEG, TIFF, NIfTI, NPY "
                           "or IDX file",
                           paths[i]);
    }
    size_t shared = count == 1 && cd_is_folder(paths[0])
                        ? strlen(paths[0]) + !cd_path_ends(paths[0], "/")
                        : shared_length(sources);
    for (int i = 0; i < sources->count; i++)
        sources->files[i].name = sources->files[i].path + shared;
    return CD_OK;
}
