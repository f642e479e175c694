// One primitive's kernel call in the round that the session has just walked.
#pragma once

#include "engine/execute/holding.h"

// The buffer of a slot, or all of this rank's home for it where the slot is a view of that.
cd_view cd_slot_view(const cd_session *session, const cd_segment *segment, int index);

// Both do nothing where this rank has no part in the round.
cd_status cd_task_bind(cd_session *session, const cd_segment *segment, int primitive);
cd_status cd_task_run(cd_session *session, const cd_segment *segment, int primitive, double *flops);

// What a tensor's partial values start from, and how they combine.
double cd_tensor_identity(const cd_tensor *tensor);
cd_combine cd_tensor_combine(const cd_tensor *tensor);
