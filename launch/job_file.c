#include "launch/job_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launch/job_keys.h"

static const cd_yaml *find(const cd_reading *reading, const char *section, const char *key) {
    return cd_yaml_find(cd_yaml_find(reading->root, section), key);
}

static bool overridden(const cd_reading *reading, const char *section, const char *key) {
    const cd_yaml *node = find(reading, section, key);
    return node && node->line == 0;
}

static cd_status check_rivals(const cd_reading *reading) {
    for (const cd_rivals *rivals = cd_job_rivals; rivals < cd_job_rivals + CD_RIVALS; rivals++) {
        const char *section = rivals->section, *one = rivals->keys[0], *other = rivals->keys[1];
        if (find(reading, section, one) && find(reading, section, other))
            return CD_REFUSE(find(reading, section, other), "give %s.%s or %s.%s, not both",
                             section, one, section, other);
    }
    return CD_OK;
}

// A setting of another optimiser would do nothing. It passes only where the job file is right as
// it stands, and it is the command line that picks another optimiser.
static cd_status finish_optimizer(const cd_reading *reading, json_t *resolved) {
    static const struct {
        const char *key;
        bool of_sgd;
    } settings[] = {{"momentum", true}, {"nesterov", true}, {"betas", false}, {"eps", false}};
    cd_optimizer *optimizer = &reading->job->train.optimizer;
    bool sgd = optimizer->kind == CD_OPTIMIZER_SGD;
    for (int i = 0; i < CD_COUNT(settings); i++) {
        if (settings[i].of_sgd == sgd)
            continue;
        const cd_yaml *node = find(reading, "train", settings[i].key);
        if (node && (node->line == 0 || !overridden(reading, "train", "optimizer")))
            return CD_REFUSE(node, "train.%s is a setting of %s, but train.optimizer is not that",
                             settings[i].key, sgd ? "adam and adamw" : "sgd");
        json_object_del(resolved, settings[i].key);
    }
    if (!sgd)
        optimizer->momentum = 0, optimizer->nesterov = false;
    if (optimizer->nesterov && optimizer->momentum == 0)
        return CD_REFUSE(find(reading, "train", "nesterov"), "train.nesterov needs train.momentum");
    if (optimizer->kind == CD_OPTIMIZER_ADAMW && !find(reading, "train", "weight_decay"))
        optimizer->weight_decay = 0.01;
    json_object_set_new(resolved, "weight_decay", cd_json_number(optimizer->weight_decay));
    return CD_OK;
}

static cd_status finish_model(const cd_reading *reading, json_t *resolved) {
    cd_job *job = reading->job;
    job->weights_overridden = overridden(reading, "model", "weights");
    if (job->onnx)
        return CD_OK;
    if (job->network.layer_count == 0)
        return CD_FAIL(CD_BAD_INPUT, "%s: the job has no network: give model.layers or model.onnx",
                       job->path);
    json_object_set_new(resolved, "dims", json_integer(job->network.dims));
    if (cd_network_mark(&job->network, job->freeze, job->freeze_count, job->reinit,
                        job->reinit_count) != CD_OK)
        return CD_FAIL(CD_BAD_INPUT, "%s: %s", job->path, cd_error_message());
    return CD_OK;
}

static void finish_places(const cd_reading *reading) {
    cd_job *job = reading->job;
    const char *name = job->path + strlen(reading->folder), *dot = strrchr(name, '.');
    int stem = (int)(dot && dot != name ? (size_t)(dot - name) : strlen(name));
    if (!job->output)
        job->output = cd_pool_printf(reading->pool, "%sruns/%.*s", reading->folder, stem, name);
    if (!find(reading, "memory", "scratch"))
        job->scratch = job->output;
}

static void finish_set(const cd_yaml *set, cd_data_files *files) {
    static const char *const keys[] = {"file", "target_file"};
    for (int i = 0; files->target_files && i < CD_COUNT(keys); i++) {
        const cd_yaml *node = cd_yaml_find(set, keys[i]);
        int items = 0;
        cd_yaml_items(&node, &items);
        files->globbed |= items != files->file_count;
    }
}

// What depends on more than one key.
static cd_status finish(const cd_reading *reading, json_t *resolved) {
    static const char *const scalings[] = {"mean", "std", "target_mean", "target_std"};
    cd_job *job = reading->job;
    CD_TRY(finish_model(reading, json_object_get(resolved, "model")));
    CD_TRY(finish_optimizer(reading, json_object_get(resolved, "train")));
    finish_places(reading);
    finish_set(find(reading, "data", "train"), &job->data.train);
    finish_set(find(reading, "data", "val"), &job->data.val);
    for (int i = 0; i < CD_COUNT(scalings); i++)
        job->scaling_overridden |= overridden(reading, "data", scalings[i]);
    char *text = json_dumps(resolved, JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    CD_REQUIRE(text);
    job->resolved = cd_pool_printf(reading->pool, "%s", text);
    free(text);
    return CD_OK;
}

// Top-level keys that start with x- are there only to hold anchors.
static const cd_yaml *without_extensions(cd_pool *pool, const cd_yaml *root) {
    cd_yaml *kept = cd_yaml_create(pool, CD_NODE_MAP, root);
    kept->keys = CD_NEW(pool, const cd_yaml *, root->count);
    kept->items = CD_NEW(pool, const cd_yaml *, root->count);
    for (int i = 0; i < root->count; i++) {
        if (strncmp(root->keys[i]->text, "x-", 2) == 0)
            continue;
        kept->keys[kept->count] = root->keys[i];
        kept->items[kept->count++] = root->items[i];
    }
    return kept;
}

static cd_status read_tree(cd_reading *reading, const cd_overrides *overrides) {
    if (reading->root->kind == CD_NODE_TEXT || reading->root->kind == CD_NODE_LIST)
        return CD_REFUSE(reading->root, "this is no job: a job has the keys model, data and so on");
    reading->root = without_extensions(reading->temporary, reading->root);
    if (overrides)
        CD_TRY(cd_overrides_apply(reading->temporary, overrides, &reading->root));
    CD_TRY(check_rivals(reading));

    cd_job_entry entry = {
        .reading = reading, .key = &cd_job_keys, .name = cd_job_keys.name, .node = reading->root};
    reading->layer_index = json_object();
    cd_status status = cd_job_keys.kind->read(&entry);
    if (status == CD_OK)
        status = finish(reading, entry.resolved);
    json_decref(reading->layer_index);
    json_decref(entry.resolved);
    return status;
}

// `onnx` makes the job that of a bare model, at `path`.
static cd_status parse(cd_pool *pool, const char *path, const char *text, size_t bytes, bool onnx,
                       const cd_overrides *overrides, cd_job *job) {
    *job = (cd_job){.path = cd_pool_printf(pool, "%s", path), .network.dims = 2};
    const char *slash = strrchr(path, '/');
    cd_pool temporary = {0};
    cd_reading reading = {
        .pool = pool,
        .temporary = &temporary,
        .folder = cd_pool_printf(&temporary, "%.*s", slash ? (int)(slash + 1 - path) : 0, path),
        .job = job,
    };
    cd_status status = cd_document_parse(&temporary, path, true, text, bytes, &reading.root);
    if (status == CD_OK && onnx)
        status = cd_override_text(&temporary, "model.onnx", path, &reading.root);
    if (status == CD_OK)
        status = read_tree(&reading, overrides);
    if (status != CD_OK && bytes > 0 && memmem(text, bytes, "\xc2\xa0", 2))
        cd_error_set("%s. The file has no-break spaces, which YAML takes for letters",
                     cd_error_message());
    cd_pool_free(&temporary);
    return status;
}

cd_status cd_job_parse(cd_pool *pool, const char *path, const char *text, size_t bytes,
                       const cd_overrides *overrides, cd_job *job) {
    return parse(pool, path, text, bytes, false, overrides, job);
}

cd_status cd_job_load(cd_pool *pool, const char *path, const cd_overrides *overrides, cd_job *job) {
    const char *extension = strrchr(path, '.');
    if (extension && strcasecmp(extension, ".onnx") == 0)
        return parse(pool, path, "", 0, true, overrides, job);

    FILE *file = fopen(path, "rb");
    if (!file)
        return CD_FAIL(CD_BAD_INPUT, "cannot open the job %s: %s", path, strerror(errno));
    cd_pool temporary = {0};
    char *text = CD_NEW(&temporary, char, CD_DOCUMENT_MOST_BYTES + 1);
    size_t bytes = fread(text, 1, CD_DOCUMENT_MOST_BYTES + 1, file);
    cd_status status = CD_OK;
    if (ferror(file))
        status = CD_FAIL(CD_BAD_INPUT, "cannot read the job %s: %s", path, strerror(errno));
    fclose(file);
    if (status == CD_OK)
        status = cd_job_parse(pool, path, text, bytes, overrides, job);
    cd_pool_free(&temporary);
    return status;
}
