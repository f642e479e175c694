#include "model/state.h"

#include <math.h>

#include "base/random.h"

enum { CHUNK = 4096 };

const int cd_stored_axes[CD_AXES] = {CD_N, CD_C, CD_D, CD_H, CD_W};

static int64_t file_index(const cd_shape *shape, const int64_t position[CD_AXES]) {
    int64_t index = 0;
    for (int i = 0; i < CD_AXES; i++)
        index = index * shape->extent[cd_stored_axes[i]] + position[cd_stored_axes[i]];
    return index;
}

// How many of a box's elements lie one after another in a file.
static int64_t file_run(const cd_shape *shape, const cd_box *box) {
    int64_t run = 1;
    for (int i = CD_AXES - 1; i >= 0; i--) {
        int64_t extent = cd_box_extent(box, cd_stored_axes[i]);
        run *= extent;
        if (extent < shape->extent[cd_stored_axes[i]])
            break;
    }
    return run;
}

// Stores values from `position` on, in PyTorch's order, and moves it past them.
static void scatter(const cd_view *view, int64_t position[CD_AXES], const float *values,
                    int64_t count) {
    float *to = (float *)view->data + cd_view_offset(view, position);
    for (int64_t element = 0; element < count; element++) {
        *to = values[element];
        for (int i = CD_AXES - 1; i >= 0; i--) {
            int axis = cd_stored_axes[i];
            if (++position[axis] < view->box.end[axis]) {
                to += view->stride[axis];
                break;
            }
            position[axis] = view->box.begin[axis];
            to -= (cd_box_extent(&view->box, axis) - 1) * view->stride[axis];
        }
    }
}

cd_status cd_state_gather(const cd_shape *shape, const cd_view *view, cd_element_reader read,
                          const void *context) {
    int64_t position[CD_AXES];
    memcpy(position, view->box.begin, sizeof position);
    int64_t volume = cd_box_volume(&view->box), run = file_run(shape, &view->box);
    for (int64_t done = 0, count = 0; run > 0 && done < volume; done += count) {
        float values[CHUNK];
        count = cd_min(CHUNK, run - done % run);
        CD_TRY(read(context, file_index(shape, position), count, values));
        scatter(view, position, values, count);
    }
    return CD_OK;
}

typedef enum { UNIFORM, NORMAL, TRUNCATED, LISTED } distribution;

typedef struct {
    distribution kind;
    float spread; // the bound of a uniform distribution, or a deviation
    const double *values;
    int64_t count;
    uint64_t key; // set for each call
} recipe;

// Box and Muller's method, from one draw of 64 bits.
static float normal(uint64_t bits) {
    float radius = (float)(int32_t)((bits >> 40) + 1) * 0x1p-24F;
    float angle = (float)(int32_t)(bits & 0xffffffU) * (0x1p-23F * (float)M_PI);
    return sqrtf(-2 * logf(radius)) * cosf(angle);
}

static float draw(const recipe *from, int64_t index) {
    if (from->kind == LISTED)
        return (float)from->values[index % from->count];
    if (from->kind == UNIFORM)
        return from->spread * (2 * cd_random_uniform(from->key, (uint64_t)index) - 1);
    uint64_t bits = cd_random_mix(from->key, (uint64_t)index);
    float value = normal(bits);
    for (uint64_t attempt = 0; from->kind == TRUNCATED && fabsf(value) > 2; attempt++)
        value = normal(cd_random_mix(bits, attempt));
    return from->spread * value;
}

static cd_status read_draws(const void *context, int64_t first, int64_t count, float *values) {
    for (int64_t i = 0; i < count; i++)
        values[i] = draw(context, first + i);
    return CD_OK;
}

// Keyed by name, so that adding a layer leaves the others' first values as they were.
static cd_status initialize(const cd_state *state, uint64_t seed, const cd_view *view) {
    recipe keyed = *(const recipe *)state->initializer;
    keyed.key = cd_random_mix(seed, CD_STREAM_WEIGHTS);
    for (const char *letter = state->name; *letter; letter++)
        keyed.key = cd_random_mix(keyed.key, (unsigned char)*letter);
    return cd_state_gather(&state->shape, view, read_draws, &keyed);
}

static cd_state from_recipe(cd_pool *pool, const cd_shape *shape, recipe how) {
    recipe *kept = CD_NEW(pool, recipe, 1);
    *kept = how;
    return (cd_state){.role = CD_STATE_PARAMETER,
                      .shape = *shape,
                      .stored_rank = 1,
                      .stored = {cd_shape_volume(shape)},
                      .initialize = initialize,
                      .initializer = kept};
}

static float inverse_root_fan_in(const cd_shape *weights) {
    return (float)sqrt((double)weights->extent[CD_N] / (double)cd_shape_volume(weights));
}

cd_state cd_state_weights(cd_pool *pool, const cd_network *network, const cd_shape *shape,
                          int stored_dims) {
    recipe how = {.kind = UNIFORM, .spread = inverse_root_fan_in(shape)};
    if (network->init == CD_INIT_HE)
        how = (recipe){.kind = NORMAL, .spread = sqrtf(2) * how.spread};
    else if (network->init == CD_INIT_TRUNCATED_NORMAL)
        how = (recipe){.kind = TRUNCATED, .spread = (float)network->init_std};
    cd_state state = from_recipe(pool, shape, how);
    state.stored_rank = 2 + stored_dims;
    state.stored[0] = shape->extent[CD_N];
    state.stored[1] = cd_shape_volume(shape) / shape->extent[CD_N];
    for (int i = 0; i < stored_dims; i++) {
        state.stored[2 + i] = shape->extent[CD_C - stored_dims + i];
        state.stored[1] /= state.stored[2 + i];
    }
    return state;
}

cd_state cd_state_bias(cd_pool *pool, const cd_network *network, int64_t channels,
                       const cd_shape *weights) {
    cd_state zeros = cd_state_filled(pool, CD_STATE_PARAMETER, channels, 0);
    if (network->init != CD_INIT_PYTORCH)
        return zeros;
    return from_recipe(pool, &zeros.shape,
                       (recipe){.kind = UNIFORM, .spread = inverse_root_fan_in(weights)});
}

cd_state cd_state_filled(cd_pool *pool, cd_state_role role, int64_t channels, double value) {
    double *kept = CD_NEW(pool, double, 1);
    *kept = value;
    cd_shape shape = {.form = CD_FORM_SHARED, .extent = {1, 1, 1, 1, channels}};
    cd_state state = from_recipe(pool, &shape, (recipe){LISTED, .values = kept, .count = 1});
    state.role = role;
    return state;
}

cd_state cd_state_listed(cd_pool *pool, const cd_shape *shape, const double *values,
                         int64_t count) {
    cd_state state = from_recipe(pool, shape, (recipe){LISTED, .values = values, .count = count});
    state.role = CD_STATE_CONSTANT;
    state.pretrained = true;
    return state;
}
