#include "engine/store/tensors.h"

#include <errno.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/io/file.h"
#include "engine/store/checkpoint.h"
#include "engine/store/safetensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "both formats are little-endian");

static const int64_t element_bytes[CD_STORED_OTHER + 1] = {
    [CD_STORED_F32] = 4,  [CD_STORED_F64] = 8, [CD_STORED_F16] = 2,
    [CD_STORED_BF16] = 2, [CD_STORED_I64] = 8,
};

int64_t cd_entry_volume(const cd_entry *tensor) {
    int64_t volume = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->dims[axis] < 0 || __builtin_mul_overflow(volume, tensor->dims[axis], &volume))
            return -1;
    return volume;
}

int64_t cd_entry_bytes(const cd_entry *tensor) {
    int64_t volume = cd_entry_volume(tensor);
    return volume < 0 || volume > INT64_MAX / 8 ? -1 : volume * element_bytes[tensor->type];
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const cd_entry *)a)->name, ((const cd_entry *)b)->name);
}

static cd_status check_extents(const cd_tensors *file, int64_t file_bytes) {
    for (int i = 0; i < file->count; i++) {
        const cd_entry *tensor = &file->tensors[i];
        int64_t bytes = cd_entry_bytes(tensor);
        if (bytes < 0 || tensor->offset < 0 || tensor->offset > file_bytes - bytes)
            return CD_FAIL(CD_BAD_INPUT, "%s is cut short or damaged: %s ends past its %lld bytes",
                           file->path, tensor->name, (long long)file_bytes);
    }
    return CD_OK;
}

cd_status cd_tensors_open(const char *path, cd_tensors *file) {
    *file = (cd_tensors){.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat facts;
    bool opened = file->descriptor >= 0 && fstat(file->descriptor, &facts) == 0;
    const char *cause = strerror(errno);
    file->path = cd_pool_printf(&file->pool, "%s", path);
    if (!opened || !S_ISREG(facts.st_mode))
        return CD_FAIL(CD_BAD_INPUT, "cannot read %s: %s", path, opened ? "not a file" : cause);
    unsigned char start[9];
    if (facts.st_size < (off_t)sizeof start)
        return CD_FAIL(CD_BAD_INPUT, "%s is cut short: it has %d bytes", path, (int)facts.st_size);
    CD_TRY(cd_file_read(file->descriptor, start, sizeof start, 0, path));
    if (memcmp(start, "PK\3\4", 4) == 0 && start[8] != '{')
        return CD_FAIL(CD_BAD_INPUT,
                       "%s is a zip file, as torch.save writes, not a safetensors file: save "
                       "model.state_dict() with safetensors.torch.save_file",
                       path);
    if (memcmp(start, "\211HDF\r\n\032\n", 8) == 0)
        CD_TRY(cd_checkpoint_list(file, start[8]));
    else
        CD_TRY(cd_safetensors_list(file, facts.st_size));
    if (file->count > 0)
        qsort(file->tensors, (size_t)file->count, sizeof *file->tensors, by_name);
    return check_extents(file, facts.st_size);
}

void cd_tensors_close(cd_tensors *file) {
    if (file->path && file->descriptor >= 0)
        close(file->descriptor);
    json_decref(file->record);
    cd_pool_free(&file->pool);
    *file = (cd_tensors){0};
}

const cd_entry *cd_tensors_find(const cd_tensors *file, const char *name) {
    if (file->count == 0)
        return NULL;
    return bsearch(&(cd_entry){.name = name}, file->tensors, (size_t)file->count,
                   sizeof *file->tensors, by_name);
}

cd_status cd_tensors_read(const cd_tensors *file, const cd_entry *tensor, int64_t first,
                          int64_t count, float *values) {
    CD_REQUIRE(tensor->type < CD_STORED_I64 && first + count <= cd_entry_volume(tensor));
    int64_t width = element_bytes[tensor->type], offset = tensor->offset + first * width;
    if (tensor->type == CD_STORED_F32)
        return cd_file_read(file->descriptor, values, count * width, offset, file->path);
    enum { RUN = 4096 };
    union {
        double wide[RUN];
        uint16_t half[RUN];
    } stored;
    for (int64_t done = 0; done < count; done += RUN) {
        int64_t run = cd_min(RUN, count - done);
        CD_TRY(cd_file_read(file->descriptor, &stored, run * width, offset + done * width,
                            file->path));
        for (int64_t i = 0; i < run; i++)
            values[done + i] = tensor->type == CD_STORED_F64   ? (float)stored.wide[i]
                               : tensor->type == CD_STORED_F16 ? cd_f16_widen(stored.half[i])
                                                               : cd_bf16_widen(stored.half[i]);
    }
    return CD_OK;
}

cd_status cd_tensors_append(const cd_tensors *file, cd_entry *tensor, const void *data,
                            int64_t bytes) {
    CD_REQUIRE(tensor->appended_bytes + bytes <= cd_entry_bytes(tensor));
    int64_t offset = tensor->offset + tensor->appended_bytes;
    CD_TRY(cd_file_write(file->descriptor, data, bytes, offset, file->path));
    tensor->checksum = libdeflate_crc32(tensor->checksum, data, (size_t)bytes);
    tensor->appended_bytes += bytes;
    return CD_OK;
}
