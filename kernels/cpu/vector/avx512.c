#include "kernels/cpu/vector/table.h"

const cd_routines cd_routines_avx512 = {.name = "AVX-512", ROUTINES};
