#include "base/box.h"

cd_pieces cd_pieces_cut(const cd_box *box, int64_t most) {
    cd_pieces pieces = {.box = *box, .axis = CD_C, .step = 1};
    if (cd_box_empty(box))
        return pieces;
    int64_t inner = 1;
    while (pieces.axis > 0 && inner * cd_box_extent(box, pieces.axis) <= most)
        inner *= cd_box_extent(box, pieces.axis--);
    pieces.step = cd_max(most / cd_max(inner, 1), 1);
    pieces.count = cd_ceil_divide(cd_box_extent(box, pieces.axis), pieces.step);
    for (int axis = 0; axis < pieces.axis; axis++)
        pieces.count *= cd_box_extent(box, axis);
    return pieces;
}

cd_box cd_pieces_at(const cd_pieces *pieces, int64_t index) {
    cd_box piece = pieces->box;
    for (int axis = pieces->axis; axis >= 0; axis--) {
        int64_t step = axis == pieces->axis ? pieces->step : 1;
        int64_t count = cd_max(cd_ceil_divide(cd_box_extent(&pieces->box, axis), step), 1);
        piece.begin[axis] += index % count * step;
        piece.end[axis] = cd_min(piece.begin[axis] + step, piece.end[axis]);
        index /= count;
    }
    return piece;
}
