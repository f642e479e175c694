// convdist-generate: data of any size for the examples. Each value is a function of the seed and
// its position, so files are written piece by piece in little memory.
#include <errno.h>
#include <hdf5.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/box.h"
#include "base/pool.h"
#include "base/random.h"

static const char usage[] =
    "usage: convdist-generate TASK OUT.h5 SAMPLES C,H,W [--classes N] [--groups G] [--seed S]\n"
    "Writes the 8-bit dataset input, and target; --force replaces a file that exists. The shape\n"
    "may also be C,W or C,D,H,W. The tasks are:\n"
    "  classes  each of G bands (1) has the brightness and stripes of one of N classes (10)\n"
    "  restore  the target is a pattern with edges, and the input is the same with noise\n"
    "  segment  the target labels blobs with N classes (4), which the input shows through noise\n";

typedef enum { CLASSES, RESTORE, SEGMENT, TASKS } task;

// The axes of cd_box are used in the order that the file has: n, c, d, h, w.
enum { N, C, D, H, W };
enum { CELL = 16, PIECE_ELEMENTS = 1 << 18 };

typedef struct {
    task task;
    int dims;
    int64_t extent[CD_AXES];
    int64_t classes, groups, seed;
    bool force;
} recipe;

// A smooth field from 0 to 1: random at the corners of cells, and linear between them.
typedef struct {
    int64_t cell; // along the row that `ends` belong to, or -1
    float ends[2];
} field;

static float corner_blend(const recipe *r, const int64_t *at, int64_t cell) {
    uint64_t key = cd_random_mix(cd_random_mix((uint64_t)r->seed, (uint64_t)at[N]), (uint64_t)cell);
    float sum = 0;
    for (int corner = 0; corner < 4; corner++) {
        int deeper = corner / 2, lower = corner % 2;
        float d = (float)(at[D] % CELL) / CELL, h = (float)(at[H] % CELL) / CELL;
        uint64_t plane = cd_random_mix(key, (uint64_t)(at[D] / CELL) + (uint64_t)deeper);
        sum += (deeper ? d : 1 - d) * (lower ? h : 1 - h) *
               cd_random_uniform(plane, (uint64_t)(at[H] / CELL) + (uint64_t)lower);
    }
    return sum;
}

static float field_at(const recipe *r, field *f, const int64_t *at) {
    int64_t cell = at[W] / CELL;
    if (f->cell != cell)
        *f = (field){cell, {corner_blend(r, at, cell), corner_blend(r, at, cell + 1)}};
    return f->ends[0] + (f->ends[1] - f->ends[0]) * (float)(at[W] % CELL) / CELL;
}

static int64_t class_of(const recipe *r, int64_t sample, int64_t group) {
    uint64_t key = cd_random_mix(~(uint64_t)r->seed, (uint64_t)sample);
    return (int64_t)(cd_random_mix(key, (uint64_t)group) % (uint64_t)r->classes);
}

// The lower half of the field is background.
static float target_at(const recipe *r, field *f, const int64_t *at) {
    if (r->task == CLASSES)
        return (float)class_of(r, at[N], at[C]);
    float level = field_at(r, f, at), last = (float)r->classes - 1;
    if (r->task == RESTORE)
        return floorf(48 + 80 * level + 16 * floorf(6 * level));
    return level < 0.5F ? 0 : fminf(1 + floorf((level - 0.5F) * 3 * last), last);
}

static float clean_input_at(const recipe *r, field *f, const int64_t *at) {
    float last = (float)r->classes - 1;
    if (r->task == RESTORE)
        return target_at(r, f, at);
    if (r->task == SEGMENT)
        return 48 + 160 * target_at(r, f, at) / last;
    int64_t label = class_of(r, at[N], at[W] * r->groups / r->extent[W]);
    int64_t stripe = (at[r->dims > 1 ? H : W] + at[N]) / (1 + label % 5);
    return 64 + 128 * (float)label / last + (stripe % 2 ? 32.0F : -32.0F);
}

static void fill(const recipe *r, bool input, const cd_box *box, uint16_t *values) {
    int64_t length = cd_box_extent(box, W), at[CD_AXES];
    for (int64_t start = 0; start < cd_box_volume(box); start += length) {
        cd_box_position(box, start, at);
        uint64_t key = cd_random_mix((uint64_t)r->seed, UINT32_MAX);
        for (int axis = N; axis < W; axis++)
            key = cd_random_mix(key, (uint64_t)at[axis]);
        field f = {.cell = -1};
        for (int64_t i = 0; i < length; i++, at[W]++) {
            float noise = input ? 60 * cd_random_uniform(key, (uint64_t)at[W]) - 29.5F : 0;
            values[start + i] = (uint16_t)(noise + (input ? clean_input_at : target_at)(r, &f, at));
        }
    }
}

// The axes that a dataset is stored with.
typedef struct {
    int rank, axes[CD_AXES];
    int64_t extent[CD_AXES];
} layout;

static layout lay_out(const recipe *r, bool input) {
    bool image = input || r->task != CLASSES, channels = input || r->task == RESTORE;
    layout l = {0};
    for (int axis = N; axis <= W; axis++) {
        bool stored = axis == N || (axis == C ? channels : image && axis > W - r->dims);
        l.extent[axis] = stored ? r->extent[axis] : 1;
        if (axis == C && !image && r->groups > 1)
            stored = true, l.extent[C] = r->groups;
        if (stored)
            l.axes[l.rank++] = axis;
    }
    return l;
}

static bool label_axes(hid_t dataset, const layout *l) {
    static const char *const names[] = {"n", "c", "d", "h", "w"};
    const char *labels[CD_AXES] = {0};
    for (int i = 0; i < l->rank; i++)
        labels[i] = names[l->axes[i]];
    hid_t type = H5Tcopy(H5T_C_S1), space = H5Screate_simple(1, &(hsize_t){(hsize_t)l->rank}, NULL);
    H5Tset_size(type, H5T_VARIABLE);
    hid_t labelled = H5Acreate2(dataset, "DIMENSION_LABELS", type, space, H5P_DEFAULT, H5P_DEFAULT);
    bool written = H5Awrite(labelled, type, labels) >= 0;
    H5Aclose(labelled), H5Sclose(space), H5Tclose(type);
    return written;
}

static bool write_dataset(hid_t file, const recipe *r, bool input) {
    static uint16_t values[PIECE_ELEMENTS];
    layout l = lay_out(r, input);
    hsize_t start[CD_AXES] = {0}, count[CD_AXES] = {0};
    for (int i = 0; i < l.rank; i++)
        count[i] = (hsize_t)l.extent[l.axes[i]];
    hid_t space = H5Screate_simple(l.rank, count, NULL);
    hid_t type = input || r->task == RESTORE || r->classes <= 256 ? H5T_STD_U8LE : H5T_STD_U16LE;
    hid_t dataset = H5Dcreate2(file, input ? "input" : "target", type, space, H5P_DEFAULT,
                               H5P_DEFAULT, H5P_DEFAULT);
    bool written = dataset >= 0 && (!input || label_axes(dataset, &l));
    cd_box whole = cd_box_whole(l.extent);
    cd_pieces pieces = cd_pieces_cut(&whole, PIECE_ELEMENTS);
    for (int64_t p = 0; written && p < pieces.count; p++) {
        cd_box box = cd_pieces_at(&pieces, p);
        fill(r, input, &box, values);
        for (int i = 0; i < l.rank; i++) {
            start[i] = (hsize_t)box.begin[l.axes[i]];
            count[i] = (hsize_t)cd_box_extent(&box, l.axes[i]);
        }
        hid_t memory = H5Screate_simple(l.rank, count, NULL);
        H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, count, NULL);
        written = H5Dwrite(dataset, H5T_NATIVE_UINT16, memory, space, H5P_DEFAULT, values) >= 0;
        H5Sclose(memory);
    }
    H5Sclose(space);
    return H5Dclose(dataset) >= 0 && written;
}

// Reads up to `most` numbers with commas between them. Gives their count, or 0 for other text.
static int read_numbers(const char *text, int64_t least, int most, int64_t *numbers) {
    for (int count = 0; text && count < most; count++) {
        char *end = NULL;
        numbers[count] = strtoll(text, &end, 10);
        if (end == text || numbers[count] < least || numbers[count] > INT32_MAX)
            return 0;
        if (!*end)
            return count + 1;
        text = *end == ',' ? end + 1 : NULL;
    }
    return 0;
}

static bool read_arguments(int count, char **words, recipe *r) {
    static const char *const tasks[TASKS] = {"classes", "restore", "segment"};
    if (count < 5)
        return false;
    while (r->task < TASKS && strcmp(words[1], tasks[r->task]) != 0)
        r->task++;
    int64_t shape[1 + CD_SPATIAL] = {0};
    r->dims = read_numbers(words[4], 1, CD_COUNT(shape), shape) - 1;
    bool valid = r->task < TASKS && r->dims > 0 && read_numbers(words[3], 1, 1, &r->extent[N]);
    double bytes = (double)r->extent[N];
    for (int axis = C; valid && axis <= W; axis++) {
        r->extent[axis] = axis == C ? shape[0] : axis > W - r->dims ? shape[axis - W + r->dims] : 1;
        bytes *= (double)r->extent[axis];
    }
    r->classes = r->task == SEGMENT ? 4 : 10, r->groups = 1;
    for (int i = 5; valid && i < count; i++) {
        if (strcmp(words[i], "--force") == 0) {
            r->force = true;
            continue;
        }
        int64_t *option = strcmp(words[i], "--classes") == 0  ? &r->classes
                          : strcmp(words[i], "--groups") == 0 ? &r->groups
                          : strcmp(words[i], "--seed") == 0   ? &r->seed
                                                              : NULL;
        valid = option && read_numbers(words[++i], 0, 1, option);
    }
    return valid && bytes < 1e15 && r->classes >= 2 && r->classes <= UINT16_MAX && r->groups >= 1;
}

int main(int count, char **words) {
    recipe r = {0};
    if (!read_arguments(count, words, &r)) {
        bool asked = count == 2 && strcmp(words[1], "--help") == 0;
        fputs(usage, asked ? stdout : stderr);
        return asked ? CD_OK : CD_BAD_INPUT;
    }
    if (!r.force && access(words[2], F_OK) == 0) {
        fprintf(stderr, "convdist-generate: %s exists; --force replaces it\n", words[2]);
        return CD_BAD_INPUT;
    }
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    hid_t options = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_file_locking(options, false, true);
    hid_t file = H5Fcreate(words[2], r.force ? H5F_ACC_TRUNC : H5F_ACC_EXCL, H5P_DEFAULT, options);
    bool written = file >= 0 && write_dataset(file, &r, true) && write_dataset(file, &r, false);
    if (H5Fclose(file) >= 0 && written)
        return CD_OK;
    fprintf(stderr, "convdist-generate: cannot write %s: %s\n", words[2], strerror(errno));
    return CD_FAILED;
}
