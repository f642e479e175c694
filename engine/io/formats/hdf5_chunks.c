// Chunks that are plain or in gzip are decoded here, at several times the library's speed and with
// a known amount of memory. Other filters are left to it.
#include <errno.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <lzf.h>
#include <stdlib.h>
#include <zlib.h>

#include "engine/io/file.h"
#include "engine/io/formats/hdf5.h"

enum { FILTER_LZF = 32000 };

static size_t expand_lzf(unsigned flags, size_t value_count, const unsigned values[], size_t bytes,
                         size_t *buffer_bytes, void **buffer) {
    if (!(flags & H5Z_FLAG_REVERSE))
        return 0;
    // h5py notes a chunk's size as the third value; its first releases did not.
    size_t room = value_count > 2 && values[2] ? values[2] : 2 * bytes;
    for (; room && room <= UINT32_MAX; room *= 2) {
        void *expanded = H5allocate_memory(room, false);
        size_t length =
            expanded ? lzf_decompress(*buffer, (unsigned)bytes, expanded, (unsigned)room) : 0;
        bool cramped = expanded && errno == E2BIG;
        H5free_memory(length ? *buffer : expanded);
        if (length) {
            *buffer = expanded;
            *buffer_bytes = room;
        }
        if (length || !cramped)
            return length;
    }
    return 0;
}

static void register_lzf(void) {
    static const H5Z_class2_t lzf = {.version = H5Z_CLASS_T_VERS,
                                     .id = FILTER_LZF,
                                     .decoder_present = 1,
                                     .name = "lzf",
                                     .filter = expand_lzf};
    H5Zregister(&lzf);
}

static const char *package_of(H5Z_filter_t filter) {
    switch (filter) {
    case 32001:
        return "hdf5-filter-plugin-blosc-serial";
    case 32013:
        return "hdf5-filter-plugin-zfp-serial";
    case 307:
    case 32004:
    case 32008:
        return "hdf5-filter-plugin";
    default:
        return "its plugin";
    }
}

cd_status cd_hdf5_chunks_open(hid_t creation, const char *path, cd_hdf5_chunks *chunks) {
    int count = H5Pget_nfilters(creation);
    chunks->direct = true;
    for (int i = 0; i < count; i++) {
        char name[32] = "";
        H5Z_filter_t filter =
            H5Pget_filter2(creation, (unsigned)i, NULL, NULL, NULL, sizeof name, name, NULL);
        if (filter == FILTER_LZF)
            register_lzf();
        if (H5Zfilter_avail(filter) <= 0)
            return CD_FAIL(CD_BAD_INPUT,
                           "%s needs the HDF5 filter %d (%s), which is not "
                           "installed; install %s, or set HDF5_PLUGIN_PATH to its folder",
                           path, filter, *name ? name : "unnamed", package_of(filter));
        if (filter == H5Z_FILTER_SHUFFLE && i == 0 && count == 2)
            chunks->shuffled = true;
        else if (filter == H5Z_FILTER_DEFLATE && !chunks->deflated)
            chunks->deflated = true;
        else
            chunks->direct = false;
    }
    return CD_OK;
}

void cd_hdf5_chunks_close(cd_hdf5_chunks *chunks) {
    libdeflate_free_decompressor(chunks->inflater);
    free(chunks->stored);
}

static void unshuffle(const char *restrict from, size_t count, size_t bytes, char *restrict to) {
    for (size_t byte = 0; byte < bytes; byte++)
        for (size_t i = 0; i < count; i++)
            to[i * bytes + byte] = from[byte * count + i];
}

bool cd_hdf5_chunk_read(cd_hdf5_chunks *chunks, hid_t dataset, const cd_array *array,
                        const hsize_t origin[CD_AXES], void *to) {
    size_t bytes = (size_t)cd_array_block_bytes(array);
    size_t room = bytes + bytes / 64 + 64; // deflate may add a little
    hsize_t stored_bytes = 0;
    uint32_t skipped_filters = 0;
    if (!chunks->direct || H5Dget_chunk_storage_size(dataset, origin, &stored_bytes) < 0 ||
        stored_bytes == 0 || stored_bytes > room)
        return false;
    if (!chunks->deflated)
        return stored_bytes == bytes &&
               H5Dread_chunk(dataset, H5P_DEFAULT, origin, &skipped_filters, to) >= 0;
    if (!chunks->stored)
        chunks->stored = malloc(room + (chunks->shuffled ? bytes : 0));
    if (!chunks->inflater)
        chunks->inflater = libdeflate_alloc_decompressor();
    if (!chunks->stored || !chunks->inflater ||
        H5Dread_chunk(dataset, H5P_DEFAULT, origin, &skipped_filters, chunks->stored) < 0 ||
        skipped_filters)
        return false;
    char *inflated = chunks->shuffled ? (char *)chunks->stored + room : to;
    if (libdeflate_zlib_decompress(chunks->inflater, chunks->stored, stored_bytes, inflated, bytes,
                                   NULL) != LIBDEFLATE_SUCCESS)
        return false;
    size_t element_bytes = (size_t)cd_element_types[array->element].bytes;
    if (chunks->shuffled)
        unshuffle(inflated, bytes / element_bytes, element_bytes, to);
    return true;
}

enum { STORED_BYTES = 32 * 1024 };

static cd_status inflate_all(const cd_reader *reader, int file, int64_t offset, int64_t end,
                             unsigned char stored[STORED_BYTES], z_stream *stream, cd_sink *sink) {
    int64_t left = cd_array_block_bytes(&reader->array);
    int result = Z_OK;
    while (result == Z_OK) {
        if (stream->avail_in == 0 && offset < end) {
            stream->next_in = stored;
            stream->avail_in = (uInt)cd_min(end - offset, STORED_BYTES);
            CD_TRY(cd_file_read(file, stored, stream->avail_in, offset, reader->address.path));
            offset += stream->avail_in;
        }
        if (stream->avail_out == 0 && left > 0) {
            stream->avail_out = (uInt)cd_min(left, reader->array.piece_bytes);
            stream->next_out = cd_sink_room(sink, stream->avail_out);
            left -= stream->avail_out;
        }
        result = inflate(stream, Z_NO_FLUSH);
    }
    if (result != Z_STREAM_END || left + stream->avail_out > 0)
        return CD_FAIL(CD_BAD_INPUT, "%s is damaged: a chunk is not valid gzip",
                       reader->address.path);
    return CD_OK;
}

cd_status cd_hdf5_chunk_stream(const cd_reader *reader, int64_t offset, int64_t bytes,
                               cd_sink *sink) {
    int file = open(reader->address.path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return CD_FAIL(CD_FAILED, "cannot read %s: %s", reader->address.path, strerror(errno));
    unsigned char stored[STORED_BYTES];
    z_stream stream = {0};
    CD_REQUIRE(inflateInit(&stream) == Z_OK);
    cd_status status = inflate_all(reader, file, offset, offset + bytes, stored, &stream, sink);
    inflateEnd(&stream);
    cd_file_close(&file);
    return status;
}
