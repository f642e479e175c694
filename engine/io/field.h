// The inputs, or the targets, of a set: a store whose boxes are [n, d, h, w, c], with samples
// counted from the start of each file. Values are as stored, and NaN where they are missing.
#pragma once

#include "engine/io/axes.h"
#include "engine/io/store.h"

typedef struct {
    cd_store store;
    cd_layout *layouts; // one for each kind of file
    float *spare;       // for what is not read in place
} cd_field;

enum { CD_SPARE_ELEMENTS = 32 * 1024 };

const cd_layout *cd_field_layout(const cd_field *field, int file);

// Once every kind has its layout.
void cd_field_prepare(cd_field *field, cd_pool *pool);

// Has the kinds that are pictures read as `channels`: 1 for grey, 3 for RGB, or 0 for the most
// colours that any has. Alpha is dropped.
void cd_field_colour(cd_field *field, int64_t channels);

// The view's strides may be anything.
cd_status cd_field_read(cd_field *field, int file, const cd_view *to);

typedef cd_status (*cd_field_visitor)(void *context, const cd_view *piece);

// Shows a box as packed pieces, whole in their channels, in an order that decodes no block twice.
// `buffer` holds cd_field_scan_elements().
cd_status cd_field_scan(cd_field *field, int file, const cd_box *box, float *buffer,
                        cd_field_visitor visit, void *context);
int64_t cd_field_scan_elements(const cd_field *field);
