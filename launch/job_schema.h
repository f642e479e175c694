// The JSON Schema (draft 7) of job files, for editors, from the parser's own tables.
#pragma once

#include <jansson.h>

json_t *cd_job_schema(void); // the caller's to release
