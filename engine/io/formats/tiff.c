// TIFF and BigTIFF, in strips or tiles. Pages are depth, unless ImageJ or OME says that they are
// channels or frames too.
#include <stdlib.h>
#include <tiffio.h>

#include "engine/io/formats/format.h"

static cd_library library = {.soname = CD_TIFF_SONAME};
#define LIBTIFF(function) CD_CALL(library, function)

static _Thread_local char last_error[256];

static void note_error(const char *module, const char *format, va_list arguments) {
    (void)module;
    vsnprintf(last_error, sizeof last_error, format, arguments);
}

static cd_status open_file(const char *path, const char *name, const char *mode, TIFF **file) {
    CD_TRY(cd_library_load(&library, name));
    LIBTIFF(TIFFSetErrorHandler)(note_error);
    LIBTIFF(TIFFSetWarningHandler)(NULL);
    *file = LIBTIFF(TIFFOpen)(path, mode);
    return *file ? CD_OK : CD_FAIL(CD_BAD_INPUT, "%s: %s", name, last_error);
}

// What all pages must share.
typedef struct {
    uint32_t width, height, block_width, block_height;
    uint16_t samples, bits, format, planar, photometric, tiled;
} page_form;

typedef struct {
    TIFF *file;
    cd_pool pool;
    page_form form;
    int page_count, page; // the one that the library is at, or -1
    uint64_t *pages;      // where each starts
    int page_axes;        // the array's first axes, which count pages
} stack;

static page_form form_of(TIFF *file) {
    __typeof__(TIFFGetFieldDefaulted) *get = LIBTIFF(TIFFGetFieldDefaulted);
    page_form form = {.tiled = (uint16_t)LIBTIFF(TIFFIsTiled)(file)};
    uint16_t compression = COMPRESSION_NONE;
    get(file, TIFFTAG_IMAGEWIDTH, &form.width);
    get(file, TIFFTAG_IMAGELENGTH, &form.height);
    get(file, TIFFTAG_SAMPLESPERPIXEL, &form.samples);
    get(file, TIFFTAG_BITSPERSAMPLE, &form.bits);
    get(file, TIFFTAG_SAMPLEFORMAT, &form.format);
    get(file, TIFFTAG_PLANARCONFIG, &form.planar);
    get(file, TIFFTAG_PHOTOMETRIC, &form.photometric);
    get(file, TIFFTAG_COMPRESSION, &compression);
    get(file, form.tiled ? TIFFTAG_TILEWIDTH : TIFFTAG_IMAGEWIDTH, &form.block_width);
    get(file, form.tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &form.block_height);
    if (!form.tiled && form.block_height > form.height)
        form.block_height = form.height;
    if (compression == COMPRESSION_JPEG && form.photometric == PHOTOMETRIC_YCBCR) {
        LIBTIFF(TIFFSetField)(file, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
        form.photometric = PHOTOMETRIC_RGB;
    }
    return form;
}

// The library holds a compressed block whole, and two numbers for each block of a page.
static int64_t page_decoder_bytes(TIFF *file, bool tiled) {
    __typeof__(TIFFGetStrileByteCount) *count_bytes = LIBTIFF(TIFFGetStrileByteCount);
    uint32_t blocks = tiled ? LIBTIFF(TIFFNumberOfTiles)(file) : LIBTIFF(TIFFNumberOfStrips)(file);
    int64_t most = 0;
    for (uint32_t block = 0; block < blocks; block++)
        most = cd_max(most, (int64_t)(count_bytes(file, block) & INT64_MAX >> 2));
    return most + 16 * (int64_t)blocks;
}

// Thumbnails and the smaller levels of a pyramid are left out.
static cd_status list_pages(stack *self, const char *path, int64_t *decoder_bytes) {
    self->form = form_of(self->file);
    self->page = -1;
    for (bool more = true; more;) {
        page_form form = form_of(self->file);
        if (memcmp(&form, &self->form, sizeof form) == 0) {
            *CD_PUSH(&self->pool, self->pages, self->page_count) =
                LIBTIFF(TIFFCurrentDirOffset)(self->file);
            *decoder_bytes = cd_max(*decoder_bytes, page_decoder_bytes(self->file, form.tiled));
        } else if (form.width >= self->form.width || form.height >= self->form.height) {
            return CD_FAIL(CD_BAD_INPUT,
                           "%s: page %d differs from the first in size or type; "
                           "save it as a file of its own",
                           path, self->page_count + 1);
        }
        more = !LIBTIFF(TIFFLastDirectory)(self->file);
        if (more && !LIBTIFF(TIFFReadDirectory)(self->file))
            return CD_FAIL(CD_BAD_INPUT, "%s is cut short or damaged after page %d: %s", path,
                           self->page_count, last_error);
    }
    return CD_OK;
}

static cd_status turn_to(stack *self, int page, const char *path) {
    if (self->page == page)
        return CD_OK;
    CD_REQUIRE(self->pages && page < self->page_count);
    self->page = -1;
    if (!LIBTIFF(TIFFSetSubDirectory)(self->file, self->pages[page]))
        return CD_FAIL(CD_BAD_INPUT, "%s: %s", path, last_error);
    form_of(self->file);
    self->page = page;
    return CD_OK;
}

static int64_t number_after(const char *text, const char *key) {
    const char *at = strstr(text, key);
    return at ? cd_min(cd_max(strtoll(at + strlen(key), NULL, 10), 1), INT32_MAX) : 1;
}

static void add_axis(cd_array *array, char letter, int64_t extent, int64_t block) {
    array->axes[array->rank] = letter;
    array->extent[array->rank] = extent;
    array->block[array->rank++] = block;
}

static cd_status add_page_axes(stack *self, const char *path, cd_array *array) {
    const char *text = "";
    LIBTIFF(TIFFGetField)(self->file, TIFFTAG_IMAGEDESCRIPTION, &text);
    bool imagej = strncmp(text, "ImageJ=", 7) == 0;
    const char *order = strstr(text, "DimensionOrder=\"XY");
    // From the slowest to the fastest.
    char letters[] = "TZC";
    if (order && strspn(order + 18, "TZC") == 3)
        for (int i = 0; i < 3; i++)
            letters[i] = order[20 - i];
    int64_t channels =
        self->form.samples > 1 ? 1 : number_after(text, imagej ? "\nchannels=" : " SizeC=\"");
    int64_t frames = number_after(text, imagej ? "\nframes=" : " SizeT=\"");
    if (self->page_count % (channels * frames) != 0 ||
        (imagej && number_after(text, "\nimages=") > self->page_count))
        return CD_FAIL(CD_BAD_INPUT,
                       "%s has %d pages, and its description tells of more; save "
                       "it as one BigTIFF file",
                       path, self->page_count);
    int64_t slices = self->page_count / (channels * frames);
    if (slices == 1) { // a film is a stack like any other
        slices = frames;
        frames = 1;
        char *time = strchr(letters, 'T');
        char *depth = strchr(letters, 'Z');
        if (time && depth) {
            *time = 'Z';
            *depth = 'T';
        }
    }
    for (int i = 0; i < 3; i++) {
        int64_t extent = letters[i] == 'Z' ? slices : letters[i] == 'C' ? channels : frames;
        if (extent > 1)
            add_axis(array, "ndc"[strcspn("TZC", (char[]){letters[i], 0})], extent, 1);
    }
    self->page_axes = array->rank;
    if (cd_extent_volume(array->extent) != self->page_count)
        return CD_FAIL(CD_BAD_INPUT, "%s: its description does not fit its pages", path);
    return CD_OK;
}

static int64_t block_row_bytes(const page_form *form) {
    int64_t samples = form->planar == PLANARCONFIG_SEPARATE ? 1 : form->samples;
    return (int64_t)form->block_width * samples * cd_ceil_divide(form->bits, 8);
}

static cd_status describe(stack *self, const char *path, cd_array *array) {
    const page_form *form = &self->form;
    int kind = form->format == SAMPLEFORMAT_IEEEFP ? 'f'
               : form->format == SAMPLEFORMAT_INT  ? 'i'
                                                   : 'u';
    cd_element element = cd_element_find(kind, form->bits == 1 ? 1 : form->bits / 8);
    if (element == CD_ELEMENTS || (form->bits > 1 && form->bits % 8) ||
        form->format > SAMPLEFORMAT_VOID || form->photometric > PHOTOMETRIC_MASK ||
        !form->block_width || !form->block_height)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s has %d-bit samples of format %d and colour model %d; "
                       "save it as grey or RGB, in 8, 16 or 32 bits",
                       path, form->bits, form->format, form->photometric);
    cd_array_init(array, element, 0, NULL);
    CD_TRY(add_page_axes(self, path, array));
    bool planes = form->samples > 1 && form->planar == PLANARCONFIG_SEPARATE;
    if (planes)
        add_axis(array, 'c', form->samples, 1);
    add_axis(array, 'h', form->height, form->block_height);
    add_axis(array, 'w', form->width, form->block_width);
    if (form->samples > 1 && !planes)
        add_axis(array, 'c', form->samples, form->samples);
    if ((double)form->block_height * (double)block_row_bytes(form) > 0x1p48)
        return CD_FAIL(CD_BAD_INPUT, "%s has strips or tiles of more than 2^48 bytes", path);
    array->fixed_axes = true;
    // Channels beyond grey or RGB are bands of their own, unless they are marked as alpha.
    uint16_t extras = 0;
    const uint16_t *meanings = NULL;
    LIBTIFF(TIFFGetField)(self->file, TIFFTAG_EXTRASAMPLES, &extras, &meanings);
    int colours = form->samples - (extras == 1 && meanings[0] != EXTRASAMPLE_UNSPECIFIED);
    array->picture = form->photometric == PHOTOMETRIC_RGB
                         ? colours == 3
                         : colours == 1 && !memchr(array->axes, 'c', (size_t)self->page_axes);
    array->piece_bytes = form->tiled ? 0 : block_row_bytes(form);
    return CD_OK;
}

static cd_status open_tiff(cd_reader *reader) {
    const char *path = reader->address.path;
    stack *self = reader->handle = calloc(1, sizeof *self);
    CD_REQUIRE(self);
    int64_t decoder_bytes = 0;
    CD_TRY(open_file(path, path, "rm", &self->file)); // `m` forbids mapping the file
    CD_TRY(list_pages(self, path, &decoder_bytes));
    CD_TRY(turn_to(self, 0, path));
    CD_TRY(describe(self, path, &reader->array));
    reader->array.decoder_bytes = cd_round_up(decoder_bytes + 512 * CD_KIB, 512 * CD_KIB);
    return CD_OK;
}

static void close_tiff(void *handle) {
    stack *self = handle;
    if (self->file)
        LIBTIFF(TIFFClose)(self->file);
    cd_pool_free(&self->pool);
    free(self);
}

// In place: rows of bits, each starting on a byte, become rows of bytes.
static void spread_bits(uint8_t *data, int64_t rows, int64_t length) {
    for (int64_t row = rows - 1; row >= 0; row--)
        for (int64_t i = length - 1; i >= 0; i--)
            data[row * length + i] =
                data[row * cd_ceil_divide(length, 8) + i / 8] >> (7 - i % 8) & 1;
}

static cd_status decode_tiff(const cd_reader *reader, const cd_box *block, cd_sink *sink) {
    stack *self = reader->handle;
    const page_form *form = &self->form;
    const cd_array *array = &reader->array;
    int64_t page = 0;
    for (int axis = 0; axis < self->page_axes; axis++)
        page = page * array->extent[axis] + block->begin[axis];
    CD_TRY(turn_to(self, (int)page, reader->address.path));

    int row_axis = (int)(strchr(array->axes, 'h') - array->axes);
    uint16_t plane = row_axis > self->page_axes ? (uint16_t)block->begin[self->page_axes] : 0;
    uint32_t top = (uint32_t)block->begin[row_axis];
    uint32_t left = (uint32_t)block->begin[row_axis + 1];
    int64_t rows = form->tiled ? form->block_height : 1;
    int64_t bottom = cd_min(block->end[row_axis], form->height);
    __typeof__(TIFFReadScanline) *read_row = LIBTIFF(TIFFReadScanline);
    for (int64_t row = top; row < bottom; row += rows) {
        void *room = cd_sink_room(sink, rows * block_row_bytes(form));
        if (form->tiled ? LIBTIFF(TIFFReadTile)(self->file, room, left, top, 0, plane) < 0
                        : read_row(self->file, room, (uint32_t)row, plane) < 0)
            return CD_FAIL(CD_BAD_INPUT, "%s: %s", reader->address.path, last_error);
        if (form->bits == 1)
            spread_bits(room, rows, block_row_bytes(form));
    }
    return CD_OK;
}

static void start_page(TIFF *file, const cd_array *array, uint16_t *extras, int64_t row_bytes) {
    __typeof__(TIFFSetField) *set = LIBTIFF(TIFFSetField);
    const cd_element_type *type = &cd_element_types[array->element];
    int channels = (int)array->extent[3];
    set(file, TIFFTAG_IMAGELENGTH, (uint32_t)array->extent[1]);
    set(file, TIFFTAG_IMAGEWIDTH, (uint32_t)array->extent[2]);
    set(file, TIFFTAG_SAMPLESPERPIXEL, channels);
    set(file, TIFFTAG_BITSPERSAMPLE, 8 * (int)type->bytes);
    set(file, TIFFTAG_SAMPLEFORMAT,
        type->kind == 'f'   ? SAMPLEFORMAT_IEEEFP
        : type->kind == 'i' ? SAMPLEFORMAT_INT
                            : SAMPLEFORMAT_UINT);
    set(file, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    set(file, TIFFTAG_PHOTOMETRIC, channels == 3 ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK);
    if (channels != 1 && channels != 3)
        set(file, TIFFTAG_EXTRASAMPLES, channels - 1, extras);
    set(file, TIFFTAG_ROWSPERSTRIP, (uint32_t)cd_max(128 * CD_KIB / row_bytes, 1));
    if (type->kind != 'f') {
        set(file, TIFFTAG_COMPRESSION, COMPRESSION_ADOBE_DEFLATE);
        set(file, TIFFTAG_ZIPQUALITY, 1);
    }
}

static cd_status write_pages(TIFF *file, cd_pool *pool, const cd_writing *writing, FILE *plain) {
    const cd_array *array = &writing->array;
    int64_t row_bytes = cd_array_bytes(array) / array->extent[0] / array->extent[1];
    char *data = CD_NEW(pool, char, row_bytes);
    uint16_t *extras = CD_NEW(pool, uint16_t, array->extent[3]);
    bool written = true;
    for (int64_t page = 0; written && page < array->extent[0]; page++) {
        start_page(file, array, extras, row_bytes);
        for (uint32_t row = 0; written && row < array->extent[1]; row++) {
            CD_TRY(cd_plain_read(writing, plain, data, row_bytes));
            written = LIBTIFF(TIFFWriteScanline)(file, data, row, 0) >= 0;
        }
        written = written && LIBTIFF(TIFFWriteDirectory)(file);
    }
    return written ? CD_OK : CD_FAIL(CD_FAILED, "cannot write %s: %s", writing->name, last_error);
}

static cd_status encode_tiff(const cd_writing *writing, FILE *plain, const char *path) {
    TIFF *file;
    cd_pool pool = {0};
    bool big = cd_array_bytes(&writing->array) > 3 * CD_GIB;
    CD_TRY(open_file(path, writing->name, big ? "w8" : "w", &file));
    cd_status status = write_pages(file, &pool, writing, plain);
    LIBTIFF(TIFFClose)(file);
    cd_pool_free(&pool);
    return status;
}

const cd_format cd_format_tiff = {
    .name = "TIFF",
    .extensions = (const char *const[]){".tif", ".tiff", NULL},
    .library_bytes = 2 * CD_MIB,
    .open = open_tiff,
    .decode = decode_tiff,
    .close = close_tiff,
    .axes = "dhwc",
    .picture = true,
    .most_channels = UINT16_MAX,
    .most_length = UINT32_MAX,
    .encode = encode_tiff,
};
