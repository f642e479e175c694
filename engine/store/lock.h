// One writer for a folder. The lock dies with its owner. All calls are local.
//
// It is an flock on FOLDER/.lock where the file system has those. Cluster file systems may lack
// them, or keep them to one node, so the file also names its owner, who rewrites it every second:
// an owner that cannot be seen from here is alive for as long as the file keeps changing.
#pragma once

#include "base/status.h"

typedef struct cd_lock cd_lock;

// CD_BAD_INPUT, naming the owner, if the folder is another's.
cd_status cd_lock_take(const char *folder, cd_lock **lock);

// Fails if another run has taken the folder, having found this one silent for too long.
cd_status cd_lock_check(const cd_lock *lock);

void cd_lock_release(cd_lock *lock); // NULL is allowed
