#include "engine/store/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "engine/io/file.h"

cd_status cd_replacement_begin(cd_pool *pool, const char *path, cd_replacement *replacement) {
    replacement->path = path;
    replacement->folder = cd_path_folder(pool, path);
    replacement->temporary = cd_pool_printf(pool, "%s" CD_PARTIAL_SUFFIX, path);
    unlink(replacement->temporary);
    replacement->file = fopen(replacement->temporary, "w+xe");
    if (!replacement->file)
        return CD_FAIL(CD_FAILED, "cannot write %s: %s", path, strerror(errno));
    return CD_OK;
}

// The new file is synced before the old one gives up its name.
static cd_status publish(const cd_replacement *replacement, const char *kept) {
    FILE *file = replacement->file;
    if (fflush(file) != 0 || ferror(file) || fsync(fileno(file)) != 0)
        return CD_FAIL(CD_FAILED, "cannot write %s: %s", replacement->path, strerror(errno));
    if (kept && rename(replacement->path, kept) != 0 && errno != ENOENT)
        return CD_FAIL(CD_FAILED, "cannot keep the old %s as %s: %s", replacement->path, kept,
                       strerror(errno));
    CD_TRY(cd_file_publish(replacement->temporary, replacement->path));
    // Not every file system can sync a folder, and the file is whole under either name.
    int folder = open(replacement->folder, O_RDONLY | O_CLOEXEC);
    if (folder >= 0)
        fsync(folder);
    cd_file_close(&folder);
    return CD_OK;
}

cd_status cd_replacement_end(cd_replacement *replacement, const char *kept, cd_status status) {
    if (!replacement->file)
        return status;
    if (status == CD_OK)
        status = publish(replacement, kept);
    fclose(replacement->file);
    replacement->file = NULL;
    if (status != CD_OK)
        unlink(replacement->temporary);
    return status;
}
