// The version, with the libraries and devices that this process finds.
#pragma once

#include <jansson.h>
#include <stdio.h>

// Adds them to `summary`, and writes them to `file` unless that is NULL.
void cd_version_describe(json_t *summary, FILE *file);
