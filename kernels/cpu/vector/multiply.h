// The one matrix product under every convolution: a few rows of one panel at a time, in registers.
#pragma once

#include "kernels/cpu/vector/vector.h"

typedef vector sums[CD_PRODUCT_ROWS][PANEL_VECTORS];

// Where a block of the result lies. Rows past the last repeat it.
typedef struct {
    const float *a[CD_PRODUCT_ROWS];
    int64_t sink[CD_PRODUCT_ROWS], partial[CD_PRODUCT_ROWS];
    const float *b;
    int64_t column, columns;
    int64_t helping_bytes;
} block_place;

enum { HELPING_DEPTH = 64 }; // steps of depth from one helping of wishes to the next

INLINE void grant_wishes(cd_wishes *wishes, int64_t bytes) {
    while (bytes > 0 && wishes->next < wishes->count) {
        cd_runs *wish = &wishes->wish[wishes->next];
        int64_t at = wishes->done_bytes, end = cd_min(at + bytes, wish->run_bytes);
        for (; at < end; at += CD_LINE_BYTES)
            __builtin_prefetch(wish->data + at, 0, 2);
        bytes -= at - wishes->done_bytes;
        wishes->done_bytes = at;
        if (at >= wish->run_bytes) {
            wishes->done_bytes = 0;
            wish->data += wish->step_bytes;
            wishes->next += --wish->runs == 0;
        }
    }
}

INLINE void fetch_sink(const cd_sink *sink, const block_place *place, int rows, int vectors) {
    int64_t bytes = cd_type_bytes(sink->type);
    UNROLL for (int r = 0; r < rows; r++) {
        int64_t at = (place->sink[r] + place->column) * bytes;
        UNROLL for (int64_t j = 0; j < (int64_t)vectors * LANES; j += CD_MOST_LANES) {
            __builtin_prefetch((const char *)sink->data + at + j * bytes, 1);
            if (sink->gate.data)
                __builtin_prefetch((const char *)sink->gate.data + at + j * bytes);
        }
    }
}

#define EACH_SUM(rows, vectors)                                                                    \
    UNROLL for (int r = 0; r < (rows); r++) UNROLL for (int64_t v = 0; v < (vectors); v++)

static __attribute__((noinline)) void put_ragged(const cd_sink *sink, const block_place *place,
                                                 sums sum, int rows) {
    cd_sink to = *sink;
    for (int r = 0; r < rows; r++)
        for (int64_t j = 0; j < place->columns; j += LANES)
            put(&to, place->sink[r] + place->column + j, place->column + j, sum[r][j / LANES],
                lanes_left(j, place->columns));
}

INLINE void put_sums(const cd_product *product, const block_place *place, sums sum, int rows,
                     int vectors) {
    const cd_sink *sink = &product->sink;
    int64_t column = place->column;
    if (product->partial)
        EACH_SUM(rows, vectors) {
            sum[r][v] += load(product->partial + place->partial[r] + column + v * LANES);
        }
    if (place->columns != (int64_t)vectors * LANES || sink->type != CD_F32 ||
        sink->gate.type != CD_F32) {
        sums spilled;
        EACH_SUM(rows, vectors) spilled[r][v] = sum[r][v];
        put_ragged(sink, place, spilled, rows);
        return;
    }
    if (sink->bias)
        EACH_SUM(rows, vectors) sum[r][v] += load(sink->bias + column + v * LANES);
    if (sink->relu)
        EACH_SUM(rows, vectors) sum[r][v] = at_least(sum[r][v], splat(0));
    const float *gate = sink->gate.data;
    if (gate)
        EACH_SUM(rows, vectors) {
            sum[r][v] = where_positive(load(gate + place->sink[r] + column + v * LANES), sum[r][v]);
        }
    float *to[CD_PRODUCT_ROWS];
    UNROLL for (int r = 0; r < rows; r++) to[r] = (float *)sink->data + place->sink[r] + column;
    EACH_SUM(rows, vectors) store(to[r] + v * LANES, sum[r][v]);
}

INLINE void multiply_block(const cd_product *product, const block_place *place, int rows,
                           int vectors, bool lanewise) {
    if (product->cold_sink)
        fetch_sink(&product->sink, place, rows, vectors);
    sums sum;
    EACH_SUM(rows, vectors) {
        sum[r][v] = splat(0);
    }
    const float *a[CD_PRODUCT_ROWS], *b = place->b;
    UNROLL for (int r = 0; r < rows; r++) a[r] = place->a[r] + (lanewise ? place->column : 0);
    const int64_t *step = product->a_step, b_step = product->b_step;
    int64_t left = product->depth;
    do {
        if (place->helping_bytes)
            grant_wishes(product->wishes, place->helping_bytes);
        const int64_t *end = step + cd_min(left, HELPING_DEPTH);
        do {
            vector right[PANEL_VECTORS];
            UNROLL for (int64_t v = 0; v < vectors; v++) right[v] = load(b + v * LANES);
            int64_t at = *step;
            EACH_SUM(rows, vectors) {
                sum[r][v] += (lanewise ? load(a[r] + at + v * LANES) : splat(a[r][at])) * right[v];
            }
            b += b_step;
        } while (++step != end);
    } while ((left -= HELPING_DEPTH) > 0);

    put_sums(product, place, sum, rows, vectors);
}

INLINE void multiply_rows(const cd_product *product, const block_place *place, int rows,
                          bool lanewise) {
    if (place->columns <= LANES)
        multiply_block(product, place, rows, 1, lanewise);
#if PANEL_VECTORS == 4
    else if (place->columns <= INT64_C(2) * LANES)
        multiply_block(product, place, rows, 2, lanewise);
    else if (place->columns <= INT64_C(3) * LANES)
        multiply_block(product, place, rows, 3, lanewise);
#endif
    else
        multiply_block(product, place, rows, PANEL_VECTORS, lanewise);
}

static __attribute__((noinline)) void multiply_some(const cd_product *product,
                                                    const block_place *place, int64_t rows) {
    if (product->lanewise && rows > 3)
        multiply_rows(product, place, CD_PRODUCT_ROWS, true);
    else if (product->lanewise)
        multiply_rows(product, place, 3, true);
    else if (rows > 4)
        multiply_rows(product, place, CD_PRODUCT_ROWS, false);
    else if (rows > 2)
        multiply_rows(product, place, 4, false);
    else
        multiply_rows(product, place, 2, false);
}

static void multiply(const cd_product *product) {
    int64_t width = cd_panel_width(product->columns, LANES, PANEL_VECTORS);
    int64_t blocks = cd_ceil_divide(product->rows, CD_PRODUCT_ROWS) *
                     cd_ceil_divide(product->columns, (int64_t)PANEL_VECTORS * LANES);
    block_place place = {0};
    if (product->wished_bytes)
        place.helping_bytes =
            product->wished_bytes / (blocks * cd_ceil_divide(product->depth, HELPING_DEPTH)) + 1;
    for (int64_t first = 0; first < product->rows; first += CD_PRODUCT_ROWS) {
        UNROLL for (int r = 0; r < CD_PRODUCT_ROWS; r++) {
            int64_t row = cd_min(first + r, product->rows - 1);
            place.a[r] = product->a + product->a_row[row];
            place.sink[r] = product->sink_row ? product->sink_row[row] : row * product->sink_step;
            place.partial[r] = row * product->partial_step;
        }
        place.b = product->b;
        for (place.column = 0; place.column < product->columns; place.column += width) {
            place.columns = cd_min(width, product->columns - place.column);

            multiply_some(product, &place, product->rows - first);
            place.b += product->b_panel_step;
        }
    }
}
