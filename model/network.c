#include "model/network.h"

cd_layer cd_layer_create(cd_pool *pool, const cd_layer_type *type, int dims) {
    int count = 0;
    while (type->options && type->options[count].name)
        count++;
    cd_layer layer = {.type = type, .options = CD_NEW(pool, cd_option_value, count)};
    for (int i = 0; i < count; i++) {
        const cd_option *option = &type->options[i];
        bool spatial = option->kind == CD_OPTION_SPATIAL || option->kind == CD_OPTION_SCALES;
        int length = spatial ? dims : option->kind == CD_OPTION_NUMBERS ? 0 : 1;
        double *numbers = CD_NEW(pool, double, length);
        for (int axis = 0; axis < length; axis++)
            numbers[axis] = option->fallback;
        layer.options[i] =
            (cd_option_value){.word = option->words ? 0 : -1, .count = length, .numbers = numbers};
    }
    return layer;
}

static int option_index(const cd_layer *layer, const char *name) {
    for (int i = 0;; i++) {
        CD_REQUIRE(layer->type->options[i].name);
        if (strcmp(layer->type->options[i].name, name) == 0)
            return i;
    }
}

const cd_option_value *cd_layer_option(const cd_layer *layer, const char *name) {
    return &layer->options[option_index(layer, name)];
}

double cd_layer_number(const cd_layer *layer, const char *name) {
    return cd_layer_option(layer, name)->numbers[0];
}

bool cd_layer_word_is(const cd_layer *layer, const char *name, const char *word) {
    int index = option_index(layer, name);
    int chosen = layer->options[index].word;
    return chosen >= 0 && strcmp(layer->type->options[index].words[chosen], word) == 0;
}

void cd_layer_spatial(const cd_layer *layer, const char *name, int dims, int64_t unused,
                      int64_t values[CD_SPATIAL]) {
    const cd_option_value *option = cd_layer_option(layer, name);
    int first = CD_SPATIAL - dims;
    for (int axis = 0; axis < CD_SPATIAL; axis++)
        values[axis] =
            axis < first || option->word >= 0 ? unused : (int64_t)option->numbers[axis - first];
}

static bool within(const char *path, const char *name) {
    size_t length = strlen(name);
    return path && length > 0 && strncmp(path, name, length) == 0 &&
           (path[length] == '\0' || path[length] == '.' || path[length] == '/');
}

bool cd_layer_matches(const cd_layer *layer, const char *name) {
    return within(layer->name, name) || within(layer->alias, name);
}

static cd_status mark(cd_network *network, const char *name, bool freeze) {
    bool found = false;
    for (int i = 0; i < network->layer_count; i++) {
        cd_layer *layer = &network->layers[i];
        if (cd_layer_matches(layer, name))
            found = *(freeze ? &layer->frozen : &layer->reinit) = true;
    }
    if (!found)
        return CD_FAIL(CD_BAD_INPUT, "model.%s: no layer is named '%s'; `convdist plan` lists them",
                       freeze ? "freeze" : "reinit", name);
    return CD_OK;
}

cd_status cd_network_mark(cd_network *network, const char *const *freeze, int freeze_count,
                          const char *const *reinit, int reinit_count) {
    for (int i = 0; i < freeze_count; i++)
        CD_TRY(mark(network, freeze[i], true));
    for (int i = 0; i < reinit_count; i++)
        CD_TRY(mark(network, reinit[i], false));
    return CD_OK;
}
