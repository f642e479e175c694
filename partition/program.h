// What every rank runs for one work: the same segments, in the same number of rounds, on buffers at
// the same offsets. Only the boxes differ between ranks. Time is counted in primitives.
#pragma once

#include "partition/band.h"
#include "partition/plan.h"

typedef enum {
    CD_PLACE_DEVICE,
    CD_PLACE_HOST, // where that is not the device's memory
    CD_PLACE_FILE,
    CD_ARENAS,
    CD_PLACE_FEED = CD_ARENAS, // a source or the prediction
} cd_place;

// Where a tensor is between segments. Each rank keeps its box of the layout, packed.
typedef struct {
    cd_layout layout;
    int64_t extent[CD_AXES]; // with a group's samples
    cd_type type;
    bool common;     // small: every rank has all of it, and a sum ends with one all-reduce
    int64_t bytes;   // on the worst rank
    int first, last; // its life; `last` is below `first` if it never leaves a segment

    cd_place place;
    int64_t offset;

    // A home on the device may wait elsewhere through its longest idle time, and come back at
    // another offset.
    int idle_after, idle_before;
    cd_place parking; // CD_PLACE_DEVICE if it stays
    int64_t parking_offset, second_offset;
} cd_home;

// One tile of a tensor within a segment. It is loaded from the home just before its first user, or
// made by a primitive and then perhaps stored.
typedef struct {
    int tensor;
    int first, last; // primitives
    int readers;
    bool made, stored;
    bool accumulates; // the home starts from nothing, and each store combines with it
    bool local;       // no rank ever has to reach another's part of the home
    bool viewable;    // needs no buffer if the home is on the device
    bool borrows;     // or else, in rounds where its box is one run of this rank's part of the home
    bool kept;        // its box lasts several rounds, and is loaded only when it changes
    cd_digits paired; // of the home's layout: a rank deals with the holders that share these
    cd_type type;
    cd_band band[CD_AXES];
    int64_t length[CD_AXES];
    int64_t bytes, offset;

    // Between it and its home, in one pass over the segment.
    double moves, runs, exchange_bytes;
} cd_slot;

// An operand. A convolution takes a copy of its slot if that is not packed or has another type.
typedef struct {
    int slot; // in the segment, or CD_NONE
    cd_band band[CD_AXES];
    int64_t length[CD_AXES];
    cd_type type;
    int64_t copy_bytes, copy_offset;
} cd_use;

typedef struct {
    const cd_primitive *primitive;
    cd_split split;
    bool everywhere; // each rank computes all of it
    int64_t space[CD_CUTS];
    cd_digits digits[CD_CUTS], summed;
    cd_use *uses;
    cd_slot *slots; // room for those of a segment that starts here
    bool binds;     // a library's kernel
    int64_t workspace_bytes, workspace_offset;
    double flops, seconds; // of one pass over its segment, with its slots' moves
} cd_task;

// Primitives [first, end), run tile by tile. Tensors that no later segment reads exist only a tile
// at a time.
typedef struct {
    int first, end;
    cd_split tiles;
    int64_t rounds;
    int slot_count;
    cd_slot *slots;
    cd_digits uncut;      // cannot be tiled
    int64_t tile_bytes;   // the most that its slots and copies take at once, were none a view
    double seconds;       // of one pass, with all homes on the device
    double spill_seconds; // more, with all homes off it
} cd_segment;

// Buffers that last the whole run: offsets in the device's arena, but for `host_`.
typedef struct {
    int64_t piece_bytes;
    int64_t scalars, staging, piece, host_scalars, host_staging[2];
    int message_count; // in each direction
    int64_t messages[2 * CD_MESSAGES];
} cd_fixtures;

struct cd_program {
    const cd_request *request;
    const cd_graph *graph;
    const cd_schedule *schedule;
    const cd_program *leader; // whose states these are, or NULL
    const cd_split *splits;   // of each layer
    int64_t samples, group;
    cd_task *tasks;
    cd_home *homes;
    int *leaders_state; // for each state
    int *slot_of;       // for each tensor, while a segment is linked
    int segment_count;
    cd_segment *segments;

    cd_fixtures fixtures;
    int64_t lasting_bytes[CD_ARENAS]; // fixtures and states, at the start of each arena
    int64_t arena_bytes[CD_ARENAS];
    int64_t largest_bytes;
};

// What a schedule depends on besides its graph.
cd_schedule *cd_program_schedule(cd_pool *pool, const cd_request *request, int work,
                                 const cd_split *splits, bool grouped);

// With no segments yet. `leader` is the first work's program, if this is the second's.
cd_program *cd_program_create(cd_pool *pool, const cd_request *request, int work,
                              const cd_schedule *schedule, const cd_program *leader);

// Gives each task its split and each home its layout, on the device. `splits` outlives this.
void cd_program_divide(cd_program *program, const cd_split *splits, int64_t group);

// How often a primitive's segment is passed over in one run.
double cd_program_passes(const cd_program *program, int primitive);

int64_t cd_home_length(const cd_home *home, int axis); // on the worst rank
void cd_home_set_type(cd_home *home, cd_type type);

int64_t cd_request_grain_bytes(const cd_request *request);

// No more than this is not worth splitting, spilling or updating early.
int64_t cd_request_small_bytes(const cd_request *request);

// Whether ranks leave parts of a sum in this slot's home, which an all-reduce then completes.
bool cd_slot_all_reduces(const cd_program *program, const cd_slot *slot);

static inline bool cd_slot_is_view(const cd_program *program, const cd_slot *slot) {
    return slot->viewable && program->homes[slot->tensor].place == CD_PLACE_DEVICE;
}
