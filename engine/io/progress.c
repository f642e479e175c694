#include "engine/io/progress.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/random.h"
#include "engine/io/file.h"

static uint64_t input_key(const cd_progress_record *progress, int file) {
    const cd_outputs *outputs = progress->outputs;
    const cd_store *store = &outputs->options.set->fields[CD_SOURCE_INPUT].store;
    const cd_source_file *input = &store->sources.files[file];
    uint64_t key =
        cd_random_mix(progress->network ^ cd_file_stamp(input->path), (uint64_t)input->part);
    key = cd_hash_text(key,
                       cd_field_layout(&outputs->options.set->fields[CD_SOURCE_INPUT], file)->axes);
    return cd_hash_text(cd_hash_text(key, input->path), input->name);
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
        .lock = -1,
    };
}

static const char *own_folder(cd_pool *pool, const cd_progress_record *progress) {
    return cd_pool_printf(pool, "%s/%016" PRIx64, progress->work, progress->identity);
}

const char *cd_progress_path(cd_pool *pool, const cd_progress_record *progress, int output) {
    return cd_pool_printf(pool, "%s/%d", own_folder(pool, progress), output);
}

static const char *record_path(cd_pool *pool, const cd_progress_record *progress) {
    return cd_pool_printf(pool, "%s/done", own_folder(pool, progress));
}

// In a folder of results each run lists its own, so that another can tell whether it has made them
// all.
static const char *list_path(cd_pool *pool, const char *run_folder) {
    return cd_pool_printf(pool, "%s/results", run_folder);
}

static const char *journal_path(cd_pool *pool, const cd_progress_record *progress) {
    return cd_pool_printf(pool, "%s/" CD_JOURNAL_NAME, progress->outputs->folder);
}

// The journal only grows: the last entry for a result says what made it.
typedef struct {
    uint64_t result, maker;
} entry;

static uint64_t result_key(const cd_outputs *outputs, int file) {
    return cd_hash_text(0, outputs->paths[file] + strlen(outputs->folder));
}

static entry entry_of(const cd_progress_record *progress, int file) {
    return (entry){result_key(progress->outputs, file), input_key(progress, file)};
}

typedef struct {
    entry expected;
    int file;
} claim;

static int by_result(const void *a, const void *b) {
    return memcmp(a, b, sizeof(uint64_t));
}

static uint64_t *sorted_results(cd_pool *pool, const cd_outputs *outputs) {
    uint64_t *keys = CD_NEW(pool, uint64_t, outputs->count);
    for (int file = 0; file < outputs->count; file++)
        keys[file] = result_key(outputs, file);
    qsort(keys, (size_t)outputs->count, sizeof *keys, by_result);
    return keys;
}

// For each input, whether the journal says that this network made its result.
static bool *read_journal(cd_pool *pool, const cd_progress_record *progress) {
    size_t count = (size_t)progress->outputs->count;
    bool *ours = CD_NEW(pool, bool, count);
    claim *claims = CD_NEW(pool, claim, count);
    for (int file = 0; file < (int)count; file++)
        claims[file] = (claim){entry_of(progress, file), file};
    qsort(claims, count, sizeof *claims, by_result);
    FILE *journal = fopen(journal_path(pool, progress), "rbe");
    for (entry next; journal && fread(&next, sizeof next, 1, journal) == 1;) {
        const claim *found = bsearch(&next, claims, count, sizeof *claims, by_result);
        if (found)
            ours[found->file] = found->expected.maker == next.maker;
    }
    if (journal)
        fclose(journal);
    return ours;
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
    // A forced run makes everything again, unless it is taking up one that was stopped.
    bool afresh = outputs->options.force && !cd_file_stamp(record_path(pool, progress));
    const bool *ours = outputs->folder && !afresh ? read_journal(pool, progress) : NULL;
    for (int file = 0; file < set->file_count; file++) {
        int output = outputs->folder ? file : 0;
        int64_t samples = cd_set_extent(set, CD_SOURCE_INPUT, file)[CD_N];
        int64_t *done = &progress->state[file];
        if (*done < 0 || *done > samples - (outputs->folder != NULL) ||
            (*done && !cd_file_stamp(cd_progress_path(pool, progress, output))))
            *done = 0;
        if (!cd_file_stamp(outputs->paths[output]))
            continue;
        if (ours && ours[file])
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

// Gives 0, or else why not. Some file systems have no locks.
static int take_lock(cd_pool *pool, const char *folder, int *lock) {
    *lock = open(cd_pool_printf(pool, "%s/lock", folder), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    return *lock >= 0 && flock(*lock, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
}

cd_status cd_progress_start(cd_progress_record *progress) {
    cd_pool pool = {0};
    const char *folder = own_folder(&pool, progress);
    cd_status status = cd_folder_make(folder);
    if (status == CD_OK && take_lock(&pool, folder, &progress->lock) == EWOULDBLOCK) {
        cd_file_close(&progress->lock);
        status = CD_FAIL(CD_BAD_INPUT, "another run is making %s from the same inputs",
                         progress->outputs->options.to);
    }
    // The journal marks the folder as one of results from the start.
    if (status == CD_OK && progress->outputs->folder)
        status = put(journal_path(&pool, progress), "abe", "", 0);
    if (status == CD_OK && progress->outputs->folder)
        status = put(list_path(&pool, folder), "wbe", sorted_results(&pool, progress->outputs),
                     progress->outputs->count * (int64_t)sizeof(uint64_t));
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
    const cd_outputs *all = progress->outputs;
    for (int i = 0; i < count && !all->options.force; i++)
        if (cd_file_stamp(all->paths[outputs[i]]))
            return CD_FAIL(CD_BAD_INPUT, "%s was made while this ran; --force replaces it",
                           all->paths[outputs[i]]);
    if (!all->folder)
        return CD_OK;
    cd_pool pool = {0};
    entry *entries = CD_NEW(&pool, entry, count);
    for (int i = 0; i < count; i++) {
        entries[i] = entry_of(progress, outputs[i]);
        // Or a run that is killed here would later take the old file for its own.
        unlink(all->paths[outputs[i]]);
    }
    cd_status status =
        put(journal_path(&pool, progress), "abe", entries, count * (int64_t)sizeof *entries);
    cd_pool_free(&pool);
    return status;
}

static void remove_folder(const char *path) {
    DIR *folder = opendir(path);
    for (const struct dirent *file; folder && (file = readdir(folder));)
        unlinkat(dirfd(folder), file->d_name, 0);
    if (folder)
        closedir(folder);
    rmdir(path);
}

static bool lists_others(const char *path, const uint64_t *keys, int count) {
    FILE *list = fopen(path, "rbe");
    bool others = !list;
    for (uint64_t key; !others && fread(&key, sizeof key, 1, list) == 1;)
        others = !bsearch(&key, keys, (size_t)count, sizeof key, by_result);
    if (list)
        fclose(list);
    return others;
}

// The work of stopped runs whose results this one has all made.
static void remove_superseded(cd_pool *pool, const cd_progress_record *progress) {
    const cd_outputs *outputs = progress->outputs;
    const char *work = progress->work;
    const uint64_t *made = outputs->folder ? sorted_results(pool, outputs) : NULL;
    DIR *folder = opendir(work);
    for (const struct dirent *run; folder && (run = readdir(folder));) {
        const char *path = cd_pool_printf(pool, "%s/%s", work, run->d_name);
        int lock = -1;
        // A run takes its lock before it writes its record.
        if (strspn(run->d_name, "0123456789abcdef") == 16 &&
            cd_file_stamp(cd_pool_printf(pool, "%s/done", path)) &&
            !(made && lists_others(list_path(pool, path), made, outputs->count)) &&
            take_lock(pool, path, &lock) == 0)
            remove_folder(path);
        cd_file_close(&lock);
    }
    if (folder)
        closedir(folder);
}

void cd_progress_end(cd_progress_record *progress, bool clear) {
    cd_pool pool = {0};
    bool owned = progress->lock >= 0;
    cd_file_close(&progress->lock); // first, since NFS cannot remove a file that is open
    if (clear && owned)
        remove_folder(own_folder(&pool, progress));
    if (clear) {
        remove_superseded(&pool, progress);
        rmdir(progress->work);
    }
    cd_pool_free(&pool);
}
