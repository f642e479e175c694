// The reference back end, piece by piece: another starts as this one and overrides what it can do
// faster. All memory is the host's, and none of these reads `device` or `queue`.
#pragma once

#include "base/device.h"

// Every entry is set. `close` frees the device, so put this first in a structure from malloc.
cd_device cd_reference_device(void);

cd_status cd_reference_allocate(cd_device *device, cd_memory memory, int64_t bytes, void **data);
void cd_reference_release(cd_device *device, cd_memory memory, void *data, int64_t bytes);
cd_status cd_reference_run(cd_device *device, cd_queue queue, const cd_call *call);
cd_status cd_reference_copy(cd_device *device, cd_queue queue, const cd_view *to,
                            const cd_view *from, cd_combine combine);
cd_status cd_reference_fill(cd_device *device, cd_queue queue, const cd_view *to, double value);

void cd_reference_map(const cd_call *call);
