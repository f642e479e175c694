#include "launch/layer_options.h"

#include <ctype.h>
#include <math.h>

const char **cd_type_names(cd_pool *pool, const cd_layer_type *const *types, const char *extra) {
    const char **names = NULL;
    int count = 0;
    for (; *types; types++)
        *CD_PUSH(pool, names, count) = (*types)->name;
    *CD_PUSH(pool, names, count) = extra;
    *CD_PUSH(pool, names, count) = NULL;
    return names;
}

const char **cd_option_names(cd_pool *pool, const cd_layer_type *type) {
    const char **names = NULL;
    int count = 0;
    for (const cd_option *option = type->options; option && option->name; option++)
        *CD_PUSH(pool, names, count) = option->name;
    *CD_PUSH(pool, names, count) = "name";
    *CD_PUSH(pool, names, count) = "from";
    *CD_PUSH(pool, names, count) = NULL;
    return names;
}

cd_range cd_option_range(const cd_option *option) {
    bool bounded = option->least != 0 || option->most != 0;
    cd_range range = {
        .least = bounded ? option->least : -INFINITY,
        .most = bounded ? option->most : INFINITY,
        .integer = option->kind == CD_OPTION_INTEGER || option->kind == CD_OPTION_SPATIAL,
    };
    if (range.integer) {
        range.least = fmax(range.least, INT32_MIN);
        range.most = fmin(range.most, INT32_MAX);
    }
    return range;
}

cd_status cd_option_read(cd_pool *pool, const cd_option *option, const cd_yaml *node,
                         const char *name, int dims, cd_option_value *value) {
    value->given = true;
    if (option->kind == CD_OPTION_WORD || (option->words && isalpha((unsigned char)*node->text)))
        return cd_read_word(node, name, option->words, &value->word);

    value->word = -1;
    value->count = option->kind == CD_OPTION_SPATIAL || option->kind == CD_OPTION_SCALES ? dims : 1;
    if (option->kind == CD_OPTION_NUMBERS)
        cd_yaml_items(&node, &value->count);
    double *numbers = CD_NEW(pool, double, value->count);
    value->numbers = numbers;
    cd_range range = cd_option_range(option);
    if (option->kind == CD_OPTION_INTEGER || option->kind == CD_OPTION_NUMBER)
        return cd_read_number(node, name, &range, numbers);
    if (option->kind != CD_OPTION_BOOLEAN)
        return cd_read_each(node, name, &range, value->count, numbers);
    bool boolean = false;
    CD_TRY(cd_read_boolean(node, name, &boolean));
    *numbers = boolean;
    return CD_OK;
}

json_t *cd_option_json(const cd_option *option, const cd_option_value *value) {
    if (option->words && value->word >= 0)
        return json_string(option->words[value->word]);
    if (option->kind == CD_OPTION_BOOLEAN)
        return json_boolean(value->numbers[0] != 0);
    if (option->kind == CD_OPTION_INTEGER || option->kind == CD_OPTION_NUMBER)
        return cd_json_number(value->numbers[0]);
    return cd_json_numbers(value->numbers, value->count);
}
