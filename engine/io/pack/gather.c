#include "engine/io/pack/gather.h"

#include "engine/io/file.h"
#include "engine/io/formats/format.h"
#include "engine/io/pairing.h"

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

static cd_status pair(cd_pool *pool, const cd_sources *first, const cd_path_list *paths,
                      const char ***partners) {
    cd_sources others;
    CD_TRY(list(pool, paths, &others));
    CD_TRY(cd_pair_by_name(first, &others));
    *partners = CD_NEW(pool, const char *, first->count);
    for (int i = 0; i < first->count; i++)
        (*partners)[i] = others.files[i].path;
    return CD_OK;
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
