// Reads a sample as if it had another size.
#pragma once

#include "engine/io/field.h"

// Fills a view of one sample, whose box is within `extent`. Values are taken through a triangle
// filter as wide as the step, as Pillow's bilinear is; labels, from the nearest pixel.
cd_status cd_resize_read(cd_field *field, int file, const int64_t extent[CD_AXES], bool labels,
                         const cd_view *to);
