// Packs pictures, volumes and arrays into one HDF5 set, a chunk at a time.
#pragma once

#include "base/box.h"
#include "base/pool.h"

// Files and folders.
typedef struct {
    int count;
    const char **paths;
} cd_path_list;

typedef enum { CD_TARGETS_GUESSED, CD_TARGETS_LABELS, CD_TARGETS_VALUES } cd_target_choice;

typedef struct {
    const char *to;
    bool force, gzip;
    const char *classes; // a folder with a folder for each class, instead of the next two
    int input_count;
    cd_path_list *inputs; // each gives the next channels
    cd_path_list targets; // may be empty
    cd_target_choice choice;
    const char *axes;
    int dims;         // 0 to go by the files
    int64_t channels; // that pictures are turned into: 1, 3, or 0 for the most that any has
    int resize_count; // 0 to keep sizes, 1 for all spatial axes, or one for each
    int64_t resize[CD_SPATIAL];
} cd_pack_options;

// What the targets turned out to be.
typedef struct {
    bool present, labels;
    bool binary;  // only 0 and 1, in several channels
    bool one_hot; // and one 1 in each pixel
    bool halved;  // masks of 0 and 255 were stored as 0 and 1
    bool ignores; // 255 stands beside much lower labels
    int64_t classes;
} cd_packed_targets;

typedef struct {
    int64_t samples;
    int dims, size_count;
    // Of one sample: the first, with its target, and the least extent of any on each axis.
    int64_t input[CD_AXES], target[CD_AXES], least[CD_AXES];
    const char *element;
    bool scans; // NIfTI, whose brightness differs from one to the next
    cd_packed_targets targets;
    int class_count;
    const char **class_names;
} cd_packed;

cd_status cd_pack(cd_pool *pool, const cd_pack_options *options, cd_packed *packed);

// A job that trains a small network of the right kind on the set, to be saved in the working
// folder.
const char *cd_pack_job(cd_pool *pool, const char *path, const cd_packed *packed);
