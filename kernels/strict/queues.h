// Queues that run as late as a GPU's may: only when the host waits for them, and only as far as it
// waits. Work that needs a wait which was never given therefore runs in the wrong order.
#pragma once

#include <stddef.h>

#include "base/device.h"

enum { CD_LAZY_EVENTS = 2 * CD_EVENTS };

typedef cd_status (*cd_lazy_action)(void *argument);

typedef struct cd_lazy_queues cd_lazy_queues;

cd_lazy_queues *cd_lazy_create(void);
void cd_lazy_destroy(cd_lazy_queues *queues); // what has not run is dropped

// The argument is copied. A failure of the action is returned by the cd_lazy_finish that runs it.
void cd_lazy_push(cd_lazy_queues *queues, cd_queue queue, cd_lazy_action action,
                  const void *argument, size_t bytes);

// As in cd_device, and with the rules of CUDA's stream capture.
void cd_lazy_mark(cd_lazy_queues *queues, cd_queue queue, int event);
cd_status cd_lazy_wait(cd_lazy_queues *queues, cd_queue queue, int event);
cd_status cd_lazy_finish(cd_lazy_queues *queues, int event);
cd_status cd_lazy_record_begin(cd_lazy_queues *queues);
cd_status cd_lazy_record_end(cd_lazy_queues *queues, void **recording);
void cd_lazy_replay(cd_lazy_queues *queues, void *recording);
void cd_lazy_discard(void *recording);
