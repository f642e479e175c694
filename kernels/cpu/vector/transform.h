// Winograd's transforms, one axis at a time. A line of n points holds a polynomial's values at 0,
// at pairs of opposite roots, and at infinity. Every fraction is in `spread`, so the other two
// transforms are plain evaluation and its transpose, and serve any window and all three passes.
#pragma once

#include "kernels/cpu/vector/vector.h"

enum { LONGEST_LINE = 8, MOST_PAIRS = 3, TILE_VECTORS = 256 };

typedef enum { SPREAD, EVALUATE, COLLECT } transform;

// The roots that give the smallest rounding errors. All that follows from them folds to constants.
INLINE double root(int points, int pair) {
    if (points == 6)
        return pair == 0 ? 0.625 : 1.5;
    return pair == 0 ? 1 : pair == 1 ? 2 : 0.5;
}

INLINE float root_power(int points, int pair, int exponent) {
    double power = 1;
    UNROLL for (int i = 0; i < exponent; i++) power *= root(points, pair);
    return (float)power;
}

// The product of (u - root^2) over all pairs but `skipped`: its coefficients, and its value at u.
INLINE double roots_polynomial(double coefficient[MOST_PAIRS + 1], int points, int skipped,
                               double u) {
    double value = 1;
    UNROLL for (int j = 0; j <= MOST_PAIRS; j++) coefficient[j] = j == 0;
    UNROLL for (int pair = 0; pair < points / 2 - 1; pair++) {
        double square = root(points, pair) * root(points, pair);
        if (pair == skipped)
            continue;
        UNROLL for (int j = MOST_PAIRS; j >= 0; j--) coefficient[j] =
            (j ? coefficient[j - 1] : 0) - square * coefficient[j];
        value *= u - square;
    }
    return value;
}

// The sum of scale * coefficient[j] * in[2 j], for j up to `degree`.
INLINE vector weigh_alternate(const vector *in, const double *coefficient, int64_t degree,
                              double scale) {
    vector sum = in[2 * degree] * (float)scale;
    UNROLL for (int64_t j = 0; j < degree; j++) sum += in[2 * j] * (float)(scale * coefficient[j]);
    return sum;
}

INLINE void spread_line(vector *out, const vector *in, int points) {
    int pairs = points / 2 - 1;
    double coefficient[MOST_PAIRS + 1];
    double at_zero = roots_polynomial(coefficient, points, -1, 0);
    out[0] = weigh_alternate(in, coefficient, pairs, 1 / at_zero);
    out[points - 1] = weigh_alternate(in + 1, coefficient, pairs, 1);
    UNROLL for (int pair = 0; pair < pairs; pair++) {
        double p = root(points, pair);
        double scale = 1 / (2 * p * p * roots_polynomial(coefficient, points, pair, p * p));
        vector even = weigh_alternate(in + 2, coefficient, pairs - 1, scale);
        vector odd = weigh_alternate(in + 1, coefficient, pairs - 1, 1);
        out[2 * pair + 1] = even + odd * (float)(scale * p);
        out[2 * pair + 2] = even - odd * (float)(scale * p);
    }
}

// `in` is zero from `length` on.
INLINE void evaluate_line(vector *out, const vector *in, int points, int length) {
    out[0] = in[0];
    out[points - 1] = in[1];
    UNROLL for (int j = 2; j < points - 1; j++) {
        if (j == length - 1)
            out[points - 1] = in[j];
    }
    UNROLL for (int pair = 0; pair < points / 2 - 1; pair++) {
        vector part[2] = {in[0], in[1] * root_power(points, pair, 1)};
        UNROLL for (int j = 2; j < points - 1; j++) part[j % 2] +=
            in[j] * root_power(points, pair, j);
        out[2 * pair + 1] = part[0] + part[1];
        out[2 * pair + 2] = part[0] - part[1];
    }
}

INLINE vector collect_pixel(const vector *in, int points, int length, int j) {
    vector sum = in[0];
    UNROLL for (int pair = 0; pair < points / 2 - 1; pair++) {
        vector both = j % 2 ? in[2 * pair + 1] - in[2 * pair + 2] //
                            : in[2 * pair + 1] + in[2 * pair + 2];
        vector term = both * root_power(points, pair, j);
        sum = j > 0 && pair == 0 ? term : sum + term;
    }
    return j == length - 1 ? sum + in[points - 1] : sum;
}

// All the lines of a tile along one axis, for a few vectors of channels.
typedef struct {
    cd_supply from;
    cd_sink to;
    int64_t from_origin, to_origin, from_step, to_step;
    int64_t lines[2], from_line_step[2], to_line_step[2];
    int64_t channels;
    int length, begin, end;
} sweep;

// `plain` promises CD_F32, whole vectors and nothing to do but store.
INLINE void transform_line(const sweep *pass, transform kind, int points, bool plain, int64_t from,
                           int64_t to, int64_t column) {
    vector in[LONGEST_LINE], out[LONGEST_LINE];
    int64_t count = plain ? LANES : lanes_left(column, pass->channels);
    const float *floats = pass->from.data;
    UNROLL for (int j = 0; j < points; j++) {
        int64_t at = from + j * pass->from_step;
        if (kind != COLLECT && (j < pass->begin || j >= pass->end))
            in[j] = splat(0);
        else
            in[j] = plain || kind == COLLECT ? load(floats + at) : get(pass->from, at, count);
    }
    if (kind == COLLECT) {
        UNROLL for (int j = 0; j < points - 1; j++) {
            if (j >= pass->end)
                break;
            vector pixel = collect_pixel(in, points, pass->length, j);
            if (plain)
                store((float *)pass->to.data + to + j * pass->to_step, pixel);
            else
                put(&pass->to, to + j * pass->to_step, column, pixel, count);
        }
        return;
    }
    if (kind == SPREAD)
        spread_line(out, in, points);
    else
        evaluate_line(out, in, points, pass->length);
    UNROLL for (int j = 0; j < points; j++)
        store((float *)pass->to.data + to + j * pass->to_step, out[j]);
}

INLINE void sweep_lines(const sweep *given, transform kind, int points, bool plain) {
    const sweep pass = *given;
    for (int64_t a = 0; a < pass.lines[0]; a++)
        for (int64_t b = 0; b < pass.lines[1]; b++) {
            int64_t from =
                pass.from_origin + a * pass.from_line_step[0] + b * pass.from_line_step[1];
            int64_t to = pass.to_origin + a * pass.to_line_step[0] + b * pass.to_line_step[1];
            for (int64_t column = 0; column < pass.channels; column += LANES)
                transform_line(&pass, kind, points, plain, from + column, to + column, column);
        }
}

INLINE void sweep_points(const sweep *pass, transform kind, int points, bool plain) {
    if (points == 4)
        sweep_lines(pass, kind, 4, plain);
    else if (points == 6)
        sweep_lines(pass, kind, 6, plain);
    else
        sweep_lines(pass, kind, LONGEST_LINE, plain);
}

// One side of a sweep.
typedef struct {
    int64_t origin, step[CD_SPATIAL];
} layout;

INLINE layout points_layout(const cd_tile *tile, int64_t origin, int64_t step) {
    return (layout){origin,
                    {step * tile->points[2] * tile->points[1], step * tile->points[2], step}};
}

// Axes after `axis` are in points, and those before it in pixels.
INLINE void place_sweep(sweep *pass, const cd_tile *tile, int axis, const layout *from,
                        const layout *to) {
    pass->from_origin = from->origin;
    pass->to_origin = to->origin;
    pass->from_step = from->step[axis];
    pass->to_step = to->step[axis];
    pass->length = tile->length[axis];
    pass->begin = tile->begin[axis];
    pass->end = tile->end[axis];
    UNROLL for (int i = 0; i < 2; i++) {
        int other = i < axis ? i : i + 1, first = i < axis ? tile->begin[other] : 0;
        pass->lines[i] = (i < axis ? tile->end[other] : tile->points[other]) - first;
        pass->from_line_step[i] = from->step[other];
        pass->to_line_step[i] = to->step[other];
        pass->from_origin += first * from->step[other];
        pass->to_origin += first * to->step[other];
    }
}

// Sweeps go through a buffer in L1, but for the first one's source and the last one's sink.
INLINE void transform_channels(transform kind, const cd_sink *to, cd_supply from,
                               const cd_tile *tile, int64_t column, int64_t channels) {
    vector buffer[TILE_VECTORS];
    int64_t padded = (channels + LANES - 1) & -LANES;
    layout inner = points_layout(tile, 0, padded);
    layout points = points_layout(tile, column, tile->point_step);
    layout pixels = {tile->origin + column,
                     {tile->pixel_step[0], tile->pixel_step[1], tile->pixel_step[2]}};
    bool plain_pixels = padded == channels && from.type == CD_F32 && to->type == CD_F32 &&
                        !to->bias && !to->relu && !to->gate.data;
    int sweeps = (tile->points[0] > 1) + (tile->points[1] > 1) + (tile->points[2] > 1);
    for (int i = 0, done = 0; i < CD_SPATIAL; i++) {
        int axis = kind == COLLECT ? i : CD_SPATIAL - 1 - i;
        if (tile->points[axis] == 1)
            continue;
        bool first = done == 0, last = ++done == sweeps;
        bool meets_pixels = kind == COLLECT ? last : first;
        sweep pass;
        pass.from = first ? from : (cd_supply){buffer, CD_F32};
        pass.to = last ? cd_sink_at(*to, 0, column) : (cd_sink){.data = buffer};
        pass.channels = meets_pixels ? channels : padded;
        place_sweep(&pass, tile, axis,
                    !first                            ? &inner
                    : meets_pixels && kind != COLLECT ? &pixels
                                                      : &points,
                    !last             ? &inner
                    : kind == COLLECT ? &pixels
                                      : &points);
        if (plain_pixels || !meets_pixels)
            sweep_points(&pass, kind, tile->points[axis], true);
        else
            sweep_points(&pass, kind, tile->points[axis], false);
    }
}

INLINE void transform_tile(transform kind, const cd_sink *to, cd_supply from, const cd_tile *tile) {
    int64_t most = TILE_VECTORS / (tile->points[0] * tile->points[1] * tile->points[2]);
    for (int64_t column = 0; column < tile->channels; column += most * LANES)
        transform_channels(kind, to, from, tile, column,
                           cd_min(most * LANES, tile->channels - column));
}

static void spread(float *points, cd_supply from, const cd_tile *tile) {
    transform_tile(SPREAD, &(cd_sink){.data = points}, from, tile);
}

static void evaluate(float *points, cd_supply from, const cd_tile *tile) {
    transform_tile(EVALUATE, &(cd_sink){.data = points}, from, tile);
}

static void collect(const cd_sink *to, const float *points, const cd_tile *tile) {
    transform_tile(COLLECT, to, (cd_supply){points, CD_F32}, tile);
}
