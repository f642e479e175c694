// How each kind of key is read, but for paths and layers.
#include <string.h>

#include "launch/job_keys.h"
#include "model/onnx/onnx.h"

int *cd_job_entry_count(const cd_job_entry *entry) {
    return (int *)((char *)entry->reading->job + entry->key->count_at);
}

const char *cd_job_entry_keep(const cd_job_entry *entry, const char *text) {
    return cd_pool_printf(entry->reading->pool, "%s", text);
}

const char **cd_key_names(cd_pool *pool, const cd_key *keys) {
    int count = 0;
    while (keys && keys[count].name)
        count++;
    const char **names = CD_NEW(pool, const char *, count + 1);
    for (int i = 0; i < count; i++)
        names[i] = keys[i].name;
    return names;
}

const char **cd_split_names(cd_pool *pool) {
    return memcpy(CD_NEW(pool, const char *, CD_CUTS + 1), cd_cut_names, sizeof cd_cut_names);
}

// ---- Sections and choices.

// Reads `key`, whose value may be absent, into the parent's `resolved`.
static cd_status read_key(cd_job_entry *parent, const cd_key *key, const cd_yaml *node) {
    cd_reading *reading = parent->reading;
    char *job = (char *)reading->job;
    cd_job_entry entry = {
        .reading = reading, .key = key, .name = key->name, .field = job + key->at};
    if (parent->key != &cd_job_keys)
        entry.name = cd_pool_printf(reading->temporary, "%s.%s", parent->name, key->name);
    if (key->given_at)
        *(bool *)(job + key->given_at) = node != NULL;
    if (!node && key->required)
        return CD_REFUSE(parent->node, "%s is missing: %s", entry.name, key->help);
    if (!node && key->fallback)
        CD_TRY(cd_document_parse(reading->temporary, "the default", false, key->fallback,
                                 strlen(key->fallback), &node));
    if (!node && key->kind == &cd_kind_section)
        node = cd_yaml_create(reading->temporary, CD_NODE_NULL, parent->node);
    if (!node)
        return CD_OK;
    entry.node = node;
    cd_status status = key->kind->read(&entry);
    if (entry.resolved)
        json_object_set_new(parent->resolved, key->name, entry.resolved);
    return status;
}

// The dotted name of a key at or under `keys`, or NULL.
static const char *find_key(cd_pool *pool, const cd_key *keys, const char *word) {
    for (const cd_key *key = keys; key && key->name; key++)
        if (strcmp(key->name, word) == 0)
            return word;
    for (const cd_key *key = keys; key && key->name; key++) {
        const char *inner = find_key(pool, key->keys, word);
        if (inner)
            return cd_pool_printf(pool, "%s.%s", key->name, inner);
    }
    return NULL;
}

static cd_status read_section(cd_job_entry *entry) {
    cd_pool *pool = entry->reading->temporary;
    const char **names = cd_key_names(pool, entry->key->keys);
    entry->resolved = json_object();
    for (int i = 0; entry->node->kind == CD_NODE_MAP && i < entry->node->count; i++) {
        const cd_yaml *word = entry->node->keys[i];
        if (cd_word_index(word->text, names) >= 0)
            continue;
        const char *elsewhere = find_key(pool, cd_job_keys.keys, word->text);
        if (!elsewhere)
            break;
        return CD_REFUSE(word, "unknown key '%s' in %s; the nearest is '%s', in another section",
                         word->text, entry->name, elsewhere);
    }
    CD_TRY(cd_check_keys(entry->node, entry->name, names));
    for (const cd_key *key = entry->key->keys; key && key->name; key++)
        CD_TRY(read_key(entry, key, cd_yaml_find(entry->node, key->name)));
    return CD_OK;
}

static cd_status read_choice(cd_job_entry *entry) {
    const char **types = cd_key_names(entry->reading->temporary, entry->key->keys);
    const cd_yaml *options = NULL;
    int *type = entry->field;
    CD_TRY(cd_read_typed(entry->node, entry->name, types, type, &options));
    entry->resolved = json_object();
    return read_key(entry, &entry->key->keys[*type], options);
}

const cd_key_kind cd_kind_section = {read_section, "{}"};
const cd_key_kind cd_kind_optional_section = {read_section, "{}"};
const cd_key_kind cd_kind_choice = {read_choice, "{}"};

// ---- Single values.

static cd_status read_word(cd_job_entry *entry) {
    int *word = entry->field;
    CD_TRY(cd_read_word(entry->node, entry->name, entry->key->words, word));
    entry->resolved = json_string(entry->key->words[*word]);
    return CD_OK;
}

static cd_status read_into(cd_job_entry *entry, double *number) {
    CD_TRY(cd_read_number(entry->node, entry->name, entry->key->range, number));
    entry->resolved = cd_json_number(*number);
    return CD_OK;
}

static cd_status read_number(cd_job_entry *entry) {
    return read_into(entry, entry->field);
}

static cd_status read_integer(cd_job_entry *entry) {
    double number = 0;
    CD_TRY(read_into(entry, &number));
    *(int64_t *)entry->field = (int64_t)number;
    return CD_OK;
}

// An ONNX model is opened only for the keys that depend on its number of spatial axes.
static cd_status find_dims(const cd_job_entry *entry, int *dims) {
    const cd_job *job = entry->reading->job;
    cd_onnx *model = NULL;
    if (job->onnx)
        CD_TRY(cd_onnx_open(job->onnx, &model));
    *dims = model ? cd_onnx_describe(model)->dims : job->network.dims;
    if (model)
        cd_onnx_close(model);
    return CD_OK;
}

static cd_status read_dims(cd_job_entry *entry) {
    double number = 0;
    int dims = 0;
    CD_TRY(read_into(entry, &number));
    *(int *)entry->field = (int)number;
    CD_TRY(find_dims(entry, &dims));
    if (dims != (int)number)
        return CD_REFUSE(entry->node, "%s is %g, but the ONNX model has %d spatial axes",
                         entry->name, number, dims);
    return CD_OK;
}

static cd_status read_boolean(cd_job_entry *entry) {
    CD_TRY(cd_read_boolean(entry->node, entry->name, entry->field));
    entry->resolved = json_boolean(*(bool *)entry->field);
    return CD_OK;
}

static cd_status read_text(cd_job_entry *entry) {
    CD_TRY(cd_read_text(entry->node, entry->name));
    *(const char **)entry->field = cd_job_entry_keep(entry, entry->node->text);
    entry->resolved = cd_json_text(entry->node->text);
    return CD_OK;
}

static cd_status read_bytes(cd_job_entry *entry) {
    CD_TRY(cd_read_bytes(entry->node, entry->name, entry->field));
    entry->resolved = json_integer(*(int64_t *)entry->field);
    return CD_OK;
}

static cd_status read_seconds(cd_job_entry *entry) {
    CD_TRY(cd_read_seconds(entry->node, entry->name, entry->field));
    entry->resolved = cd_json_number(*(double *)entry->field);
    return CD_OK;
}

const cd_key_kind cd_kind_word = {read_word, "{}"};
const cd_key_kind cd_kind_number = {read_number, "{\"type\": \"number\"}"};
const cd_key_kind cd_kind_integer = {read_integer, "{\"type\": \"integer\"}"};
const cd_key_kind cd_kind_dims = {read_dims, "{\"type\": \"integer\"}"};
const cd_key_kind cd_kind_boolean = {read_boolean, "{\"type\": \"boolean\"}"};
const cd_key_kind cd_kind_text = {read_text, "{\"type\": \"string\"}"};
const cd_key_kind cd_kind_bytes = {read_bytes, "{\"type\": [\"string\", \"integer\"]}"};
const cd_key_kind cd_kind_seconds = {read_seconds, "{\"type\": [\"string\", \"number\"]}"};

// ---- Lists.

static cd_status read_names(cd_job_entry *entry) {
    int *count = cd_job_entry_count(entry);
    const cd_yaml *const *items = cd_yaml_items(&entry->node, count);
    const char **names = CD_NEW(entry->reading->pool, const char *, *count);
    *(const char ***)entry->field = names;
    entry->resolved = json_array();
    for (int i = 0; i < *count; i++) {
        CD_TRY(cd_read_text(items[i], entry->name));
        names[i] = cd_job_entry_keep(entry, items[i]->text);
        json_array_append_new(entry->resolved, cd_json_text(names[i]));
    }
    return CD_OK;
}

static cd_status read_numbers(cd_job_entry *entry, int count, double *numbers) {
    CD_TRY(cd_read_each(entry->node, entry->name, entry->key->range, count, numbers));
    entry->resolved = cd_json_numbers(numbers, count);
    return CD_OK;
}

static cd_status read_integers(cd_job_entry *entry, int count, int64_t *integers) {
    double numbers[1 + CD_SPATIAL] = {0};
    CD_TRY(read_numbers(entry, count, numbers));
    for (int i = 0; i < count; i++)
        integers[i] = (int64_t)numbers[i];
    return CD_OK;
}

static cd_status read_pair(cd_job_entry *entry) {
    if (entry->node->kind != CD_NODE_LIST || entry->node->count != 2)
        return CD_REFUSE(entry->node, "%s must be a list of two numbers", entry->name);
    return read_numbers(entry, 2, entry->field);
}

static cd_status read_spatial(cd_job_entry *entry) {
    int dims = 0;
    CD_TRY(find_dims(entry, &dims));
    return read_integers(entry, dims, (int64_t *)entry->field + CD_SPATIAL - dims);
}

static cd_status read_shape(cd_job_entry *entry) {
    int *count = cd_job_entry_count(entry);
    CD_TRY(find_dims(entry, count));
    *count += 1;
    if (entry->node->kind != CD_NODE_LIST || entry->node->count != *count)
        return CD_REFUSE(entry->node, "%s must be a list of the channels and %d spatial sizes",
                         entry->name, *count - 1);
    return read_integers(entry, *count, entry->field);
}

static cd_status read_flips(cd_job_entry *entry) {
    int count = 0, dims = 0;
    CD_TRY(find_dims(entry, &dims));
    int first = CD_SPATIAL - dims;
    const cd_yaml *const *items = cd_yaml_items(&entry->node, &count);
    bool *flip = entry->field;
    for (int i = 0; i < count; i++) {
        int axis = 0;
        CD_TRY(cd_read_word(items[i], entry->name, entry->key->words + first, &axis));
        flip[first + axis] = true;
    }
    entry->resolved = json_array();
    for (int axis = 0; axis < CD_SPATIAL; axis++)
        if (flip[axis])
            json_array_append_new(entry->resolved, json_string(entry->key->words[axis]));
    return CD_OK;
}

// As one word or as a list of letters, in either case.
static cd_status read_axes(cd_job_entry *entry) {
    int count = 0;
    const cd_yaml *const *items = cd_yaml_items(&entry->node, &count);
    char *axes = CD_NEW(entry->reading->pool, char, CD_AXES + 1);
    for (int i = 0; i < count; i++) {
        CD_TRY(cd_read_text(items[i], entry->name));
        for (const char *at = items[i]->text; *at; at++) {
            char letter = (char)(*at | ('a' ^ 'A'));
            if (!strchr("ncdhw", letter) || strchr(axes, letter))
                return CD_REFUSE(items[i],
                                 "%s takes each of n, c, d, h and w once at most: '%.80s'",
                                 entry->name, items[i]->text);
            axes[strlen(axes)] = letter;
        }
    }
    *(const char **)entry->field = count ? axes : NULL;
    entry->resolved = count ? json_string(axes) : NULL;
    return CD_OK;
}

static cd_status read_scaling(cd_job_entry *entry) {
    static const char *const words[] = {"auto", "sample", NULL};
    cd_scaling *scaling = entry->field;
    int word = cd_word_index(entry->node->text, words);
    if (word >= 0) {
        scaling->kind = word == 0 ? CD_SCALING_AUTO : CD_SCALING_SAMPLE;
        entry->resolved = json_string(words[word]);
        return CD_OK;
    }
    cd_yaml_items(&entry->node, &scaling->count);
    scaling->count += scaling->count == 0; // so that an empty list is refused
    double *values = CD_NEW(entry->reading->pool, double, scaling->count);
    scaling->values = values;
    if (read_numbers(entry, scaling->count, values) != CD_OK)
        return CD_FAIL(CD_BAD_INPUT, "%s; it may also be auto, sample, or one number a channel",
                       cd_error_message());
    return CD_OK;
}

#define ONE_OR_LIST(type)                                                                          \
    "{\"type\": [\"" type "\", \"array\"], \"items\": {\"type\": \"" type "\"}}"

const cd_key_kind cd_kind_names = {read_names, ONE_OR_LIST("string")};
const cd_key_kind cd_kind_pair = {read_pair, "{\"type\": \"array\", \"maxItems\": 2}"};
const cd_key_kind cd_kind_spatial = {read_spatial, ONE_OR_LIST("integer")};
const cd_key_kind cd_kind_shape = {read_shape, "{\"type\": \"array\", \"maxItems\": 4}"};
const cd_key_kind cd_kind_flips = {read_flips, ONE_OR_LIST("string")};
const cd_key_kind cd_kind_axes = {read_axes, ONE_OR_LIST("string")};
const cd_key_kind cd_kind_scaling = {
    read_scaling, "{\"anyOf\": [{\"enum\": [\"auto\", \"sample\"]}, " ONE_OR_LIST("number") "]}"};

// ---- Splits.

static cd_status read_pin(cd_job_entry *entry, const cd_yaml *layer, const cd_yaml *factors) {
    cd_reading *reading = entry->reading;
    const char **axes = cd_split_names(reading->temporary);
    const char *name = cd_pool_printf(reading->temporary, "%s.%.200s", entry->name, layer->text);
    CD_TRY(cd_check_keys(factors, name, axes));
    cd_pin **pins = entry->field;
    int *count = cd_job_entry_count(entry);
    cd_pin *pin = CD_PUSH(reading->pool, *pins, *count);
    pin->layer = strcmp(layer->text, "default") == 0 ? NULL : cd_job_entry_keep(entry, layer->text);
    pin->where = cd_yaml_where(reading->pool, layer);
    json_t *resolved = json_object();
    json_object_set_new_nocheck(entry->resolved, layer->text, resolved);
    for (int cut = 0; cut < CD_CUTS; cut++) {
        const cd_yaml *node = cd_yaml_find(factors, axes[cut]);
        double factor = 0;
        if (!node)
            continue;
        CD_TRY(cd_read_number(node, name, entry->key->range, &factor));
        pin->split.factor[cut] = (int)factor;
        json_object_set_new(resolved, axes[cut], cd_json_number(factor));
    }
    return CD_OK;
}

static cd_status read_pins(cd_job_entry *entry) {
    const cd_yaml *map = entry->node;
    entry->resolved = json_object();
    if (map->kind != CD_NODE_MAP && strcmp(map->text, "auto") != 0)
        return CD_REFUSE(map, "%s must be auto, or a map such as {default: {height: 2}}",
                         entry->name);
    for (int i = 0; i < map->count; i++) {
        const cd_yaml *factors = map->items[i];
        if (factors->kind == CD_NODE_TEXT)
            return CD_REFUSE(factors,
                             "%s gives factors by layer, as in {default: {height: 2}}; here "
                             "'%.80s' has only '%.80s'",
                             entry->name, map->keys[i]->text, factors->text);
        if (factors->kind != CD_NODE_NULL)
            CD_TRY(read_pin(entry, map->keys[i], factors));
    }
    return CD_OK;
}

const cd_key_kind cd_kind_pins = {read_pins, "{\"$ref\": \"#/definitions/partition\"}"};
