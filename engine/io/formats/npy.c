// NumPy's .npy: a Python dictionary as text, and then the elements.
#include <inttypes.h>
#include <stdlib.h>

#include "engine/io/formats/stream.h"

enum { HEADER_BYTES = 1024, WRITTEN_HEADER_BYTES = 256 };

// What follows a key and its colon, or "".
static const char *value_of(const char *dictionary, const char *key) {
    const char *at = strstr(dictionary, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

// Gives the rank, or -1.
static int parse_shape(const char *text, int64_t extent[CD_AXES]) {
    if (*text++ != '(')
        return -1;
    for (int rank = 0;; rank++) {
        text += strspn(text, ", L");
        if (*text == ')')
            return rank;
        char *end;
        int64_t length = strtoll(text, &end, 10);
        if (end == text || rank == CD_AXES)
            return -1;
        extent[rank] = length;
        text = end;
    }
}

static cd_status open_npy(cd_reader *reader) {
    const char *path = reader->address.path;
    unsigned char header[HEADER_BYTES + 1] = {0};
    CD_TRY(cd_stream_header(path, header, HEADER_BYTES));
    if (memcmp(header, "\x93NUMPY", 6) != 0)
        return CD_FAIL(CD_BAD_INPUT, "%s is not an NPY file", path);
    int start = header[6] == 1 ? 10 : 12;
    int64_t length = 0;
    for (int i = start - 1; i >= 8; i--)
        length = length * 256 + header[i];
    header[cd_min(start + length, HEADER_BYTES)] = '\0';
    const char *dictionary = (const char *)header + start;

    const char *type = value_of(dictionary, "descr");
    cd_element element = CD_ELEMENTS;
    if (strlen(type) > 2)
        element = cd_element_find(type[1] == 'b' ? 'u' : type[1], strtol(type + 2, NULL, 10));
    if (element == CD_ELEMENTS)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s does not hold plain numbers; save it after "
                       ".astype('float32')",
                       path);
    int64_t shown[CD_AXES];
    int rank = parse_shape(value_of(dictionary, "shape"), shown);
    if (rank < 0)
        return CD_FAIL(CD_BAD_INPUT, "%s has no shape of at most %d axes", path, CD_AXES);

    bool fortran = *value_of(dictionary, "fortran_order") == 'T';
    int64_t extent[CD_AXES];
    for (int axis = 0; axis < rank; axis++)
        extent[axis] = shown[fortran ? rank - 1 - axis : axis];
    cd_array_init(&reader->array, element, rank, extent);
    reader->array.fortran = fortran;
    reader->array.swapped = type[0] == (CD_LITTLE_ENDIAN ? '>' : '<');
    return cd_stream_place(reader, start + length);
}

static cd_status create_npy(cd_writing *writing, const char *path) {
    const cd_array *array = &writing->array;
    const cd_element_type *type = &cd_element_types[array->element];
    char shape[CD_AXES * 24] = "";
    for (int axis = 0; axis < array->rank; axis++)
        snprintf(strchr(shape, '\0'), 24, "%" PRId64 ", ", array->extent[axis]);
    char header[WRITTEN_HEADER_BYTES] = "\x93NUMPY\x01";
    header[8] = (char)(sizeof header - 10);
    int end = 10 + snprintf(header + 10, sizeof header - 10,
                            "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%s), }",
                            CD_LITTLE_ENDIAN ? '<' : '>', type->kind, (int)type->bytes, shape);
    memset(header + end, ' ', sizeof header - (size_t)end);
    header[sizeof header - 1] = '\n';
    return cd_stream_create(writing, path, header, sizeof header);
}

#define NPY                                                                                        \
    .name = "NPY", .open = open_npy, .decode = cd_stream_decode, .close = free, .create = create_npy

const cd_format cd_format_npy = {NPY, .extensions = (const char *const[]){".npy", NULL},
                                 .magic = "\x93NUMPY"};
const cd_format cd_format_npy_gzip = {NPY, .extensions = (const char *const[]){".npy.gz", NULL},
                                      .encode = cd_stream_compress};
