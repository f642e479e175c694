// The inner loops of the CPU back end. They are written once, in vector/, and built for each
// instruction set. The rest of this folder is portable, and only decides what they run on.
// Offsets and steps count elements.
#pragma once

#include "base/kernel.h"

enum {
    CD_MOST_LANES = 16,
    CD_LINE_BYTES = 64,
    CD_PRODUCT_ROWS = 6, // a product is fastest on multiples of this
    CD_MOST_POINTS = 216,
};

typedef struct {
    const void *data;
    cd_type type;
} cd_supply;

// Where results go, and what happens to them on the way.
typedef struct {
    void *data;
    cd_type type;
    bool relu;
    const float *bias; // one for each column, or NULL
    cd_supply gate;    // laid out as `data`; its data is NULL if there is none
} cd_sink;

// Rows of `columns` consecutive elements.
typedef struct {
    int64_t rows, columns, from_step, to_step;
} cd_rows;

// Element (k, j) is at row[k] + j * column_step.
typedef struct {
    const int64_t *row;
    int64_t rows, columns, column_step;
} cd_matrix;

// `runs` runs of memory, `step_bytes` apart.
typedef struct {
    const char *data;
    int64_t runs, run_bytes, step_bytes;
} cd_runs;

enum { CD_WISHES = 512 };

// What the next step will read. A product fetches it into the cache bit by bit, so that main memory
// works while the multipliers do.
typedef struct {
    int64_t count, bytes;
    int64_t next, done_bytes; // within the first run of the next wish
    cd_runs wish[CD_WISHES];
} cd_wishes;

// C = A B. A(i, k) is a[a_row[i] + a_step[k]], so a convolution needs no unfolded copy of its
// input. B comes in panels of cd_panel_width columns, each padded to whole vectors.
typedef struct {
    int64_t rows, columns, depth;
    bool lanewise; // A has a value for each column too, at consecutive places, padded like B
    const float *a;
    const int64_t *a_row, *a_step;
    const float *b;
    int64_t b_step, b_panel_step;
    const float *partial; // added to C unless NULL: padded rows, `partial_step` apart
    int64_t partial_step;
    cd_sink sink;
    const int64_t *sink_row; // or NULL, for rows `sink_step` apart
    int64_t sink_step;
    bool cold_sink;    // its rows are fetched just before they are written
    cd_wishes *wishes; // of which so much is fetched meanwhile
    int64_t wished_bytes;
} cd_product;

// One Winograd tile: `length` pixels an axis on one side, and `points` on the other, row-major and
// `point_step` apart. Pixels outside [begin, end) are read as zero and are not written.
typedef struct {
    int points[CD_SPATIAL]; // 4, 6 or 8; or 1, which leaves the axis alone
    int length[CD_SPATIAL], begin[CD_SPATIAL], end[CD_SPATIAL];
    int64_t pixel_step[CD_SPATIAL], point_step;
    int64_t origin; // of pixel 0
    int64_t channels;
} cd_tile;

// Maps run on a machine with one register, which holds a strip of a few vectors. A step whose code
// is a cd_op applies it to the register and to the values that the step names.
enum { CD_STRIP_VECTORS = 8 };
enum {
    CD_STRIP_SWAPPED = CD_OPS, // plus an operation of two arguments: the register is the second
    CD_STRIP_LOAD = 2 * CD_OPS,
    CD_STRIP_STORE,
    CD_STRIP_LOAD_BF16,
    CD_STRIP_STORE_BF16,
    CD_STRIP_FETCH, // a later strip, into the cache
    CD_STRIP_FETCH_BF16,
    CD_STRIP_SUM, // these three reduce into doubles, in the order of cd_reduction
    CD_STRIP_SQUARES,
    CD_STRIP_MAX,
};

typedef struct {
    uint8_t code, first, second;
} cd_strip_step;

typedef enum {
    CD_PACE_FIXED,  // every strip is at the same place
    CD_PACE_BLOCK,  // every block is
    CD_PACE_STREAM, // each point has its own
} cd_pace;

typedef struct {
    void *data;
    cd_pace pace;
} cd_strip_value;

typedef struct {
    const cd_strip_step *step;
    int steps;
    const cd_strip_value *value;
    int64_t count, block; // points in all, and in a block
} cd_strips;

// A pixel that takes part in a gather, and its weight or its tap number.
typedef struct {
    int64_t offset, tap_offset;
    float value;
} cd_term;

// `pixels` output pixels, each made from the same terms moved along by a step.
typedef struct {
    const cd_term *term;
    int64_t terms, pixels, channels;
    cd_supply from;
    cd_sink to;
    float *taps; // written by `maximum` unless NULL; read by `route`
    int64_t from_step, to_step, tap_step;
} cd_gather;

typedef struct {
    const char *name;
    int64_t lanes, panel_vectors;

    void (*multiply)(const cd_product *product);
    // Into the panels of a product's B, and back from padded rows `step` apart.
    void (*pack)(float *to, cd_supply from, const cd_matrix *matrix);
    void (*unpack)(float *to, const cd_matrix *matrix, const float *from, int64_t step);

    // These two fill whole vectors, so they may write zeros or copies past the end of a row.
    void (*widen)(float *to, cd_supply from, const cd_rows *rows);
    void (*stretch)(float *to, cd_supply from, const cd_rows *rows); // a row is one value, repeated
    void (*narrow)(const cd_sink *to, const float *from, const cd_rows *rows);

    // Winograd's three transforms: of the windowed operand, of the other one, and of the result.
    void (*spread)(float *points, cd_supply from, const cd_tile *tile);
    void (*evaluate)(float *points, cd_supply from, const cd_tile *tile);
    void (*collect)(const cd_sink *to, const float *points, const cd_tile *tile);

    void (*compute)(const cd_strips *strips);
    void (*random)(float *to, uint64_t key, uint64_t counter, int64_t count);
    void (*join)(double *to, const double *from, int64_t count, cd_reduction reduction);
    // Row i is joined into totals[i].
    void (*join_across)(double *totals, int64_t rows, int64_t columns, cd_reduction reduction);

    void (*blend)(const cd_gather *gather);   // the weighted sum
    void (*maximum)(const cd_gather *gather); // and the tap of the first that reaches it
    void (*route)(const cd_gather *gather);   // the sum of those whose tap is the term's
} cd_routines;

extern const cd_routines cd_routines_avx512, cd_routines_avx2, cd_routines_baseline;

// Panels are equally wide but for the last, so that none is left very narrow.
CD_INLINE int64_t cd_panel_width(int64_t columns, int64_t lanes, int64_t panel_vectors) {
    uint32_t vectors = (uint32_t)(columns + lanes - 1) / (uint32_t)lanes;
    uint32_t panels = (vectors + (uint32_t)panel_vectors - 1) / (uint32_t)panel_vectors;
    return panels ? (vectors + panels - 1) / panels * lanes : lanes;
}

CD_INLINE cd_supply cd_supply_at(cd_supply source, int64_t offset) {
    if (source.data)
        source.data = (const char *)source.data + offset * cd_type_bytes(source.type);
    return source;
}

CD_INLINE cd_sink cd_sink_at(cd_sink sink, int64_t offset, int64_t column) {
    sink.data = (char *)sink.data + offset * cd_type_bytes(sink.type);
    sink.gate = cd_supply_at(sink.gate, offset);
    if (sink.bias)
        sink.bias += column;
    return sink;
}
