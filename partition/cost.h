// Time, from the machine's rates: arithmetic, memory, exchanges and spills.
#pragma once

#include "partition/program.h"

// Sets the times of a measured segment and of its tasks, the tasks' workspaces, and the traffic of
// its slots.
void cd_cost_segment(cd_program *program, cd_segment *segment);

// To move bytes between the device and another place, in so many contiguous runs.
double cd_cost_spill(const cd_machine *machine, cd_place place, double bytes, double runs);

// What a slot's moves add to one pass over its segment if its home is there.
double cd_cost_slot_spill(const cd_machine *machine, const cd_slot *slot, cd_place place);

// For each rank to receive bytes from some peers, which are on other nodes or not.
double cd_cost_exchange(const cd_machine *machine, bool network, double bytes, double peers);

// Where homes go first when they leave the device.
cd_place cd_spill_place(const cd_machine *machine);

// The largest call of a task that is a convolution.
cd_conv_shape cd_task_conv_shape(const cd_task *task);
