// A set of samples in one or more files of any format that we read.
#pragma once

#include "base/pool.h"
#include "comm/world.h"
#include "engine/io/data.h"
#include "model/step.h"

typedef struct cd_dataset cd_dataset;

// What the options point to outlives the set.
typedef struct {
    const cd_data *data;
    const cd_data_files *files;
    const char *key; // for messages: "data.train", "data.val" or "predict"
    bool targets;    // whether they are read too
    int dims;
    int64_t channels;           // that the weights take, or 0 if nothing says
    bool unit_images;           // PNG, JPEG and TIFF integers are read and written as 0 to 1
    const char *scratch_folder; // for what is costly to decode twice; NULL for none
    int ranks;                  // that share the scratch folder's free space
} cd_dataset_options;

typedef struct {
    int64_t samples;
    int size_count;                  // distinct sizes of sample, in order of first appearance
    const int64_t (*sizes)[CD_AXES]; // each [1, d, h, w, c]
    const char *reading;             // a line for the user: shape, number type and axes
    uint64_t fingerprint;            // of shapes and probed values; not of paths, times or storage
    int64_t resident_bytes;          // the most that the open set holds, on each rank
    int64_t scratch_bytes;           // the disk that it cannot do without, on each rank
    double target_peak;              // 255 or 65535 for targets stored in 8 or 16 bits, else 0
    int64_t class_count;             // of the names that `pack` kept, or 0
    const char *const *class_names;
} cd_dataset_facts;

// Local, as are all calls here that take no world. Reads headers, and the blocks that hold a few
// values.
cd_status cd_dataset_open(const cd_dataset_options *options, cd_dataset **set);
void cd_dataset_close(cd_dataset *set);
const cd_dataset_facts *cd_dataset_describe(const cd_dataset *set);

// Says what the losses want, for any one size of sample, before targets are read or measured.
// Labels for whole samples are all checked now; label images are checked as they are read.
cd_status cd_dataset_expect(cd_dataset *set, const cd_target *target);

// Replaces each `auto` scaling of `data` with numbers, allocated in `pool`, from the samples that
// `data->val_fraction` leaves for training. Collective; reads nothing if there is no `auto`.
cd_status cd_dataset_measure(cd_dataset *set, const cd_world *world, uint64_t seed, cd_pool *pool,
                             cd_data *data);

// Copies the four scalings of `data`, of which none is `auto`. Until then values are as stored.
cd_status cd_dataset_scale(cd_dataset *set, const cd_data *data);
