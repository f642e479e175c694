// An array as a file stores it, and its numbers as floats. Boxes here are in the file's own order
// of axes, and the strides of views may be anything, negative too: that is how one pass transposes
// and flips.
#pragma once

#include "base/box.h"
#include "base/pool.h"

typedef enum {
    CD_UINT8,
    CD_INT8,
    CD_UINT16,
    CD_INT16,
    CD_UINT32,
    CD_INT32,
    CD_UINT64,
    CD_INT64,
    CD_FLOAT16,
    CD_FLOAT32,
    CD_FLOAT64,
    CD_ELEMENTS,
} cd_element;

typedef struct {
    const char *name;
    char kind; // 'u', 'i' or 'f'
    int64_t bytes;
} cd_element_type;

extern const cd_element_type cd_element_types[CD_ELEMENTS];

cd_element cd_element_find(int kind, int64_t bytes); // CD_ELEMENTS if there is none

// The smallest type for the integers from `least` to `most`.
cd_element cd_element_holding(double least, double most);

#define CD_LITTLE_ENDIAN (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)

typedef struct {
    int rank;
    int64_t extent[CD_AXES]; // the slowest axis first; 1 after the last
    cd_element element;
    bool swapped; // the bytes of an element are in the other order than this machine's

    char axes[CD_AXES + 1]; // the file's own labels, as letters of "ncdhw", or none
    bool fixed_axes;        // they follow from the format
    bool fortran, matlab;   // the program that saved it shows the axes in reverse
    bool picture;           // channels are grey or RGB, and then perhaps alpha

    // A value is stored * scale + shift, or missing if it is stored as one of `missing` or lies
    // outside [least, most]. Neither holds unless `coded`.
    bool coded;
    double scale, shift, missing[2], least, most;

    int64_t offset;         // where the elements lie plainly in the file, or -1 if they do not
    int64_t block[CD_AXES]; // otherwise what is decoded at once; it may reach over the edge
    bool cheap;             // a block costs no more to decode than to read from a copy
    int64_t piece_bytes;    // the most of a block that the decoder asks room for; 0 for all of it
    int64_t decoder_bytes;  // that the decoder holds itself
} cd_array;

// One block, no codes, and no stray bytes, so that equal arrays compare equal.
void cd_array_init(cd_array *array, cd_element element, int rank, const int64_t *extent);

// CD_BAD_INPUT for an array with no elements, or with more than 2^56.
cd_status cd_array_check(const cd_array *array, const char *path);

int64_t cd_extent_volume(const int64_t extent[CD_AXES]);
int64_t cd_array_bytes(const cd_array *array);
int64_t cd_array_block_bytes(const cd_array *array);

// "60000×28×28", in the order in which the program that saved it shows it.
const char *cd_array_shape(cd_pool *pool, const cd_array *array);

// Fills `to` from elements in memory, the first of which is at to->box.begin. A missing value
// becomes NaN. A NULL array stands for plain floats.
void cd_array_convert(const cd_array *array, const void *from, const int64_t stride[CD_AXES],
                      const cd_view *to);

// The reverse, with rounding and saturation, for types up to 32 bits but CD_FLOAT16. May work in
// place. False if a NaN was to become an integer.
bool cd_element_store(cd_element element, const float *values, int64_t count, void *to);

// A box of an array whose elements lie plainly in a file.
typedef struct {
    int file;
    const char *name;
    int64_t offset;
    cd_box box;
} cd_region;

#define CD_STAGING_BYTES (128 * CD_KIB)

cd_status cd_region_read(const cd_region *region, const cd_array *array, void *staging,
                         const cd_view *to);

// Moves the packed elements of `box`, untouched, to the file or from it.
cd_status cd_region_move(const cd_region *region, int64_t element_bytes, const cd_box *box,
                         void *data, bool write);

// The two halves of a box on one axis.
void cd_box_halve(const cd_box *box, int axis, cd_box halves[2]);

// The cells of a grid of blocks that a box touches, and the box of one of those cells.
cd_box cd_grid_cover(const int64_t block[CD_AXES], const cd_box *box);
cd_box cd_grid_block(const int64_t block[CD_AXES], const cd_box *cells, int64_t index);
