// YAML as a tree that remembers where each value was written. Aliases and merge keys are resolved;
// what a scalar means is left to the key that takes it.
#pragma once

#include <stdbool.h>

#include "base/pool.h"

// What a document may hold. All but the first count aliases as if they were written out.
enum {
    CD_DOCUMENT_MOST_BYTES = 1 << 20,
    CD_DOCUMENT_MOST_EXPANDED_BYTES = 8 << 20,
    CD_DOCUMENT_MOST_VALUES = 200000,
    CD_DOCUMENT_MOST_NESTING = 64,
};

typedef enum { CD_NODE_NULL, CD_NODE_TEXT, CD_NODE_LIST, CD_NODE_MAP } cd_yaml_kind;

typedef struct {
    int64_t values, bytes;
} cd_yaml_size;

// Aliases share nodes, so a finished node is never changed.
typedef struct cd_yaml cd_yaml;
struct cd_yaml {
    cd_yaml_kind kind;
    int line;           // from 1; 0 for what came from the command line
    const char *source; // the file, or the argument
    const char *text;   // "" unless this is a scalar
    int count, nesting;
    const cd_yaml **items;
    const cd_yaml **keys; // of a map; all are scalars, and differ
    cd_yaml_size size;
};

// `source` outlives the tree. An empty text gives a null.
cd_status cd_document_parse(cd_pool *pool, const char *source, bool is_file, const char *text,
                            size_t bytes, const cd_yaml **root);

// Adds a node's size to a total, and refuses a total past the limits.
cd_status cd_yaml_count(cd_yaml_size *total, const cd_yaml *node);

// A node with no content, said to be written where `place` is.
cd_yaml *cd_yaml_create(cd_pool *pool, cd_yaml_kind kind, const cd_yaml *place);

// The value of a key; NULL if it is absent or null, or if `map` is NULL or no map.
const cd_yaml *cd_yaml_find(const cd_yaml *map, const char *key);

// Sets the message, with the node's file and line before it.
void cd_yaml_blame(const cd_yaml *node, const char *format, ...) CD_PRINTF(2);
#define CD_REFUSE(node, ...) (cd_yaml_blame(node, __VA_ARGS__), CD_BAD_INPUT)

// "train.yaml:7", or the argument.
const char *cd_yaml_where(cd_pool *pool, const cd_yaml *node);
