// Runs a segment of the session's program on its group of samples, round by round.
#pragma once

#include "engine/execute/runtime.h"

// Binds the segment's kernels and finds the ranks that it exchanges with. Local.
cd_status cd_segment_bind(cd_session *session, int index);

// A sum over several groups starts before the first, and is completed after the last. The segment
// itself does both for all other sums.
cd_status cd_segment_start_sums(cd_session *session, int index);
cd_status cd_segment_complete_sums(cd_session *session, int index);

// Under `checking`, a long segment stops now and then for the ranks to agree that all is well.
cd_status cd_segment_run(cd_session *session, int index, bool checking);
