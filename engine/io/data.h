// What a job says about its data.
#pragma once

#include "base/box.h"

typedef struct {
    int file_count;            // 0 if the set is not given
    const char **files;        // globs expanded and sorted
    const char **target_files; // NULL, or one for each file
    bool globbed;              // so their order is not the user's, and names pair them
    const char *input, *target;
} cd_data_files;

typedef enum { CD_SCALING_GIVEN, CD_SCALING_AUTO, CD_SCALING_SAMPLE } cd_scaling_kind;

// A mean or a standard deviation.
typedef struct {
    cd_scaling_kind kind;
    int count; // 0 where the job does not say, 1, or one for each channel
    const double *values;
} cd_scaling;

typedef struct {
    // On the three spatial axes, of which 2-D data use the last two.
    int64_t pad[CD_SPATIAL], crop[CD_SPATIAL]; // a crop of 0 is the sample's own size
    bool flip[CD_SPATIAL];
    double foreground;
    int64_t crops;
} cd_augment;

typedef struct {
    cd_data_files train, val;
    double val_fraction;
    const char *axes; // NULL to infer
    int shape_count;  // 0 unless samples are stored flat
    int64_t shape[1 + CD_SPATIAL];
    cd_scaling mean, std, target_mean, target_std;
    double label_base;
    bool has_fill;
    double fill;
    cd_augment augment;
} cd_data;
