// What the nodes of a job file mean as numbers, words, sizes and times. `name` is the key, for
// messages.
#pragma once

#include <jansson.h>

#include "launch/document.h"

typedef struct {
    double least, most; // may be infinite, though a value may not
    bool above, below;  // the bounds themselves are left out
    bool integer;
} cd_range;

cd_status cd_read_number(const cd_yaml *node, const char *name, const cd_range *range,
                         double *number);
cd_status cd_read_boolean(const cd_yaml *node, const char *name, bool *boolean);
cd_status cd_read_text(const cd_yaml *node, const char *name); // then node->text is not empty
cd_status cd_read_bytes(const cd_yaml *node, const char *name, int64_t *bytes);
cd_status cd_read_seconds(const cd_yaml *node, const char *name, double *seconds);

// `words` ends with NULL, here and below.
cd_status cd_read_word(const cd_yaml *node, const char *name, const char *const *words, int *word);

// A list's items; any other node is taken as a list of one.
const cd_yaml *const *cd_yaml_items(const cd_yaml *const *node, int *count);

// One number for all of `count` places, or a list with one for each.
cd_status cd_read_each(const cd_yaml *node, const char *name, const cd_range *range, int count,
                       double *numbers);

// `type` alone, or `type: {options}`. `options` is NULL or a map.
cd_status cd_read_typed(const cd_yaml *node, const char *name, const char *const *types, int *type,
                        const cd_yaml **options);

// Refuses a node that is not a map, or has a key not among `words`. NULL and null are empty maps.
cd_status cd_check_keys(const cd_yaml *map, const char *name, const char *const *words);

int cd_word_index(const char *word, const char *const *words); // or -1
const char *cd_nearest_word(const char *word, const char *const *words);

// 1 and 1.0 give the same value.
json_t *cd_json_number(double number);
json_t *cd_json_numbers(const double *numbers, int count);

// Bytes that are not UTF-8, as a path may hold, become question marks.
json_t *cd_json_text(const char *text);
