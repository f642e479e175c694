// The inside of a dataset, for the other files of this folder.
#pragma once

#include <pthread.h>

#include "engine/io/dataset.h"
#include "engine/io/field.h"

// A sample, by its file and its number there.
typedef struct {
    int file;
    int64_t sample;
} cd_place;

// (stored - mean) / std. With `count` 1 the numbers hold for every channel.
typedef struct {
    int64_t count;
    float *mean, *std;
    bool sample_mean, sample_std;
} cd_set_scale;

struct cd_dataset {
    cd_pool pool;
    cd_dataset_options options;
    cd_dataset_facts facts;
    cd_scratch scratch;
    int file_count;
    int64_t *first_samples; // of each file, and then the total
    int *sizes;             // each kind of input's index in facts.sizes

    pthread_mutex_t lock;      // held while anything is read, since samplers read ahead in threads
    struct cd_sampler *sought; // the one sampler that holds buffers, or NULL
    cd_field fields[CD_SOURCES];
    float *buffer; // for scans
    int64_t buffer_elements;

    cd_set_scale scales[CD_SOURCES];
    cd_memo moments, foreground;
    cd_target target; // as last expected
    bool expected, one_hot;
};

cd_axes_query cd_set_query(const cd_dataset *set, int file);
cd_place cd_set_place(const cd_dataset *set, int64_t sample);
const int64_t *cd_set_extent(const cd_dataset *set, cd_source source, int file);
cd_box cd_set_sample_box(const cd_dataset *set, cd_source source, cd_place place);

// "sample 17 of train.h5", or the file's path alone if it holds one.
void cd_set_name(const cd_dataset *set, cd_source source, cd_place place, char *text, size_t bytes);

// Puts that name before the message.
cd_status cd_set_blame(const cd_dataset *set, cd_source source, cd_place place);

// ---- Views below have one sample, numbered as in its file; pixels' channels are next to each
// other.

// Replaces missing values with data.fill, or fails.
cd_status cd_set_complete(const cd_dataset *set, cd_source source, int file, const cd_view *view);

// Reads scaled values, or class numbers. `flipped` is the same memory as `view`, with the box and
// the strides that put the file's elements in their places.
cd_status cd_set_read_values(cd_dataset *set, cd_source source, int file, const cd_view *flipped,
                             const cd_view *view);
cd_status cd_set_read_targets(cd_dataset *set, int file, const cd_view *flipped,
                              const cd_view *view);

// A labelled pixel of the target, chosen by `random`. `found` is false where there is none.
cd_status cd_set_labelled_pixel(cd_dataset *set, cd_place place, uint64_t random,
                                int64_t pixel[CD_AXES], bool *found);

enum { CD_FOREGROUND_PIXELS = 1024 }; // that are remembered of a sample

// The longest stretches of a view that lie one after another in memory.
typedef struct {
    const cd_view *view;
    int64_t length, next, volume;
    float *values;
    int64_t position[CD_AXES];
} cd_stretches;

cd_stretches cd_stretches_of(const cd_view *view);
bool cd_stretches_next(cd_stretches *stretches);
