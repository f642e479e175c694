// What the fuzz targets share. Each runs in an empty folder of its own.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "model/step.h"

// libFuzzer's entry, which replay.c calls too. Any input may be refused, and none may crash.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

// Writes the input to a file, and gives its path.
const char *fuzz_file(const uint8_t *data, size_t bytes);

// Builds each kind of step that the network has, for one sample, and reads its first weights.
void fuzz_network(const cd_network *network, const cd_optimizer *optimizer,
                  const int64_t input[CD_AXES]);

// Opens a safetensors file or a checkpoint, and reads its tensors and its record.
void fuzz_tensors(const char *path);
