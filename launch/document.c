#include "launch/document.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <yaml.h>

typedef struct {
    cd_pool *pool;
    const char *source, *text;
    size_t bytes;
    bool is_file;
    yaml_parser_t parser;
    yaml_event_t event;   // the latest
    json_t *anchor_index; // from a name to its place in `anchors`
    const cd_yaml **anchors;
    int anchor_count;
    cd_yaml_size total;
} reader;

void cd_yaml_blame(const cd_yaml *node, const char *format, ...) {
    char text[CD_MESSAGE_BYTES] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cd_pool pool = {0};
    cd_error_set("%s: %s", cd_yaml_where(&pool, node), text);
    cd_pool_free(&pool);
}

const char *cd_yaml_where(cd_pool *pool, const cd_yaml *node) {
    if (node->line == 0)
        return cd_pool_printf(pool, "%s", node->source);
    return cd_pool_printf(pool, "%s:%d", node->source, node->line);
}

cd_yaml *cd_yaml_create(cd_pool *pool, cd_yaml_kind kind, const cd_yaml *place) {
    cd_yaml *node = CD_NEW(pool, cd_yaml, 1);
    *node = (cd_yaml){
        .kind = kind, .source = place->source, .line = place->line, .text = "", .size.values = 1};
    return node;
}

const cd_yaml *cd_yaml_find(const cd_yaml *map, const char *key) {
    for (int i = 0; map && map->kind == CD_NODE_MAP && i < map->count; i++)
        if (strcmp(map->keys[i]->text, key) == 0)
            return map->items[i]->kind == CD_NODE_NULL ? NULL : map->items[i];
    return NULL;
}

cd_status cd_yaml_count(cd_yaml_size *total, const cd_yaml *node) {
    total->values += node->size.values;
    total->bytes += node->size.bytes;
    if (total->values > CD_DOCUMENT_MOST_VALUES || total->bytes > CD_DOCUMENT_MOST_EXPANDED_BYTES)
        return CD_REFUSE(node,
                         "with aliases and repeats written out, the job is past the limit of %d "
                         "values or %d MiB",
                         CD_DOCUMENT_MOST_VALUES, CD_DOCUMENT_MOST_EXPANDED_BYTES >> 20);
    return CD_OK;
}

static cd_yaml place_at(const reader *r, size_t line_index) {
    return (cd_yaml){.source = r->source, .line = r->is_file ? (int)line_index + 1 : 0};
}

// libyaml says which rule was broken; these say what is usually behind it.
static const char *syntax_advice(const yaml_parser_t *parser) {
    int next = parser->buffer.pointer < parser->buffer.last ? *parser->buffer.pointer : 0;
    if (next == '\t')
        return "; indent with spaces, not tabs";
    if (next == '`')
        return "; take out Markdown's backticks";
    if (parser->context && strstr(parser->context, "alias"))
        return "; put quotes around a pattern that starts with *";
    if (strstr(parser->problem, "escape") || strstr(parser->problem, "hexdecimal"))
        return "; put single quotes around text with backslashes";
    return "";
}

static cd_status refuse_syntax(const reader *r) {
    const yaml_parser_t *parser = &r->parser;
    CD_REQUIRE(parser->problem); // it is NULL only where memory ran out
    if (parser->error == YAML_READER_ERROR) {
        size_t line_index = 0;
        for (size_t i = 0; i < parser->problem_offset && i < r->bytes; i++)
            line_index += r->text[i] == '\n';
        cd_yaml place = place_at(r, line_index);
        return CD_REFUSE(&place, "not YAML text in UTF-8: %s", parser->problem);
    }
    cd_yaml place = place_at(r, parser->problem_mark.line);
    const char *context = "";
    if (r->is_file && parser->context)
        context = cd_pool_printf(r->pool, " %s from line %zu", parser->context,
                                 parser->context_mark.line + 1);
    return CD_REFUSE(&place, "not valid YAML: %s%s%s", parser->problem, context,
                     syntax_advice(parser));
}

static cd_status advance(reader *r) {
    yaml_event_delete(&r->event);
    return yaml_parser_parse(&r->parser, &r->event) ? CD_OK : refuse_syntax(r);
}

static cd_status read_node(reader *r, int depth, const cd_yaml **result);

static cd_status read_child(reader *r, int depth, cd_yaml *parent, const cd_yaml **child) {
    CD_TRY(read_node(r, depth + 1, child));
    parent->size.values += (*child)->size.values;
    parent->size.bytes += (*child)->size.bytes;
    if (parent->nesting <= (*child)->nesting)
        parent->nesting = (*child)->nesting + 1;
    return advance(r);
}

static cd_status read_list(reader *r, int depth, cd_yaml *list) {
    CD_TRY(advance(r));
    while (r->event.type != YAML_SEQUENCE_END_EVENT) {
        const cd_yaml *item = NULL;
        CD_TRY(read_child(r, depth, list, &item));
        *CD_PUSH(r->pool, list->items, list->count) = item;
    }
    return CD_OK;
}

static void add_pair(reader *r, cd_yaml *map, json_t *lines, const cd_yaml *key,
                     const cd_yaml *value) {
    json_object_set_new_nocheck(lines, key->text, json_integer(key->line));
    map->keys = cd_pool_grow(r->pool, map->keys, (size_t)map->count, sizeof *map->keys);
    map->keys[map->count] = key;
    *CD_PUSH(r->pool, map->items, map->count) = value;
}

// A map's own keys win over merged ones, and earlier maps over later.
static cd_status merge(reader *r, cd_yaml *map, json_t *lines, const cd_yaml *from) {
    bool several = from->kind == CD_NODE_LIST;
    for (int i = 0; i < (several ? from->count : 1); i++) {
        const cd_yaml *other = several ? from->items[i] : from;
        if (other->kind != CD_NODE_MAP)
            return CD_REFUSE(map, "<< merges a map or a list of maps, and nothing else");
        for (int k = 0; k < other->count; k++)
            if (!json_object_get(lines, other->keys[k]->text))
                add_pair(r, map, lines, other->keys[k], other->items[k]);
    }
    return CD_OK;
}

static cd_status read_pairs(reader *r, int depth, cd_yaml *map, json_t *lines) {
    const cd_yaml *merged = NULL;
    CD_TRY(advance(r));
    while (r->event.type != YAML_MAPPING_END_EVENT) {
        const cd_yaml *key = NULL, *value = NULL;
        CD_TRY(read_child(r, depth, map, &key));
        if (key->kind == CD_NODE_LIST || key->kind == CD_NODE_MAP)
            return CD_REFUSE(key, "a key must be a word, not a list or a map");
        const json_t *first = json_object_get(lines, key->text);
        if (first && !r->is_file)
            return CD_REFUSE(key, "the key '%.80s' is repeated", key->text);
        if (first)
            return CD_REFUSE(key, "the key '%.80s' is repeated; it is first on line %d", key->text,
                             (int)json_integer_value(first));
        CD_TRY(read_child(r, depth, map, &value));
        if (strcmp(key->text, "<<") == 0) {
            json_object_set_new(lines, "<<", json_integer(key->line));
            merged = value;
        } else {
            add_pair(r, map, lines, key, value);
        }
    }
    return merged ? merge(r, map, lines, merged) : CD_OK;
}

static cd_status read_map(reader *r, int depth, cd_yaml *map) {
    json_t *lines = json_object(); // of the keys so far
    cd_status status = read_pairs(r, depth, map, lines);
    json_decref(lines);
    return status;
}

static cd_status read_scalar(reader *r, cd_yaml *node) {
    static const char *const nulls[] = {"", "~", "null", "Null", "NULL"};
    const char *text = (const char *)r->event.data.scalar.value;
    if (strlen(text) != r->event.data.scalar.length)
        return CD_REFUSE(node, "text may not hold a zero byte");
    node->text = cd_pool_printf(r->pool, "%s", text);
    node->size.bytes = (int64_t)r->event.data.scalar.length;
    for (int i = 0; r->event.data.scalar.plain_implicit && i < CD_COUNT(nulls); i++)
        if (strcmp(text, nulls[i]) == 0)
            node->kind = CD_NODE_NULL;
    return CD_OK;
}

static cd_status read_alias(reader *r, const cd_yaml *place, const cd_yaml **result) {
    const char *name = (const char *)r->event.data.alias.anchor;
    const json_t *index = json_object_get(r->anchor_index, name);
    if (!index)
        return CD_REFUSE(place, "*%.80s has no anchor &%.80s that ends before it", name, name);
    *result = r->anchors[json_integer_value(index)];
    return CD_OK;
}

// Starts at the node's first event, and ends at its last.
static cd_status read_node(reader *r, int depth, const cd_yaml **result) {
    const yaml_event_t *event = &r->event;
    cd_yaml place = place_at(r, event->start_mark.line);
    const yaml_char_t *anchor = NULL, *tag = NULL;
    cd_yaml *node = NULL;
    if (event->type == YAML_ALIAS_EVENT) {
        CD_TRY(read_alias(r, &place, result));
    } else if (event->type == YAML_SCALAR_EVENT) {
        anchor = event->data.scalar.anchor, tag = event->data.scalar.tag;
        *result = node = cd_yaml_create(r->pool, CD_NODE_TEXT, &place);
        CD_TRY(read_scalar(r, node));
    } else if (event->type == YAML_SEQUENCE_START_EVENT) {
        anchor = event->data.sequence_start.anchor, tag = event->data.sequence_start.tag;
        *result = node = cd_yaml_create(r->pool, CD_NODE_LIST, &place);
    } else {
        anchor = event->data.mapping_start.anchor, tag = event->data.mapping_start.tag;
        *result = node = cd_yaml_create(r->pool, CD_NODE_MAP, &place);
    }
    if (tag && tag[0] == '!' && tag[1])
        return CD_REFUSE(&place, "tags such as %.80s are not read", (const char *)tag);
    if (depth + (*result)->nesting > CD_DOCUMENT_MOST_NESTING)
        return CD_REFUSE(&place, "lists and maps nest past the limit of %d levels",
                         CD_DOCUMENT_MOST_NESTING);
    place.size = (*result)->size;
    CD_TRY(cd_yaml_count(&r->total, &place));

    const char *name = anchor ? cd_pool_printf(r->pool, "%s", (const char *)anchor) : NULL;
    if (node && node->kind == CD_NODE_LIST)
        CD_TRY(read_list(r, depth, node));
    if (node && node->kind == CD_NODE_MAP)
        CD_TRY(read_map(r, depth, node));
    if (name) {
        json_object_set_new_nocheck(r->anchor_index, name, json_integer(r->anchor_count));
        *CD_PUSH(r->pool, r->anchors, r->anchor_count) = node;
    }
    return CD_OK;
}

// Empty documents, which a stray --- makes, are passed over.
static cd_status read_stream(reader *r, const cd_yaml **root) {
    cd_yaml place = place_at(r, 0);
    *root = cd_yaml_create(r->pool, CD_NODE_NULL, &place);
    do {
        CD_TRY(advance(r));
        if (r->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        const cd_yaml *document = NULL;
        CD_TRY(advance(r));
        CD_TRY(read_node(r, 0, &document));
        if (document->kind != CD_NODE_NULL && (*root)->kind != CD_NODE_NULL)
            return CD_REFUSE(document, "a second YAML document starts here; a job is one");
        if (document->kind != CD_NODE_NULL)
            *root = document;
    } while (r->event.type != YAML_STREAM_END_EVENT);
    return CD_OK;
}

cd_status cd_document_parse(cd_pool *pool, const char *source, bool is_file, const char *text,
                            size_t bytes, const cd_yaml **root) {
    if (bytes > CD_DOCUMENT_MOST_BYTES)
        return CD_FAIL(CD_BAD_INPUT, "%s: a job file is YAML text of at most %d MiB", source,
                       CD_DOCUMENT_MOST_BYTES >> 20);
    reader r = {.pool = pool,
                .source = source,
                .text = text,
                .bytes = bytes,
                .is_file = is_file,
                .anchor_index = json_object()};
    CD_REQUIRE(yaml_parser_initialize(&r.parser));
    yaml_parser_set_input_string(&r.parser, (const unsigned char *)(bytes ? text : ""), bytes);
    cd_status status = read_stream(&r, root);
    yaml_event_delete(&r.event);
    yaml_parser_delete(&r.parser);
    json_decref(r.anchor_index);
    return status;
}
