#include "engine/io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/random.h"

cd_status cd_file_read(int file, void *data, int64_t bytes, int64_t offset, const char *name) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t count = pread(file, (char *)data + done, (size_t)(bytes - done), offset + done);
        if (count == 0)
            return CD_FAIL(CD_BAD_INPUT, "%s ends too early: it is cut short", name);
        if (count < 0 && errno != EINTR)
            return CD_FAIL(CD_FAILED, "cannot read %s: %s", name, strerror(errno));
        done += cd_max(count, 0);
    }
    return CD_OK;
}

cd_status cd_file_write(int file, const void *data, int64_t bytes, int64_t offset,
                        const char *name) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t count =
            pwrite(file, (const char *)data + done, (size_t)(bytes - done), offset + done);
        if (count < 0 && errno != EINTR)
            return CD_FAIL(CD_FAILED, "cannot write %s: %s", name, strerror(errno));
        done += cd_max(count, 0);
    }
    return CD_OK;
}

void cd_file_close(int *file) {
    if (*file >= 0)
        close(*file);
    *file = -1;
}

// A run's folder may be made after its data is opened, and commands that only read make none.
cd_status cd_file_scratch(const char *folder, int *file) {
    cd_pool pool = {0};
    const char *nearest = cd_folder_nearest(&pool, folder);
    char *path = cd_pool_printf(&pool, "%s/.convdist-scratch-XXXXXX", nearest);
    cd_status status = CD_OK;
    *file = mkostemp(path, O_CLOEXEC);
    if (*file < 0)
        status = CD_FAIL(CD_FAILED, "cannot make a scratch file in %s: %s; set memory.scratch",
                         nearest, strerror(errno));
    else
        unlink(path);
    cd_pool_free(&pool);
    return status;
}

cd_status cd_file_publish(const char *temporary, const char *path) {
    int file = open(temporary, O_WRONLY | O_CLOEXEC);
    bool published = file >= 0 && fdatasync(file) == 0 && rename(temporary, path) == 0;
    cd_status status =
        published ? CD_OK : CD_FAIL(CD_FAILED, "cannot write %s: %s", path, strerror(errno));
    cd_file_close(&file);
    return status;
}

uint64_t cd_file_stamp(const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return 0;
    const int64_t parts[] = {facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
    return cd_hash_bytes(0, parts, sizeof parts) | 1;
}

bool cd_file_same(const char *a, const char *b) {
    struct stat first, second;
    return stat(b, &second) == 0 && stat(a, &first) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool cd_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

cd_status cd_folder_make(const char *folder) {
    char path[PATH_MAX];
    if (cd_is_folder(folder))
        return CD_OK;
    for (const char *end = folder; *end;) {
        end = strchrnul(end + 1, '/');
        snprintf(path, sizeof path, "%.*s", (int)(end - folder), folder);
        int error = mkdir(path, 0777) == 0 ? 0 : errno;
        if (error && !cd_is_folder(path))
            return CD_FAIL(CD_BAD_INPUT, "cannot make the folder %s: %s", path, strerror(error));
    }
    return CD_OK;
}

const char *cd_folder_nearest(cd_pool *pool, const char *path) {
    while (!cd_is_folder(path) && strcmp(path, ".") != 0)
        path = cd_path_folder(pool, path);
    return path;
}

int64_t cd_folder_free_bytes(const char *folder) {
    cd_pool pool = {0};
    struct statvfs disk;
    bool known = statvfs(cd_folder_nearest(&pool, folder), &disk) == 0;
    cd_pool_free(&pool);
    return known ? (int64_t)(disk.f_bavail * disk.f_frsize) : 0;
}

const char *cd_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *cd_path_folder(cd_pool *pool, const char *path) {
    int length = (int)(cd_path_name(path) - path);
    return length ? cd_pool_printf(pool, "%.*s", length - (length > 1), path)
                  : cd_pool_printf(pool, ".");
}

bool cd_path_ends(const char *path, const char *end) {
    size_t length = strlen(path);
    return length >= strlen(end) && strcasecmp(path + length - strlen(end), end) == 0;
}

uint64_t cd_hash_text(uint64_t key, const char *text) {
    return text ? cd_hash_bytes(key, text, strlen(text) + 1) : key;
}
