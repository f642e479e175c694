#include "engine/io/pack/survey.h"

#include <math.h>

// A grey picture whose values all lie below this, or at 255, is a map of labels, not a photograph.
enum { MOST_GUESSED_LABEL = 127, MOST_LABEL = 1 << 24 };

typedef struct {
    bool whole; // all are integers from 0 to MOST_LABEL
    bool has_255;
    float highest; // but for 255
    int64_t ones, pixels;
} tally;

static cd_status add_piece(void *context, const cd_view *piece) {
    tally *self = context;
    const float *values = piece->data;
    int64_t count = cd_box_volume(&piece->box);
    for (int64_t i = 0; i < count && self->whole; i++) {
        float value = values[i];
        self->whole = value >= 0 && value < MOST_LABEL && value == (float)(int32_t)value;
        self->has_255 |= value == UINT8_MAX;
        self->highest = value > self->highest && value != UINT8_MAX ? value : self->highest;
        self->ones += value == 1;
    }
    self->pixels += count / cd_max(cd_box_extent(&piece->box, CD_C), 1);
    return CD_OK;
}

cd_status cd_survey_targets(cd_dataset *set, cd_target_choice choice, cd_packed_targets *targets) {
    cd_field *field = &set->fields[CD_SOURCE_TARGET];
    const int64_t *extent = cd_set_extent(set, CD_SOURCE_TARGET, 0);
    bool image = cd_extent_is_image(extent);
    bool single = extent[CD_C] == 1;
    float most = !single                                 ? 1
                 : image && choice == CD_TARGETS_GUESSED ? MOST_GUESSED_LABEL
                                                         : INFINITY;
    tally self = {.whole = true};
    *targets = (cd_packed_targets){.present = true};
    for (int file = 0; choice != CD_TARGETS_VALUES && file < set->file_count; file++) {
        cd_box box = cd_box_whole(cd_set_extent(set, CD_SOURCE_TARGET, file));
        CD_TRY(cd_field_scan(field, file, &box, set->buffer, add_piece, &self));
        if (self.whole && self.highest <= most && (single || !self.has_255))
            continue;
        if (choice == CD_TARGETS_GUESSED)
            return CD_OK;
        return CD_FAIL(CD_BAD_INPUT,
                       "%s does not hold labels: they are whole numbers from 0, in one "
                       "channel or one-hot; save a colour map as an indexed PNG",
                       field->store.sources.files[file].path);
    }
    if (choice == CD_TARGETS_VALUES)
        return CD_OK;
    targets->labels = true;
    targets->binary = !single;
    targets->one_hot = !single && self.ones == self.pixels;
    targets->halved = image && self.has_255 && self.highest == 0;
    targets->ignores =
        image && self.has_255 && !targets->halved && self.highest <= MOST_GUESSED_LABEL;
    if (self.has_255 && !targets->halved && !targets->ignores)
        self.highest = fmaxf(self.highest, UINT8_MAX);
    targets->classes = single ? cd_max((int64_t)self.highest + 1, 2) : extent[CD_C];
    return CD_OK;
}
