// From the text of a job file, and overrides of its keys, to a job. Every failure is CD_BAD_INPUT.
#pragma once

#include "engine/job.h"
#include "launch/overrides.h"

// `path` names the text in messages, and paths in the text are relative to its folder. The file
// system is touched only to expand globs, and to ask model.onnx for its number of spatial axes
// where a key needs that. The job lives in `pool`.
cd_status cd_job_parse(cd_pool *pool, const char *path, const char *text, size_t bytes,
                       const cd_overrides *overrides, cd_job *job);

// The same from a file, which may also be a bare ONNX model. `overrides` may be NULL in both.
cd_status cd_job_load(cd_pool *pool, const char *path, const cd_overrides *overrides, cd_job *job);
