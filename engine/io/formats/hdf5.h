// What the parts of the HDF5 format share, and what `pack` keeps in a file beside its arrays.
#pragma once

#include <hdf5.h>

#include "engine/io/formats/format.h"

// A set of samples of several sizes has a group for each size, and their number as an attribute of
// the root. Each sample's name stands beside its arrays, and the names of classes at the root.
#define CD_HDF5_PARTS "size_groups"
#define CD_HDF5_PART "size%d"
#define CD_HDF5_NAMES "names"
#define CD_HDF5_CLASSES "classes"

// Neither takes a lock, which many cluster file systems do not have.
cd_status cd_hdf5_open(const char *path, hid_t *file);
cd_status cd_hdf5_create(const char *path, const char *name, hid_t *file);

// Sets the message from the library's deepest error, after "`doing` `name`: ".
cd_status cd_hdf5_fail(cd_status status, const char *doing, const char *name);

// Any object, property list, type or space; nothing if it is not positive.
void cd_hdf5_release(hid_t id);

hid_t cd_hdf5_type(cd_element element); // of this machine; not CD_FLOAT16
hid_t cd_hdf5_space(int rank, const int64_t *extent);

// ---- Attributes and names.

// Sets what a dataset's attributes say: the labels of its axes, its codes, its origin in MATLAB.
void cd_hdf5_annotate(hid_t file, hid_t dataset, cd_array *array);

// The dataset that an address means.
cd_status cd_hdf5_find(hid_t file, const cd_address *address, hid_t *dataset);

// 0 unless the file is a set in parts.
cd_status cd_hdf5_count_parts(const char *path, int *parts);

// Entries [first, first + most) of a list of texts; `count` is 0 where there is no such list.
cd_status cd_hdf5_read_names(cd_pool *pool, const char *path, int part, const char *list,
                             int64_t first, int64_t most, const char ***names, int64_t *count);

// Each gives whether it was written.
bool cd_hdf5_write_names(hid_t group, const char *list, const char *const *names, int64_t count);
bool cd_hdf5_write_part_count(hid_t file, int count);
bool cd_hdf5_label_axes(hid_t dataset, const char *axes);

// ---- Chunks.

typedef struct {
    bool direct; // no filters but these two, so that we can decode chunks ourselves
    bool shuffled, deflated;
    void *stored; // a chunk as it is in the file
    struct libdeflate_decompressor *inflater;
} cd_hdf5_chunks;

// Teaches the library h5py's LZF. CD_BAD_INPUT, with the cure, where another filter is missing.
cd_status cd_hdf5_chunks_open(hid_t creation, const char *path, cd_hdf5_chunks *chunks);
void cd_hdf5_chunks_close(cd_hdf5_chunks *chunks);

// False where the library must do it: a chunk that was never written, or not as its filters say.
bool cd_hdf5_chunk_read(cd_hdf5_chunks *chunks, hid_t dataset, const cd_array *array,
                        const hsize_t origin[CD_AXES], void *to);

// A deflated chunk at an offset of the file, a piece at a time.
cd_status cd_hdf5_chunk_stream(const cd_reader *reader, int64_t offset, int64_t bytes,
                               cd_sink *sink);
