// The checkpoint format, an HDF5 file:
//
//     attribute convdist_checkpoint   the format's version
//     /index                          JSON: {"record": {...}, "tensors": [{"name", "dataset"}...]}
//     /checksums                      CRC-32 of each tensor in that order, then of /index
//     /weights/NAME, /optimizer/NAME  little-endian float32
//
// Every dataset is contiguous, so the library only lays the file out: the values go straight
// between the disk and the pieces of a state. The library checksums its own structures.
#pragma once

#include "engine/store/tensors.h"

enum { CD_CHECKPOINT_VERSION = 1 };

// For cd_tensors_open: reads the index. `superblock` is the byte after HDF5's signature.
cd_status cd_checkpoint_list(cd_tensors *file, int superblock);

// Reads every tensor of an open checkpoint, and compares its checksum.
cd_status cd_checkpoint_check(const cd_tensors *file);

// The version that a file claims, or 0 if it is no checkpoint.
int cd_checkpoint_version(const char *path);

// Lays out the empty file `temporary`, which the descriptor is open on, and gives the tensors their
// offsets. When they have all been appended, cd_checkpoint_end completes it.
cd_status cd_checkpoint_begin(cd_tensors *file, const char *temporary);
cd_status cd_checkpoint_end(const cd_tensors *file);
