// Learning-rate schedules, as PyTorch's StepLR, PolynomialLR and CosineAnnealingWarmRestarts give
// them. A warm-up rises in equal steps to the full rate, and the schedule starts after it.
#pragma once

#include "engine/job.h"

// `step` counts from 1 to `steps`.
double cd_rate_at(const cd_rate *rate, int64_t step, int64_t steps);
