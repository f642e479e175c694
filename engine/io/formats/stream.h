// Files that are a header and then plain elements, perhaps all in gzip: NPY, IDX and NIfTI.
#pragma once

#include "engine/io/formats/format.h"

// Up to `bytes` from the start of the file; what it does not have is zero.
cd_status cd_stream_header(const char *path, void *header, int bytes);

// Finishes `open`, once the array is described: its elements start at `offset` of the content.
cd_status cd_stream_place(cd_reader *reader, int64_t offset);

// A format's `decode`, `create` with the header that it is given, and `encode` into gzip. Its
// `close` is free.
cd_status cd_stream_decode(const cd_reader *reader, const cd_box *block, cd_sink *sink);
cd_status cd_stream_create(cd_writing *writing, const char *path, const void *header, int bytes);
cd_status cd_stream_compress(const cd_writing *writing, FILE *plain, const char *path);
