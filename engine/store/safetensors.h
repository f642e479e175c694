// The safetensors format: the length of a JSON header, the header, then the tensors' bytes. The
// file's record is the JSON text under "convdist" in the header's metadata.
#pragma once

#include "engine/store/tensors.h"

// For cd_tensors_open: reads the header.
cd_status cd_safetensors_list(cd_tensors *file, int64_t file_bytes);

// Gives the tensors their offsets, and writes the header.
cd_status cd_safetensors_begin(cd_tensors *file);
