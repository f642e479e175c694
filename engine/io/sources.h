// The arrays that a list of paths stands for: folders give the files in them, and a set that `pack`
// divided by size gives its parts.
#pragma once

#include "base/pool.h"

// Marks a folder of results, which is not searched for inputs when it lies among them.
#define CD_JOURNAL_NAME ".convdist-results"

typedef struct {
    const char *path;
    int part;
    const char *name; // the path below the folder that all of the list share
} cd_source_file;

typedef struct {
    int count;
    cd_source_file *files;
} cd_sources;

// A folder's files are those of known extensions at any depth that are not hidden, sorted by path.
cd_status cd_sources_list(cd_pool *pool, const char *const *paths, int count, cd_sources *sources);
