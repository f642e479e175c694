#include <errno.h>
#include <fcntl.h>
#include <lzf.h>
#include <math.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "engine/io/set.h"
#include "tests/io/sets.h"

#ifdef __SANITIZE_ADDRESS__
enum { DRAWS = 30 };
#else
enum { DRAWS = 200 };
#endif

#define SMALL EXTENT(6, 1, 9, 11, 3)

static void assert_file_holds_pattern(const char *path, const char *axes) {
    test_set set = {.data = {.train = {PATHS(path), .input = "x"}, .axes = axes}};
    test_set_open(&set);
    cd_view view = test_set_read(&set, NULL);
    assert_pattern(&view);
    test_set_close(&set);
}

static hid_t small_float(size_t exponent_bits, H5T_order_t order) {
    hid_t type = H5Tcopy(H5T_IEEE_F32LE);
    H5Tset_fields(type, 15, 15 - exponent_bits, exponent_bits, 0, 15 - exponent_bits);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, (1U << (exponent_bits - 1)) - 1);
    H5Tset_order(type, order);
    return type;
}

static void every_number_type_gives_its_values(void **state) {
    (void)state;
    hid_t twelve_bits = H5Tcopy(H5T_STD_U16LE);
    H5Tset_precision(twelve_bits, 12);
    const hid_t types[] = {
        H5T_STD_U8LE,
        H5T_STD_I8BE,
        H5T_STD_U16LE,
        H5T_STD_U16BE,
        H5T_STD_I16LE,
        H5T_STD_I16BE,
        H5T_STD_U32LE,
        H5T_STD_U32BE,
        H5T_STD_I32LE,
        H5T_STD_I32BE,
        H5T_STD_U64LE,
        H5T_STD_U64BE,
        H5T_STD_I64LE,
        H5T_STD_I64BE,
        H5T_IEEE_F32LE,
        H5T_IEEE_F32BE,
        H5T_IEEE_F64LE,
        H5T_IEEE_F64BE,
        H5T_NATIVE_LDOUBLE,
        twelve_bits,
        small_float(5, H5T_ORDER_LE),
        small_float(5, H5T_ORDER_BE),
        small_float(8, H5T_ORDER_LE),
    };
    for (int i = 0; i < 2 * CD_COUNT(types); i++) {
        const char *path = test_format("%d.h5", i);
        hid_t creation =
            i % 2 ? test_chunks(4, (hsize_t[]){1, 1, 2, 4}, true) : H5Pcreate(H5P_DATASET_CREATE);
        test_hdf5_write_with(path, test_pattern("x", "nchw", SMALL), types[i / 2], creation);
        assert_file_holds_pattern(path, NULL);
    }
}

static void half_floats_keep_their_extremes(void **state) {
    (void)state;
    static const uint16_t halves[] = {0x0001, 0x83ff, 0x0400, 0xbc00, 0x7bff, 0x7c00, 0x7e00};
    static const float expected[] = {0x1p-24F, -0x3ffp-24F, 0x1p-14F, -1, 65504, INFINITY};
    cd_array array;
    cd_array_init(&array, CD_FLOAT16, 1, (int64_t[]){CD_COUNT(halves)});
    cd_view view = test_view(cd_box_whole(array.extent));
    cd_array_convert(&array, halves, view.stride, &view);
    assert_memory_equal(view.data, expected, sizeof expected);
    assert_true(isnan(((float *)view.data)[6]));
}

static void booleans_are_zero_and_one(void **state) {
    (void)state;
    hid_t type = H5Tenum_create(H5T_NATIVE_INT8);
    H5Tenum_insert(type, "FALSE", &(int8_t){0});
    H5Tenum_insert(type, "TRUE", &(int8_t){1});
    test_array shape = {.name = "x", .rank = 2, .dims = {2, 2}};
    test_hdf5_write_with("b.h5", shape, type, H5Pcreate(H5P_DATASET_CREATE));
    hid_t file = H5Fopen("b.h5", H5F_ACC_RDWR, H5P_DEFAULT);
    hid_t dataset = H5Dopen2(file, "x", H5P_DEFAULT);
    H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, (int8_t[]){1, 0, 0, 1});
    H5Dclose(dataset);
    H5Fclose(file);
    test_set set = {.data.train = {PATHS("b.h5")}};
    test_set_open(&set);
    assert_memory_equal(test_set_read(&set, NULL).data, ((float[]){1, 0, 0, 1}), 4 * sizeof(float));
    test_set_close(&set);
}

static int64_t draw(uint64_t *key, int64_t count) {
    *key = cd_random_mix(*key, 0);
    return (int64_t)(*key % (uint64_t)count);
}

static hid_t draw_storage(uint64_t *key, const test_array *array) {
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    hsize_t chunk[CD_AXES];
    for (int i = 0; i < array->rank; i++)
        chunk[i] =
            (hsize_t)(draw(key, 2) ? cd_min(3, array->dims[i]) : 1 + draw(key, array->dims[i]));
    int64_t kind = draw(key, 6);
    if (kind > 0)
        H5Pset_chunk(creation, array->rank, chunk);
    if (kind == 3 || kind == 4)
        H5Pset_shuffle(creation);
    if (kind >= 2 && kind <= 4)
        H5Pset_deflate(creation, 1);
    if (kind >= 4)
        H5Pset_fletcher32(creation);
    return creation;
}

static void any_box_of_any_storage_is_right(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < DRAWS; seed++) {
        uint64_t key = seed;
        char axes[] = "ndhwc";
        int64_t extent[CD_AXES];
        for (int i = 0; i < CD_AXES; i++) {
            int64_t other = draw(&key, i + 1);
            char letter = axes[other];
            axes[other] = axes[i];
            axes[i] = letter;
            extent[i] = 1 + draw(&key, i == CD_C ? 4 : 11);
        }
        test_array array = test_pattern("x", axes, extent);
        const char *path = test_format("%d.h5", (int)seed);
        test_hdf5_write_with(path, array, seed % 3 ? H5T_STD_I16BE : H5T_NATIVE_UINT8,
                             draw_storage(&key, &array));
        test_set set = {
            .data = {.train = {PATHS(path)}, .axes = axes}, .dims = 3, .no_scratch = seed % 4 == 0};
        test_set_open(&set);
        for (int round = 0; round < 8; round++) {
            cd_box box;
            for (int axis = 0; axis < CD_AXES; axis++) {
                box.begin[axis] = draw(&key, extent[axis]);
                box.end[axis] = box.begin[axis] + 1 + draw(&key, extent[axis] - box.begin[axis]);
            }
            cd_view view = test_view(box);
            assert_ok(cd_field_read(&set.set->fields[CD_SOURCE_INPUT], 0, &view));
            assert_pattern(&view);
        }
        test_set_close(&set);
    }
}

// Reads two shuffled epochs, and gives how many blocks were decoded.
static int64_t count_decodes(test_set *set) {
    test_set_open(set);
    cd_sampler *sampler;
    assert_ok(
        cd_sampler_open(set->set, &(cd_sampler_options){.shuffle = true, .seed = 3}, &sampler));
    cd_box box = cd_box_whole(cd_dataset_describe(set->set)->sizes[0]);
    box.end[CD_N] = 50;
    cd_view view = test_view(box);
    for (int64_t step = 0, steps = cd_sampler_count(sampler) / 50; step < 2 * steps; step++) {
        cd_batch batch = {.epoch = step / steps, .first = step % steps * 50, .count = 50};
        cd_sampler_seek(sampler, &batch);
        assert_ok(cd_sampler_read(sampler, CD_SOURCE_INPUT, &view));
        cd_view last = view;
        last.data = (float *)view.data + 49 * view.stride[CD_N];
        last.box.begin[CD_N] = cd_sampler_sample(sampler, batch.epoch, batch.first + 49);
        last.box.end[CD_N] = last.box.begin[CD_N] + 1;
        assert_pattern(&last);
    }
    cd_sampler_close(sampler);
    int64_t decodes = set->set->fields[CD_SOURCE_INPUT].store.blocks.decodes;
    test_set_close(set);
    return decodes;
}

static void shuffling_decodes_a_chunk_a_bounded_number_of_times(void **state) {
    (void)state;
    test_array images = test_pattern("x", "nhw", EXTENT(4000, 1, 8, 8, 1));
    test_hdf5_write_with("long.h5", images, H5T_NATIVE_FLOAT,
                         test_chunks(3, (hsize_t[]){1000, 8, 8}, true));
    assert_in_range(count_decodes(&(test_set){.data.train = {PATHS("long.h5")}}), 4, 2 * 4);
    // As h5py chunks by itself: each sample is spread over 16 chunks.
    test_hdf5_write_with("thin.h5", images, H5T_NATIVE_FLOAT,
                         test_chunks(3, (hsize_t[]){1000, 2, 2}, true));
    assert_in_range(count_decodes(&(test_set){.data.train = {PATHS("thin.h5")}}), 64, 4 * 64);
}

static void a_huge_chunk_is_not_held_in_memory(void **state) {
    (void)state;
    test_array image = test_pattern("x", "hw", EXTENT(1, 1, 800, 700, 1));
    test_hdf5_write_with("a.h5", image, H5T_NATIVE_DOUBLE,
                         test_chunks(2, (hsize_t[]){790, 700}, true));
    test_set set = {.data.train = {PATHS("a.h5")}};
    test_set_open(&set);
    assert_in_range(cd_dataset_describe(set.set)->resident_bytes, 1, 2 * CD_MIB);
    assert_int_equal(cd_dataset_describe(set.set)->scratch_bytes, 790 * 700 * 8);
    cd_view view = test_set_read(&set, NULL);
    assert_pattern(&view);
    test_set_close(&set);
}

static void write_raw_chunk(const char *path, H5Z_filter_t filter, const void *data, size_t bytes) {
    hid_t creation = test_chunks(2, (hsize_t[]){40, 30}, false);
    H5Pset_filter(creation, filter, H5Z_FLAG_OPTIONAL, 0, NULL);
    test_hdf5_write_with(path, (test_array){.name = "x", .rank = 2, .dims = {40, 30}},
                         H5T_NATIVE_FLOAT, creation);
    hid_t file = H5Fopen(path, H5F_ACC_RDWR, H5P_DEFAULT);
    hid_t dataset = H5Dopen2(file, "x", H5P_DEFAULT);
    assert_true(H5Dwrite_chunk(dataset, H5P_DEFAULT, 0, (hsize_t[]){0, 0}, bytes, data) >= 0);
    H5Dclose(dataset);
    H5Fclose(file);
}

static void lzf_is_built_in_and_other_filters_are_named(void **state) {
    (void)state;
    test_array image = test_pattern("x", "hw", EXTENT(1, 1, 40, 30, 1));
    char stored[8192];
    size_t bytes = lzf_compress(image.values, sizeof(float[40][30]), stored, sizeof stored);
    write_raw_chunk("lzf.h5", 32000, stored, bytes);
    assert_file_holds_pattern("lzf.h5", NULL);
    write_raw_chunk("other.h5", 40123, stored, bytes);
    assert_refused(&(test_set){.data.train = {PATHS("other.h5")}}, "filter 40123");
    assert_contains(cd_error_message(), "HDF5_PLUGIN_PATH");
    write_raw_chunk("damaged.h5", H5Z_FILTER_DEFLATE, stored, bytes);
    assert_refused(&(test_set){.data.train = {PATHS("damaged.h5")}}, "damaged.h5");
}

static void packed_netcdf_is_unpacked(void **state) {
    (void)state;
    test_array stored = TEST_ARRAY("x", 2, 3);
    memcpy(stored.values, (float[]){-4, 0, -999, 6, 50, 8}, 6 * sizeof(float));
    test_hdf5_write("a.nc", stored, H5T_NATIVE_INT16);
    test_attribute("a.nc", "x", "scale_factor", 0.5);
    test_attribute("a.nc", "x", "add_offset", 100);
    test_attribute("a.nc", "x", "_FillValue", -999);
    test_attribute("a.nc", "x", "valid_max", 10);
    assert_refused(&(test_set){.data.train = {PATHS("a.nc")}}, "set data.fill");
    test_set set = {.data = {.train = {PATHS("a.nc")}, .has_fill = true, .fill = 7}};
    test_set_open(&set);
    assert_memory_equal(test_set_read(&set, NULL).data, ((float[]){98, 100, 7, 103, 7, 104}),
                        6 * sizeof(float));
    test_set_close(&set);
}

static void matlab_files_have_a_user_block_and_reversed_axes(void **state) {
    (void)state;
    hid_t creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_userblock(creation, 512);
    H5Fclose(H5Fcreate("a.mat", H5F_ACC_EXCL, creation, H5P_DEFAULT));
    test_hdf5_write("a.mat", test_pattern("x", "ncwh", SMALL), H5T_NATIVE_DOUBLE);
    test_text_attribute("a.mat", "x", "MATLAB_class", "double");
    assert_file_holds_pattern("a.mat", NULL);
}

static void labels_of_axes_are_followed(void **state) {
    (void)state;
    test_hdf5_write("a.h5", test_pattern("x", "hcnw", SMALL), H5T_NATIVE_FLOAT);
    test_text_attribute("a.h5", "x", "axes", "YCNX");
    assert_file_holds_pattern("a.h5", NULL);
}

static void flat_rows_are_unfolded(void **state) {
    (void)state;
    static const char *const orders[][2] = {{"nchw", NULL}, {"nhwc", "nhwc"}, {"chwn", NULL}};
    for (int i = 0; i < CD_COUNT(orders); i++) {
        test_array rows = test_pattern("x", orders[i][0], EXTENT(3, 1, 110, 120, 3));
        rows.rank = 2;
        rows.dims[i == 2] = 3;
        rows.dims[i != 2] = rows.count / 3;
        const char *path = test_format("%d.h5", i);
        test_hdf5_write(path, rows, H5T_NATIVE_UINT8);
        test_set set = {.data = {.train = {PATHS(path)},
                                 .axes = orders[i][1],
                                 .shape_count = 3,
                                 .shape = {3, 110, 120}}};
        test_set_open(&set);
        cd_view view = test_set_read(&set, NULL);
        assert_pattern(&view);
        test_set_close(&set);
        set.data.shape[2] = 119;
        assert_refused(&set, "data.shape");
    }
}

static void a_linked_dataset_is_read_from_its_own_file(void **state) {
    (void)state;
    test_hdf5_write("real.h5", test_pattern("x", "nchw", SMALL), H5T_NATIVE_FLOAT);
    hid_t file = H5Fcreate("link.h5", H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_external("real.h5", "x", file, "x", H5P_DEFAULT, H5P_DEFAULT);
    H5Fclose(file);
    assert_file_holds_pattern("link.h5", NULL);
}

static void the_fingerprint_follows_values_and_not_storage(void **state) {
    (void)state;
    uint64_t prints[3];
    for (int i = 0; i < 3; i++) {
        const char *path = test_format("%d.h5", i);
        test_array images = test_pattern("input", i == 1 ? "nhwc" : "nchw", SMALL);
        for (int64_t j = 0; i == 2 && j < images.count; j++)
            images.values[j] += 1;
        test_hdf5_write_with(path, images, i ? H5T_NATIVE_UINT8 : H5T_IEEE_F32BE,
                             test_chunks(4, (hsize_t[]){1, 2, 3, 3}, i));
        test_hdf5_write(path, TEST_ARRAY("target", 6), H5T_NATIVE_INT64);
        test_set set = {.data.train = {PATHS(path)}, .targets = true};
        test_set_open(&set);
        prints[i] = cd_dataset_describe(set.set)->fingerprint;
        test_set_close(&set);
    }
    assert_int_equal(prints[0], prints[1]);
    assert_int_not_equal(prints[0], prints[2]);
}

static bool locks_fail;

// Takes the C library's place for HDF5.
int flock(int file, int operation) { // NOLINT(readability-inconsistent-declaration-parameter-name)
    (void)file;
    (void)operation;
    errno = locks_fail ? ENOLCK : errno;
    return -locks_fail;
}

static void files_are_read_and_written_where_locks_fail(void **state) {
    (void)state;
    test_hdf5_write_with("a.h5", test_pattern("x", "nchw", SMALL), H5T_NATIVE_FLOAT,
                         test_chunks(4, (hsize_t[]){1, 1, 3, 3}, true));
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    locks_fail = true;
    assert_true(H5Fopen("a.h5", H5F_ACC_RDONLY, H5P_DEFAULT) < 0);
    test_convert("a.h5", "b.h5", 2);
    locks_fail = false;
    assert_arrays_close(test_hdf5_read("b.h5", "prediction"), test_pattern("x", "nchw", SMALL), 0);
}

static void what_cannot_be_read_gets_its_cause_and_cure(void **state) {
    (void)state;
    test_write_bytes("classic.nc", "CDF\x01\0\0\0\0", 8);
    assert_refused(&(test_set){.data.train = {PATHS("classic.nc")}}, "nccopy");
    test_write_text("old.mat", "MATLAB 5.0 MAT-file");
    assert_refused(&(test_set){.data.train = {PATHS("old.mat")}}, "-v7.3");
    test_write_text("notes.h5", "some notes");
    assert_refused(&(test_set){.data.train = {PATHS("notes.h5")}}, "notes.h5 is not HDF5");
    assert_refused(&(test_set){.data.train = {PATHS("none.h5")}}, "none.h5: No such file");

    test_hdf5_write("a.h5", test_pattern("x", "nchw", SMALL), H5T_NATIVE_FLOAT);
    test_hdf5_write("a.h5", TEST_ARRAY("y", 6), H5T_NATIVE_FLOAT);
    test_hdf5_write_with("a.h5", (test_array){.name = "none", .rank = 3, .dims = {0, 5, 5}},
                         H5T_NATIVE_FLOAT, H5Pcreate(H5P_DATASET_CREATE));
    test_hdf5_write_with("a.h5", (test_array){.name = "text", .rank = 1, .dims = {4}}, H5T_C_S1,
                         H5Pcreate(H5P_DATASET_CREATE));
    assert_refused(&(test_set){.data.train = {PATHS("a.h5")}}, "holds none, x, y; name the one");
    assert_refused(&(test_set){.data.train = {PATHS("a.h5"), .input = "z"}}, "no dataset \"z\"");
    assert_refused(&(test_set){.data.train = {PATHS("a.h5"), .input = "none"}}, "empty");
    assert_refused(&(test_set){.data.train = {PATHS("a.h5"), .input = "text"}}, "holds text");
    assert_int_equal(truncate("a.h5", 4000), 0);
    assert_refused(&(test_set){.data.train = {PATHS("a.h5"), .input = "x"}}, "truncated");
}

// Makes a contiguous dataset that takes no disk but for its last element, which is 7.
static void write_sparse(const char *path, test_array shape) {
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
    test_hdf5_write_with(path, shape, H5T_NATIVE_UINT8, creation);
    int file = open(path, O_WRONLY);
    assert_int_equal(pwrite(file, "\7", 1, lseek(file, 0, SEEK_END) - 1), 1);
    close(file);
}

static void assert_corner_is_read(test_set *set, int64_t samples) {
    test_set_open(set);
    const cd_dataset_facts *facts = cd_dataset_describe(set->set);
    assert_int_equal(facts->samples, samples);
    assert_in_range(facts->resident_bytes, 1, 2 * CD_MIB);
    cd_sampler *sampler;
    assert_ok(cd_sampler_open(set->set, &(cd_sampler_options){0}, &sampler));
    cd_sampler_seek(sampler, &(cd_batch){.first = samples - 1, .count = 1});
    cd_box corner = cd_box_whole(facts->sizes[0]);
    corner.begin[CD_H] = corner.end[CD_H] - 2;
    corner.begin[CD_W] = corner.end[CD_W] - 2;
    cd_view view = test_view(corner);
    assert_ok(cd_sampler_read(sampler, CD_SOURCE_INPUT, &view));
    assert_memory_equal(view.data, ((float[]){0, 0, 0, 7}), 4 * sizeof(float));
    cd_sampler_close(sampler);
    test_set_close(set);
}

static void memory_depends_on_neither_the_set_nor_the_image(void **state) {
    (void)state;
    write_sparse("set.h5", (test_array){.name = "x", .rank = 4, .dims = {60000, 1, 200, 200}});
    assert_corner_is_read(&(test_set){.data.train = {PATHS("set.h5")}}, 60000);
    write_sparse("image.h5", (test_array){.name = "x", .rank = 2, .dims = {70000, 70000}});
    assert_corner_is_read(&(test_set){.data.train = {PATHS("image.h5")}}, 1);
    assert_int_equal(mkdir("many", 0777), 0);
    for (int i = 0; i < 60; i++)
        write_sparse(test_format("many/%02d.h5", i),
                     (test_array){.name = "x", .rank = 4, .dims = {1000, 1, 200, 200}});
    assert_corner_is_read(&(test_set){.data.train = {PATHS("many")}}, 60000);
}

static void the_fingerprint_looks_into_huge_chunks(void **state) {
    (void)state;
    uint64_t prints[3];
    for (int i = 0; i < 3; i++) {
        const char *path = test_format("%d.h5", i);
        test_array image = TEST_ARRAY("input", 1, 1, 1100, 1000);
        image.values[image.count / 2] = i == 2 ? 1 : 2;
        test_hdf5_write_with(path, image, H5T_NATIVE_FLOAT,
                             test_chunks(4, (hsize_t[]){1, 1, i ? 1100 : 100, 1000}, true));
        test_hdf5_write(path, TEST_ARRAY("target", 1), H5T_NATIVE_INT64);
        test_set set = {.data = {.train = {PATHS(path)}, .axes = "nchw"}, .targets = true};
        test_set_open(&set);
        prints[i] = cd_dataset_describe(set.set)->fingerprint;
        test_set_close(&set);
    }
    assert_int_equal(prints[0], prints[1]);
    assert_int_not_equal(prints[1], prints[2]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(every_number_type_gives_its_values),
        test_in_folder(half_floats_keep_their_extremes),
        test_in_folder(booleans_are_zero_and_one),
        test_in_folder(any_box_of_any_storage_is_right),
        test_in_folder(shuffling_decodes_a_chunk_a_bounded_number_of_times),
        test_in_folder(a_huge_chunk_is_not_held_in_memory),
        test_in_folder(lzf_is_built_in_and_other_filters_are_named),
        test_in_folder(packed_netcdf_is_unpacked),
        test_in_folder(matlab_files_have_a_user_block_and_reversed_axes),
        test_in_folder(labels_of_axes_are_followed),
        test_in_folder(flat_rows_are_unfolded),
        test_in_folder(a_linked_dataset_is_read_from_its_own_file),
        test_in_folder(the_fingerprint_follows_values_and_not_storage),
        test_in_folder(files_are_read_and_written_where_locks_fail),
        test_in_folder(what_cannot_be_read_gets_its_cause_and_cure),
        test_in_folder(memory_depends_on_neither_the_set_nor_the_image),
        test_in_folder(the_fingerprint_looks_into_huge_chunks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
