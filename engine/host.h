// What this node really has to give. All calls are local. `root` is "" but in tests, which put
// their own /proc and /sys under it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Memory that the node's ranks can still take together: the least of what the kernel, each cgroup
// above this process (version 1 or 2) and the Slurm allocation leave. Caches count as free.
// `taken_bytes` is what the ranks hold already, and is part of the result.
int64_t cd_host_free_bytes(const char *root, int64_t taken_bytes);

// The processors' worth of time that the cgroups allow the node's ranks together, or INT32_MAX.
int64_t cd_host_processor_quota(const char *root);

// The number that an environment variable starts with, or 0.
int64_t cd_host_setting(const char *name);

int64_t cd_host_resident_bytes(void);
int64_t cd_host_peak_bytes(void);

// Whether a folder is on tmpfs or ramfs.
bool cd_host_is_memory(const char *folder);
