// Checksums refuse nearly every changed checkpoint at once. So an input that is a JSON object is
// taken for a record instead, and written into a checkpoint that is whole.
#include "engine/store/checkpoint.h"

#include <fcntl.h>
#include <hdf5.h>

#include "fuzz/harness.h"

// The record's keys serve as the tensors' names.
static void write_checkpoint(const char *path, json_t *record) {
    enum { MOST_TENSORS = 4 };
    cd_tensors file = {.path = path, .descriptor = open(path, O_RDWR), .record = record};
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(record, name, value) {
        if (file.count < MOST_TENSORS)
            *CD_PUSH(&file.pool, file.tensors, file.count) = (cd_entry){.name = name};
    }
    if (cd_checkpoint_begin(&file, path) == CD_OK) {
        for (int i = 0; i < file.count; i++)
            CD_REQUIRE(cd_tensors_append(&file, &file.tensors[i], &(float){1}, 4) == CD_OK);
        CD_REQUIRE(cd_checkpoint_end(&file) == CD_OK);
    }
    cd_tensors_close(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const char *path = fuzz_file(data, bytes);
    json_t *record = json_loadb((const char *)data, bytes, 0, NULL);
    if (json_is_object(record))
        write_checkpoint(path, record);
    else
        json_decref(record);
    cd_checkpoint_version(path);
    fuzz_tensors(path);
    CD_REQUIRE(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL) == 0);
    return 0;
}
