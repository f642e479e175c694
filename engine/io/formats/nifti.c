// NIfTI-1 and NIfTI-2. The library reads and converts headers; the voxels follow them plainly, with
// x fastest, so that depth, height and width are z, y and x.
#include <stdlib.h>

#include "engine/io/formats/stream.h"

#ifdef CD_NIFTI_SONAME
#include <nifti2_io.h>

static cd_library library = {.soname = CD_NIFTI_SONAME};
#define NIFTI(function) CD_CALL(library, function)

static const int datatypes[CD_ELEMENTS] = {
    [CD_UINT8] = DT_UINT8,     [CD_INT8] = DT_INT8,       [CD_UINT16] = DT_UINT16,
    [CD_INT16] = DT_INT16,     [CD_UINT32] = DT_UINT32,   [CD_INT32] = DT_INT32,
    [CD_UINT64] = DT_UINT64,   [CD_INT64] = DT_INT64,     [CD_FLOAT16] = -1,
    [CD_FLOAT32] = DT_FLOAT32, [CD_FLOAT64] = DT_FLOAT64,
};

// nifti_image_read is not used: asked for a.nii.gz, it may take a.nii instead.
static cd_status read_header(const char *path, nifti_image **image) {
    union {
        nifti_1_header one;
        nifti_2_header two;
    } header;
    CD_TRY(cd_library_load(&library, path));
    CD_TRY(cd_stream_header(path, &header, sizeof header));
    NIFTI(nifti_set_debug_level)(0);
    *image = NULL;
    if (memcmp(header.one.magic, "n+1", 4) == 0)
        *image = NIFTI(nifti_convert_n1hdr2nim)(header.one, NULL);
    else if (memcmp(header.two.magic, "n+2", 4) == 0)
        *image = NIFTI(nifti_convert_n2hdr2nim)(header.two, NULL);
    return *image ? CD_OK : CD_FAIL(CD_BAD_INPUT, "%s has no valid NIfTI header", path);
}

static int64_t length(const nifti_image *image, int axis) {
    return axis <= image->dim[0] ? image->dim[axis] : 1;
}

static cd_status describe(const nifti_image *image, cd_reader *reader) {
    cd_array *array = &reader->array;
    int colours = image->datatype == DT_RGB24 ? 3 : image->datatype == DT_RGBA32 ? 4 : 0;
    cd_element element = CD_UINT8;
    while (!colours && element < CD_ELEMENTS && datatypes[element] != image->datatype)
        element++;
    if (element == CD_ELEMENTS)
        return CD_FAIL(CD_BAD_INPUT, "%s holds %s, which are not real numbers",
                       reader->address.path, NIFTI(nifti_datatype_string)(image->datatype));
    // Modalities stand on the fourth axis by custom, and on the fifth by the standard.
    int64_t channels = cd_max(length(image, 4), length(image, 5));
    if (cd_min(length(image, 4), length(image, 5)) > 1 || length(image, 6) > 1 ||
        length(image, 7) > 1 || (colours && channels > 1))
        return CD_FAIL(CD_BAD_INPUT, "%s has more than one axis beyond x, y and z; split it",
                       reader->address.path);
    const int64_t extent[] = {channels, length(image, 3), length(image, 2), length(image, 1),
                              colours};
    cd_array_init(array, element, 4, extent + (colours > 0));
    memcpy(array->axes, colours ? "dhwc" : "cdhw", 4);
    array->fixed_axes = true;
    array->swapped = image->byteorder != NIFTI(nifti_short_order)();
    if (!colours && image->scl_slope != 0 && (image->scl_slope != 1 || image->scl_inter != 0)) {
        array->coded = true;
        array->scale = image->scl_slope;
        array->shift = image->scl_inter;
    }
    return cd_stream_place(reader, image->iname_offset);
}

static cd_status open_nifti(cd_reader *reader) {
    nifti_image *image;
    CD_TRY(read_header(reader->address.path, &image));
    cd_status status = describe(image, reader);
    NIFTI(nifti_image_free)(image);
    return status;
}

// The same place in space, where a result has finer or coarser voxels than its source.
static void copy_geometry(const nifti_image *from, nifti_image *to) {
    nifti_dmat44 change = {{[3] = {0, 0, 0, 1}}};
    for (int axis = 0; axis < 3; axis++) {
        double step = (double)length(from, axis + 1) / (double)length(to, axis + 1);
        change.m[axis][axis] = step;
        change.m[axis][3] = (step - 1) / 2;
        to->pixdim[axis + 1] = from->pixdim[axis + 1] * step;
    }
    nifti_dmat44 placed = NIFTI(nifti_dmat44_mul)(from->qto_xyz, change);
    to->sto_xyz = NIFTI(nifti_dmat44_mul)(from->sto_xyz, change);
    to->dx = to->pixdim[1];
    to->dy = to->pixdim[2];
    to->dz = to->pixdim[3];
    to->qform_code = from->qform_code;
    to->sform_code = from->sform_code;
    to->quatern_b = from->quatern_b;
    to->quatern_c = from->quatern_c;
    to->quatern_d = from->quatern_d;
    to->qoffset_x = placed.m[0][3];
    to->qoffset_y = placed.m[1][3];
    to->qoffset_z = placed.m[2][3];
    to->qfac = from->qfac;
    to->xyz_units = from->xyz_units;
}

static cd_status write_header(nifti_image *image, cd_writing *writing, const char *path) {
    // Four zero bytes after either header say that it has no extensions.
    union {
        nifti_1_header one;
        nifti_2_header two;
        char bytes[sizeof(nifti_2_header) + 4];
    } header;
    memset(&header, 0, sizeof header);
    bool large = cd_max(cd_max(image->nx, image->ny), cd_max(image->nz, image->nt)) > INT16_MAX;
    int bytes = 4 + (int)(large ? sizeof header.two : sizeof header.one);
    image->nifti_type = large ? NIFTI_FTYPE_NIFTI2_1 : NIFTI_FTYPE_NIFTI1_1;
    image->iname_offset = bytes;
    int failed = large ? NIFTI(nifti_convert_nim2n2hdr)(image, &header.two)
                       : NIFTI(nifti_convert_nim2n1hdr)(image, &header.one);
    if (failed)
        return CD_FAIL(CD_FAILED, "cannot make a NIfTI header for %s", writing->name);
    if (large)
        memcpy(header.two.magic, "n+2\0\r\n\032\n", sizeof header.two.magic);
    return cd_stream_create(writing, path, &header, bytes);
}

static cd_status create_nifti(cd_writing *writing, const char *path) {
    const int64_t *extent = writing->array.extent;
    const cd_format *source = writing->source ? cd_format_find(writing->source, NULL) : NULL;
    nifti_image *from = NULL;
    CD_TRY(cd_library_load(&library, writing->name));
    if (source && source->open == open_nifti)
        CD_TRY(read_header(writing->source, &from));
    int64_t rank = extent[0] > 1 ? 4 : from && from->dim[0] == 2 && extent[1] == 1 ? 2 : 3;
    const int64_t dims[8] = {rank, extent[3], extent[2], extent[1], extent[0], 1, 1, 1};
    nifti_image *image = NIFTI(nifti_make_new_nim)(dims, datatypes[writing->array.element], 0);
    CD_REQUIRE(image);
    memcpy(image->dim, dims, sizeof dims);
    image->nz = dims[3];
    image->nt = dims[4];
    image->nu = image->nv = image->nw = 1;
    if (from)
        copy_geometry(from, image);
    cd_status status = write_header(image, writing, path);
    NIFTI(nifti_image_free)(image);
    NIFTI(nifti_image_free)(from);
    return status;
}

#else

static cd_status refuse(const char *path) {
    return CD_FAIL(CD_BAD_INPUT,
                   "%s: convdist was built without NIfTI; install nifticlib "
                   "(libnifti2-dev), and build it again",
                   path);
}

static cd_status open_nifti(cd_reader *reader) {
    return refuse(reader->address.path);
}

static cd_status create_nifti(cd_writing *writing, const char *path) {
    (void)path;
    return refuse(writing->name);
}

#endif

#define NIFTI_FORMAT                                                                               \
    .name = "NIfTI", .library_bytes = 512 * CD_KIB, .open = open_nifti,                            \
    .decode = cd_stream_decode, .close = free, .axes = "cdhw", .create = create_nifti

const cd_format cd_format_nifti = {NIFTI_FORMAT, .extensions = (const char *const[]){".nii", NULL}};
const cd_format cd_format_nifti_gzip = {NIFTI_FORMAT,
                                        .extensions = (const char *const[]){".nii.gz", NULL},
                                        .encode = cd_stream_compress};
