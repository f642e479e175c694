// From a call to the launches that carry it out. Nothing here needs CUDA.
#pragma once

#include "kernels/cuda/program.h"

// Any kernel but a map.
void cd_cuda_lay_out_gather(const cd_call *call, cd_cuda_launch *launch);

// Gives the number of launches: 2 where a reduction leaves partial results in the workspace, and 0
// for an empty domain. Only the elements in cd_cuda_map_written are stored.
int cd_cuda_lay_out_map(const cd_call *call, cd_cuda_launch launch[2]);

// The elements of a map's outputs that some point of its domain gives.
cd_box cd_cuda_map_written(const cd_call *call);
