// Shapes as ONNX has them: any number of axes, in row-major order.
#pragma once

#include "base/number.h"
#include "base/pool.h"

enum { CD_RANK = 8 };

typedef struct {
    int rank;
    int64_t at[CD_RANK];
} cd_dims;

// INT64_MAX if an axis is negative, or the axes other than zeros multiply to more than 2^60.
int64_t cd_dims_volume(const cd_dims *dims);
bool cd_dims_equal(const cd_dims *a, const cd_dims *b);

// With axes of 1 in front, up to `rank`.
cd_dims cd_dims_widen(const cd_dims *dims, int rank);

// Axis i of the result is axis order[i].
cd_dims cd_dims_permute(const cd_dims *dims, const int order[CD_RANK]);
void cd_dims_strides(const cd_dims *dims, int64_t strides[CD_RANK]);

// Widens `dims` to what NumPy's broadcasting with `other` gives; false if there is no such shape.
bool cd_dims_broadcast(cd_dims *dims, const cd_dims *other);

const char *cd_dims_describe(cd_pool *pool, const cd_dims *dims);
