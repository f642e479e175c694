// Writes a session's states to files. Rank 0 writes, a piece at a time. Calls are collective, and
// give every rank the same status.
#pragma once

#include "engine/stage.h"

typedef struct {
    const char *path;
    const char *kept; // NULL, or the name that the old file takes
    bool checkpoint;  // with the optimiser's state; otherwise weights, as safetensors
    json_t *record;   // on rank 0
} cd_save_target;

enum { CD_SAVE_TARGETS = 3 };

// Gathers each state once for all the targets, and then replaces them in order. None is replaced
// if a value is not finite.
cd_status cd_save(const cd_setup *setup, const cd_stage *stage, const cd_save_target *targets,
                  int count);

// The bytes of the tensors in such a file. Local.
int64_t cd_save_bytes(const cd_graph *graph, bool checkpoint);

// Keeps every state in a file, to load it into another session; `parked->file` is to be closed. The
// file is at `path` only until all ranks have opened it.
cd_status cd_save_parked(const cd_setup *setup, const cd_stage *stage, const char *path,
                         cd_weights *parked);
