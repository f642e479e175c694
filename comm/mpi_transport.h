// The transport over MPI. Inside comm/ only.
#pragma once

#include "comm/transport.h"

// Local. Where the device's memory is not the host's, messages pass through pinned host memory.
cd_status cd_mpi_transport_open(const cd_world *world, cd_device *device, cd_transport **transport);
