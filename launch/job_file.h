// From the text of a job file, and overrides of its keys, to a job. Every failure is CD_BAD_INPUT.
#pragma once

#include "engine/job.h"

// What a job file may hold. Values and nesting are counted with aliases and `repeat` expanded.
enum {
    CD_JOB_MOST_BYTES = 1 << 20,
    CD_JOB_MOST_VALUES = 200000,
    CD_JOB_MOST_NESTING = 64,
    CD_JOB_MOST_LAYERS = 10000,
    CD_JOB_MOST_FILES = 1000000, // in one set
};

// Each is "dotted.key=value".
typedef struct {
    int count;
    const char *const *items;
} cd_overrides;

// `path` names the text in messages, and paths in the text are relative to its folder. The file
// system is touched only to expand globs. The job lives in `pool`.
cd_status cd_job_parse(cd_pool *pool, const char *path, const char *text, size_t bytes,
                       const cd_overrides *overrides, cd_job *job);

// The same from a file, which may also be a bare ONNX model. `overrides` may be NULL in both.
cd_status cd_job_load(cd_pool *pool, const char *path, const cd_overrides *overrides, cd_job *job);
