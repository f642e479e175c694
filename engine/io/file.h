// Files and folders. `name` is what a message calls the file.
#pragma once

#include <stdbool.h>

#include "base/pool.h"

// All of the bytes, or a failure.
cd_status cd_file_read(int file, void *data, int64_t bytes, int64_t offset, const char *name);
cd_status cd_file_write(int file, const void *data, int64_t bytes, int64_t offset,
                        const char *name);

// Closes a file unless it is -1, which it then becomes.
void cd_file_close(int *file);

// A file with no name, which goes when it is closed.
cd_status cd_file_scratch(const char *folder, int *file);

// Puts a finished file on the disk, and only then gives it its name.
cd_status cd_file_publish(const char *temporary, const char *path);

// Changes with a file's size or time; 0 if there is no such file.
uint64_t cd_file_stamp(const char *path);

// Whether both exist, and are one file under whatever names.
bool cd_file_same(const char *a, const char *b);

bool cd_is_folder(const char *path);
cd_status cd_folder_make(const char *folder);     // and those above it
int64_t cd_folder_free_bytes(const char *folder); // of the disk that it is, or would be, on

// The nearest folder at or above `path` that exists.
const char *cd_folder_nearest(cd_pool *pool, const char *path);

const char *cd_path_name(const char *path);            // after the last slash
char *cd_path_folder(cd_pool *pool, const char *path); // before it, or "."
bool cd_path_ends(const char *path, const char *end);  // in either case

uint64_t cd_hash_text(uint64_t key, const char *text); // may be NULL
