#include "kernels/cpu/vector/table.h"

const cd_routines cd_routines_baseline = {.name = "baseline", ROUTINES};
