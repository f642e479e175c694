// Copies that convert, pad and transpose.
#pragma once

#include "kernels/cpu/vector/vector.h"

INLINE void widen_row(float *to, cd_supply from, int64_t offset, int64_t count) {
    int64_t j = 0;
    for (; j + LANES <= count; j += LANES)
        store(to + j, get(from, offset + j, LANES));
    if (j < count)
        store(to + j, get(from, offset + j, count - j));
}

// Rows that touch on both sides are one row.
INLINE cd_rows join_rows(const cd_rows *rows) {
    if (rows->from_step == rows->columns && rows->to_step == rows->columns)
        return (cd_rows){.rows = 1, .columns = rows->rows * rows->columns};
    return *rows;
}

static void widen(float *to, cd_supply from, const cd_rows *rows) {
    cd_rows joined = join_rows(rows);
    for (int64_t i = 0; i < joined.rows; i++)
        widen_row(to + i * joined.to_step, from, i * joined.from_step, joined.columns);
}

static void stretch(float *to, cd_supply from, const cd_rows *rows) {
    cd_rows shape = *rows;
    for (int64_t i = 0; i < shape.rows; i++) {
        vector value = splat((float)cd_number_load(from.data, from.type, i * shape.from_step));
        for (int64_t j = 0; j < shape.columns; j += LANES)
            store(to + i * shape.to_step + j, value);
    }
}

static void narrow(const cd_sink *to, const float *from, const cd_rows *rows) {
    cd_sink sink = *to;
    cd_rows shape = sink.bias ? *rows : join_rows(rows);
    for (int64_t i = 0; i < shape.rows; i++) {
        const float *row = from + i * shape.from_step;
        int64_t at = i * shape.to_step, j = 0;
        for (; j + LANES <= shape.columns; j += LANES)
            put(&sink, at + j, j, load(row + j), LANES);
        if (j < shape.columns)
            put(&sink, at + j, j, load_some(row + j, shape.columns - j), shape.columns - j);
    }
}

// How many rows of a matrix, from `first` on, lie next to each other in memory.
INLINE int64_t adjacent_rows(const cd_matrix *matrix, int64_t first) {
    int64_t count = 1;
    while (first + count < matrix->rows && matrix->row[first + count] == matrix->row[first] + count)
        count++;
    return count;
}

// Line j of `from` becomes lane j of the lines of `to`. Each is read `rows` and written `written`
// wide.
INLINE void turn_square(float *to, int64_t to_step, cd_supply from, int64_t from_step,
                        int64_t lines, int64_t rows, int64_t written) {
    vector square[LANES];
    UNROLL for (int j = 0; j < LANES; j++) square[j] =
        j < lines ? get(from, j * from_step, rows) : splat(0);
    transpose(square);
    UNROLL for (int k = 0; k < LANES; k++) {
        if (k < rows)
            store_some(to + k * to_step, square[k], written);
    }
}

static void turn(float *to, int64_t to_step, cd_supply from, int64_t from_step, int64_t lines,
                 int64_t rows, int64_t written) {
    int64_t k = 0;
    for (; lines == LANES && k + LANES <= rows; k += LANES)
        if (from.type == CD_F32)
            turn_square(to + k * to_step, to_step,
                        (cd_supply){(const float *)from.data + k, CD_F32}, from_step, LANES, LANES,
                        LANES);
        else
            turn_square(to + k * to_step, to_step,
                        (cd_supply){(const uint16_t *)from.data + k, CD_BF16}, from_step, LANES,
                        LANES, LANES);
    for (; k < rows; k += LANES)
        turn_square(to + k * to_step, to_step, cd_supply_at(from, k), from_step, lines,
                    lanes_left(k, rows), written);
}

static void pack_turned(float *to, cd_supply from, const cd_matrix *matrix, int64_t width) {
    for (int64_t k = 0, run = 0; k < matrix->rows; k += run) {
        run = adjacent_rows(matrix, k);
        for (int64_t j = 0; j < matrix->columns; j += LANES) {
            float *line = to + (j / width * matrix->rows + k) * width + j % width;
            cd_supply source = cd_supply_at(from, matrix->row[k] + j * matrix->column_step);
            int64_t lines = lanes_left(j, matrix->columns);
            if (run > 1) {
                turn(line, width, source, matrix->column_step, lines, run, LANES);
                continue;
            }
            store(line, splat(0));
            for (int64_t i = 0; i < lines; i++)
                line[i] = (float)cd_number_load(source.data, source.type, i * matrix->column_step);
        }
    }
}

static void pack(float *to, cd_supply from, const cd_matrix *matrix) {
    int64_t width = cd_panel_width(matrix->columns, LANES, PANEL_VECTORS);
    int64_t rows = matrix->rows, columns = matrix->columns;
    if (matrix->column_step != 1) {
        pack_turned(to, from, matrix, width);
        return;
    }
    for (int64_t k = 0; k < rows; k++)
        for (int64_t j = 0; j < columns; j += width)
            widen_row(to + j * rows + k * width, from, matrix->row[k] + j,
                      cd_min(width, columns - j));
}

static void unpack(float *to, const cd_matrix *matrix, const float *from, int64_t step) {
    for (int64_t k = 0, run = 0; k < matrix->rows; k += run) {
        run = cd_min(
            adjacent_rows(&(cd_matrix){.row = matrix->row, .rows = cd_min(matrix->rows, k + LANES)},
                          k),
            LANES);
        turn(to + matrix->row[k], matrix->column_step, (cd_supply){from + k * step, CD_F32}, step,
             run, matrix->columns, run);
    }
}
