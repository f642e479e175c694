#include "model/onnx/stored.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX tensors are little-endian");

// ONNX's numbers for types.
enum {
    FLOAT = 1,
    UINT8,
    INT8,
    UINT16,
    INT16,
    INT32,
    INT64,
    BOOL = 9,
    FLOAT16,
    DOUBLE,
    UINT32,
    UINT64,
    BFLOAT16 = 16
};

static const int64_t type_bytes[] = {
    [FLOAT] = 4,    [UINT8] = 1,  [INT8] = 1,  [UINT16] = 2,  [INT16] = 2,
    [INT32] = 4,    [INT64] = 8,  [BOOL] = 1,  [FLOAT16] = 2, [DOUBLE] = 8,
    [BFLOAT16] = 2, [UINT32] = 4, [UINT64] = 8};

typedef struct cd_external_file {
    const char *location;
    int descriptor;
    int64_t bytes;
} external_file;

bool cd_onnx_type_is_float(int64_t type) {
    return type == FLOAT || type == FLOAT16 || type == DOUBLE || type == BFLOAT16;
}

cd_status cd_open_regular(const char *path, int *descriptor, int64_t *bytes) {
    *descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (*descriptor < 0)
        return CD_FAIL(CD_BAD_INPUT, "%s", strerror(errno));
    struct stat facts;
    if (fstat(*descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        close(*descriptor);
        *descriptor = -1;
        return CD_FAIL(CD_BAD_INPUT, "it is not a regular file");
    }
    *bytes = facts.st_size;
    return CD_OK;
}

static const char *folder_of(cd_pool *pool, const char *path) {
    return dirname(cd_pool_printf(pool, "%s", path));
}

static bool lies_in(const char *real_path, const char *folder) {
    char real[PATH_MAX];
    if (!realpath(folder, real))
        return false;
    size_t length = strcmp(real, "/") == 0 ? 0 : strlen(real);
    return strncmp(real_path, real, length) == 0 && real_path[length] == '/';
}

// The model's folder is where it is named, or where it really is: a download cache links both
// files.
static cd_status resolve(cd_pool *pool, const char *model, const char *location,
                         char real[PATH_MAX]) {
    const char *folder = folder_of(pool, model);
    char real_model[PATH_MAX];
    bool climbs = location[0] == '/' || strstr(cd_pool_printf(pool, "/%s/", location), "/../");
    if (!climbs && !realpath(cd_pool_printf(pool, "%s/%s", folder, location), real))
        return CD_FAIL(CD_BAD_INPUT, "%s; it must lie beside the model", strerror(errno));
    if (climbs || !(lies_in(real, folder) ||
                    (realpath(model, real_model) && lies_in(real, folder_of(pool, real_model)))))
        return CD_FAIL(CD_BAD_INPUT, "it is outside the model's folder");
    return CD_OK;
}

static cd_status open_external(cd_pool *pool, cd_stored_files *files, const char *location,
                               external_file *file) {
    for (int i = 0; i < files->count; i++)
        if (strcmp(files->external[i].location, location) == 0) {
            *file = files->external[i];
            return CD_OK;
        }
    char real[PATH_MAX];
    file->location = location;
    if (resolve(pool, files->path, location, real) != CD_OK ||
        cd_open_regular(real, &file->descriptor, &file->bytes) != CD_OK)
        return CD_FAIL(CD_BAD_INPUT, "its data file '%s': %s", location, cd_error_message());
    *CD_PUSH(pool, files->external, files->count) = *file;
    return CD_OK;
}

void cd_stored_close(cd_stored_files *files) {
    for (int i = 0; i < files->count; i++)
        close(files->external[i].descriptor);
}

static const char *external_entry(const Onnx__TensorProto *proto, const char *key) {
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (proto->external_data[i]->key && strcmp(proto->external_data[i]->key, key) == 0)
            return proto->external_data[i]->value;
    return NULL;
}

// -1 for what is not a count.
static int64_t external_number(const Onnx__TensorProto *proto, const char *key, int64_t absent) {
    const char *text = external_entry(proto, key);
    char *end = NULL;
    int64_t number = text ? strtoll(text, &end, 10) : absent;
    return text && (end == text || *end) ? -1 : number;
}

static cd_status locate_external(cd_pool *pool, cd_stored_files *files, cd_stored *stored,
                                 int64_t *bytes) {
    const char *location = external_entry(stored->proto, "location");
    external_file file;
    CD_TRY(open_external(pool, files, location ? location : "", &file));
    stored->descriptor = file.descriptor;
    stored->offset = external_number(stored->proto, "offset", 0);
    *bytes = external_number(stored->proto, "length", *bytes);
    if (stored->offset < 0 || *bytes < 0 || *bytes > file.bytes - stored->offset)
        return CD_FAIL(CD_BAD_INPUT,
                       "its data file '%s' has %" PRId64 " bytes, which do not hold its values: "
                       "that file is cut short, or belongs to another model",
                       location, file.bytes);
    return CD_OK;
}

static size_t listed_count(const Onnx__TensorProto *proto) {
    int type = proto->data_type;
    return type == FLOAT                      ? proto->n_float_data
           : type == DOUBLE                   ? proto->n_double_data
           : type == INT64                    ? proto->n_int64_data
           : type == UINT32 || type == UINT64 ? proto->n_uint64_data
                                              : proto->n_int32_data;
}

cd_status cd_stored_open(cd_pool *pool, cd_stored_files *files, const Onnx__TensorProto *proto,
                         cd_stored *stored) {
    int type = proto->data_type;
    if (type < 0 || type >= CD_COUNT(type_bytes) || type_bytes[type] == 0)
        return CD_FAIL(CD_BAD_INPUT, "its number type, %d in ONNX's list, is not supported", type);
    if (proto->n_dims > CD_RANK)
        return CD_FAIL(CD_BAD_INPUT, "it has %zu axes; the limit is %d", proto->n_dims, CD_RANK);
    *stored = (cd_stored){.proto = proto,
                          .dims.rank = (int)proto->n_dims,
                          .integer = !cd_onnx_type_is_float(type),
                          .element_bytes = type_bytes[type],
                          .descriptor = -1};
    for (size_t axis = 0; axis < proto->n_dims; axis++)
        stored->dims.at[axis] = proto->dims[axis];
    int64_t volume = cd_dims_volume(&stored->dims);
    if (volume > INT64_MAX / 16)
        return CD_FAIL(CD_BAD_INPUT, "no tensor can be %s", cd_dims_describe(pool, &stored->dims));

    int64_t wanted = volume * stored->element_bytes, bytes = wanted;
    if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        CD_TRY(locate_external(pool, files, stored, &bytes));
    } else if (proto->segment) {
        stored->descriptor = files->descriptor;
        stored->offset = proto->segment->begin;
        bytes = proto->segment->end - proto->segment->begin;
    } else {
        bytes = proto->has_raw_data ? (int64_t)proto->raw_data.len
                                    : (int64_t)listed_count(proto) * stored->element_bytes;
    }
    if (bytes != wanted)
        return CD_FAIL(CD_BAD_INPUT, "it is %s, which takes %" PRId64 " bytes, but it has %" PRId64,
                       cd_dims_describe(pool, &stored->dims), wanted, bytes);
    return CD_OK;
}

cd_status cd_stored_read_bytes(const cd_stored *stored, int64_t first, int64_t count, void *bytes) {
    for (int64_t done = 0; done < count;) {
        ssize_t got = pread(stored->descriptor, (char *)bytes + done, (size_t)(count - done),
                            stored->offset + first + done);
        if (got == 0 || (got < 0 && errno != EINTR))
            return CD_FAIL(CD_FAILED, "cannot read the ONNX tensor '%s': %s",
                           stored->proto->name ? stored->proto->name : "",
                           got ? strerror(errno) : "its file has become shorter");
        done += cd_max(got, 0);
    }
    return CD_OK;
}

static double decode(int type, const uint8_t *bytes) {
    union {
        float f32;
        double f64;
        int8_t i8;
        uint16_t u16;
        int16_t i16;
        int32_t i32;
        int64_t i64;
    } number = {.i64 = 0};
    memcpy(&number, bytes, (size_t)type_bytes[type]);
    switch (type) {
    case FLOAT:
        return number.f32;
    case DOUBLE:
        return number.f64;
    case FLOAT16:
        return cd_f16_widen(number.u16);
    case BFLOAT16:
        return cd_bf16_widen(number.u16);
    case INT8:
        return number.i8;
    case INT16:
        return number.i16;
    case INT32:
        return number.i32;
    case UINT64:
        return (double)(uint64_t)number.i64;
    default:
        return (double)number.i64;
    }
}

// Narrow types are listed in the low bytes of 32-bit integers.
static const void *element_in_proto(const cd_stored *stored, int64_t index) {
    const Onnx__TensorProto *proto = stored->proto;
    int type = proto->data_type;
    if (proto->has_raw_data)
        return proto->raw_data.data + index * stored->element_bytes;
    return type == FLOAT                      ? (const void *)&proto->float_data[index]
           : type == DOUBLE                   ? (const void *)&proto->double_data[index]
           : type == INT64                    ? (const void *)&proto->int64_data[index]
           : type == UINT32 || type == UINT64 ? (const void *)&proto->uint64_data[index]
                                              : (const void *)&proto->int32_data[index];
}

cd_status cd_stored_read(const cd_stored *stored, int64_t first, int64_t count, cd_type type,
                         void *values) {
    enum { CHUNK = 1024 };
    int64_t size = stored->element_bytes;
    bool in_file = stored->descriptor >= 0;
    if (in_file && type == CD_F32 && stored->proto->data_type == FLOAT)
        return cd_stored_read_bytes(stored, first * size, count * size, values);
    uint8_t bytes[CHUNK * sizeof(double)];
    for (int64_t i = 0; i < count; i++) {
        if (in_file && i % CHUNK == 0)
            CD_TRY(cd_stored_read_bytes(stored, (first + i) * size, cd_min(CHUNK, count - i) * size,
                                        bytes));
        const void *from = in_file ? &bytes[i % CHUNK * size] : element_in_proto(stored, first + i);
        cd_number_store(values, type, i, decode(stored->proto->data_type, from));
    }
    return CD_OK;
}
