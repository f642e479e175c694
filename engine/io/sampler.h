// The samples of a set in the order, and with the augmentation, that a run takes them. Both are
// pure functions of the seed, the epoch and the position, so they are the same on any rank count.
// All calls are local.
#pragma once

#include "engine/io/dataset.h"

typedef struct cd_sampler cd_sampler;

// The parts that data.val_fraction makes. Each keeps the order of the files.
typedef enum { CD_PART_ALL, CD_PART_KEPT, CD_PART_HELD_OUT } cd_part;

typedef struct {
    cd_part part;
    uint64_t seed;
    bool shuffle, augment;
    bool one_size; // only the samples of cd_dataset_facts.sizes[size]
    int size;
    bool padded; // the network is given padded samples, so it may want larger targets than theirs
    const int64_t *skipped; // NULL, or how many samples to leave out at the start of each file
    int64_t ahead_bytes;    // beyond CD_SAMPLER_BYTES, to read larger batches ahead; may be 0
} cd_sampler_options;

// Positions [first, first + count) of an epoch.
typedef struct {
    int64_t epoch, first, count;
    const cd_target *target; // NULL where targets are not read
} cd_batch;

// Beside the set's own. Of the samplers of one set, only that last sought holds them.
#define CD_SAMPLER_BYTES (2 * CD_MIB + 256 * CD_KIB)

cd_status cd_sampler_open(cd_dataset *set, const cd_sampler_options *options, cd_sampler **sampler);
void cd_sampler_close(cd_sampler *sampler); // before its set

// Positions in an epoch, with augment.crops counted. May be 0.
int64_t cd_sampler_count(const cd_sampler *sampler);

// The input at a position, [1, d, h, w, c], after padding and cropping.
void cd_sampler_extent(const cd_sampler *sampler, int64_t epoch, int64_t position,
                       int64_t extent[CD_AXES]);

// "sample 17 of train.h5".
void cd_sampler_name(const cd_sampler *sampler, int64_t epoch, int64_t position, char *text,
                     size_t bytes);

// The number, over all files, of the sample at a position.
int64_t cd_sampler_sample(const cd_sampler *sampler, int64_t epoch, int64_t position);

// Whether all positions have the same extent.
bool cd_sampler_uniform(const cd_sampler *sampler);

// Makes `batch` the one that reads refer to, and starts to read the one after it.
void cd_sampler_seek(cd_sampler *sampler, const cd_batch *batch);

// Fills a packed CD_F32 view, whose sample axis counts from the start of the batch, with scaled
// inputs or targets. What lies outside a sample is 0, or -1 for classes.
cd_status cd_sampler_read(cd_sampler *sampler, cd_source source, const cd_view *view);
