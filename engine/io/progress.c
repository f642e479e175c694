#include "engine/io/progress.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "engine/io/file.h"

static uint64_t input_key(const cd_progress_record *progress, int file) {
    const cd_outputs *outputs = progress->outputs;
    const cd_store *store = &outputs->options.set->fields[CD_SOURCE_INPUT].store;
    const cd_source_file *input = &store->sources.files[file];
    const char *result = outputs->folder ? outputs->paths[file] + strlen(outputs->folder) : NULL;
    uint64_t key = cd_random_mix(cd_file_stamp(input->path), (uint64_t)input->part);
    key = cd_hash_text(key,
                       cd_field_layout(&outputs->options.set->fields[CD_SOURCE_INPUT], file)->axes);
    return cd_hash_text(cd_hash_text(key, input->name), result);
}

static uint64_t network_key(const cd_results_options *options) {
    const cd_dataset *set = options->set;
    const cd_data *data = set->options.data;
    const double settings[] = {options->argmax,
                               data->label_base,
                               data->has_fill,
                               data->fill,
                               set->scales[CD_SOURCE_INPUT].sample_mean,
                               set->scales[CD_SOURCE_INPUT].sample_std};
    uint64_t key = cd_hash_bytes(options->identity, settings, sizeof settings);
    for (const cd_set_scale *scale = set->scales; scale < set->scales + CD_SOURCES; scale++) {
        key = cd_hash_bytes(key, scale->mean, (size_t)scale->count * sizeof(float));
        key = cd_hash_bytes(key, scale->std, (size_t)scale->count * sizeof(float));
    }
    return cd_hash_text(key, set->options.files->input);
}

void cd_progress_create(cd_pool *pool, const cd_outputs *outputs, cd_progress_record *progress) {
    const char *to = outputs->options.to;
    int numbers = outputs->options.set->file_count + outputs->count;
    *progress = (cd_progress_record){
        .outputs = outputs,
        .work = outputs->folder ? cd_pool_printf(pool, "%s/.unfinished", outputs->folder)
                                : cd_pool_printf(pool, "%s/.%s.unfinished",
                                                 cd_path_folder(pool, to), cd_path_name(to)),
        .network = network_key(&outputs->options),
        .state = CD_NEW(pool, int64_t, numbers),
        .state_bytes = numbers * (int64_t)sizeof(int64_t),
    };
}

const char *cd_progress_path(cd_pool *pool, const cd_progress_record *progress, int output) {
    return cd_pool_printf(pool, "%s/%016" PRIx64 "-%d", progress->work, progress->identity, output);
}

static const char *record_path(cd_pool *pool, const cd_progress_record *progress) {
    return cd_pool_printf(pool, "%s/%016" PRIx64 "-done", progress->work, progress->identity);
}

static const char *journal_path(cd_pool *pool, const cd_progress_record *progress) {
    return cd_pool_printf(pool, "%s/" CD_JOURNAL_NAME, progress->outputs->folder);
}

static int by_key(const void *a, const void *b) {
    return memcmp(a, b, sizeof(uint64_t));
}

// The journal is the network's key, and then one for each result. Gives the latter, sorted.
static size_t read_journal(cd_pool *pool, cd_progress_record *progress, uint64_t **keys) {
    FILE *file = fopen(journal_path(pool, progress), "rbe");
    uint64_t key = 0;
    size_t count = 0;
    *keys = NULL;
    progress->journal_valid =
        file && fread(&key, sizeof key, 1, file) == 1 && key == progress->network;
    while (progress->journal_valid && fread(&key, sizeof key, 1, file) == 1)
        *CD_PUSH(pool, *keys, count) = key;
    if (file)
        fclose(file);
    if (count)
        qsort(*keys, count, sizeof key, by_key);
    return count;
}

static void read_record(cd_pool *pool, cd_progress_record *progress) {
    const char *path = record_path(pool, progress);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0 || cd_file_read(file, progress->state, progress->state_bytes, 0, path) != CD_OK)
        memset(progress->state, 0, (size_t)progress->state_bytes);
    cd_file_close(&file);
}

static cd_status load(cd_pool *pool, cd_progress_record *progress) {
    const cd_outputs *outputs = progress->outputs;
    const cd_dataset *set = outputs->options.set;
    progress->identity = cd_hash_text(progress->network, cd_path_name(outputs->options.to));
    for (int file = 0; file < set->file_count; file++)
        progress->identity = cd_random_mix(progress->identity, input_key(progress, file));
    read_record(pool, progress);
    uint64_t *keys = NULL;
    size_t key_count = outputs->folder ? read_journal(pool, progress, &keys) : 0;
    // A forced run makes everything again, but not what it had made itself when it was stopped.
    if (outputs->options.force && !cd_file_stamp(record_path(pool, progress))) {
        progress->journal_valid = false;
        key_count = 0;
    }
    for (int file = 0; file < set->file_count; file++) {
        int output = outputs->folder ? file : 0;
        int64_t samples = cd_set_extent(set, CD_SOURCE_INPUT, file)[CD_N];
        int64_t *done = &progress->state[file];
        if (*done < 0 || *done > samples - (outputs->folder != NULL) ||
            (*done && !cd_file_stamp(cd_progress_path(pool, progress, output))))
            *done = 0;
        if (!cd_file_stamp(outputs->paths[output]))
            continue;
        uint64_t key = input_key(progress, file);
        if (key_count && bsearch(&key, keys, key_count, sizeof key, by_key))
            *done = samples;
        else if (!outputs->options.force)
            return CD_FAIL(CD_BAD_INPUT, "%s exists%s; --force replaces it", outputs->paths[output],
                           outputs->folder ? ", and these weights did not make it from this input"
                                           : "");
    }
    return CD_OK;
}

cd_status cd_progress_load(cd_progress_record *progress) {
    cd_pool pool = {0};
    cd_status status = load(&pool, progress);
    cd_pool_free(&pool);
    return status;
}

static cd_status put(const char *path, const char *mode, const void *data, int64_t bytes) {
    FILE *file = fopen(path, mode);
    if (file)
        fwrite(data, 1, (size_t)bytes, file);
    return cd_written_close(file, path, CD_OK);
}

cd_status cd_progress_start(cd_progress_record *progress) {
    cd_pool pool = {0};
    cd_status status = cd_folder_make(progress->work);
    if (status == CD_OK && progress->outputs->folder && !progress->journal_valid)
        status =
            put(journal_path(&pool, progress), "wbe", &progress->network, sizeof progress->network);
    cd_pool_free(&pool);
    CD_TRY(status);
    return cd_progress_save(progress); // an older record may tell of files that are gone
}

cd_status cd_progress_save(const cd_progress_record *progress) {
    cd_pool pool = {0};
    const char *path = record_path(&pool, progress);
    const char *temporary = cd_pool_printf(&pool, "%s.new", path);
    cd_status status = put(temporary, "wbe", progress->state, progress->state_bytes);
    if (status == CD_OK)
        status = cd_file_publish(temporary, path);
    cd_pool_free(&pool);
    return status;
}

cd_status cd_progress_note(const cd_progress_record *progress, const int *outputs, int count) {
    cd_pool pool = {0};
    uint64_t *keys = CD_NEW(&pool, uint64_t, count);
    for (int i = 0; i < count; i++) {
        keys[i] = input_key(progress, outputs[i]);
        // Or a run that is killed here would take what it was forced to replace for its own.
        unlink(progress->outputs->paths[outputs[i]]);
    }
    cd_status status =
        put(journal_path(&pool, progress), "abe", keys, count * (int64_t)sizeof *keys);
    cd_pool_free(&pool);
    return status;
}

void cd_progress_remove(const cd_progress_record *progress) {
    DIR *folder = opendir(progress->work);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (strspn(entry->d_name, "0123456789abcdef") == 16)
            unlinkat(dirfd(folder), entry->d_name, 0);
    if (folder)
        closedir(folder);
    rmdir(progress->work);
}
