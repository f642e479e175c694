// PNG, row by row, with its numbers as they are stored: no gamma or profile is applied.
#include <errno.h>
#include <png.h>
#include <stdlib.h>

#include "engine/io/formats/format.h"

static cd_library library = {.soname = CD_PNG_SONAME};
#define PNG(function) CD_CALL(library, function)

typedef struct {
    const char *name;
    FILE *file;
    png_structp png;
    png_infop info;
    png_bytep row;
    jmp_buf failure;
} session;

static void fail(png_structp png, png_const_charp message) {
    session *self = PNG(png_get_error_ptr)(png);
    cd_error_set("%s: %s", self->name,
                 strcmp(message, "Read Error") == 0    ? "the PNG file is cut short"
                 : strcmp(message, "Write Error") == 0 ? strerror(errno)
                                                       : message);
    longjmp(self->failure, 1);
}

static void ignore(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

static void start(session *self) {
    self->info = PNG(png_create_info_struct)(self->png);
    CD_REQUIRE(self->info);
    PNG(png_set_user_limits)(self->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    PNG(png_init_io)(self->png, self->file);
}

// Gives the number of passes over the rows.
static int read_header(session *self, bool labels, cd_array *array) {
    png_structp png = self->png;
    png_infop info = self->info;
    PNG(png_set_keep_unknown_chunks)(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    PNG(png_read_info)(png, info);
    if (labels)
        PNG(png_set_packing)(png);
    else if (PNG(png_get_color_type)(png, info) == PNG_COLOR_TYPE_PALETTE)
        PNG(png_set_palette_to_rgb)(png);
    else if (PNG(png_get_bit_depth)(png, info) < 8)
        PNG(png_set_expand_gray_1_2_4_to_8)(png);
    if (CD_LITTLE_ENDIAN)
        PNG(png_set_swap)(png);
    int passes = PNG(png_set_interlace_handling)(png);
    PNG(png_read_update_info)(png, info);

    const int64_t extent[] = {PNG(png_get_image_height)(png, info),
                              PNG(png_get_image_width)(png, info),
                              PNG(png_get_channels)(png, info)};
    cd_array_init(array, PNG(png_get_bit_depth)(png, info) == 16 ? CD_UINT16 : CD_UINT8, 3, extent);
    memcpy(array->axes, "hwc", 3);
    array->fixed_axes = array->picture = true;
    int64_t row_bytes = (int64_t)PNG(png_get_rowbytes)(png, info);
    array->piece_bytes = passes == 1 ? row_bytes : 0;
    array->decoder_bytes = cd_rough_bytes(3 * row_bytes + 64 * CD_KIB);
    return passes;
}

static void read_rows(session *self, const cd_array *array, int passes, cd_sink *sink) {
    __typeof__(png_read_row) *read_row = PNG(png_read_row);
    int64_t row_bytes = cd_array_bytes(array) / array->extent[0];
    png_bytep whole = passes > 1 ? cd_sink_room(sink, cd_array_bytes(array)) : NULL;
    for (int pass = 0; pass < passes; pass++)
        for (int64_t row = 0; row < array->extent[0]; row++)
            read_row(self->png, whole ? whole + row * row_bytes : cd_sink_room(sink, row_bytes),
                     NULL);
}

static cd_status try_reading(session *self, bool labels, cd_array *array, cd_sink *sink) {
    if (setjmp(self->failure))
        return CD_BAD_INPUT;
    start(self);
    cd_array found;
    int passes = read_header(self, labels, &found);
    if (sink && cd_array_bytes(&found) != cd_array_bytes(array))
        return CD_FAIL(CD_FAILED, "%s changed while it was read", self->name);
    memcpy(array, &found, sizeof found);
    if (sink)
        read_rows(self, array, passes, sink);
    return CD_OK;
}

// The header, and the rows too if there is a sink.
static cd_status read_png(const cd_address *address, cd_array *array, cd_sink *sink) {
    CD_TRY(cd_library_load(&library, address->path));
    session self = {.name = address->path, .file = fopen(address->path, "rbe")};
    if (!self.file)
        return CD_FAIL(CD_BAD_INPUT, "cannot read %s: %s", self.name, strerror(errno));
    self.png = PNG(png_create_read_struct)(PNG_LIBPNG_VER_STRING, &self, fail, ignore);
    cd_status status = try_reading(&self, address->labels, array, sink);
    PNG(png_destroy_read_struct)(&self.png, &self.info, NULL);
    fclose(self.file);
    return status;
}

static cd_status open_png(cd_reader *reader) {
    return read_png(&reader->address, &reader->array, NULL);
}

static cd_status decode_png(const cd_reader *reader, const cd_box *block, cd_sink *sink) {
    (void)block;
    cd_array array = reader->array;
    return read_png(&reader->address, &array, sink);
}

static cd_status write_rows(session *self, const cd_writing *writing, FILE *plain) {
    static const int colours[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA,
                                  PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGB_ALPHA};
    const cd_array *array = &writing->array;
    int64_t row_bytes = cd_array_bytes(array) / array->extent[0];
    self->row = malloc((size_t)row_bytes);
    CD_REQUIRE(self->row);
    start(self);
    PNG(png_set_IHDR)
    (self->png, self->info, (png_uint_32)array->extent[1], (png_uint_32)array->extent[0],
     array->element == CD_UINT16 ? 16 : 8, colours[array->extent[2] - 1], PNG_INTERLACE_NONE,
     PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    PNG(png_set_compression_level)(self->png, 2);
    PNG(png_set_filter)(self->png, 0, PNG_FILTER_UP);
    PNG(png_write_info)(self->png, self->info);
    if (CD_LITTLE_ENDIAN)
        PNG(png_set_swap)(self->png);
    for (int64_t row = 0; row < array->extent[0]; row++) {
        CD_TRY(cd_plain_read(writing, plain, self->row, row_bytes));
        PNG(png_write_row)(self->png, self->row);
    }
    PNG(png_write_end)(self->png, NULL);
    return CD_OK;
}

static cd_status try_writing(session *self, const cd_writing *writing, FILE *plain) {
    if (setjmp(self->failure))
        return CD_FAILED;
    return write_rows(self, writing, plain);
}

static cd_status encode_png(const cd_writing *writing, FILE *plain, const char *path) {
    CD_TRY(cd_library_load(&library, writing->name));
    session self = {.name = writing->name, .file = fopen(path, "wbe")};
    cd_status status = CD_OK;
    if (self.file) {
        self.png = PNG(png_create_write_struct)(PNG_LIBPNG_VER_STRING, &self, fail, ignore);
        status = try_writing(&self, writing, plain);
        PNG(png_destroy_write_struct)(&self.png, &self.info);
        free(self.row);
    }
    return cd_written_close(self.file, writing->name, status);
}

const cd_format cd_format_png = {
    .name = "PNG",
    .extensions = (const char *const[]){".png", NULL},
    .magic = "\x89PNG",
    .library_bytes = 512 * CD_KIB,
    .open = open_png,
    .decode = decode_png,
    .axes = "hwc",
    .picture = true,
    .integer_bytes = 2,
    .most_channels = 4,
    .most_length = PNG_UINT_31_MAX,
    .encode = encode_png,
};
