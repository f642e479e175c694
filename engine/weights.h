// Where the states of a network get their values: a file, the model itself, or the seed.
#pragma once

#include "engine/execute/session.h"
#include "engine/store/tensors.h"
#include "model/network.h"

// Starts with `network` and `seed` set, and a closed file.
typedef struct {
    const cd_network *network;
    uint64_t seed;
    cd_tensors file;
    bool trained;   // by this job, so `reinit` has been done
    bool optimizer; // the optimiser's state is taken from the file too, where it is there
} cd_weights;

// Strict, as PyTorch's load_state_dict is: every name and shape matches, but for the layers marked
// `reinit`. Local.
cd_status cd_weights_check(const cd_weights *weights, const cd_graph *graph);

// A parameter that would start from random values, or NULL. Local.
const cd_state *cd_weights_find_random(const cd_weights *weights, const cd_graph *graph);

// The input channels that the file was trained for, or 0 if it does not tell. Local.
int64_t cd_weights_channels(const cd_weights *weights);

// Any box of a state, as a CD_F32 view. Fails on a value that is not finite. Local.
cd_status cd_weights_fill(const cd_weights *weights, const cd_state *state, const cd_view *piece);

// Elements [first, first + count) of a state, in PyTorch's order. Local.
cd_status cd_weights_read(const cd_weights *weights, const cd_state *state, int64_t first,
                          int64_t count, float *values);

// Every state of the session's first graph. Collective.
cd_status cd_weights_load(const cd_weights *weights, const cd_graph *graph, cd_session *session);

// A packed CD_F32 view, copied out in PyTorch's order.
void cd_piece_to_stored_order(const cd_view *piece, float *stored);

bool cd_piece_is_finite(const cd_view *piece);
