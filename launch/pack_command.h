// `convdist pack`, which has arguments of its own and no job.
#pragma once

#include <jansson.h>

#include "base/status.h"

extern const char cd_pack_help[];

// Takes the arguments after `pack`, without --json or --help, and runs on one rank. Adds to
// `summary` what --json prints; its "job" is the text of a job file that trains on the result.
cd_status cd_pack_command(int count, char *const *arguments, json_t *summary);
