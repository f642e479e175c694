// Finds the files of a set, and which belong together.
#pragma once

#include "engine/io/pack/pack.h"

// Lists of equal length: entry i of each is of one sample, or one array of samples.
typedef struct {
    int count;
    const char **names; // of the first input's files, below their common folder
    int input_count;
    const char ***inputs;
    const char **targets; // or NULL
    int *labels;          // or NULL; from class folders
    int class_count;
    const char **class_names;
} cd_gathered;

cd_status cd_gather(cd_pool *pool, const cd_pack_options *options, cd_gathered *gathered);
