// The training curves of a metrics.jsonl, in memory that does not grow with the run.
#pragma once

#include "base/pool.h"
#include "launch/chart.h"

// A chart for each figure, with its validation beside it. Lines that are not JSON are passed over.
cd_status cd_curves_read(cd_pool *pool, const char *path, cd_chart **charts, int *count);
