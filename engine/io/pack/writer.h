// Writes the arrays of a packed set, channels last, so that shuffling and cropping read little that
// they do not use: small samples one after another, and large ones in compact chunks.
#pragma once

#include "engine/io/formats/hdf5.h"

// Fills a view of one sample, numbered as in the array.
typedef cd_status (*cd_chunk_filler)(void *context, const cd_view *view);

typedef struct {
    const char *path; // for messages
    hid_t group;
    const char *name;
    int64_t extent[CD_AXES];
    int dims; // 0 for a row of numbers a sample
    cd_element element;
    bool gzip;
    cd_chunk_filler fill;
    void *context;
} cd_packed_array;

cd_status cd_packed_array_write(const cd_packed_array *array);
