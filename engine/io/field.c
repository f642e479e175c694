#include "engine/io/field.h"

const cd_layout *cd_field_layout(const cd_field *field, int file) {
    return &field->layouts[field->store.files[file].kind];
}

void cd_field_prepare(cd_field *field, cd_pool *pool) {
    int *sample_axes = CD_NEW(pool, int, field->store.kind_count);
    for (int kind = 0; kind < field->store.kind_count; kind++)
        sample_axes[kind] = field->layouts[kind].stored[CD_N];
    cd_store_band(&field->store, sample_axes);
    field->spare = CD_NEW(pool, float, CD_SPARE_ELEMENTS);
}

// 0 for what is not a picture, and for a stack whose slices were taken as channels.
static int64_t colours_of(const cd_field *field, int kind) {
    const cd_array *array = &field->store.kinds[kind]->array;
    const cd_layout *layout = &field->layouts[kind];
    int axis = layout->stored[CD_C];
    if (!array->picture || (axis >= 0 && array->axes[axis] != 'c'))
        return 0;
    return layout->extent[CD_C] < 3 ? 1 : 3;
}

void cd_field_colour(cd_field *field, int64_t channels) {
    int64_t most = 1;
    for (int kind = 0; kind < field->store.kind_count; kind++)
        most = cd_max(most, colours_of(field, kind));
    channels = channels ? channels : most;
    for (int kind = 0; (channels == 1 || channels == 3) && kind < field->store.kind_count; kind++) {
        cd_layout *layout = &field->layouts[kind];
        if (colours_of(field, kind) && layout->extent[CD_C] != channels) {
            layout->colours = layout->extent[CD_C];
            layout->extent[CD_C] = channels;
        }
    }
}

static cd_status read_stored(cd_field *field, int file, const cd_view *to) {
    cd_view stored = cd_layout_view(cd_field_layout(field, file), to);
    return cd_store_read(&field->store, file, &stored);
}

// Reads the stretch of each row that covers the box.
static cd_status read_flat(cd_field *field, int file, const cd_view *to) {
    const cd_layout *layout = cd_field_layout(field, file);
    int64_t stride[CD_AXES];
    int64_t first = 0;
    int64_t span = 1;
    int widest = CD_N;
    memcpy(stride, layout->row_stride, sizeof stride);
    for (int axis = CD_D; axis < CD_AXES; axis++) {
        first += to->box.begin[axis] * stride[axis];
        span += (cd_box_extent(&to->box, axis) - 1) * stride[axis];
        if (cd_box_extent(&to->box, axis) > 1 && stride[axis] > stride[widest])
            widest = axis;
    }
    int64_t samples = cd_box_extent(&to->box, CD_N);
    if (samples * span > CD_SPARE_ELEMENTS) {
        cd_box halves[2];
        cd_box_halve(&to->box, samples > 1 ? CD_N : widest, halves);
        cd_view parts[] = {cd_view_part(to, &halves[0]), cd_view_part(to, &halves[1])};
        CD_TRY(read_flat(field, file, &parts[0]));
        return read_flat(field, file, &parts[1]);
    }
    cd_view rows = {.data = field->spare, .type = CD_F32, .box.end = {1, 1, 1, 1, 1}};
    int along = layout->row_axis;
    rows.box.begin[along] = first;
    rows.box.end[along] = first + span;
    rows.stride[along] = 1;
    rows.box.begin[1 - along] = to->box.begin[CD_N];
    rows.box.end[1 - along] = to->box.end[CD_N];
    rows.stride[1 - along] = stride[CD_N] = span;
    CD_TRY(cd_store_read(&field->store, file, &rows));
    cd_array_convert(NULL, field->spare, stride, to);
    return CD_OK;
}

static cd_status read_coloured(cd_field *field, int file, const cd_view *to) {
    const cd_layout *layout = cd_field_layout(field, file);
    cd_box box = to->box;
    box.begin[CD_C] = 0;
    box.end[CD_C] = layout->colours < 3 ? 1 : 3;
    bool greying = layout->extent[CD_C] < box.end[CD_C];
    cd_pieces pieces = cd_pieces_cut(&box, CD_SPARE_ELEMENTS);
    for (int64_t index = 0; index < pieces.count; index++) {
        cd_box piece = cd_pieces_at(&pieces, index);
        cd_view held = cd_view_packed(field->spare, CD_F32, &piece);
        CD_TRY(read_stored(field, file, &held));
        // ITU-R 601 luma, written so that a grey pixel keeps its value exactly.
        float *pixel = field->spare;
        for (int64_t left = greying ? cd_box_volume(&piece) / 3 : 0; left > 0; left--, pixel += 3)
            pixel[0] = pixel[1] + 0.299F * (pixel[0] - pixel[1]) + 0.114F * (pixel[2] - pixel[1]);
        held.stride[CD_C] = box.end[CD_C] > 1;
        piece.begin[CD_C] = to->box.begin[CD_C];
        piece.end[CD_C] = to->box.end[CD_C];
        cd_view part = cd_view_part(to, &piece);
        cd_array_convert(NULL, field->spare + piece.begin[CD_C] * held.stride[CD_C], held.stride,
                         &part);
    }
    return CD_OK;
}

cd_status cd_field_read(cd_field *field, int file, const cd_view *to) {
    const cd_layout *layout = cd_field_layout(field, file);
    if (cd_box_empty(&to->box))
        return CD_OK;
    if (layout->flat)
        return read_flat(field, file, to);
    return layout->colours ? read_coloured(field, file, to) : read_stored(field, file, to);
}

int64_t cd_field_scan_elements(const cd_field *field) {
    int64_t elements = CD_SPARE_ELEMENTS;
    for (int kind = 0; kind < field->store.kind_count; kind++)
        elements = cd_max(elements, field->layouts[kind].extent[CD_C]);
    return elements;
}

cd_status cd_field_scan(cd_field *field, int file, const cd_box *box, float *buffer,
                        cd_field_visitor visit, void *context) {
    const cd_layout *layout = cd_field_layout(field, file);
    const cd_array *array = &cd_store_kind(&field->store, file)->array;
    int64_t block[CD_AXES];
    for (int axis = 0; axis < CD_AXES; axis++)
        block[axis] = axis == CD_C || layout->flat || layout->stored[axis] < 0
                          ? layout->extent[axis]
                          : array->block[layout->stored[axis]];
    cd_box cells = cd_grid_cover(block, box);
    for (int64_t cell = 0; cell < cd_box_volume(&cells); cell++) {
        cd_box whole = cd_grid_block(block, &cells, cell);
        cd_box part = cd_box_intersect(&whole, box);
        cd_pieces pieces = cd_pieces_cut(&part, cd_max(CD_SPARE_ELEMENTS, layout->extent[CD_C]));
        for (int64_t index = 0; index < pieces.count; index++) {
            cd_box piece = cd_pieces_at(&pieces, index);
            cd_view view = cd_view_packed(buffer, CD_F32, &piece);
            CD_TRY(cd_field_read(field, file, &view));
            CD_TRY(visit(context, &view));
        }
    }
    return CD_OK;
}
