#include "model/onnx/dims.h"

#include <inttypes.h>

int64_t cd_dims_volume(const cd_dims *dims) {
    int64_t volume = 1;
    bool empty = false;
    for (int axis = 0; axis < dims->rank; axis++) {
        if (dims->at[axis] < 0 || dims->at[axis] > (INT64_C(1) << 60) / volume)
            return INT64_MAX;
        volume *= cd_max(dims->at[axis], 1);
        empty |= dims->at[axis] == 0;
    }
    return empty ? 0 : volume;
}

bool cd_dims_equal(const cd_dims *a, const cd_dims *b) {
    return a->rank == b->rank && memcmp(a->at, b->at, (size_t)a->rank * sizeof *a->at) == 0;
}

cd_dims cd_dims_widen(const cd_dims *dims, int rank) {
    cd_dims wide = {.rank = (int)cd_max(rank, dims->rank)};
    for (int axis = 0, added = wide.rank - dims->rank; axis < wide.rank; axis++)
        wide.at[axis] = axis < added ? 1 : dims->at[axis - added];
    return wide;
}

cd_dims cd_dims_permute(const cd_dims *dims, const int order[CD_RANK]) {
    cd_dims permuted = {.rank = dims->rank};
    for (int axis = 0; axis < dims->rank; axis++)
        permuted.at[axis] = dims->at[order[axis]];
    return permuted;
}

void cd_dims_strides(const cd_dims *dims, int64_t strides[CD_RANK]) {
    int64_t stride = 1;
    for (int axis = dims->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= dims->at[axis];
    }
}

bool cd_dims_broadcast(cd_dims *dims, const cd_dims *other) {
    cd_dims wide = cd_dims_widen(dims, other->rank), with = cd_dims_widen(other, dims->rank);
    for (int axis = 0; axis < wide.rank; axis++) {
        if (wide.at[axis] == 1)
            wide.at[axis] = with.at[axis];
        else if (with.at[axis] != 1 && with.at[axis] != wide.at[axis])
            return false;
    }
    *dims = wide;
    return true;
}

const char *cd_dims_describe(cd_pool *pool, const cd_dims *dims) {
    const char *text = "";
    for (int axis = 0; axis < dims->rank; axis++)
        text = cd_pool_printf(pool, "%s%s%" PRId64, text, axis ? ", " : "", dims->at[axis]);
    return cd_pool_printf(pool, "[%s]", text);
}
