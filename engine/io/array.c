#include "engine/io/array.h"

#include <inttypes.h>
#include <math.h>

#include "engine/io/file.h"

const cd_element_type cd_element_types[CD_ELEMENTS] = {
    [CD_UINT8] = {"uint8", 'u', 1},     [CD_INT8] = {"int8", 'i', 1},
    [CD_UINT16] = {"uint16", 'u', 2},   [CD_INT16] = {"int16", 'i', 2},
    [CD_UINT32] = {"uint32", 'u', 4},   [CD_INT32] = {"int32", 'i', 4},
    [CD_UINT64] = {"uint64", 'u', 8},   [CD_INT64] = {"int64", 'i', 8},
    [CD_FLOAT16] = {"float16", 'f', 2}, [CD_FLOAT32] = {"float32", 'f', 4},
    [CD_FLOAT64] = {"float64", 'f', 8},
};

cd_element cd_element_find(int kind, int64_t bytes) {
    cd_element element = CD_UINT8;
    while (element < CD_ELEMENTS &&
           (cd_element_types[element].kind != kind || cd_element_types[element].bytes != bytes))
        element++;
    return element;
}

static void integer_range(cd_element element, double *least, double *most) {
    double span = ldexp(1, 8 * (int)cd_element_types[element].bytes);
    *least = cd_element_types[element].kind == 'u' ? 0 : -span / 2;
    *most = *least + span - 1;
}

cd_element cd_element_holding(double least, double most) {
    for (cd_element element = CD_UINT8;; element++) {
        double low;
        double high;
        integer_range(element, &low, &high);
        if (element == CD_INT32 || (low <= least && most <= high))
            return element;
    }
}

void cd_array_init(cd_array *array, cd_element element, int rank, const int64_t *extent) {
    memset(array, 0, sizeof *array);
    array->rank = rank;
    array->element = element;
    for (int axis = 0; axis < CD_AXES; axis++)
        array->extent[axis] = array->block[axis] = axis < rank ? extent[axis] : 1;
    array->scale = 1;
    array->missing[0] = array->missing[1] = NAN;
    array->least = -INFINITY;
    array->most = INFINITY;
    array->offset = -1;
}

cd_status cd_array_check(const cd_array *array, const char *path) {
    double count = 1;
    for (int axis = 0; axis < CD_AXES; axis++) {
        if (array->extent[axis] < 1)
            return CD_FAIL(CD_BAD_INPUT, "%s: the array is empty: an axis has length %" PRId64,
                           path, array->extent[axis]);
        count *= (double)array->extent[axis];
    }
    if (count > 0x1p56)
        return CD_FAIL(CD_BAD_INPUT, "%s: the array has %g elements; the most is 2^56", path,
                       count);
    return CD_OK;
}

int64_t cd_extent_volume(const int64_t extent[CD_AXES]) {
    cd_box box = cd_box_whole(extent);
    return cd_box_volume(&box);
}

int64_t cd_array_bytes(const cd_array *array) {
    return cd_extent_volume(array->extent) * cd_element_types[array->element].bytes;
}

int64_t cd_array_block_bytes(const cd_array *array) {
    return cd_extent_volume(array->block) * cd_element_types[array->element].bytes;
}

const char *cd_array_shape(cd_pool *pool, const cd_array *array) {
    const char *text = array->rank ? "" : "1";
    for (int axis = 0; axis < array->rank; axis++)
        text = cd_pool_printf(pool, "%s%s%" PRId64, text, axis ? "×" : "",
                              array->extent[array->fortran ? array->rank - 1 - axis : axis]);
    return text;
}

// ---- Conversion.

enum { STRETCH = 256 }; // of a row, converted at once

#define LOAD(type, widen)                                                                          \
    for (int64_t i = 0; i < count; i++) {                                                          \
        type stored;                                                                               \
        memcpy(&stored, from + i * step_bytes, sizeof stored);                                     \
        values[i] = (double)widen(stored);                                                         \
    }                                                                                              \
    break

static void load(cd_element element, const char *from, int64_t step_bytes, int64_t count,
                 double *values) {
    switch (element) {
    case CD_UINT8:
        LOAD(uint8_t, );
    case CD_INT8:
        LOAD(int8_t, );
    case CD_UINT16:
        LOAD(uint16_t, );
    case CD_INT16:
        LOAD(int16_t, );
    case CD_UINT32:
        LOAD(uint32_t, );
    case CD_INT32:
        LOAD(int32_t, );
    case CD_UINT64:
        LOAD(uint64_t, );
    case CD_INT64:
        LOAD(int64_t, );
    case CD_FLOAT16:
        LOAD(uint16_t, cd_f16_widen);
    case CD_FLOAT32:
        LOAD(float, );
    default:
        LOAD(double, );
    }
}

static void convert_stretch(const cd_array *array, const char *from, int64_t step, int64_t count,
                            float *to, int64_t to_step) {
    int64_t bytes = cd_element_types[array->element].bytes;
    char turned[STRETCH * sizeof(double)];
    double values[STRETCH];
    if (array->swapped) {
        for (int64_t i = 0; i < count; i++)
            for (int64_t byte = 0; byte < bytes; byte++)
                turned[i * bytes + byte] = from[(i * step + 1) * bytes - 1 - byte];
        from = turned;
        step = 1;
    }
    load(array->element, from, step * bytes, count, values);
    for (int64_t i = 0; array->coded && i < count; i++) {
        double stored = values[i];
        bool missing = stored == array->missing[0] || stored == array->missing[1] ||
                       stored < array->least || stored > array->most;
        values[i] = missing ? NAN : stored * array->scale + array->shift;
    }
    for (int64_t i = 0; i < count; i++)
        to[i * to_step] = (float)values[i];
}

static void convert_row(const cd_array *array, const char *from, int64_t step, int64_t count,
                        float *restrict to, int64_t to_step) {
    bool plain = !array || (!array->coded && !array->swapped);
    cd_element element = array ? array->element : CD_FLOAT32;
    if (plain && element == CD_UINT8) {
        for (int64_t i = 0; i < count; i++)
            to[i * to_step] = ((const uint8_t *)from)[i * step];
    } else if (plain && element == CD_FLOAT32) {
        for (int64_t i = 0; i < count; i++)
            to[i * to_step] = ((const float *)from)[i * step];
    } else {
        for (int64_t i = 0; i < count; i += STRETCH)
            convert_stretch(array, from + i * step * cd_element_types[element].bytes, step,
                            cd_min(STRETCH, count - i), to + i * to_step, to_step);
    }
}

typedef struct {
    int64_t count, from, to;
} loop;

// Innermost first, with axes joined where both sides allow it. Gives their number, at least 1.
static int plan_loops(const int64_t stride[CD_AXES], const cd_view *to, loop loops[CD_AXES]) {
    int count = 0;
    loops[0] = (loop){1, 1, 1};
    for (int axis = CD_AXES - 1; axis >= 0; axis--) {
        loop next = {cd_box_extent(&to->box, axis), stride[axis], to->stride[axis]};
        loop *last = &loops[cd_max(count - 1, 0)];
        if (next.count == 1)
            continue;
        if (count && next.from == last->from * last->count && next.to == last->to * last->count)
            last->count *= next.count;
        else
            loops[count++] = next;
    }
    if (count > 1 && loops[0].count < 8 && loops[1].count > loops[0].count) {
        loop short_loop = loops[0];
        loops[0] = loops[1];
        loops[1] = short_loop;
    }
    return count ? count : 1;
}

static void convert_loops(const cd_array *array, const loop *loops, int depth, const char *from,
                          float *to) {
    if (depth == 0) {
        convert_row(array, from, loops->from, loops->count, to, loops->to);
        return;
    }
    int64_t bytes = cd_element_types[array ? array->element : CD_FLOAT32].bytes;
    for (int64_t i = 0; i < loops[depth].count; i++)
        convert_loops(array, loops, depth - 1, from + i * loops[depth].from * bytes,
                      to + i * loops[depth].to);
}

void cd_array_convert(const cd_array *array, const void *from, const int64_t stride[CD_AXES],
                      const cd_view *to) {
    loop loops[CD_AXES];
    if (!cd_box_empty(&to->box))
        convert_loops(array, loops, plan_loops(stride, to, loops) - 1, from, to->data);
}

bool cd_element_store(cd_element element, const float *values, int64_t count, void *to) {
    if (element == CD_FLOAT32) {
        memmove(to, values, (size_t)count * sizeof *values);
        return true;
    }
    int64_t bytes = cd_element_types[element].bytes;
    double least;
    double most;
    integer_range(element, &least, &most);
    for (int64_t i = 0; i < count; i++) {
        double value = values[i];
        if (isnan(value))
            return false;
        value = value < least ? least : value > most ? most : value;
        uint32_t word = (uint32_t)(int64_t)(value < 0 ? value - 0.5 : value + 0.5);
        uint16_t half = (uint16_t)word;
        if (bytes == 1)
            ((uint8_t *)to)[i] = (uint8_t)word;
        else if (bytes == 2)
            memcpy((char *)to + 2 * i, &half, 2);
        else
            memcpy((char *)to + 4 * i, &word, 4);
    }
    return true;
}

// ---- Boxes of a file.

// Reading over a gap of this size costs about as much as one more system call.
#define GAP_BYTES (4 * CD_KIB)

cd_status cd_region_read(const cd_region *region, const cd_array *array, void *staging,
                         const cd_view *to) {
    int64_t bytes = cd_element_types[array->element].bytes;
    cd_view stored = cd_view_packed(NULL, CD_F32, &region->box);
    cd_view part = cd_view_part(&stored, &to->box);
    int64_t volume = cd_box_volume(&to->box);
    int64_t span = 1;
    int outermost = 0;
    for (int axis = CD_AXES - 1; axis >= 0; axis--) {
        span += (cd_box_extent(&to->box, axis) - 1) * stored.stride[axis];
        outermost = cd_box_extent(&to->box, axis) > 1 ? axis : outermost;
    }
    if (span * bytes <= CD_STAGING_BYTES &&
        (span - volume) * bytes <= (volume / cd_view_run(&part) - 1) * GAP_BYTES) {
        int64_t offset = region->offset + cd_view_offset(&stored, to->box.begin) * bytes;
        CD_TRY(cd_file_read(region->file, staging, span * bytes, offset, region->name));
        cd_array_convert(array, staging, stored.stride, to);
        return CD_OK;
    }
    cd_box halves[2];
    cd_box_halve(&to->box, outermost, halves);
    for (int half = 0; half < 2; half++) {
        part = cd_view_part(to, &halves[half]);
        CD_TRY(cd_region_read(region, array, staging, &part));
    }
    return CD_OK;
}

cd_status cd_region_move(const cd_region *region, int64_t element_bytes, const cd_box *box,
                         void *data, bool write) {
    cd_view stored = cd_view_packed(NULL, CD_F32, &region->box);
    cd_view part = cd_view_part(&stored, box);
    int64_t run = cd_view_run(&part);
    for (int64_t index = 0, volume = cd_box_volume(box); index < volume; index += run) {
        int64_t position[CD_AXES];
        cd_box_position(box, index, position);
        int64_t offset = region->offset + cd_view_offset(&stored, position) * element_bytes;
        char *at = (char *)data + index * element_bytes;
        CD_TRY(write ? cd_file_write(region->file, at, run * element_bytes, offset, region->name)
                     : cd_file_read(region->file, at, run * element_bytes, offset, region->name));
    }
    return CD_OK;
}

void cd_box_halve(const cd_box *box, int axis, cd_box halves[2]) {
    halves[0] = halves[1] = *box;
    halves[0].end[axis] = halves[1].begin[axis] = box->begin[axis] + cd_box_extent(box, axis) / 2;
}

cd_box cd_grid_cover(const int64_t block[CD_AXES], const cd_box *box) {
    cd_box cells;
    for (int axis = 0; axis < CD_AXES; axis++) {
        cells.begin[axis] = box->begin[axis] / block[axis];
        cells.end[axis] = cd_ceil_divide(box->end[axis], block[axis]);
    }
    return cells;
}

cd_box cd_grid_block(const int64_t block[CD_AXES], const cd_box *cells, int64_t index) {
    cd_box box;
    cd_box_position(cells, index, box.begin);
    for (int axis = 0; axis < CD_AXES; axis++) {
        box.begin[axis] *= block[axis];
        box.end[axis] = box.begin[axis] + block[axis];
    }
    return box;
}
