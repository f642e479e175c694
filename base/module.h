// Parts that are loaded at run time, so that the program starts without their libraries.
#pragma once

#include "base/status.h"

// Finds a symbol of convdist_NAME.so, which stays loaded. The module lies beside the program, in
// ../lib/convdist from there, or in the folder that CONVDIST_MODULES names. CD_BAD_INPUT if it is
// missing, or a library that it needs is.
cd_status cd_module_find(const char *name, const char *symbol, const void **address);
