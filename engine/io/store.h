// One array in each of many files, read by boxes in the files' own order of axes. It keeps one
// file open and one block in memory, however many there are.
#pragma once

#include "engine/io/formats/format.h"
#include "engine/io/sources.h"

// What like files share: a set of a million pictures has few of these.
typedef struct {
    cd_array array;
    int number, first_file;
    bool banded;
    cd_array bands; // see cd_store_band
} cd_kind;

typedef struct {
    int kind;
    int64_t first_block, first_band;
} cd_stored_file;

// Starts with the first three given, and the rest zero.
typedef struct {
    cd_sources sources;
    cd_address address; // but for its path and part
    bool unit_images;

    cd_stored_file *files;
    int kind_count;
    cd_kind **kinds;
    int64_t decoder_bytes;
    cd_cache blocks, bands;
    void *staging;
    int current; // the file that `reader` or `plain` is open on, plus 1
    cd_reader reader;
    int plain;
} cd_store;

// Reads every header.
cd_status cd_store_open(cd_store *store, cd_pool *pool, cd_scratch scratch);
void cd_store_close(cd_store *store);

const cd_kind *cd_store_kind(const cd_store *store, int file);

// Small samples that are costly to gather, from many chunks or many files or with their axis not
// first, are read in bands of neighbours, which are then cached as blocks are. `sample_axes` has
// each kind's axis of samples, or -1.
void cd_store_band(cd_store *store, const int *sample_axes);

cd_status cd_store_read(cd_store *store, int file, const cd_view *to);

int64_t cd_store_resident_bytes(const cd_store *store);
