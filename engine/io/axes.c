#include "engine/io/axes.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct {
    char letters[2 * CD_AXES];
} word;

static int axis_of(char letter) {
    const char *at = letter ? strchr(CD_AXIS_LETTERS, letter) : NULL;
    return at ? (int)(at - CD_AXIS_LETTERS) : -1;
}

cd_layout cd_layout_create(const char *axes, const int64_t extent[CD_AXES]) {
    cd_layout layout = {.stored = {-1, -1, -1, -1, -1}};
    snprintf(layout.axes, sizeof layout.axes, "%.*s", CD_AXES, axes);
    memcpy(layout.extent, extent, sizeof layout.extent);
    for (int i = 0; layout.axes[i]; i++)
        if (axis_of(axes[i]) >= 0)
            layout.stored[axis_of(axes[i])] = i;
    return layout;
}

void cd_layout_array(const cd_layout *layout, cd_element element, cd_array *array) {
    int64_t extent[CD_AXES] = {1, 1, 1, 1, 1};
    for (int axis = 0; axis < CD_AXES; axis++)
        if (layout->stored[axis] >= 0)
            extent[layout->stored[axis]] = layout->extent[axis];
    cd_array_init(array, element, (int)strlen(layout->axes), extent);
    memcpy(array->axes, layout->axes, sizeof array->axes);
}

cd_view cd_layout_view(const cd_layout *layout, const cd_view *view) {
    cd_view stored = {.data = view->data, .type = view->type, .box.end = {1, 1, 1, 1, 1}};
    for (int axis = 0; axis < CD_AXES; axis++) {
        int at = layout->stored[axis];
        if (at >= 0) {
            stored.box.begin[at] = view->box.begin[axis];
            stored.box.end[at] = view->box.end[axis];
            stored.stride[at] = view->stride[axis];
        }
    }
    return stored;
}

const char *cd_extent_text(cd_pool *pool, const int64_t extent[CD_AXES], int dims) {
    const char *text = cd_pool_printf(pool, "%" PRId64, extent[CD_C]);
    for (int axis = CD_C - dims; axis < CD_C; axis++)
        text = cd_pool_printf(pool, "%s×%" PRId64, text, extent[axis]);
    return text;
}

bool cd_extent_is_image(const int64_t extent[CD_AXES]) {
    return extent[CD_D] * extent[CD_H] * extent[CD_W] > 1;
}

static cd_layout read_as(const cd_array *array, const char *axes) {
    cd_layout layout = cd_layout_create(axes, (int64_t[]){1, 1, 1, 1, 1});
    for (int axis = 0; axis < CD_AXES; axis++)
        if (layout.stored[axis] >= 0)
            layout.extent[axis] = array->extent[layout.stored[axis]];
    return layout;
}

static word reversed_if(bool reverse, const char *axes) {
    word result = {""};
    int length = (int)strnlen(axes, sizeof result.letters - 1);
    for (int i = 0; i < length; i++)
        result.letters[i] = axes[reverse ? length - 1 - i : i];
    return result;
}

// Puts `space` for the 'S' of a pattern, and leaves out the letters in `without`.
static word spelled(const char *pattern, const char *space, const char *without) {
    word result = {""};
    for (; *pattern; pattern++)
        if (!strchr(without, *pattern))
            snprintf(strchr(result.letters, '\0'), sizeof result.letters - strlen(result.letters),
                     "%.*s", *pattern == 'S' ? CD_SPATIAL : 1, *pattern == 'S' ? space : pattern);
    return result;
}

static const char *space_of(int dims) {
    return &"dhw"[CD_SPATIAL - dims];
}

static bool same_letters(const char *a, const char *b) {
    return strlen(a) == strlen(b) && strspn(a, b) == strlen(a) && strspn(b, a) == strlen(b);
}

// ---- What a file says itself.

// data.axes is for the files that a job trains on, so it holds for a format with axes of its own
// only where it puts that format's spatial axes in another order.
static void reorder_space(const char *given, char *axes) {
    word space = spelled(given, "", "nc");
    if (strchr(given, 'n') || !same_letters(space.letters, spelled(axes, "", "nc").letters))
        return;
    for (const char *next = space.letters; *next; axes++)
        if (*axes != 'n' && *axes != 'c')
            *axes = *next++;
}

static bool read_labelled(const cd_axes_query *query, const cd_array *array, int64_t channels,
                          cd_layout *layout) {
    word axes = reversed_if(false, array->axes);
    if (!*axes.letters)
        return false;
    if (array->fixed_axes && query->data->axes)
        reorder_space(query->data->axes, axes.letters);
    for (int i = 0; axes.letters[i]; i++) {
        char *letter = &axes.letters[i];
        if (*letter == 'n' || *letter == 'c' || strchr(space_of(query->dims), *letter))
            continue;
        // To a network of fewer dimensions, the slices of a stack are its channels or its samples.
        if (*letter == 'd' && !strchr(axes.letters, 'c') && channels > 1 &&
            channels == array->extent[i])
            *letter = 'c';
        else if (*letter == 'd' && !strchr(axes.letters, 'n'))
            *letter = 'n';
        else if (array->extent[i] == 1)
            *letter = '_';
        else
            return false;
    }
    *layout = read_as(array, axes.letters);
    size_t spatial = strlen(spelled(axes.letters, "", "nc_").letters);
    return array->fixed_axes || ((spatial == 0 || spatial == (size_t)query->dims) &&
                                 (!channels || channels == layout->extent[CD_C]));
}

static bool read_flat(const cd_axes_query *query, const cd_array *array, cd_layout *layout) {
    const cd_data *data = query->data;
    if (!data->shape_count || array->rank < 1 || array->rank > 2 || array->fixed_axes)
        return false;
    int64_t extent[CD_AXES] = {1, 1, 1, 1, data->shape[0]};
    double volume = (double)data->shape[0];
    for (int i = 1; i < data->shape_count; i++) {
        extent[CD_C - data->shape_count + i] = data->shape[i];
        volume *= (double)data->shape[i];
    }
    int row_axis = array->rank - 1;
    if (array->rank == 2 && (array->fortran || (double)array->extent[1] != volume))
        row_axis = 0;
    if ((double)array->extent[row_axis] != volume)
        return false;
    extent[CD_N] = array->extent[1 - row_axis];

    word order = spelled("cS", space_of(data->shape_count - 1), "");
    word given = spelled(data->axes ? data->axes : "", "", "n");
    if (same_letters(given.letters, order.letters) ||
        (extent[CD_C] == 1 && same_letters(given.letters, order.letters + 1)))
        order = given;
    *layout = cd_layout_create("n", extent);
    snprintf(layout->axes, sizeof layout->axes, "n%.4s", order.letters);
    layout->flat = true;
    layout->row_axis = row_axis;
    layout->stored[CD_N] = 1 - row_axis;
    int64_t stride = 1;
    for (int i = (int)strlen(order.letters) - 1; i >= 0; i--) {
        int axis = axis_of(order.letters[i]);
        CD_REQUIRE(axis > CD_N);
        layout->row_stride[axis] = stride;
        stride *= extent[axis];
    }
    return true;
}

// ---- Targets.

int cd_axes_of_target(const cd_axes_query *query, const cd_layout *input,
                      cd_layout layouts[CD_TARGET_LAYOUTS]) {
    const cd_array *target = query->target;
    int count = 0;
    if (read_labelled(query, target, 0, &layouts[0]) || read_flat(query, target, &layouts[0]))
        count += layouts[0].extent[CD_N] == input->extent[CD_N];
    if (target->fixed_axes)
        return count;

    // In the order in which they were shown to whoever saved them.
    word shown =
        reversed_if(query->input->fortran && !input->flat, spelled(input->axes, "", "_").letters);
    word space = spelled(shown.letters, "", "nc");
    word plain = spelled(shown.letters, "", "c");
    const char *absent = input->stored[CD_N] < 0 ? "n" : "";
    const char *const patterns[] = {plain.letters, shown.letters, "ncS", "nSc", "n", "nc", "cn"};
    for (int i = 0; i < CD_COUNT(patterns); i++) {
        word axes =
            reversed_if(target->fortran, spelled(patterns[i], space.letters, absent).letters);
        if (strlen(axes.letters) != (size_t)target->rank)
            continue;
        layouts[count] = read_as(target, axes.letters);
        count += layouts[count].extent[CD_N] == input->extent[CD_N];
    }
    return count;
}

// ---- Inference.

enum { CONFIRMED = 0, USUAL = 2, LIKELY = 4, SQUARE = 6, POSSIBLE = 8, IMPOSSIBLE = 10 };

static bool in_proportion(const cd_layout *a, const cd_layout *b, int dims) {
    for (int axis = CD_C - dims; axis < CD_W; axis++)
        if ((double)a->extent[axis] * (double)b->extent[CD_W] !=
            (double)b->extent[axis] * (double)a->extent[CD_W])
            return false;
    return true;
}

static int doubt_by_shape(const cd_layout *layout, int dims) {
    int64_t channels = layout->extent[CD_C];
    int64_t shortest = INT64_MAX;
    int64_t longest = 0;
    for (int axis = CD_C - dims; axis < CD_C; axis++) {
        shortest = cd_min(shortest, layout->extent[axis]);
        longest = cd_max(longest, layout->extent[axis]);
    }
    if (layout->stored[CD_C] < 0)
        return shortest > 4 ? USUAL : POSSIBLE;
    if (channels <= 4 && channels < shortest)
        return USUAL;
    if (2 * channels <= shortest)
        return LIKELY;
    return dims > 1 && shortest == longest ? SQUARE : POSSIBLE;
}

// The lower, the likelier.
static int doubt_of(const cd_axes_query *query, const cd_layout *layout) {
    if (query->channels && query->channels != layout->extent[CD_C])
        return IMPOSSIBLE;
    int doubt = doubt_by_shape(layout, query->dims);
    if (!query->target)
        return doubt;
    cd_layout targets[CD_TARGET_LAYOUTS];
    bool single = layout->stored[CD_N] < 0;
    int least = IMPOSSIBLE;
    for (int i = cd_axes_of_target(query, layout, targets) - 1; i >= 0; i--) {
        const cd_layout *target = &targets[i];
        bool image = cd_extent_is_image(target->extent);
        bool same_size = memcmp(target->extent, layout->extent, CD_C * sizeof(int64_t)) == 0;
        // A value for each row of a table says that the rows are samples.
        if (single && (image ? !in_proportion(layout, target, query->dims)
                             : target->extent[CD_C] == query->input->extent[0]))
            continue;
        bool confirms = image && same_size && target->stored[CD_C] < 0 &&
                        (layout->stored[CD_C] >= 0 ? !single || query->dims > 1 : doubt == USUAL);
        least = (int)cd_min(least, (confirms ? CONFIRMED : doubt) + single);
    }
    return least;
}

static cd_status refuse(const cd_axes_query *query, const char *rivals) {
    cd_pool pool = {0};
    const char *shape = cd_array_shape(&pool, query->input);
    const char *beside = query->target ? cd_pool_printf(&pool, " with targets of %s",
                                                        cd_array_shape(&pool, query->target))
                                       : "";
    const char *taken =
        query->channels ? cd_pool_printf(&pool, " of %" PRId64 " channels", query->channels) : "";
    if (rivals)
        cd_error_set("%s: an input of %s can be read as %s; say which with data.axes", query->path,
                     shape, rivals);
    else
        cd_error_set("%s: an input of %s%s cannot be read as %d-D samples%s; check that %s, and "
                     "set model.dims, data.axes, or data.shape if each sample is a flat row",
                     query->path, shape, beside, query->dims, taken,
                     query->target ? "each sample has one target" : "it suits the model");
    cd_pool_free(&pool);
    return CD_BAD_INPUT;
}

static cd_status infer(const cd_axes_query *query, cd_layout *layout) {
    // The last two are MATLAB's custom, and only it has them.
    static const char *const patterns[] = {"ncS", "nSc", "nS", "S", "Sc", "cS", "Scn", "Sn"};
    const cd_array *array = query->input;
    int least = IMPOSSIBLE;
    int ties = 0;
    char rivals[128] = "";
    for (int i = 0; i < CD_COUNT(patterns); i++) {
        int index = array->matlab ? CD_COUNT(patterns) - 1 - i : i;
        word shown = spelled(patterns[index], space_of(query->dims), "");
        if ((index >= CD_COUNT(patterns) - 2 && !array->matlab) ||
            strlen(shown.letters) != (size_t)array->rank)
            continue;
        word axes = reversed_if(array->fortran || array->matlab, shown.letters);
        cd_layout reading = read_as(array, axes.letters);
        int doubt = doubt_of(query, &reading);
        bool same = ties && memcmp(reading.extent, layout->extent, sizeof reading.extent) == 0 &&
                    (reading.extent[CD_C] == 1 || array->matlab);
        if (doubt > least || doubt == IMPOSSIBLE || (doubt == least && same))
            continue;
        if (doubt < least) {
            *layout = reading;
            least = doubt;
            ties = 0;
            rivals[0] = '\0';
        }
        snprintf(strchr(rivals, '\0'), 16, "%s%s", ties++ ? " or " : "",
                 array->fortran ? shown.letters : axes.letters);
    }
    return ties == 1 ? CD_OK : refuse(query, ties ? rivals : NULL);
}

static cd_status read_given(const cd_axes_query *query, cd_layout *layout) {
    const char *given = query->data->axes;
    const cd_array *array = query->input;
    bool valid = strlen(given) == (size_t)array->rank;
    for (int i = 0; valid && given[i]; i++)
        valid = strchr(spelled("ncS", space_of(query->dims), "").letters, given[i]) &&
                !strchr(given + i + 1, given[i]);
    if (valid) {
        *layout = read_as(array, reversed_if(array->fortran, given).letters);
        return CD_OK;
    }
    cd_pool pool = {0};
    cd_error_set("%s: data.axes is \"%s\", but the input is %s and model.dims is %d; give each "
                 "axis one of the letters nc%s",
                 query->path, given, cd_array_shape(&pool, array), query->dims,
                 space_of(query->dims));
    cd_pool_free(&pool);
    return CD_BAD_INPUT;
}

cd_status cd_axes_infer(const cd_axes_query *query, cd_layout *layout) {
    const cd_array *array = query->input;
    const cd_layout *like = query->like;
    if (read_flat(query, array, layout))
        return CD_OK;
    if (query->data->shape_count && array->rank <= 2 && !array->fixed_axes)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s: data.shape does not multiply to the %" PRId64 " values of a row",
                       query->path, array->extent[array->fortran || array->rank < 2 ? 0 : 1]);
    if (query->data->axes && !array->fixed_axes)
        return read_given(query, layout);
    if (read_labelled(query, array, query->channels, layout))
        return CD_OK;
    if (array->fixed_axes)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s has the axes %s, too many for a %d-D network; set "
                       "model.dims",
                       query->path, array->axes, query->dims);
    if (like && !like->flat && strlen(like->axes) == (size_t)array->rank) {
        *layout = read_as(array, like->axes);
        return CD_OK;
    }
    return infer(query, layout);
}
