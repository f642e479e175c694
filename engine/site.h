// Where a command runs: the device, the machine as the planner sees it, and each rank's limits.
#pragma once

#include "base/device.h"
#include "comm/world.h"
#include "engine/job.h"

// The same on every rank, but for `description`.
typedef struct {
    cd_device_choice device; // never CD_DEVICE_AUTO
    cd_precision precision;
    cd_machine machine;
    cd_limits limits;
    // Each key's own limit, for refusals. On the CPU `limits` has the smaller one for both.
    int64_t own_host_bytes, own_device_bytes;
    int64_t grain_bytes;     // as in cd_request
    const char *description; // for the user: ranks, device, precision and limits, with reasons
    const char *scratch;     // the folder, or NULL; it may be yet to be made
} cd_site;

// Collective. `ranks` is 0 to run here, or the rank count to foresee a run for: then the job's own
// limits are taken as they are, and `device: cuda` needs no GPU. `results` is the folder that the
// command writes to.
cd_status cd_site_survey(cd_pool *pool, const cd_job *job, const cd_world *world, int ranks,
                         const char *results, cd_site *site);

// The same ranks and threads, on the CPU.
cd_site cd_site_on_host(const cd_site *site);

// Local.
cd_status cd_site_open_device(const cd_site *site, const cd_world *world, int64_t bound_kernels,
                              cd_device **device);
