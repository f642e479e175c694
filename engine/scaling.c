#include "engine/scaling.h"

#include <stddef.h>

static const struct {
    const char *name;
    size_t offset;
    bool divides;
} settings[] = {
    {"mean", offsetof(cd_data, mean), false},
    {"std", offsetof(cd_data, std), true},
    {"target_mean", offsetof(cd_data, target_mean), false},
    {"target_std", offsetof(cd_data, target_std), true},
};

static cd_scaling *setting_of(const cd_data *data, int setting) {
    return (cd_scaling *)((char *)data + settings[setting].offset);
}

static json_t *to_json(const cd_scaling *scaling) {
    if (scaling->kind == CD_SCALING_SAMPLE)
        return json_string("sample");
    json_t *list = scaling->count > 0 ? json_array() : NULL;
    for (int i = 0; i < scaling->count; i++)
        json_array_append_new(list, json_real(scaling->values[i]));
    return list;
}

json_t *cd_scaling_to_json(const cd_data *data) {
    json_t *object = json_object();
    for (int i = 0; i < CD_COUNT(settings); i++)
        json_object_set_new(object, settings[i].name, to_json(setting_of(data, i)));
    return object;
}

static bool from_json(cd_pool *pool, const json_t *value, bool divides, cd_scaling *scaling) {
    if (json_is_string(value)) {
        *scaling = (cd_scaling){.kind = CD_SCALING_SAMPLE};
        return strcmp(json_string_value(value), "sample") == 0;
    }
    *scaling = (cd_scaling){.count = (int)json_array_size(value)};
    double *values = CD_NEW(pool, double, scaling->count);
    scaling->values = values;
    for (int i = 0; i < scaling->count; i++) {
        const json_t *number = json_array_get(value, (size_t)i);
        values[i] = json_number_value(number);
        if (!json_is_number(number) || (divides && values[i] == 0))
            return false;
    }
    return !value || scaling->count > 0;
}

static bool same(const cd_scaling *a, const cd_scaling *b) {
    bool equal = a->kind == b->kind && a->count == b->count;
    for (int i = 0; equal && i < a->count; i++)
        equal = a->values[i] == b->values[i];
    return equal;
}

cd_status cd_scaling_merge(cd_pool *pool, const json_t *stored, cd_scaling_rule rule, cd_data *data,
                           const char **overruled) {
    *overruled = NULL;
    for (int i = 0; stored && i < CD_COUNT(settings); i++) {
        cd_scaling kept, *own = setting_of(data, i);
        if (!from_json(pool, json_object_get(stored, settings[i].name), settings[i].divides, &kept))
            return CD_FAIL(CD_BAD_INPUT, "its stored %s is not valid", settings[i].name);
        bool automatic = own->kind == CD_SCALING_AUTO;
        bool given = own->kind == CD_SCALING_SAMPLE || (!automatic && own->count > 0);
        if ((given && rule != CD_SCALING_STORED_WINS) || (automatic && rule == CD_SCALING_JOB_WINS))
            continue;
        if (given && !same(own, &kept))
            *overruled = settings[i].name;
        *own = kept;
    }
    return CD_OK;
}

bool cd_scaling_has_auto(const cd_data *data) {
    bool found = false;
    for (int i = 0; i < CD_COUNT(settings); i++)
        found |= setting_of(data, i)->kind == CD_SCALING_AUTO;
    return found;
}
