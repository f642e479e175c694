// Files that get their name only when they are whole and on the disk. All calls are local.
#pragma once

#include <stdio.h>

#include "base/pool.h"

#define CD_PARTIAL_SUFFIX ".partial"

// Starts as {0}.
typedef struct {
    const char *path, *folder;
    const char *temporary; // the path with the suffix added
    FILE *file;            // NULL unless begun and not yet ended
} cd_replacement;

cd_status cd_replacement_begin(cd_pool *pool, const char *path, cd_replacement *replacement);

// Where `status` is CD_OK, the new file takes the name, and the old one, if `kept` is not NULL,
// takes that. Otherwise the new file, if it was begun, is removed, and `status` is given back.
cd_status cd_replacement_end(cd_replacement *replacement, const char *kept, cd_status status);
