// The part of a sample that a network is given: padded, cropped and flipped, input and target
// alike.
#pragma once

#include "engine/io/set.h"

typedef struct {
    int64_t origin[CD_AXES]; // in the sample; it may lie outside
    int64_t extent[CD_AXES];
    bool flip[CD_AXES];
} cd_crop;

// The input's extent, [1, d, h, w, c]. `augment` may be NULL.
void cd_crop_extent(const cd_dataset *set, const cd_augment *augment, int file,
                    int64_t extent[CD_AXES]);

// The crop of one source that `key` picks.
cd_status cd_crop_choose(cd_dataset *set, const cd_augment *augment, cd_place place, uint64_t key,
                         cd_source source, cd_crop *crop);

// Fills a packed view of one sample, whose box is within or around the crop.
cd_status cd_crop_read(cd_dataset *set, cd_source source, cd_place place, const cd_crop *crop,
                       const cd_view *view);
