#include "launch/overrides.h"

#include <stdlib.h>
#include <string.h>

#include "model/graph/primitive.h"

typedef struct {
    int count;
    const char *parts[CD_DOCUMENT_MOST_NESTING];
} key_path;

// Layers' names hold dots, so under `partition` all but a final axis is one part.
static size_t part_length(const key_path *path, const char *rest) {
    if (path->count != 1 || strcmp(path->parts[0], "partition") != 0)
        return strcspn(rest, ".");
    const char *dot = strrchr(rest, '.');
    bool axis = false;
    for (int cut = 0; dot && cut < CD_CUTS; cut++)
        axis |= strcmp(dot + 1, cd_cut_names[cut]) == 0;
    return axis ? (size_t)(dot - rest) : strlen(rest);
}

static cd_status split_key(cd_pool *pool, const char *key, const cd_yaml *place, key_path *path) {
    for (;; key++) {
        size_t length = part_length(path, key);
        if (length == 0 || path->count == CD_COUNT(path->parts))
            return CD_REFUSE(place, "an override is written dotted.key=value");
        path->parts[path->count++] = cd_pool_printf(pool, "%.*s", (int)length, key);
        key += length;
        if (!*key)
            return CD_OK;
    }
}

// A list or a map with the content of `node`, if that has any, and room for one more item.
static cd_yaml *copy_container(cd_pool *pool, const cd_yaml *node, const cd_yaml *place) {
    cd_yaml *copy = cd_yaml_create(pool, CD_NODE_MAP, place);
    if (node && (node->kind == CD_NODE_MAP || node->kind == CD_NODE_LIST))
        *copy = *node;
    copy->items = CD_NEW(pool, const cd_yaml *, copy->count + 1);
    copy->keys = CD_NEW(pool, const cd_yaml *, copy->count + 1);
    if (node && node->count > 0)
        memcpy(copy->items, node->items, (size_t)node->count * sizeof *node->items);
    if (node && node->keys)
        memcpy(copy->keys, node->keys, (size_t)node->count * sizeof *node->keys);
    return copy;
}

static cd_yaml *create_text(cd_pool *pool, const char *text, const cd_yaml *place) {
    cd_yaml *node = cd_yaml_create(pool, CD_NODE_TEXT, place);
    node->text = text;
    return node;
}

// Nodes on the way are copied, so an alias of one of them keeps its value.
static cd_status replace(cd_pool *pool, const key_path *path, int depth, const cd_yaml *value,
                         const cd_yaml **slot) {
    if (depth == path->count) {
        *slot = value;
        return CD_OK;
    }
    const char *part = path->parts[depth];
    cd_yaml *copy = copy_container(pool, *slot, value);
    long index = 0;
    if (copy->kind == CD_NODE_LIST) {
        char *end = NULL;
        index = strtol(part, &end, 10);
        if (*end || index < 0 || index >= copy->count)
            return CD_REFUSE(value, "'%.80s' is no place in a list of %d; they count from 0", part,
                             copy->count);
    } else {
        while (index < copy->count && strcmp(copy->keys[index]->text, part) != 0)
            index++;
        if (index == copy->count)
            copy->keys[copy->count++] = create_text(pool, part, value);
    }
    *slot = copy;
    return replace(pool, path, depth + 1, value, &copy->items[index]);
}

static cd_status set(cd_pool *pool, const char *key, const cd_yaml *value, const cd_yaml **root) {
    key_path path = {0};
    CD_TRY(split_key(pool, key, value, &path));
    return replace(pool, &path, 0, value, root);
}

static cd_status unset(cd_pool *pool, const char *key, const cd_yaml **root) {
    return set(pool, key, cd_yaml_create(pool, CD_NODE_NULL, *root), root);
}

cd_status cd_override_text(cd_pool *pool, const char *key, const char *text, const cd_yaml **root) {
    cd_yaml place = {.source = cd_pool_printf(pool, "argument '%.200s'", text)};
    return set(pool, key, create_text(pool, text, &place), root);
}

const cd_rivals cd_job_rivals[CD_RIVALS] = {
    {"model", {"layers", "onnx"}, false},
    {"data", {"val", "val_fraction"}, true},
    {"train", {"epochs", "steps"}, true},
};

static const char *rival_key(cd_pool *pool, const cd_rivals *rivals, int which) {
    return cd_pool_printf(pool, "%s.%s", rivals->section, rivals->keys[which]);
}

static cd_status apply(cd_pool *pool, const char *argument, const cd_yaml **root) {
    cd_yaml place = {.source = cd_pool_printf(pool, "argument '%.200s'", argument)};
    const char *text = strchr(argument, '=');
    if (!text)
        return CD_REFUSE(&place, "an override is written dotted.key=value");
    // An empty value is more often an unset shell variable than a wish to lift a limit.
    if (!text[1])
        return CD_REFUSE(&place, "the value is empty; to unset a key, write null");
    const char *key = cd_pool_printf(pool, "%.*s", (int)(text++ - argument), argument);
    const cd_yaml *value = create_text(pool, text, &place);
    if (*text != '*') // as YAML that is an alias, but there is nothing here to refer to
        CD_TRY(cd_document_parse(pool, place.source, false, text, strlen(text), &value));
    for (int i = 0; value->kind != CD_NODE_NULL && i < 2 * CD_RIVALS; i++) {
        const cd_rivals *rivals = &cd_job_rivals[i / 2];
        if (rivals->yields && strcmp(key, rival_key(pool, rivals, i % 2)) == 0)
            CD_TRY(unset(pool, rival_key(pool, rivals, 1 - i % 2), root));
    }
    return set(pool, key, value, root);
}

// The set keeps the names of its datasets, but not a file of targets for other inputs.
static cd_status prepare_validation(cd_pool *pool, const cd_yaml **root) {
    const cd_yaml *data = cd_yaml_find(*root, "data");
    const cd_yaml *train = cd_yaml_find(data, "train");
    if (train && !cd_yaml_find(data, "val"))
        CD_TRY(set(pool, "data.val", train, root));
    CD_TRY(unset(pool, "data.val.target_file", root));
    return unset(pool, "data.val_fraction", root);
}

static cd_status set_inputs(cd_pool *pool, const cd_overrides *overrides, const cd_yaml **root) {
    cd_yaml *list = cd_yaml_create(pool, CD_NODE_LIST, &(cd_yaml){.source = "argument IN"});
    for (int i = 0; i < overrides->input_count; i++)
        *CD_PUSH(pool, list->items, list->count) = create_text(pool, overrides->inputs[i], list);
    if (overrides->purpose != CD_PURPOSE_EVAL)
        return set(pool, "predict.file", list, root);
    CD_TRY(prepare_validation(pool, root));
    return set(pool, "data.val.file", list, root);
}

cd_status cd_overrides_apply(cd_pool *pool, const cd_overrides *overrides, const cd_yaml **root) {
    if (overrides->input_count > 0)
        CD_TRY(set_inputs(pool, overrides, root));
    if (overrides->output)
        CD_TRY(cd_override_text(pool, "predict.to", overrides->output, root));
    for (int i = 0; i < overrides->count; i++)
        CD_TRY(apply(pool, overrides->items[i], root));
    return CD_OK;
}
