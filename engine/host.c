#include "engine/host.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>

#include "base/number.h"

// The number after `key` at the start of a line, or `absent`. An empty key means the first line.
static int64_t read_number(const char *folder, const char *name, const char *key, int64_t absent) {
    char path[2 * PATH_MAX], line[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return absent;
    int64_t number = absent;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *end = NULL;
        int64_t value = strtoll(line + strlen(key), &end, 10);
        if (end > line + strlen(key))
            number = value;
        break;
    }
    fclose(file);
    return number;
}

static FILE *open_own(const char *root, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/self/%s", root, name);
    return fopen(path, "re");
}

// Whether a list with commas has this word. The version 2 hierarchy is the one with no words.
static bool lists(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *at = list; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL)
        if (strncmp(at, word, length) == 0 && (at[length] == ',' || at[length] == '\0'))
            return true;
    return false;
}

// This process's group under a version 1 controller, or under "" for version 2.
static bool find_group(const char *root, const char *controller, char group[PATH_MAX]) {
    FILE *file = open_own(root, "cgroup");
    bool found = false;
    for (char line[PATH_MAX]; file && !found && fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        found = rest && lists(controllers, controller);
        if (found)
            snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    if (file)
        fclose(file);
    return found;
}

// The folder of that group. Gives the length of the part that is the mount point, or 0.
static size_t find_folder(const char *root, const char *controller, char folder[2 * PATH_MAX]) {
    char group[PATH_MAX];
    FILE *file = find_group(root, controller, group) ? open_own(root, "mountinfo") : NULL;
    size_t top = 0;
    for (char line[PATH_MAX]; file && top == 0 && fgets(line, sizeof line, file);) {
        char base[1024], point[1024], type[16], options[256];
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(line, "%*s %*s %*s %1023s %1023s", base, point) != 2 ||
            sscanf(tail, " - %15s %*s %255s", type, options) != 2 ||
            strcmp(type, controller[0] ? "cgroup" : "cgroup2") != 0 ||
            (controller[0] && !lists(options, controller)))
            continue;
        // A container's mount starts at its own group.
        size_t hidden = strcmp(base, "/") == 0 ? 0 : strlen(base);
        const char *below = strncmp(group, base, hidden) == 0 ? group + hidden : "";
        snprintf(folder, 2 * (size_t)PATH_MAX, "%s%s%s", root, point, below);
        top = strlen(root) + strlen(point);
    }
    if (file)
        fclose(file);
    return top;
}

typedef int64_t (*group_measure)(const char *folder);

static int64_t least_of_ancestors(const char *root, const char *controller, group_measure measure) {
    char folder[2 * PATH_MAX];
    size_t top = find_folder(root, controller, folder);
    int64_t least = INT64_MAX;
    while (top > 0) {
        least = cd_min(least, measure(folder));
        char *slash = strrchr(folder + top, '/');
        if (!slash)
            break;
        *slash = '\0';
    }
    return least;
}

static int64_t room_under(int64_t limit, int64_t used, int64_t cached) {
    return limit == INT64_MAX ? INT64_MAX : cd_max(limit - cd_max(used - cached, 0), 0);
}

static int64_t version_1_room(const char *folder) {
    return room_under(read_number(folder, "memory.limit_in_bytes", "", INT64_MAX),
                      read_number(folder, "memory.usage_in_bytes", "", 0),
                      read_number(folder, "memory.stat", "total_active_file ", 0) +
                          read_number(folder, "memory.stat", "total_inactive_file ", 0));
}

static int64_t version_2_room(const char *folder) {
    return room_under(cd_min(read_number(folder, "memory.max", "", INT64_MAX),
                             read_number(folder, "memory.high", "", INT64_MAX)),
                      read_number(folder, "memory.current", "", 0),
                      read_number(folder, "memory.stat", "active_file ", 0) +
                          read_number(folder, "memory.stat", "inactive_file ", 0));
}

int64_t cd_host_setting(const char *name) {
    const char *text = getenv(name);
    return text ? cd_min(cd_max(strtoll(text, NULL, 10), 0), INT32_MAX) : 0;
}

// Slurm gives these in MiB, and does not always enforce them with a cgroup.
static int64_t allocated_bytes(void) {
    int64_t whole = cd_host_setting("SLURM_MEM_PER_NODE");
    if (whole == 0)
        whole = cd_host_setting("SLURM_MEM_PER_CPU") * cd_host_setting("SLURM_CPUS_ON_NODE");
    return whole > 0 ? cd_min(whole, INT32_MAX) * CD_MIB : INT64_MAX;
}

int64_t cd_host_free_bytes(const char *root, int64_t taken_bytes) {
    int64_t room = read_number(root, "proc/meminfo", "MemAvailable:", INT64_MAX >> 12) * CD_KIB;
    room = cd_min(room, least_of_ancestors(root, "memory", version_1_room));
    room = cd_min(room, least_of_ancestors(root, "", version_2_room));
    return cd_min(room + taken_bytes, allocated_bytes());
}

static int64_t processors_of(int64_t quota, int64_t period) {
    return quota > 0 && period > 0 ? cd_ceil_divide(quota, period) : INT32_MAX;
}

static int64_t version_1_quota(const char *folder) {
    return processors_of(read_number(folder, "cpu.cfs_quota_us", "", -1),
                         read_number(folder, "cpu.cfs_period_us", "", -1));
}

// cpu.max is "QUOTA PERIOD" or "max PERIOD".
static int64_t version_2_quota(const char *folder) {
    int64_t quota = read_number(folder, "cpu.max", "", -1);
    char first[24];
    snprintf(first, sizeof first, "%lld ", (long long)quota);
    return processors_of(quota, read_number(folder, "cpu.max", first, -1));
}

int64_t cd_host_processor_quota(const char *root) {
    return cd_min(INT32_MAX, cd_min(least_of_ancestors(root, "cpu", version_1_quota),
                                    least_of_ancestors(root, "", version_2_quota)));
}

// Shared libraries' pages are caches, which are already counted as free.
int64_t cd_host_resident_bytes(void) {
    return read_number("", "proc/self/status", "RssAnon:", 0) * CD_KIB;
}

int64_t cd_host_peak_bytes(void) {
    return read_number("", "proc/self/status", "VmHWM:", 0) * CD_KIB;
}

bool cd_host_is_memory(const char *folder) {
    struct statfs facts;
    return statfs(folder, &facts) == 0 &&
           (facts.f_type == TMPFS_MAGIC || facts.f_type == RAMFS_MAGIC);
}
