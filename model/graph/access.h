// The iteration space of each kind of kernel, and the rules of its operands.
#pragma once

#include "model/graph/primitive.h"

// Each completes a primitive whose kernel and operands' tensors are set. Under `swapped`, the
// filter cut divides the kernel's channels and the channel cut its filters.

void cd_access_conv(cd_primitive *primitive, const cd_tensor *tensors, bool swapped);

// Also sets the map's extent and divisors.
void cd_access_map(cd_primitive *primitive, const cd_tensor *tensors, cd_map *map,
                   const cd_shape *domain, bool swapped);

// All other kernels. `parts` is for a paste.
void cd_access_gather(cd_primitive *primitive, const cd_tensor *tensors, const cd_placed *parts);

// The digits that the sum of a convolution pass runs over, among those of channels.
cd_digits cd_access_summed_channels(cd_pass pass, bool swapped);
