// Which of a file's axes are samples, channels and space.
#pragma once

#include "engine/io/array.h"
#include "engine/io/data.h"

#define CD_AXIS_LETTERS "ndhwc"

typedef struct {
    int64_t colours;         // stored channels, where a picture is turned into extent[CD_C]; or 0
    int64_t extent[CD_AXES]; // [n, d, h, w, c]
    int stored[CD_AXES];     // the stored axis of each of those, or -1
    char axes[CD_AXES + 1];  // in the stored order; '_' is an axis of length 1 that means nothing
    // Where a sample is one flat row, `axes` is the order that it has once it is unfolded.
    bool flat;
    int row_axis;
    int64_t row_stride[CD_AXES];
} cd_layout;

// The layout of the arrays that have `axes`, with the extents of a tensor, and such an array.
cd_layout cd_layout_create(const char *axes, const int64_t extent[CD_AXES]);
void cd_layout_array(const cd_layout *layout, cd_element element, cd_array *array);

// The same memory, with its box and strides on the stored axes. Not for flat rows.
cd_view cd_layout_view(const cd_layout *layout, const cd_view *view);

// "3×32×32": channels, and then `dims` spatial axes.
const char *cd_extent_text(cd_pool *pool, const int64_t extent[CD_AXES], int dims);

typedef struct {
    const cd_array *input;
    const cd_array *target; // or NULL
    const cd_data *data;
    int dims;
    int64_t channels;      // that the weights take, or 0
    const cd_layout *like; // of an earlier file of the set, or NULL
    const char *path;
} cd_axes_query;

// By data.shape and data.axes; else by the file's labels; else by what shapes allow.
cd_status cd_axes_infer(const cd_axes_query *query, cd_layout *layout);

enum { CD_TARGET_LAYOUTS = 10 };

// The ways to read the target that give as many samples as `input`, the likeliest first.
int cd_axes_of_target(const cd_axes_query *query, const cd_layout *input,
                      cd_layout layouts[CD_TARGET_LAYOUTS]);

// Whether a sample has more than one pixel.
bool cd_extent_is_image(const int64_t extent[CD_AXES]);
