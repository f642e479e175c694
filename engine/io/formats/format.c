#include "engine/io/formats/format.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "engine/io/file.h"

static const cd_format *const formats[] = {
    &cd_format_hdf5, &cd_format_npy,  &cd_format_npy_gzip, &cd_format_idx,        &cd_format_png,
    &cd_format_jpeg, &cd_format_tiff, &cd_format_nifti,    &cd_format_nifti_gzip,
};

const cd_format *cd_format_find(const char *path, int *stem) {
    int length = (int)strlen(path);
    if (stem)
        *stem = length;
    for (int i = 0; i < CD_COUNT(formats); i++) {
        for (const char *const *extension = formats[i]->extensions; *extension; extension++) {
            if (!cd_path_ends(path, *extension))
                continue;
            if (stem)
                *stem = length - (int)strlen(*extension);
            return formats[i];
        }
    }
    return NULL;
}

// What people mistake for the files that we read.
static const struct {
    const char *magic, *cause_and_cure;
} strangers[] = {
    {"CDF", "is netCDF-3, which is not HDF5; convert it with `nccopy -k nc4 OLD NEW`"},
    {"MATLAB 5.0", "is in MATLAB's older format, which is not HDF5; save it with -v7.3"},
    {"\x0e\x03\x13\x01", "is HDF4, which is not HDF5; convert it with h4toh5"},
    {"PK\x03\x04", "is a zip archive, as .npz files are; unzip it, and use the files inside"},
    {"version https://git-lfs", "is only a Git LFS pointer; fetch the file with `git lfs pull`"},
};

static bool starts(const char *text, const char *start) {
    return start && strncmp(text, start, strlen(start)) == 0;
}

cd_status cd_format_detect(const char *path, const cd_format **format) {
    char first[32] = "";
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t count = file < 0 ? -1 : pread(file, first, sizeof first - 1, 0);
    int error = errno;
    cd_file_close(&file);
    if (count <= 0)
        return CD_FAIL(CD_BAD_INPUT, "cannot read %s: %s", path,
                       count ? strerror(error) : "the file is empty");
    for (int i = 0; i < CD_COUNT(strangers); i++)
        if (starts(first, strangers[i].magic))
            return CD_FAIL(CD_BAD_INPUT, "%s %s", path, strangers[i].cause_and_cure);
    *format = cd_format_find(path, NULL);
    for (int i = 0; i < CD_COUNT(formats); i++)
        if (starts(first, formats[i]->magic))
            *format = formats[i];
    if (!*format)
        *format = &cd_format_hdf5;
    return CD_OK;
}

cd_status cd_reader_open(const cd_address *address, cd_reader *reader) {
    memset(reader, 0, sizeof *reader);
    reader->address = *address;
    CD_TRY(cd_format_detect(address->path, &reader->format));
    cd_status status = reader->format->open(reader);
    if (status == CD_OK)
        status = cd_array_check(&reader->array, address->path);
    if (status != CD_OK)
        cd_reader_close(reader);
    return status;
}

void cd_reader_close(cd_reader *reader) {
    if (reader->format && reader->handle)
        reader->format->close(reader->handle);
    reader->format = NULL;
    reader->handle = NULL;
}

cd_status cd_library_load(cd_library *library, const char *path) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!library->handle)
        library->handle = dlopen(library->soname, RTLD_LAZY | RTLD_LOCAL);
    pthread_mutex_unlock(&lock);
    if (!library->handle)
        return CD_FAIL(CD_FAILED, "%s needs the library %s; install it (%s)", path, library->soname,
                       dlerror());
    return CD_OK;
}

cd_function cd_library_function(const cd_library *library, const char *name) {
    void *address = dlsym(library->handle, name);
    CD_REQUIRE(address);
    cd_function function;
    memcpy(&function, &address, sizeof function);
    return function;
}

int64_t cd_rough_bytes(int64_t bytes) {
    int64_t rough = 64 * CD_KIB;
    while (rough < bytes && rough < INT64_C(1) << 60)
        rough *= 2;
    return rough;
}

cd_status cd_plain_read(const cd_writing *writing, FILE *plain, void *data, int64_t bytes) {
    if (fread(data, 1, (size_t)bytes, plain) != (size_t)bytes)
        return CD_FAIL(CD_FAILED, "cannot read back the unfinished %s", writing->name);
    return CD_OK;
}

cd_status cd_written_close(FILE *file, const char *name, cd_status status) {
    bool failed = !file || ferror(file);
    if (file && fclose(file) != 0)
        failed = true;
    if (failed && status == CD_OK)
        return CD_FAIL(CD_FAILED, "cannot write %s: %s", name, strerror(errno));
    return status;
}
