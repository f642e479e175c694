#include "engine/changes.h"

#include <stdlib.h>
#include <string.h>

#include "engine/io/file.h"

enum { SHOWN_CHANGES = 10, SHOWN_LETTERS = 60 };

// The files here are compared by their fingerprints. model.weights has none, so its path counts.
static const char *const free_keys[] = {
    "train.epochs",
    "train.steps",
    "train.log_every",
    "train.val_every",
    "train.checkpoint_every",
    "train.max_time",
    "memory",
    "partition",
    "device",
    "output",
    "predict",
    "model.onnx",
    "data.train.file",
    "data.train.target_file",
    "data.val.file",
    "data.val.target_file",
    NULL,
};

static const char *const model_keys[] = {"model.layers", "model.dims", "model.output",
                                         "model.contents", NULL};
static const char *const validation_keys[] = {"data.val", "data.val_fraction", "loss", NULL};

// Whether the key is one of these, or lies inside one.
static bool is_under(const char *key, const char *const *keys) {
    for (; *keys; keys++) {
        size_t length = strlen(*keys);
        if (strncmp(key, *keys, length) == 0 && (key[length] == '.' || key[length] == '\0'))
            return true;
    }
    return false;
}

static const char *shown(cd_pool *pool, const json_t *value) {
    char *text =
        value ? json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12))
              : NULL;
    const char *copy = cd_pool_printf(pool, "%.*s%s", SHOWN_LETTERS, text ? text : "not set",
                                      text && strlen(text) > SHOWN_LETTERS ? "..." : "");
    free(text);
    return copy;
}

static void note(cd_pool *pool, cd_changes *changes, const char *key, const json_t *before,
                 const json_t *after) {
    changes->model |= is_under(key, model_keys);
    changes->validation |= is_under(key, validation_keys);
    if (++changes->count <= SHOWN_CHANGES)
        changes->text = cd_pool_printf(pool, "%s\n  %s: was %s, is %s", changes->text, key,
                                       shown(pool, before), shown(pool, after));
    else if (changes->count == SHOWN_CHANGES + 1)
        changes->text = cd_pool_printf(pool, "%s\n  and more", changes->text);
}

static void compare(cd_pool *pool, cd_changes *changes, const char *key, json_t *before,
                    json_t *after) {
    before = json_is_null(before) ? NULL : before;
    after = json_is_null(after) ? NULL : after;
    if (is_under(key, free_keys) || before == after || json_equal(before, after) ||
        (json_is_number(before) && json_is_number(after) && before->type != after->type &&
         json_number_value(before) == json_number_value(after)))
        return;
    if ((!before || json_is_object(before)) && (!after || json_is_object(after))) {
        json_t *names = json_object(), *value = NULL;
        json_object_update(names, before);
        json_object_update(names, after);
        const char *name = NULL;
        json_object_foreach(names, name, value) {
            compare(pool, changes, cd_pool_printf(pool, "%s%s%s", key, key[0] ? "." : "", name),
                    json_object_get(before, name), json_object_get(after, name));
        }
        json_decref(names);
    } else if (json_is_object(json_array_get(before, 0)) && json_is_array(after)) {
        for (size_t i = 0; i < json_array_size(before) || i < json_array_size(after); i++)
            compare(pool, changes, cd_pool_printf(pool, "%s.%zu", key, i),
                    json_array_get(before, i), json_array_get(after, i));
    } else {
        note(pool, changes, key, before, after);
    }
}

cd_changes cd_changes_between(cd_pool *pool, json_t *before, json_t *after) {
    cd_changes changes = {.text = ""};
    compare(pool, &changes, "", before, after);
    return changes;
}

uint64_t cd_changes_fingerprint(json_t *job) {
    static const char *const sections[] = {"model", "data", "predict", "precision"};
    uint64_t fingerprint = 0;
    job = json_deep_copy(job);
    json_t *data = json_object_get(job, "data");
    json_t *places[] = {json_object_get(job, "predict"), json_object_get(data, "train"),
                        json_object_get(data, "val")};
    for (int i = 0; i < CD_COUNT(places); i++) {
        json_object_del(places[i], "file");
        json_object_del(places[i], "target_file");
        json_object_del(places[i], "to");
    }
    for (int i = 0; i < CD_COUNT(sections); i++) {
        char *text =
            json_dumps(json_object_get(job, sections[i]), JSON_ENCODE_ANY | JSON_SORT_KEYS);
        fingerprint = cd_hash_text(fingerprint, text);
        free(text);
    }
    json_decref(job);
    return fingerprint;
}
