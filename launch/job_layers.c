// The lists of layers and losses: names, `from`, and `repeat` written out.
#include <ctype.h>
#include <string.h>

#include "base/units.h"
#include "launch/job_keys.h"
#include "launch/layer_options.h"

enum { MOST_LAYERS = 10000, MOST_NAME_BYTES = 200 };

// The whole list, or one repetition.
typedef struct scope {
    const struct scope *outer;
    const char *prefix; // of its names: "" or "stage.0."
    int input, last;    // layers
    int *type_counts;   // for default names
} scope;

typedef struct {
    cd_job_entry *entry;
    cd_pool *pool, *temporary;
    cd_network *network;
    json_t *index;
    const cd_layer_type *const *types;
    const char **type_names;
    int type_count; // and the index of `repeat`, among layers
    cd_yaml_size size;
} builder;

// One item of a list.
typedef struct {
    const cd_yaml *node, *options;
    int type;
    const char *name;
} item;

static cd_status refuse_name(builder *b, const scope *s, const cd_yaml *node) {
    const char **names = NULL;
    int count = 0;
    *CD_PUSH(b->temporary, names, count) = "input";
    size_t skipped = strlen(s->prefix);
    for (void *at = json_object_iter(b->index); at; at = json_object_iter_next(b->index, at)) {
        const char *name = json_object_iter_key(at);
        *CD_PUSH(b->temporary, names, count) =
            strncmp(name, s->prefix, skipped) == 0 ? name + skipped : name;
    }
    *CD_PUSH(b->temporary, names, count) = NULL;
    return CD_REFUSE(node, "no earlier layer is named '%.80s'; the nearest is '%s'", node->text,
                     cd_nearest_word(node->text, names));
}

// Looks in the innermost repetition first.
static cd_status find_layer(builder *b, const scope *s, const cd_yaml *node, int *layer) {
    CD_TRY(cd_read_text(node, "a reference to a layer"));
    *layer = s->input;
    if (strcmp(node->text, "input") == 0)
        return CD_OK;
    for (const scope *in = s; in; in = in->outer) {
        char name[2 * MOST_NAME_BYTES + 32];
        snprintf(name, sizeof name, "%s%.*s", in->prefix, MOST_NAME_BYTES + 1, node->text);
        const json_t *found = json_object_get(b->index, name);
        if (found) {
            *layer = (int)json_integer_value(found);
            return CD_OK;
        }
    }
    return refuse_name(b, s, node);
}

static cd_status read_item(builder *b, scope *s, const cd_yaml *node, item *it) {
    const char *what = b->types == cd_loss_types ? "a loss" : "a layer";
    *it = (item){.node = node};
    CD_TRY(cd_read_typed(node, what, b->type_names, &it->type, &it->options));
    int place = ++s->type_counts[it->type];
    const cd_yaml *name = cd_yaml_find(it->options, "name");
    if (name) {
        CD_TRY(cd_read_text(name, "name"));
        it->name = cd_pool_printf(b->pool, "%s%s", s->prefix, name->text);
        if (strcmp(name->text, "input") == 0 || strcmp(it->name, "default") == 0)
            return CD_REFUSE(name, "%s may not be named '%s'", what, name->text);
    } else {
        it->name = cd_pool_printf(b->pool, "%s%s%d", s->prefix, b->type_names[it->type], place);
    }
    for (const char *at = it->name; *at; at++)
        if (iscntrl((unsigned char)*at) || at - it->name == MOST_NAME_BYTES)
            return CD_REFUSE(node, "a name is one line of at most %d bytes", MOST_NAME_BYTES);
    return CD_OK;
}

static cd_status claim_name(builder *b, const item *it, int layer) {
    if (json_object_get(b->index, it->name))
        return CD_REFUSE(it->node, "two layers are named '%s'", it->name);
    json_object_set_new_nocheck(b->index, it->name, json_integer(layer));
    return CD_OK;
}

static cd_status read_inputs(builder *b, const scope *s, const item *it, cd_layer *layer) {
    const cd_layer_type *type = layer->type;
    const cd_yaml *from = cd_yaml_find(it->options, "from");
    const cd_yaml *const *names = from ? cd_yaml_items(&from, &layer->input_count) : NULL;
    if (!from)
        layer->input_count = 1;
    if (layer->input_count < type->least_inputs)
        return CD_REFUSE(it->node, "%s takes at least %s; list them all in from: [a, b]", it->name,
                         cd_count_text(type->least_inputs, "input").text);
    if (layer->input_count > type->most_inputs)
        return CD_REFUSE(it->node, "%s takes at most %s, but from lists %d", it->name,
                         cd_count_text(type->most_inputs, "input").text, layer->input_count);
    int *inputs = CD_NEW(b->pool, int, layer->input_count);
    layer->inputs = inputs;
    for (int i = 0; i < layer->input_count; i++) {
        inputs[i] = s->last;
        if (from)
            CD_TRY(find_layer(b, s, names[i], &inputs[i]));
    }
    return CD_OK;
}

static json_t *layer_name(const builder *b, int layer) {
    return json_string(layer == CD_NETWORK_INPUT ? "input" : b->network->layers[layer].name);
}

// Only what is given is resolved: some options mean more by being there than their default does.
static cd_status read_options(builder *b, const scope *s, const item *it, cd_layer *layer,
                              json_t *resolved) {
    cd_pool names = {0};
    cd_status status = cd_check_keys(it->options, it->name, cd_option_names(&names, layer->type));
    cd_pool_free(&names);
    CD_TRY(status);
    for (int i = 0; layer->type->options && layer->type->options[i].name; i++) {
        const cd_option *option = &layer->type->options[i];
        const cd_yaml *node = cd_yaml_find(it->options, option->name);
        cd_option_value *value = &layer->options[i];
        char name[2 * MOST_NAME_BYTES];
        snprintf(name, sizeof name, "%s of %s", option->name, it->name);
        if (!node && option->required)
            return CD_REFUSE(it->node, "%s is missing: %s", name, option->help);
        if (node && option->kind == CD_OPTION_LAYER) {
            value->given = true;
            CD_TRY(find_layer(b, s, node, &value->layer));
            json_object_set_new(resolved, option->name, layer_name(b, value->layer));
        } else if (node) {
            CD_TRY(cd_option_read(b->pool, option, node, name, b->network->dims, value));
            json_object_set_new(resolved, option->name, cd_option_json(option, value));
        }
    }
    return CD_OK;
}

static cd_status read_layer(builder *b, const scope *s, const item *it, cd_layer *layer) {
    CD_TRY(cd_yaml_count(&b->size, it->node));
    *layer = cd_layer_create(b->pool, b->types[it->type], b->network->dims);
    layer->name = it->name;
    layer->where = cd_yaml_where(b->pool, it->node);
    json_t *resolved = json_pack("{so}", "name", cd_json_text(it->name));
    json_array_append_new(b->entry->resolved, json_pack("{so}", layer->type->name, resolved));
    CD_TRY(read_options(b, s, it, layer, resolved));
    if (b->network->layer_count == 0 && b->types == cd_loss_types) {
        if (cd_yaml_find(it->options, "from"))
            return CD_REFUSE(it->node, "with model.onnx a loss has no from; set model.output");
        return CD_OK;
    }
    CD_TRY(read_inputs(b, s, it, layer));
    json_t *from = json_array();
    for (int i = 0; i < layer->input_count; i++)
        json_array_append_new(from, layer_name(b, layer->inputs[i]));
    json_object_set_new(resolved, "from", from);
    return CD_OK;
}

static scope open_scope(builder *b, const scope *outer, const char *prefix, int input) {
    return (scope){.outer = outer,
                   .prefix = prefix,
                   .input = input,
                   .last = input,
                   .type_counts = CD_NEW(b->temporary, int, b->type_count + 1)};
}

static cd_status read_list(builder *b, scope *s, const cd_yaml *list);

static cd_status read_repeat(builder *b, scope *s, const item *it) {
    static const char *const keys[] = {"times", "layers", "name", "from", NULL};
    static const cd_range counts = {.least = 1, .most = MOST_LAYERS, .integer = true};
    CD_TRY(cd_check_keys(it->options, it->name, keys));
    const cd_yaml *layers = cd_yaml_find(it->options, "layers");
    const cd_yaml *times = cd_yaml_find(it->options, "times");
    const cd_yaml *from = cd_yaml_find(it->options, "from");
    if (!layers)
        return CD_REFUSE(it->node, "layers of %s is missing: the list to repeat", it->name);
    double count = 1;
    if (times)
        CD_TRY(cd_read_number(times, "times", &counts, &count));
    if (from && from->kind == CD_NODE_LIST && from->count == 1)
        from = from->items[0];
    if (from)
        CD_TRY(find_layer(b, s, from, &s->last));
    for (int i = 0; i < (int)count; i++) {
        scope inner =
            open_scope(b, s, cd_pool_printf(b->temporary, "%s.%d.", it->name, i), s->last);
        CD_TRY(read_list(b, &inner, layers));
        s->last = inner.last;
    }
    return CD_OK;
}

static cd_status read_list(builder *b, scope *s, const cd_yaml *list) {
    cd_network *network = b->network;
    if (list->kind != CD_NODE_LIST || list->count == 0)
        return CD_REFUSE(list, "layers must be a list of one or more, each after a dash");
    for (int i = 0; i < list->count; i++) {
        item it = {0};
        CD_TRY(read_item(b, s, list->items[i], &it));
        if (it.type == b->type_count) {
            CD_TRY(read_repeat(b, s, &it));
        } else if (network->layer_count == MOST_LAYERS) {
            return CD_REFUSE(it.node, "the network is past the limit of %d layers", MOST_LAYERS);
        } else {
            cd_layer layer = {0};
            CD_TRY(read_layer(b, s, &it, &layer));
            s->last = network->layer_count;
            *CD_PUSH(b->pool, network->layers, network->layer_count) = layer;
        }
        CD_TRY(claim_name(b, &it, s->last));
    }
    return CD_OK;
}

static builder start(cd_job_entry *entry, const cd_layer_type *const *types, const char *extra) {
    cd_reading *reading = entry->reading;
    builder b = {.entry = entry,
                 .pool = reading->pool,
                 .temporary = reading->temporary,
                 .network = entry->field,
                 .index = reading->layer_index,
                 .types = types,
                 .type_names = cd_type_names(reading->temporary, types, extra)};
    while (types[b.type_count])
        b.type_count++;
    entry->resolved = json_array();
    return b;
}

static cd_status read_layers(cd_job_entry *entry) {
    builder b = start(entry, cd_layer_types, "repeat");
    scope s = open_scope(&b, NULL, "", CD_NETWORK_INPUT);
    CD_TRY(read_list(&b, &s, entry->node));
    b.network->output = s.last;
    const cd_yaml *output = cd_yaml_find(cd_yaml_find(entry->reading->root, "model"), "output");
    if (output)
        CD_TRY(find_layer(&b, &s, output, &b.network->output));
    if (output && b.network->output == CD_NETWORK_INPUT)
        return CD_REFUSE(output, "model.output must be a layer, not the input");
    return CD_OK;
}

static cd_status read_losses(cd_job_entry *entry) {
    builder b = start(entry, cd_loss_types, NULL);
    cd_network *network = b.network;
    scope s = open_scope(&b, NULL, "", CD_NETWORK_INPUT);
    s.last = network->output;
    const cd_yaml *const *nodes = cd_yaml_items(&entry->node, &network->loss_count);
    if (network->loss_count > MOST_LAYERS)
        return CD_REFUSE(entry->node, "loss is past the limit of %d items", MOST_LAYERS);
    network->losses = CD_NEW(b.pool, cd_layer, network->loss_count);
    for (int i = 0; i < network->loss_count; i++) {
        item it = {0};
        CD_TRY(read_item(&b, &s, nodes[i], &it));
        CD_TRY(read_layer(&b, &s, &it, &network->losses[i]));
    }
    return CD_OK;
}

const cd_key_kind cd_kind_layers = {read_layers, "{\"$ref\": \"#/definitions/layers\"}"};
const cd_key_kind cd_kind_losses = {read_losses, "{\"$ref\": \"#/definitions/losses\"}"};
