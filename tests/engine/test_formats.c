// Safetensors files and checkpoints: what is written is read back, and damage is always noticed.
#include <fcntl.h>
#include <math.h>
#include <unistd.h>

#include "engine/store/checkpoint.h"
#include "engine/store/safetensors.h"
#include "tests/support/array.h"

static const char *const names[] = {"conv1.weight", "/stem/Conv%20", ".", "conv1.weight.exp_avg"};

static test_array sample(int i) {
    return test_array_random(i == 2 ? test_array_create(names[i], 0, NULL)
                                    : TEST_ARRAY(names[i], 3, 2, 1 + i),
                             (uint64_t)i);
}

static void write_file(const char *path, bool checkpoint) {
    cd_tensors file = {.path = path,
                       .descriptor = open(path, O_RDWR | O_CREAT | O_TRUNC, 0666),
                       .record = json_pack("{si}", "step", 7)};
    for (int i = 0; i < CD_COUNT(names); i++) {
        cd_entry *entry = CD_PUSH(&file.pool, file.tensors, file.count);
        test_array array = sample(i);
        *entry = (cd_entry){.name = names[i], .rank = array.rank, .optimizer = i == 3};
        memcpy(entry->dims, array.dims, sizeof array.dims);
    }
    assert_ok(checkpoint ? cd_checkpoint_begin(&file, path) : cd_safetensors_begin(&file));
    for (int i = 0; i < file.count; i++) {
        test_array array = sample(i);
        assert_ok(cd_tensors_append(&file, &file.tensors[i], array.values, 4));
        assert_ok(
            cd_tensors_append(&file, &file.tensors[i], array.values + 1, 4 * array.count - 4));
    }
    if (checkpoint)
        assert_ok(cd_checkpoint_end(&file));
    cd_tensors_close(&file);
}

static void assert_samples(const cd_tensors *file) {
    assert_int_equal(file->count, CD_COUNT(names));
    assert_int_equal(json_integer_value(json_object_get(file->record, "step")), 7);
    for (int i = 0; i < CD_COUNT(names); i++) {
        const cd_entry *entry = cd_tensors_find(file, names[i]);
        assert_non_null(entry);
        assert_int_equal(entry->optimizer, file->checksummed && i == 3);
        test_array read = test_array_create(names[i], entry->rank, entry->dims);
        assert_ok(cd_tensors_read(file, entry, 0, read.count, read.values));
        assert_arrays_close(read, sample(i), 0);
    }
}

// Opens and checks a file; one that passes must hold the samples.
static cd_status try_file(const char *path) {
    cd_tensors file;
    cd_status status = cd_tensors_open(path, &file);
    if (status == CD_OK && file.checksummed)
        status = cd_checkpoint_check(&file);
    if (status == CD_OK)
        assert_samples(&file);
    cd_tensors_close(&file);
    return status;
}

static void other_readers_see_the_same_tensors(void **state) {
    (void)state;
    write_file("w.safetensors", false);
    write_file("c.h5", true);
    assert_ok(try_file("w.safetensors"));
    assert_ok(try_file("c.h5"));
    const char *datasets[] = {"weights/conv1.weight", "weights/%2Fstem%2FConv%2520", "weights/%2E",
                              "optimizer/conv1.weight.exp_avg"};
    for (int i = 0; i < CD_COUNT(names); i++) {
        assert_arrays_close(test_weights_tensor("w.safetensors", names[i]), sample(i), 0);
        assert_arrays_close(test_hdf5_read("c.h5", datasets[i]), sample(i), 0);
    }
}

static void a_file_that_is_cut_short_is_refused(void **state) {
    (void)state;
    for (int checkpoint = 0; checkpoint < 2; checkpoint++) {
        write_file("whole", checkpoint);
        size_t bytes = 0;
        const char *whole = test_read_file("whole", &bytes);
        test_write_bytes("cut", whole, bytes);
        for (off_t length = (off_t)bytes - 1; length >= 0; length -= checkpoint ? 37 : 1) {
            assert_int_equal(truncate("cut", length), 0);
            assert_int_equal(try_file("cut"), CD_BAD_INPUT);
            assert_contains(cd_error_message(), "cut");
        }
    }
}

static void a_changed_byte_never_gives_other_values(void **state) {
    (void)state;
    write_file("c.h5", true);
    size_t bytes = 0;
    const char *whole = test_read_file("c.h5", &bytes);
    int descriptor = open("c.h5", O_WRONLY), refused = 0;
    for (size_t at = 0; at < bytes; at += 3) {
        assert_int_equal(pwrite(descriptor, &(char){(char)(whole[at] ^ 0x10)}, 1, (off_t)at), 1);
        refused += try_file("c.h5") != CD_OK; // the others lie in unused space
        assert_int_equal(pwrite(descriptor, whole + at, 1, (off_t)at), 1);
    }
    close(descriptor);
    assert_true(refused > 300);
}

static cd_status open_header(const char *header, const void *data, size_t bytes, cd_tensors *file) {
    uint64_t length = strlen(header);
    char *all = CD_NEW(test_pool(), char, 8 + length + bytes);
    memcpy(mempcpy(mempcpy(all, &length, 8), header, length), data, bytes);
    test_write_bytes("w", all, 8 + length + bytes);
    return cd_tensors_open("w", file);
}

static void narrow_and_wide_numbers_are_read(void **state) {
    (void)state;
    struct {
        double wide;
        uint16_t half[5], brain[3];
    } data = {-2.5, {0x3c00, 0xc500, 0x0001, 0x7bff, 0x7c00}, {0x3f80, 0xc0a0, 0}};
    cd_tensors file;
    assert_ok(open_header("{\"a\":{\"dtype\":\"F64\",\"shape\":[],\"data_offsets\":[0,8]},"
                          "\"b\":{\"dtype\":\"F16\",\"shape\":[5],\"data_offsets\":[8,18]},"
                          "\"c\":{\"dtype\":\"BF16\",\"shape\":[3],\"data_offsets\":[18,24]}}",
                          &data, sizeof data, &file));
    float values[9];
    assert_ok(cd_tensors_read(&file, cd_tensors_find(&file, "a"), 0, 1, values));
    assert_ok(cd_tensors_read(&file, cd_tensors_find(&file, "b"), 0, 5, values + 1));
    assert_ok(cd_tensors_read(&file, cd_tensors_find(&file, "c"), 0, 3, values + 6));
    const float expected[] = {-2.5F, 1, -5, 0x1p-24F, 65504, INFINITY, 1, -5, 0};
    assert_memory_equal(values, expected, sizeof expected);
    cd_tensors_close(&file);
}

static void inconsistent_headers_are_refused(void **state) {
    (void)state;
#define ENTRY(name, shape, offsets)                                                                \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":" shape ",\"data_offsets\":" offsets "}"
    static const char *const cases[][2] = {
        {"{" ENTRY("a", "[3]", "[0,8]") "}", "do not agree"},
        {"{" ENTRY("a", "[-2,-1]", "[0,8]") "}", "do not agree"},
        {"{" ENTRY("a", "[4294967296,4294967296,2]", "[0,8]") "}", "do not agree"},
        {"{" ENTRY("a", "[2]", "[0,8]") "," ENTRY("b", "[1]", "[4,8]") "}", "does not start"},
        {"{" ENTRY("a", "[1]", "[0,4]") "," ENTRY("a", "[1]", "[4,8]") "}", "duplicate"},
        {"{" ENTRY("a", "[1]", "[0,4]") "}", "describes"},
        {"{\"__metadata__\":{\"convdist\":\"{\\\"version\\\":2}\"}}", "later convdist"},
        {"[]", "neither"},
    };
    for (int i = 0; i < CD_COUNT(cases); i++) {
        cd_tensors file;
        assert_int_equal(open_header(cases[i][0], "12345678", 8, &file), CD_BAD_INPUT);
        assert_contains(cd_error_message(), cases[i][1]);
        cd_tensors_close(&file);
    }
    test_write_bytes("model.pt", "PK\3\4\0\0\10\10\0\0", 10);
    assert_int_equal(try_file("model.pt"), CD_BAD_INPUT);
    assert_contains(cd_error_message(), "torch.save");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(other_readers_see_the_same_tensors),
        test_in_folder(a_file_that_is_cut_short_is_refused),
        test_in_folder(a_changed_byte_never_gives_other_values),
        test_in_folder(narrow_and_wide_numbers_are_read),
        test_in_folder(inconsistent_headers_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
