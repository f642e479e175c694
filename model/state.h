// States as files hold them, and their first values.
#pragma once

#include "model/network.h"

// PyTorch's order of axes, which has the channels before the pixels.
extern const int cd_stored_axes[CD_AXES];

// Gives elements [first, first + count) of a state, in PyTorch's order.
typedef cd_status (*cd_element_reader)(const void *context, int64_t first, int64_t count,
                                       float *values);

// Fills a CD_F32 view of any box of a state with this shape, in as few reads as the box allows.
cd_status cd_state_gather(const cd_shape *shape, const cd_view *view, cd_element_reader read,
                          const void *context);

// The states below have no name yet. All but the weights have one element a channel.

// Random, as the network's `init` says. `stored_dims` is how many spatial axes files give them.
cd_state cd_state_weights(cd_pool *pool, const cd_network *network, const cd_shape *shape,
                          int stored_dims);
cd_state cd_state_bias(cd_pool *pool, const cd_network *network, int64_t channels,
                       const cd_shape *weights);
cd_state cd_state_filled(cd_pool *pool, cd_state_role role, int64_t channels, double value);

// A constant whose elements, in PyTorch's order, are `values` over and over. They are not copied.
cd_state cd_state_listed(cd_pool *pool, const cd_shape *shape, const double *values, int64_t count);
