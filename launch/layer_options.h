// The options of a layer or a loss, read by its type's own table.
#pragma once

#include "launch/values.h"
#include "model/network.h"

// The names in a table of types, and then `extra` if it is not NULL. Ends with NULL.
const char **cd_type_names(cd_pool *pool, const cd_layer_type *const *types, const char *extra);

// The type's options, then `name` and `from`. Ends with NULL.
const char **cd_option_names(cd_pool *pool, const cd_layer_type *type);

cd_range cd_option_range(const cd_option *option);

// For any kind but CD_OPTION_LAYER, whose meaning depends on the layers before.
cd_status cd_option_read(cd_pool *pool, const cd_option *option, const cd_yaml *node,
                         const char *name, int dims, cd_option_value *value);

// The same kinds, as JSON.
json_t *cd_option_json(const cd_option *option, const cd_option_value *value);
