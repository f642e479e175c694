// IDX, in which MNIST and its kin are published. It is read, and not written.
#include <stdlib.h>

#include "engine/io/formats/stream.h"

static cd_status open_idx(cd_reader *reader) {
    enum { FIRST_CODE = 8 };
    static const cd_element elements[] = {CD_UINT8, CD_INT8,    CD_ELEMENTS, CD_INT16,
                                          CD_INT32, CD_FLOAT32, CD_FLOAT64};
    unsigned char header[4 + 4 * CD_AXES];
    CD_TRY(cd_stream_header(reader->address.path, header, sizeof header));
    int code = header[2] - FIRST_CODE;
    int rank = header[3];
    if (header[0] || header[1] || code < 0 || code >= CD_COUNT(elements) ||
        elements[code] == CD_ELEMENTS || rank > CD_AXES)
        return CD_FAIL(CD_BAD_INPUT, "%s is not an IDX file of at most %d axes",
                       reader->address.path, CD_AXES);
    int64_t extent[CD_AXES] = {0};
    for (int i = 0; i < 4 * rank; i++)
        extent[i / 4] = extent[i / 4] * 256 + header[4 + i];
    cd_array_init(&reader->array, elements[code], rank, extent);
    reader->array.swapped = CD_LITTLE_ENDIAN && cd_element_types[elements[code]].bytes > 1;
    return cd_stream_place(reader, 4 + 4 * rank);
}

const cd_format cd_format_idx = {
    .name = "IDX",
    .extensions = (const char *const[]){".idx", ".idx.gz", "-ubyte", "-ubyte.gz", NULL},
    .open = open_idx,
    .decode = cd_stream_decode,
    .close = free,
};
