// The tensors that a model stores: in its structure, further on in its file, or in a file beside
// it.
#pragma once

#include <onnx.pb-c.h>

#include "model/onnx/dims.h"

// The model's own file, and the external ones that have been opened so far.
typedef struct {
    const char *path;
    int descriptor;
    int count;
    struct cd_external_file *external;
} cd_stored_files;

typedef struct {
    const Onnx__TensorProto *proto;
    cd_dims dims;
    bool integer;
    int64_t element_bytes;
    int descriptor; // of the file that holds it at `offset`, or -1 where `proto` does
    int64_t offset;
} cd_stored;

// Checks that all of its values are there.
cd_status cd_stored_open(cd_pool *pool, cd_stored_files *files, const Onnx__TensorProto *proto,
                         cd_stored *stored);
void cd_stored_close(cd_stored_files *files);

// Elements [first, first + count), as CD_F32 or CD_F64.
cd_status cd_stored_read(const cd_stored *stored, int64_t first, int64_t count, cd_type type,
                         void *values);

// Of a tensor that is in a file.
cd_status cd_stored_read_bytes(const cd_stored *stored, int64_t first, int64_t count, void *bytes);

// Opens a regular file, and refuses anything else without waiting on it.
cd_status cd_open_regular(const char *path, int *descriptor, int64_t *bytes);

bool cd_onnx_type_is_float(int64_t type);
