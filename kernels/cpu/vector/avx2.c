#include "kernels/cpu/vector/table.h"

const cd_routines cd_routines_avx2 = {.name = "AVX2", ROUTINES};
