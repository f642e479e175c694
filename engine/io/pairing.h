// Which file of one list goes with which of another.
#pragma once

#include "engine/io/sources.h"

// Puts `others` in the order of their partners in `first`. Names count without their extensions,
// and if need be without the words that a whole list starts and ends with. A file with no partner
// is refused.
cd_status cd_pair_by_name(const cd_sources *first, cd_sources *others);
