#include "partition/layout.h"

const cd_split cd_split_none = {{1, 1, 1, 1, 1, 1}};

const cd_cut cd_fold_order[CD_CUTS] = {CD_CUT_FILTER, CD_CUT_CHANNEL, CD_CUT_SAMPLE,
                                       CD_CUT_DEPTH,  CD_CUT_HEIGHT,  CD_CUT_WIDTH};

bool cd_split_equal(const cd_split *a, const cd_split *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

int64_t cd_split_count(const cd_split *split, cd_digits digits) {
    int64_t count = 1;
    for (; digits; digits &= digits - 1)
        count *= split->factor[__builtin_ctz(digits)];
    return count;
}

cd_digits cd_split_used(const cd_split *split) {
    cd_digits used = 0;
    for (int cut = 0; cut < CD_CUTS; cut++)
        used |= split->factor[cut] > 1 ? 1U << cut : 0;
    return used;
}

cd_coordinates cd_coordinates_of_rank(const cd_split *split, int rank) {
    cd_coordinates at = {{0}};
    for (int cut = CD_CUTS - 1; cut >= 0 && rank > 0; cut--) {
        at.digit[cut] = rank % split->factor[cut];
        rank /= split->factor[cut];
    }
    return at;
}

cd_coordinates cd_coordinates_of_round(const cd_split *tiles, int64_t round) {
    cd_coordinates at = {{0}};
    for (int i = CD_CUTS - 1; i >= 0 && round > 0; i--) {
        cd_cut cut = cd_fold_order[i];
        at.digit[cut] = (int)(round % tiles->factor[cut]);
        round /= tiles->factor[cut];
    }
    return at;
}

int64_t cd_coordinates_fold(const cd_coordinates *at, const cd_split *split, cd_digits digits) {
    int64_t index = 0;
    for (int i = 0; i < CD_CUTS; i++) {
        cd_cut cut = cd_fold_order[i];
        if (digits & 1U << cut)
            index = index * split->factor[cut] + at->digit[cut];
    }
    return index;
}

// Each set of digits is a run of neighbours in a rank's number.
static bool same_digits(const cd_split *a, cd_digits in_a, const cd_split *b, cd_digits in_b) {
    int64_t count = cd_split_count(a, in_a);
    if (count != cd_split_count(b, in_b))
        return false;
    if (count == 1)
        return true;
    cd_digits below_a = CD_DIGITS_ALL & ~(~0U >> __builtin_clz(in_a));
    cd_digits below_b = CD_DIGITS_ALL & ~(~0U >> __builtin_clz(in_b));
    return cd_split_count(a, below_a) == cd_split_count(b, below_b);
}

bool cd_split_nested(const cd_split *fine, cd_digits fine_digits, const cd_split *coarse,
                     cd_digits coarse_digits) {
    const cd_digits major = CD_DIGITS_CHANNELS, minor = CD_DIGITS_ALL & ~major;
    if (cd_split_count(coarse, coarse_digits) == 1)
        return true;
    return same_digits(fine, fine_digits & major, coarse, coarse_digits & major) &&
           (cd_split_count(coarse, coarse_digits & minor) == 1 ||
            same_digits(fine, fine_digits & minor, coarse, coarse_digits & minor));
}

cd_box cd_layout_box(const cd_layout *layout, const int64_t extent[CD_AXES], int rank) {
    cd_box box = {{0}, {0}};
    if (rank >= cd_split_count(&layout->split, CD_DIGITS_ALL))
        return box;
    cd_coordinates at = cd_coordinates_of_rank(&layout->split, rank);
    for (int axis = 0; axis < CD_AXES; axis++) {
        cd_digits digits = layout->digits[axis];
        cd_span span = cd_share(extent[axis], cd_coordinates_fold(&at, &layout->split, digits),
                                cd_split_count(&layout->split, digits));
        box.begin[axis] = span.begin;
        box.end[axis] = span.end;
    }
    return box;
}

cd_digits cd_layout_free_digits(const cd_layout *layout) {
    cd_digits digits = CD_DIGITS_ALL;
    for (int axis = 0; axis < CD_AXES; axis++)
        digits &= ~layout->digits[axis];
    return digits;
}

bool cd_layout_pairs(const cd_layout *layout, cd_digits digits, int rank, int holder) {
    cd_coordinates a = cd_coordinates_of_rank(&layout->split, rank);
    cd_coordinates b = cd_coordinates_of_rank(&layout->split, holder);
    return cd_coordinates_fold(&a, &layout->split, digits) ==
           cd_coordinates_fold(&b, &layout->split, digits);
}
