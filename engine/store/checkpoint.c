#include "engine/store/checkpoint.h"

#include <errno.h>
#include <hdf5.h>
#include <libdeflate.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "engine/io/file.h"

#define VERSION_ATTRIBUTE "convdist_checkpoint"

// HDF5's 1.8 format is the oldest with checksums on its own structures, and has this superblock.
enum { SUPERBLOCK = 2 };

// Files are never changed once they have their name, so they need no locks.
static hid_t create_access(void) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_file_locking(access, false, true);
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
    return access;
}

// ---- Reading.

static hid_t open_root(const char *path) {
    hid_t access = create_access();
    hid_t root = H5Fopen(path, H5F_ACC_RDONLY, access);
    H5Pclose(access);
    return root;
}

static int read_version(hid_t root) {
    int version = 0;
    hid_t attribute = H5Aopen(root, VERSION_ATTRIBUTE, H5P_DEFAULT);
    hid_t space = H5Aget_space(attribute);
    if (H5Sget_simple_extent_npoints(space) != 1 ||
        H5Aread(attribute, H5T_NATIVE_INT, &version) < 0)
        version = 0;
    H5Sclose(space);
    H5Aclose(attribute);
    return version;
}

int cd_checkpoint_version(const char *path) {
    hid_t root = open_root(path);
    int version = read_version(root);
    H5Fclose(root);
    return version;
}

// Finds the shape and the offset of a contiguous dataset of this type.
static bool locate(hid_t root, const char *dataset, hid_t wanted, cd_entry *tensor) {
    hid_t set = H5Dopen2(root, dataset, H5P_DEFAULT);
    hid_t space = H5Dget_space(set), type = H5Dget_type(set);
    hsize_t dims[H5S_MAX_RANK] = {0};
    tensor->rank = H5Sget_simple_extent_dims(space, dims, NULL);
    tensor->offset = (int64_t)H5Dget_offset(set);
    bool found = tensor->rank >= 0 && tensor->rank <= CD_ENTRY_RANK && tensor->offset > 0 &&
                 H5Tequal(type, wanted) > 0;
    for (int axis = 0; axis < CD_ENTRY_RANK; axis++)
        tensor->dims[axis] = (int64_t)dims[axis];
    H5Tclose(type);
    H5Sclose(space);
    H5Dclose(set);
    return found;
}

static cd_status damaged(const cd_tensors *file, const char *part) {
    return CD_FAIL(CD_BAD_INPUT, "%s is damaged: %s is not as it was written", file->path, part);
}

// Reads the whole of a small dataset with one axis.
static cd_status read_list(cd_tensors *file, hid_t root, const char *dataset, hid_t type,
                           void **data, int64_t *count) {
    cd_entry list = {0};
    int64_t width = (int64_t)H5Tget_size(type);
    if (!locate(root, dataset, type, &list) || list.rank != 1 || list.dims[0] < 1 ||
        list.dims[0] > CD_TENSORS_LIST_BYTES / width)
        return damaged(file, dataset);
    *count = list.dims[0];
    *data = cd_pool_allocate(&file->pool, (size_t)*count, (size_t)width);
    if (cd_file_read(file->descriptor, *data, *count * width, list.offset, file->path) != CD_OK)
        return CD_BAD_INPUT;
    return CD_OK;
}

static cd_status list_tensors(cd_tensors *file, hid_t root, const json_t *entries,
                              const uint32_t *checksums) {
    file->tensors = CD_NEW(&file->pool, cd_entry, json_array_size(entries));
    for (; file->count < (int)json_array_size(entries); file->count++) {
        const char *name = NULL, *dataset = NULL;
        if (json_unpack(json_array_get(entries, (size_t)file->count), "{ss ss}", "name", &name,
                        "dataset", &dataset) != 0)
            return damaged(file, "index");
        cd_entry *tensor = &file->tensors[file->count];
        *tensor = (cd_entry){.name = cd_pool_printf(&file->pool, "%s", name),
                             .optimizer = strncmp(dataset, "optimizer/", 10) == 0,
                             .checksum = checksums[file->count]};
        if (!locate(root, dataset, H5T_IEEE_F32LE, tensor))
            return damaged(file, name);
    }
    return CD_OK;
}

static cd_status read_index(cd_tensors *file, hid_t root) {
    int version = read_version(root);
    if (version < 1)
        return CD_FAIL(CD_BAD_INPUT, "%s is damaged, or is an HDF5 file but no convdist checkpoint",
                       file->path);
    if (version > CD_CHECKPOINT_VERSION)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s is a checkpoint of version %d, from a later convdist; this one reads up "
                       "to version %d",
                       file->path, version, CD_CHECKPOINT_VERSION);
    void *text = NULL, *checksums = NULL;
    int64_t length = 0, count = 0;
    CD_TRY(read_list(file, root, "index", H5T_STD_U8LE, &text, &length));
    CD_TRY(read_list(file, root, "checksums", H5T_STD_U32LE, &checksums, &count));
    if (libdeflate_crc32(0, text, (size_t)length) != ((uint32_t *)checksums)[count - 1])
        return damaged(file, "index");
    json_t *index = json_loadb(text, (size_t)length, 0, NULL);
    const json_t *entries = json_object_get(index, "tensors");
    file->record = json_incref(json_object_get(index, "record"));
    cd_status status =
        json_is_object(file->record) && (int64_t)json_array_size(entries) == count - 1
            ? list_tensors(file, root, entries, checksums)
            : damaged(file, "index");
    json_decref(index);
    return status;
}

cd_status cd_checkpoint_list(cd_tensors *file, int superblock) {
    hid_t root = superblock >= SUPERBLOCK ? open_root(file->path) : H5I_INVALID_HID;
    if (root < 0)
        return CD_FAIL(CD_BAD_INPUT, "%s is cut short, damaged or no convdist checkpoint",
                       file->path);
    file->checksummed = true;
    cd_status status = read_index(file, root);
    H5Fclose(root);
    return status;
}

static cd_status check_tensor(const cd_tensors *file, const cd_entry *tensor, float *piece,
                              int64_t most) {
    uint32_t checksum = 0;
    int64_t volume = cd_entry_volume(tensor);
    for (int64_t first = 0; first < volume; first += most) {
        int64_t count = cd_min(most, volume - first);
        CD_TRY(cd_tensors_read(file, tensor, first, count, piece));
        checksum = libdeflate_crc32(checksum, piece, (size_t)count * sizeof *piece);
    }
    return checksum == tensor->checksum ? CD_OK : damaged(file, tensor->name);
}

cd_status cd_checkpoint_check(const cd_tensors *file) {
    enum { PIECE = 1 << 16 };
    cd_pool pool = {0};
    float *piece = CD_NEW(&pool, float, PIECE);
    cd_status status = CD_OK;
    for (int i = 0; i < file->count && status == CD_OK; i++)
        status = check_tensor(file, &file->tensors[i], piece, PIECE);
    cd_pool_free(&pool);
    return status;
}

// ---- Writing.

// Takes room for a dataset, and gives the tensor its offset.
static bool reserve(hid_t root, const char *dataset, hid_t type, cd_entry *tensor) {
    hsize_t dims[CD_ENTRY_RANK];
    for (int axis = 0; axis < tensor->rank; axis++)
        dims[axis] = (hsize_t)tensor->dims[axis];
    hid_t space = H5Screate_simple(tensor->rank, dims, NULL);
    hid_t links = H5Pcreate(H5P_LINK_CREATE), creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_create_intermediate_group(links, 1);
    H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
    H5Pset_obj_track_times(creation, false);
    hid_t set = H5Dcreate2(root, dataset, type, space, links, creation, H5P_DEFAULT);
    tensor->offset = (int64_t)H5Dget_offset(set);
    H5Pclose(creation);
    H5Pclose(links);
    H5Sclose(space);
    return H5Dclose(set) >= 0 && tensor->offset > 0;
}

// HDF5 gives '/' a meaning, and "." as a whole name; they are escaped as in URLs.
static const char *dataset_of(cd_pool *pool, const cd_entry *tensor) {
    char *dataset = CD_NEW(pool, char, sizeof "optimizer/" + 3 * strlen(tensor->name));
    char *end = stpcpy(dataset, tensor->optimizer ? "optimizer/" : "weights/");
    for (const char *letter = tensor->name; *letter; letter++) {
        if (*letter == '/' || *letter == '%' || (*letter == '.' && letter == tensor->name))
            end += snprintf(end, 4, "%%%02X", (unsigned char)*letter);
        else
            *end++ = *letter;
    }
    return dataset;
}

static bool write_version(hid_t root) {
    hid_t space = H5Screate(H5S_SCALAR);
    hid_t attribute =
        H5Acreate2(root, VERSION_ATTRIBUTE, H5T_STD_I32LE, space, H5P_DEFAULT, H5P_DEFAULT);
    bool written = H5Awrite(attribute, H5T_NATIVE_INT, &(int){CD_CHECKPOINT_VERSION}) >= 0;
    H5Sclose(space);
    return H5Aclose(attribute) >= 0 && written;
}

// Gives the text of the index, or NULL on failure.
static char *lay_out(cd_tensors *file, hid_t root, cd_entry *index) {
    bool good = write_version(root);
    json_t *entries = json_array();
    for (int i = 0; i < file->count && good; i++) {
        cd_entry *tensor = &file->tensors[i];
        const char *dataset = dataset_of(&file->pool, tensor);
        json_t *entry = json_pack("{ss ss}", "name", tensor->name, "dataset", dataset);
        good = json_array_append_new(entries, entry) == 0 &&
               reserve(root, dataset, H5T_IEEE_F32LE, tensor);
    }
    json_t *whole = json_pack("{sO so}", "record", file->record, "tensors", entries);
    size_t length = json_dumpb(whole, NULL, 0, JSON_COMPACT);
    char *text = CD_NEW(&file->pool, char, length + 1);
    json_dumpb(whole, text, length, JSON_COMPACT);
    json_decref(whole);
    *index = (cd_entry){.rank = 1, .dims = {(int64_t)length}};
    cd_entry checksums = {.rank = 1, .dims = {file->count + 1}};
    good = good && length <= CD_TENSORS_LIST_BYTES && reserve(root, "index", H5T_STD_U8LE, index) &&
           reserve(root, "checksums", H5T_STD_U32LE, &checksums);
    file->checksums_offset = checksums.offset;
    return good ? text : NULL;
}

cd_status cd_checkpoint_begin(cd_tensors *file, const char *temporary) {
    hid_t access = create_access();
    errno = 0;
    hid_t root = H5Fcreate(temporary, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    H5Pclose(access);
    cd_entry index = {0};
    const char *text = root < 0 ? NULL : lay_out(file, root, &index);
    if (H5Fclose(root) < 0 || !text)
        return CD_FAIL(CD_FAILED, "cannot write %s: %s", file->path,
                       errno ? strerror(errno) : "its names or its job cannot be stored");
    uint32_t checksum = libdeflate_crc32(0, text, (size_t)index.dims[0]);
    CD_TRY(cd_file_write(file->descriptor, text, index.dims[0], index.offset, file->path));
    return cd_file_write(file->descriptor, &checksum, sizeof checksum,
                         file->checksums_offset + file->count * (int64_t)sizeof checksum,
                         file->path);
}

cd_status cd_checkpoint_end(const cd_tensors *file) {
    cd_pool pool = {0};
    uint32_t *checksums = CD_NEW(&pool, uint32_t, file->count);
    for (int i = 0; i < file->count; i++) {
        CD_REQUIRE(file->tensors[i].appended_bytes == cd_entry_bytes(&file->tensors[i]));
        checksums[i] = file->tensors[i].checksum;
    }
    cd_status status =
        cd_file_write(file->descriptor, checksums, file->count * (int64_t)sizeof *checksums,
                      file->checksums_offset, file->path);
    cd_pool_free(&pool);
    return status;
}
