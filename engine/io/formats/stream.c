#include "engine/io/formats/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <zlib.h>

enum { PIECE_BYTES = 64 * 1024 };

static cd_status open_content(const char *path, gzFile *file) {
    *file = gzopen(path, "rbe");
    return *file ? CD_OK : CD_FAIL(CD_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
}

static cd_status damaged(gzFile file, const char *path) {
    int code = Z_OK;
    gzerror(file, &code);
    return CD_FAIL(CD_BAD_INPUT, "%s is %s", path,
                   code == Z_OK || code == Z_BUF_ERROR ? "cut short"
                                                       : "damaged: its gzip stream is not valid");
}

cd_status cd_stream_header(const char *path, void *header, int bytes) {
    gzFile file;
    memset(header, 0, (size_t)bytes);
    CD_TRY(open_content(path, &file));
    cd_status status = gzread(file, header, (unsigned)bytes) < 0 ? damaged(file, path) : CD_OK;
    gzclose(file);
    return status;
}

cd_status cd_stream_place(cd_reader *reader, int64_t offset) {
    const char *path = reader->address.path;
    cd_array *array = &reader->array;
    gzFile file;
    struct stat facts;
    CD_TRY(cd_array_check(array, path));
    CD_TRY(open_content(path, &file));
    bool plain = gzdirect(file);
    gzclose(file);
    // Deflate shrinks nothing by more than 1032 to 1.
    int64_t most = stat(path, &facts) == 0 ? facts.st_size * (plain ? 1 : 1032) : 0;
    if (offset < 0 || cd_array_bytes(array) > most - offset)
        return CD_FAIL(CD_BAD_INPUT, "%s is cut short: its header promises %" PRId64 " bytes", path,
                       cd_array_bytes(array));
    if (plain) {
        array->offset = offset;
        return CD_OK;
    }
    array->piece_bytes = PIECE_BYTES;
    array->decoder_bytes = 256 * CD_KIB;
    int64_t *start = reader->handle = malloc(sizeof *start);
    CD_REQUIRE(start);
    *start = offset;
    return CD_OK;
}

cd_status cd_stream_decode(const cd_reader *reader, const cd_box *block, cd_sink *sink) {
    (void)block;
    gzFile file;
    CD_TRY(open_content(reader->address.path, &file));
    gzbuffer(file, PIECE_BYTES / 2);
    bool whole = gzseek(file, *(const int64_t *)reader->handle, SEEK_SET) >= 0;
    for (int64_t left = cd_array_bytes(&reader->array); whole && left > 0; left -= PIECE_BYTES) {
        int bytes = (int)cd_min(left, PIECE_BYTES);
        whole = gzread(file, cd_sink_room(sink, bytes), (unsigned)bytes) == bytes;
    }
    char beyond; // asking for it makes zlib test the checksum
    whole = whole && gzread(file, &beyond, 1) >= 0;
    cd_status status = whole ? CD_OK : damaged(file, reader->address.path);
    gzclose(file);
    return status;
}

cd_status cd_stream_create(cd_writing *writing, const char *path, const void *header, int bytes) {
    FILE *file = fopen(path, "wbe");
    if (file)
        fwrite(header, 1, (size_t)bytes, file);
    writing->array.offset = bytes;
    return cd_written_close(file, writing->name, CD_OK);
}

cd_status cd_stream_compress(const cd_writing *writing, FILE *plain, const char *path) {
    char piece[PIECE_BYTES];
    gzFile file = gzopen(path, "wb1e");
    cd_status status = CD_OK;
    bool written = file;
    for (int64_t left = writing->array.offset + cd_array_bytes(&writing->array);
         written && status == CD_OK && left > 0; left -= PIECE_BYTES) {
        int bytes = (int)cd_min(left, PIECE_BYTES);
        status = cd_plain_read(writing, plain, piece, bytes);
        written = status != CD_OK || gzwrite(file, piece, (unsigned)bytes) == bytes;
    }
    if (gzclose(file) != Z_OK || !written)
        return CD_FAIL(CD_FAILED, "cannot write %s: %s", writing->name, strerror(errno));
    return status;
}
