// The files that a prediction makes: their names, formats, axes and number types.
#pragma once

#include "engine/io/results.h"
#include "engine/io/set.h"

// Either one file for all inputs, or a folder with one for each.
typedef struct {
    cd_results_options options;
    const char *folder; // NULL for one file
    int count;
    const char **paths;
} cd_outputs;

// Also refuses a result that would replace a file that is read, or anything but a file.
cd_status cd_outputs_name(cd_pool *pool, const cd_results_options *options, cd_outputs *outputs);

typedef struct {
    const cd_format *format;  // NULL for CSV
    int first_file, end_file; // of the inputs
    cd_layout layout;
    cd_writing writing;
    double factor; // from the targets' units to the file's
} cd_result_file;

// `extent` is one sample's result. CD_BAD_INPUT where the format cannot hold it.
cd_status cd_output_describe(const cd_outputs *outputs, int index, const int64_t extent[CD_AXES],
                             cd_result_file *output);

// Makes a table from the plain file of an [n, c] result, with the names of files and classes.
cd_status cd_csv_encode(const cd_outputs *outputs, const cd_result_file *output, FILE *plain,
                        const char *path);
