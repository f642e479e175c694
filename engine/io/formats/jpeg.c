// JPEG, row by row, as grey or RGB.
#include "engine/io/formats/format.h"

#include <errno.h>
#include <setjmp.h>
#include <stdlib.h>

#include <jpeglib.h>

#include <jerror.h>

static cd_library library = {.soname = CD_JPEG_SONAME};
#define JPEG(function) CD_CALL(library, function)

enum { QUALITY = 95 };

typedef struct {
    struct jpeg_error_mgr errors; // first, since it is all that the library hands back
    const char *name;
    FILE *file;
    JSAMPROW row;
    jmp_buf failure;
} session;

static void fail(j_common_ptr jpeg) {
    session *self = (session *)jpeg->err;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    cd_error_set("%s: %s", self->name, message);
    longjmp(self->failure, 1);
}

// The library would go on with grey where picture data is lost.
static void warn(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        fail(jpeg);
}

static struct jpeg_error_mgr *errors_of(session *self) {
    JPEG(jpeg_std_error)(&self->errors);
    self->errors.error_exit = fail;
    self->errors.emit_message = warn;
    return &self->errors;
}

static void describe(struct jpeg_decompress_struct *jpeg, cd_array *array) {
    const int64_t extent[] = {jpeg->image_height, jpeg->image_width,
                              jpeg->num_components == 1 ? 1 : 3};
    cd_array_init(array, CD_UINT8, 3, extent);
    memcpy(array->axes, "hwc", 3);
    array->fixed_axes = array->picture = true;
    array->piece_bytes = extent[1] * extent[2];
    // A file of several scans is held whole, as 16-bit coefficients.
    int64_t rows = JPEG(jpeg_has_multiple_scans)(jpeg) ? 2 * extent[0] + 64 : 64;
    array->decoder_bytes = cd_round_up(rows * extent[1] * jpeg->num_components, 256 * CD_KIB);
}

static void read_rows(session *self, struct jpeg_decompress_struct *jpeg, cd_sink *sink) {
    __typeof__(jpeg_read_scanlines) *read_scanlines = JPEG(jpeg_read_scanlines);
    int64_t width = jpeg->image_width;
    bool inks = jpeg->num_components == 4; // CMYK, stored inverted
    self->row = malloc((size_t)width * 4);
    CD_REQUIRE(self->row);
    JPEG(jpeg_start_decompress)(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = cd_sink_room(sink, width * (inks ? 3 : jpeg->output_components));
        read_scanlines(jpeg, inks ? &self->row : &row, 1);
        for (int64_t i = 0; inks && i < 3 * width; i++) {
            const JSAMPLE *pixel = self->row + i / 3 * 4;
            row[i] = (JSAMPLE)((pixel[i % 3] * pixel[3] + 127) / 255);
        }
    }
}

static cd_status try_reading(session *self, struct jpeg_decompress_struct *jpeg, cd_array *array,
                             cd_sink *sink) {
    if (setjmp(self->failure))
        return CD_BAD_INPUT;
    JPEG(jpeg_CreateDecompress)(jpeg, JPEG_LIB_VERSION, sizeof *jpeg);
    JPEG(jpeg_stdio_src)(jpeg, self->file);
    JPEG(jpeg_read_header)(jpeg, TRUE);
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return CD_FAIL(CD_BAD_INPUT, "%s is not grey, RGB or CMYK", self->name);
    cd_array found;
    describe(jpeg, &found);
    if (sink && cd_array_bytes(&found) != cd_array_bytes(array))
        return CD_FAIL(CD_FAILED, "%s changed while it was read", self->name);
    memcpy(array, &found, sizeof found);
    if (sink)
        read_rows(self, jpeg, sink);
    return CD_OK;
}

// The header, and the rows too if there is a sink.
static cd_status read_jpeg(const char *path, cd_array *array, cd_sink *sink) {
    CD_TRY(cd_library_load(&library, path));
    session self = {.name = path, .file = fopen(path, "rbe")};
    if (!self.file)
        return CD_FAIL(CD_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    struct jpeg_decompress_struct jpeg = {.err = errors_of(&self)};
    cd_status status = try_reading(&self, &jpeg, array, sink);
    JPEG(jpeg_destroy_decompress)(&jpeg);
    free(self.row);
    fclose(self.file);
    return status;
}

static cd_status open_jpeg(cd_reader *reader) {
    return read_jpeg(reader->address.path, &reader->array, NULL);
}

static cd_status decode_jpeg(const cd_reader *reader, const cd_box *block, cd_sink *sink) {
    (void)block;
    cd_array array = reader->array;
    return read_jpeg(reader->address.path, &array, sink);
}

static cd_status write_rows(session *self, struct jpeg_compress_struct *jpeg,
                            const cd_writing *writing, FILE *plain) {
    const int64_t *extent = writing->array.extent;
    self->row = malloc((size_t)(extent[1] * extent[2]));
    CD_REQUIRE(self->row);
    JPEG(jpeg_CreateCompress)(jpeg, JPEG_LIB_VERSION, sizeof *jpeg);
    JPEG(jpeg_stdio_dest)(jpeg, self->file);
    jpeg->image_height = (JDIMENSION)extent[0];
    jpeg->image_width = (JDIMENSION)extent[1];
    jpeg->input_components = (int)extent[2];
    jpeg->in_color_space = extent[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
    JPEG(jpeg_set_defaults)(jpeg);
    JPEG(jpeg_set_quality)(jpeg, QUALITY, TRUE);
    JPEG(jpeg_start_compress)(jpeg, TRUE);
    while (jpeg->next_scanline < jpeg->image_height) {
        CD_TRY(cd_plain_read(writing, plain, self->row, extent[1] * extent[2]));
        JPEG(jpeg_write_scanlines)(jpeg, &self->row, 1);
    }
    JPEG(jpeg_finish_compress)(jpeg);
    return CD_OK;
}

static cd_status try_writing(session *self, struct jpeg_compress_struct *jpeg,
                             const cd_writing *writing, FILE *plain) {
    if (setjmp(self->failure))
        return CD_FAILED;
    return write_rows(self, jpeg, writing, plain);
}

static cd_status encode_jpeg(const cd_writing *writing, FILE *plain, const char *path) {
    CD_TRY(cd_library_load(&library, writing->name));
    session self = {.name = writing->name, .file = fopen(path, "wbe")};
    struct jpeg_compress_struct jpeg = {.err = errors_of(&self)};
    cd_status status = self.file ? try_writing(&self, &jpeg, writing, plain) : CD_OK;
    JPEG(jpeg_destroy_compress)(&jpeg);
    free(self.row);
    return cd_written_close(self.file, writing->name, status);
}

const cd_format cd_format_jpeg = {
    .name = "JPEG",
    .extensions = (const char *const[]){".jpg", ".jpeg", NULL},
    .magic = "\xff\xd8\xff",
    .library_bytes = 768 * CD_KIB,
    .open = open_jpeg,
    .decode = decode_jpeg,
    .axes = "hwc",
    .picture = true,
    .integer_bytes = 1,
    .most_channels = 3,
    .most_length = JPEG_MAX_DIMENSION,
    .encode = encode_jpeg,
};
