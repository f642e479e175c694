#include "launch/job_schema.h"

#include <math.h>

#include "launch/job_keys.h"
#include "launch/layer_options.h"

static json_t *load(const char *text) {
    json_t *schema = json_loads(text, 0, NULL);
    CD_REQUIRE(schema);
    return schema;
}

static json_t *describe(json_t *schema, const char *help) {
    json_object_set_new(schema, "description", json_string(help));
    return schema;
}

static json_t *word_list(const char *const *words) {
    json_t *list = json_array();
    for (; *words; words++)
        json_array_append_new(list, json_string(*words));
    return list;
}

// A schema's bounds hold for numbers only, so they suit any kind.
static json_t *bound(json_t *schema, const cd_range *range) {
    if (isfinite(range->least))
        json_object_set_new(schema, range->above ? "exclusiveMinimum" : "minimum",
                            cd_json_number(range->least));
    if (isfinite(range->most))
        json_object_set_new(schema, range->below ? "exclusiveMaximum" : "maximum",
                            cd_json_number(range->most));
    return schema;
}

static json_t *empty_map(void) {
    return load("{\"type\": [\"object\", \"null\"], \"properties\": {}, \"required\": [],"
                " \"additionalProperties\": false}");
}

static void add_key(json_t *map, const char *name, bool required, json_t *schema) {
    json_object_set_new(json_object_get(map, "properties"), name, schema);
    if (required)
        json_array_append_new(json_object_get(map, "required"), json_string(name));
}

// A key of `map` alone, where it needs no options, or a map with just that key.
static json_t *one_type_of(json_t *map) {
    json_t *alone = json_array(), *options = NULL;
    const char *name = NULL;
    json_object_foreach(json_object_get(map, "properties"), name, options) {
        if (json_array_size(json_object_get(options, "required")) == 0)
            json_array_append_new(alone, json_string(name));
    }
    json_object_set_new(map, "maxProperties", json_integer(1));
    return json_pack("{s[{so}o]}", "anyOf", "enum", alone, map);
}

static json_t *key_schema(const cd_key *key) {
    bool choice = key->kind == &cd_kind_choice;
    bool has_keys = choice || key->keys || key->kind == &cd_kind_section;
    json_t *schema = has_keys ? empty_map() : load(key->kind->schema);
    for (const cd_key *inner = key->keys; inner && inner->name; inner++)
        add_key(schema, inner->name, inner->required, key_schema(inner));
    if (choice)
        schema = one_type_of(schema);
    if (key->range)
        bound(schema, key->range);
    if (key->kind == &cd_kind_word)
        json_object_set_new(schema, "enum", word_list(key->words));
    if (key->fallback) {
        json_t *value = json_loads(key->fallback, JSON_DECODE_ANY, NULL);
        json_object_set_new(schema, "default", value ? value : json_string(key->fallback));
    }
    return describe(schema, key->help);
}

static json_t *option_schema(const cd_option *option) {
    if (option->kind == CD_OPTION_WORD)
        return json_pack("{so}", "enum", word_list(option->words));
    if (option->kind == CD_OPTION_LAYER || option->kind == CD_OPTION_BOOLEAN)
        return json_pack("{ss}", "type", option->kind == CD_OPTION_LAYER ? "string" : "boolean");
    cd_range range = cd_option_range(option);
    json_t *one = bound(json_pack("{ss}", "type", range.integer ? "integer" : "number"), &range);
    if (option->kind == CD_OPTION_INTEGER || option->kind == CD_OPTION_NUMBER)
        return one;
    json_t *forms = json_pack("[O{ssso}]", one, "type", "array", "items", one);
    if (option->words)
        json_array_append_new(forms, json_pack("{so}", "enum", word_list(option->words)));
    return json_pack("{so}", "anyOf", forms);
}

static json_t *layer_map(const char *help) {
    json_t *map = describe(empty_map(), help);
    add_key(map, "name", false, describe(load(cd_kind_text.schema), "else the type and a number"));
    add_key(map, "from", false,
            describe(load(cd_kind_names.schema), "the inputs; else the layer before"));
    return map;
}

static json_t *types_map(const cd_layer_type *const *types) {
    json_t *all = empty_map();
    for (; *types; types++) {
        json_t *map = layer_map((*types)->help);
        for (const cd_option *option = (*types)->options; option && option->name; option++)
            add_key(map, option->name, option->required,
                    describe(option_schema(option), option->help));
        add_key(all, (*types)->name, false, map);
    }
    return all;
}

static json_t *layers_schema(void) {
    json_t *types = types_map(cd_layer_types);
    json_t *repeat = layer_map("a list of layers, a number of times");
    add_key(repeat, "times", false, load(cd_kind_integer.schema));
    add_key(repeat, "layers", true, load(cd_kind_layers.schema));
    add_key(types, "repeat", false, repeat);
    return json_pack("{sssiso}", "type", "array", "minItems", 1, "items", one_type_of(types));
}

static json_t *losses_schema(void) {
    json_t *one = one_type_of(types_map(cd_loss_types));
    return json_pack("{s[O{ssso}]}", "anyOf", one, "type", "array", "items", one);
}

static json_t *partition_schema(void) {
    json_t *split = empty_map();
    for (int cut = 0; cut < CD_CUTS; cut++)
        add_key(split, cd_cut_names[cut], false, load("{\"type\": \"integer\", \"minimum\": 1}"));
    return json_pack("{s[{ss}{sss{sO}so}]}", "anyOf", "const", "auto", "type", "object",
                     "properties", "default", split, "additionalProperties", split);
}

json_t *cd_job_schema(void) {
    json_t *schema = json_pack("{ss}", "$schema", "http://json-schema.org/draft-07/schema#");
    json_object_update_new(schema, key_schema(&cd_job_keys));
    json_object_set_new(schema, "patternProperties", load("{\"^x-\": {}}"));
    json_object_set_new(schema, "definitions",
                        json_pack("{sososo}", "layers", layers_schema(), "losses", losses_schema(),
                                  "partition", partition_schema()));
    return schema;
}
