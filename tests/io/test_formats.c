// Files are made with each format's own library, and results are read back.
#include <math.h>
#include <png.h>
#include <tiffio.h>
#include <unistd.h>
#include <zlib.h>

#include "engine/io/array.h"
#include "tests/io/sets.h"

#ifdef CD_NIFTI_SONAME
#include <nifti2_io.h>
#endif

static cd_view read_all(test_set set) {
    test_set_open(&set);
    cd_view view = test_set_read(&set, NULL);
    test_set_close(&set);
    return view;
}

static void assert_holds(const char *path, int dims, const int64_t extent[CD_AXES]) {
    cd_view view = read_all((test_set){.data.train = {PATHS(path)}, .dims = dims});
    assert_memory_equal(view.box.end, extent, sizeof view.box.end);
    assert_pattern(&view);
}

static void *stored_as(cd_element element, test_array array) {
    void *data = CD_NEW(test_pool(), float, array.count);
    assert_true(cd_element_store(element, array.values, array.count, data));
    return data;
}

static void assert_cut_file_refused(const char *path, const char *text) {
    size_t bytes;
    test_read_file(path, &bytes);
    assert_int_equal(truncate(path, (off_t)(bytes * 2 / 3)), 0);
    assert_refused(&(test_set){.data.train = {PATHS(path)}}, path);
    assert_contains(cd_error_message(), text);
}

// Entry i of a palette is (i, 2i, 255 - i).
static void write_png(const char *path, test_array image, int colour, int bits, int interlace) {
    FILE *file = fopen(path, "wb");
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_color palette[128];
    png_init_io(png, file);
    png_set_IHDR(png, info, (png_uint_32)image.dims[1], (png_uint_32)image.dims[0], bits, colour,
                 interlace, 0, 0);
    for (int i = 0; i < 128; i++)
        palette[i] = (png_color){(png_byte)i, (png_byte)(2 * i), (png_byte)(255 - i)};
    if (colour == PNG_COLOR_TYPE_PALETTE)
        png_set_PLTE(png, info, palette, 128);
    png_set_compression_level(png, 1);
    png_bytep data = stored_as(bits == 16 ? CD_UINT16 : CD_UINT8, image);
    png_bytepp rows = CD_NEW(test_pool(), png_bytep, image.dims[0]);
    for (int64_t row = 0; row < image.dims[0]; row++)
        rows[row] = data + row * (image.count / image.dims[0]) * (bits == 16 ? 2 : 1);
    png_set_rows(png, info, rows);
    png_write_png(png, info, PNG_TRANSFORM_SWAP_ENDIAN | PNG_TRANSFORM_PACKING, NULL);
    png_destroy_write_struct(&png, &info);
    fclose(file);
}

static void png_of_every_kind_gives_its_numbers(void **state) {
    (void)state;
    static const int colours[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA,
                                  PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGB_ALPHA};
    for (int i = 0; i < 16; i++) {
        write_png("a.png", test_pattern("", "hwc", EXTENT(1, 1, 13, 10, 1 + i % 4)), colours[i % 4],
                  i & 4 ? 16 : 8, i / 8);
        assert_holds("a.png", 2, EXTENT(1, 1, 13, 10, i % 4 < 2 ? 1 : 3));
    }
    assert_int_equal(rename("a.png", "misnamed.jpg"), 0);
    assert_holds("misnamed.jpg", 2, EXTENT(1, 1, 13, 10, 3));
    assert_cut_file_refused("misnamed.jpg", "cut short");
}

static void a_palette_gives_colours_as_input_and_indices_as_target(void **state) {
    (void)state;
    test_array indices = test_pattern("", "hw", EXTENT(1, 1, 6, 7, 1));
    write_png("a.png", indices, PNG_COLOR_TYPE_PALETTE, 8, 0);
    test_set set = {.data.train = {PATHS("a.png"), .target_files = (const char *[]){"a.png"}},
                    .targets = true};
    test_set_open(&set);
    const float *colours = test_set_read(&set, NULL).data;
    cd_view labels = test_set_read(&set, &(cd_target){.classes = 101, .extent = {1, 1, 6, 7, 1}});
    assert_pattern(&labels);
    for (int64_t i = 0; i < indices.count; i++)
        assert_true(colours[3 * i + 1] == 2 * indices.values[i] &&
                    colours[3 * i + 2] == 255 - indices.values[i]);
    test_set_close(&set);
}

static void pictures_take_the_networks_colours(void **state) {
    (void)state;
    test_array grey = test_pattern("", "hw", EXTENT(1, 1, 6, 7, 1));
    test_array colour = test_pattern("", "hwc", EXTENT(1, 1, 6, 7, 4));
    write_png("grey.png", grey, PNG_COLOR_TYPE_GRAY, 8, 0);
    write_png("rgba.png", colour, PNG_COLOR_TYPE_RGB_ALPHA, 16, 0);
    const float *spread =
        read_all((test_set){.data.train = {PATHS("grey.png")}, .channels = 3, .unit_images = true})
            .data;
    const float *luma = read_all((test_set){.data.train = {PATHS("rgba.png")}, .channels = 1}).data;
    for (int64_t i = 0; i < grey.count; i++) {
        const float *pixel = colour.values + 4 * i;
        assert_number_close(spread[3 * i + i % 3], grey.values[i] / 255, 1e-7);
        assert_number_close(luma[i], 0.299 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2], 1e-5);
    }
    assert_refused(&(test_set){.data.train = {PATHS("grey.png")}, .channels = 2},
                   "network takes 2");
}

static void a_large_picture_is_decoded_to_disk(void **state) {
    (void)state;
    write_png("a.png", test_pattern("", "hw", EXTENT(1, 1, 1500, 1420, 1)), PNG_COLOR_TYPE_GRAY, 16,
              0);
    test_set set = {.data.train = {PATHS("a.png")}};
    cd_sampler *sampler;
    test_set_open(&set);
    assert_in_range(cd_dataset_describe(set.set)->resident_bytes, 1, 2 * CD_MIB);
    assert_ok(cd_sampler_open(set.set, &(cd_sampler_options){0}, &sampler));
    cd_sampler_seek(sampler, &(cd_batch){.count = 1});
    cd_view view = test_view((cd_box){{0, 0, 1300, 1400, 0}, {1, 1, 1500, 1420, 1}});
    assert_ok(cd_sampler_read(sampler, CD_SOURCE_INPUT, &view));
    assert_pattern(&view);
    cd_sampler_close(sampler);
    test_set_close(&set);
}

typedef struct {
    const char *mode, *description;
    cd_element element;
    int compression;
    bool tiled, planar;
} tiff_form;

static void write_tiff_page(TIFF *file, const tiff_form *form, const int64_t extent[CD_AXES],
                            int64_t d, int64_t c) {
    const cd_element_type *type = &cd_element_types[form->element];
    int64_t samples = form->description ? 1 : extent[CD_C];
    TIFFSetField(file, TIFFTAG_IMAGEWIDTH, (uint32_t)extent[CD_W]);
    TIFFSetField(file, TIFFTAG_IMAGELENGTH, (uint32_t)extent[CD_H]);
    TIFFSetField(file, TIFFTAG_SAMPLESPERPIXEL, (int)samples);
    TIFFSetField(file, TIFFTAG_BITSPERSAMPLE, 8 * (int)type->bytes);
    TIFFSetField(file, TIFFTAG_SAMPLEFORMAT, 1 + (int)strcspn("uif", (char[]){type->kind, 0}));
    TIFFSetField(file, TIFFTAG_PHOTOMETRIC,
                 samples == 3 ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK);
    TIFFSetField(file, TIFFTAG_PLANARCONFIG,
                 form->planar ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG);
    TIFFSetField(file, TIFFTAG_COMPRESSION, form->compression);
    if (form->description)
        TIFFSetField(file, TIFFTAG_IMAGEDESCRIPTION, form->description);
    TIFFSetField(file, form->tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, 16);
    if (form->tiled)
        TIFFSetField(file, TIFFTAG_TILEWIDTH, 16);
    const int64_t block[CD_AXES] = {1, 1, 16, form->tiled ? 16 : extent[CD_W],
                                    form->planar ? 1 : samples};
    cd_box cells = cd_grid_cover(
        block, &(cd_box){{0, d, 0, 0, c}, {1, d + 1, extent[CD_H], extent[CD_W], c + samples}});
    for (int64_t index = 0; index < cd_box_volume(&cells); index++) {
        cd_box box = cd_grid_block(block, &cells, index);
        box.end[CD_H] = form->tiled ? box.end[CD_H] : cd_min(box.end[CD_H], extent[CD_H]);
        test_array values = TEST_ARRAY("", cd_box_volume(&box));
        int64_t at[CD_AXES];
        for (int64_t i = 0; i < values.count; i++) {
            cd_box_position(&box, i, at);
            values.values[i] = test_value(at);
        }
        void *data = stored_as(form->element, values);
        uint16_t plane = (uint16_t)(box.begin[CD_C] - c);
        uint32_t top = (uint32_t)box.begin[CD_H];
        assert_true((form->tiled
                         ? TIFFWriteTile(file, data, (uint32_t)box.begin[CD_W], top, 0, plane)
                         : TIFFWriteEncodedStrip(file, TIFFComputeStrip(file, top, plane), data,
                                                 values.count * type->bytes)) > 0);
    }
    TIFFWriteDirectory(file);
}

static void tiff_of_every_kind_gives_its_numbers(void **state) {
    (void)state;
    static const tiff_form forms[] = {
        {"w", NULL, CD_UINT8, COMPRESSION_NONE, false, false},
        {"wb", NULL, CD_UINT16, COMPRESSION_LZW, false, true},
        {"w8", NULL, CD_FLOAT32, COMPRESSION_ADOBE_DEFLATE, true, false},
        {"w8b", NULL, CD_INT16, COMPRESSION_PACKBITS, true, true},
        {"w", "ImageJ=1.53\nimages=12\nchannels=3\nslices=4\n", CD_UINT16, COMPRESSION_NONE, false,
         false},
    };
    const int64_t *extent = EXTENT(1, 4, 37, 21, 3);
    for (int i = 0; i < CD_COUNT(forms); i++) {
        TIFF *file = TIFFOpen("a.tif", forms[i].mode);
        int64_t planes = forms[i].description ? 3 : 1;
        for (int64_t page = 0; page < 4 * planes; page++)
            write_tiff_page(file, &forms[i], extent, page / planes, page % planes);
        write_tiff_page(file, &forms[i], EXTENT(1, 1, 9, 5, 3), 0, 0); // a thumbnail
        TIFFClose(file);
        assert_holds("a.tif", 3, extent);
    }
    assert_cut_file_refused("a.tif", "cut short");
}

#ifdef CD_NIFTI_SONAME
static void nifti_keeps_its_place_in_space(void **state) {
    (void)state;
    test_array values = test_pattern("", "cdhw", EXTENT(1, 5, 6, 7, 2));
    for (int64_t i = 0; i < values.count; i++)
        values.values[i] = (values.values[i] + 30) * 2;
    nifti_image *image = nifti_make_new_nim((int64_t[]){4, 7, 6, 5, 2, 1, 1, 1}, DT_INT16, 1);
    memcpy(image->data, stored_as(CD_INT16, values), (size_t)values.count * 2);
    image->scl_slope = 0.5;
    image->scl_inter = -30;
    image->dz = image->pixdim[3] = 2.5;
    image->qform_code = NIFTI_XFORM_SCANNER_ANAT;
    image->quatern_c = image->qoffset_x = 0.5;
    image->qfac = -1;
    image->sform_code = NIFTI_XFORM_MNI_152;
    image->sto_xyz =
        (nifti_dmat44){{{0, -1, 0, 90}, {1, 0, 0, -126}, {0, 0, 2.5, -72}, {0, 0, 0, 1}}};
    nifti_set_filenames(image, "in.nii.gz", 0, 1);
    nifti_image_write(image);
    nifti_image_free(image);
    assert_holds("in.nii.gz", 3, EXTENT(1, 5, 6, 7, 2));

    nifti_image *source = nifti_image_read("in.nii.gz", 0);
    for (int dims = 2; dims <= 3; dims++) { // slice by slice, and whole
        const char *path = dims == 2 ? "slices.nii" : "whole.nii.gz";
        test_convert("in.nii.gz", path, dims);
        nifti_image *result = nifti_image_read(path, 1);
        assert_memory_equal(result->dim, source->dim, 5 * sizeof *source->dim);
        assert_memory_equal(&result->qto_xyz, &source->qto_xyz, sizeof source->qto_xyz);
        assert_memory_equal(&result->sto_xyz, &source->sto_xyz, sizeof source->sto_xyz);
        assert_int_equal(result->sform_code, NIFTI_XFORM_MNI_152);
        assert_memory_equal(result->data, test_pattern("", "cdhw", EXTENT(1, 5, 6, 7, 2)).values,
                            (size_t)values.count * sizeof(float));
        nifti_image_free(result);
    }
    nifti_image_free(source);
    cd_view turned =
        read_all((test_set){.data = {.train = {PATHS("in.nii.gz")}, .axes = "whd"}, .dims = 3});
    assert_memory_equal(turned.box.end, EXTENT(1, 7, 6, 5, 2), sizeof turned.box.end);
    assert_cut_file_refused("in.nii.gz", "cut short");
}
#endif

static void arrays_come_in_either_order_and_in_gzip(void **state) {
    (void)state;
    const int64_t *extent = EXTENT(5, 1, 9, 8, 3);
    test_npy_write("c.npy", test_pattern("", "nchw", extent), false);
    test_npy_write("fortran.npy", test_pattern("", "whcn", extent), true);
    assert_holds("c.npy", 2, extent);
    assert_holds("fortran.npy", 2, extent);
    test_convert("fortran.npy", "out.h5", 2);
    assert_arrays_close(test_hdf5_read("out.h5", "prediction"), test_pattern("", "nchw", extent),
                        0);
    assert_cut_file_refused("c.npy", "cut short");

    test_array images = test_pattern("", "nhw", extent);
    gzFile file = gzopen("images-idx3-ubyte.gz", "wb");
    gzwrite(file, "\0\0\x08\x03\0\0\0\x05\0\0\0\x09\0\0\0\x08", 16);
    gzwrite(file, stored_as(CD_UINT8, images), (unsigned)images.count);
    gzclose(file);
    assert_holds("images-idx3-ubyte.gz", 2, EXTENT(5, 1, 9, 8, 1));
}

static void results_are_written_in_every_format(void **state) {
    (void)state;
    static const char *const extensions[] = {"png", "tif", "npy", "npy.gz", "h5"};
    const int64_t *extent = EXTENT(1, 1, 21, 17, 3);
    write_png("in.png", test_pattern("", "hwc", extent), PNG_COLOR_TYPE_RGB, 16, 0);
    for (int i = 0; i < CD_COUNT(extensions); i++) {
        test_convert("in.png", test_format("out.%s", extensions[i]), 2);
        assert_holds(test_format("out.%s", extensions[i]), 2, extent);
    }
    assert_int_equal(test_read_file("out.png", NULL)[24], 16); // the depth in its header
    test_npy_write("volume.npy", test_pattern("", "dhw", EXTENT(1, 6, 7, 8, 1)), false);
    test_convert("volume.npy", "volume.tif", 3);
    assert_holds("volume.tif", 3, EXTENT(1, 6, 7, 8, 1));
}

static void jpeg_comes_back_nearly_as_it_went(void **state) {
    (void)state;
    test_array ramp = TEST_ARRAY("", 60, 70, 3);
    for (int64_t i = 0; i < ramp.count; i++) {
        int64_t level = i / 210 + i / 3 % 70 + i % 3 * 40;
        ramp.values[i] = (float)level;
    }
    test_npy_write("ramp.npy", ramp, false);
    test_convert("ramp.npy", "ramp.jpg", 2);
    test_array read = ramp;
    read.values = read_all((test_set){.data.train = {PATHS("ramp.jpg")}}).data;
    assert_arrays_close(read, ramp, 0.02);
    assert_cut_file_refused("ramp.jpg", "Premature end");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(png_of_every_kind_gives_its_numbers),
        test_in_folder(a_palette_gives_colours_as_input_and_indices_as_target),
        test_in_folder(pictures_take_the_networks_colours),
        test_in_folder(a_large_picture_is_decoded_to_disk),
        test_in_folder(tiff_of_every_kind_gives_its_numbers),
#ifdef CD_NIFTI_SONAME
        test_in_folder(nifti_keeps_its_place_in_space),
#endif
        test_in_folder(arrays_come_in_either_order_and_in_gzip),
        test_in_folder(results_are_written_in_every_format),
        test_in_folder(jpeg_comes_back_nearly_as_it_went),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
