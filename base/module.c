#include "base/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool lies_in(const char *folder, const char *below, const char *name, char path[PATH_MAX]) {
    return snprintf(path, PATH_MAX, "%s%s/convdist_%s.so", folder, below, name) < PATH_MAX &&
           access(path, F_OK) == 0;
}

static cd_status locate(const char *name, char path[PATH_MAX]) {
    const char *chosen = getenv("CONVDIST_MODULES");
    if (chosen && *chosen) {
        if (lies_in(chosen, "", name, path))
            return CD_OK;
        return CD_FAIL(CD_BAD_INPUT, "CONVDIST_MODULES is %s, which holds no convdist_%s.so",
                       chosen, name);
    }
    char folder[PATH_MAX] = "";
    char *slash =
        readlink("/proc/self/exe", folder, sizeof folder - 1) > 0 ? strrchr(folder, '/') : NULL;
    if (slash) {
        *slash = '\0';
        if (lies_in(folder, "", name, path) || lies_in(folder, "/../lib/convdist", name, path))
            return CD_OK;
    }
    return CD_FAIL(CD_BAD_INPUT, "this build has no %s module (convdist_%s.so)", name, name);
}

cd_status cd_module_find(const char *name, const char *symbol, const void **address) {
    char path[PATH_MAX];
    CD_TRY(locate(name, path));
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *address = module ? dlsym(module, symbol) : NULL;
    if (!*address)
        return CD_FAIL(CD_BAD_INPUT, "the %s module does not load: %s", name, dlerror());
    return CD_OK;
}
