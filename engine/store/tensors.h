// A file of named tensors, each stored as one run of elements in PyTorch's order. Safetensors files
// and checkpoints differ only in how they list them. All calls are local.
#pragma once

#include <jansson.h>

#include "base/box.h"
#include "base/pool.h"

typedef enum {
    CD_STORED_F32,
    CD_STORED_F64,
    CD_STORED_F16,
    CD_STORED_BF16,
    CD_STORED_I64,
    CD_STORED_OTHER, // listed, but never read
} cd_stored_type;

enum { CD_ENTRY_RANK = 8, CD_TENSORS_LIST_BYTES = 16 << 20 };

typedef struct {
    const char *name;
    cd_stored_type type;
    int rank;
    int64_t dims[CD_ENTRY_RANK];
    bool optimizer; // not one of the weights
    int64_t offset; // in the file, in bytes
    // In checkpoints, the CRC-32 of the stored bytes.
    uint32_t checksum;
    int64_t appended_bytes;
} cd_entry;

// Starts as {0}, which is also a closed file.
typedef struct {
    cd_pool pool;
    const char *path;
    int descriptor; // -1 for none
    int count;
    cd_entry *tensors;
    json_t *record;           // what convdist noted beside the tensors; NULL in others' files
    bool checksummed;         // an open checkpoint, for cd_checkpoint_check
    int64_t checksums_offset; // in a checkpoint that is being written
} cd_tensors;

// Opens a safetensors file or a checkpoint, whichever it is. CD_BAD_INPUT if it is neither, or is
// not whole. The file is to be closed after a failure too.
cd_status cd_tensors_open(const char *path, cd_tensors *file);
void cd_tensors_close(cd_tensors *file);

const cd_entry *cd_tensors_find(const cd_tensors *file, const char *name); // or NULL

// Elements [first, first + count) of a tensor of any floating-point type.
cd_status cd_tensors_read(const cd_tensors *file, const cd_entry *tensor, int64_t first,
                          int64_t count, float *values);

// The next bytes of a tensor, in a file whose list has been written.
cd_status cd_tensors_append(const cd_tensors *file, cd_entry *tensor, const void *data,
                            int64_t bytes);

// Both are -1 where a dimension is negative or the product overflows.
int64_t cd_entry_volume(const cd_entry *tensor);
int64_t cd_entry_bytes(const cd_entry *tensor);
