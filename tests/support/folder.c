#include "tests/support/folder.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static cd_pool pool;
static const char *folder, *previous;

cd_pool *test_pool(void) {
    return &pool;
}

int test_folder_enter(void **state) {
    (void)state;
    const char *parent = getenv("TMPDIR");
    char *current = getcwd(NULL, 0);
    previous = test_format("%s", current ? current : "/");
    free(current);
    folder = mkdtemp(test_format("%s/convdist-test-XXXXXX", parent ? parent : "/tmp"));
    return folder ? chdir(folder) : -1;
}

int test_folder_leave(void **state) {
    (void)state;
    int result = chdir(previous);
    if (getenv("CONVDIST_TEST_KEEP"))
        print_message("kept %s\n", folder);
    else
        test_remove(folder);
    cd_pool_free(&pool);
    return result;
}

void test_write_bytes(const char *path, const void *data, size_t bytes) {
    char *parent = test_format("%s", path);
    for (char *slash = strchr(parent + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        assert_true(mkdir(parent, 0777) == 0 || errno == EEXIST);
        *slash = '/';
    }
    FILE *file = fopen(path, "wb");
    if (!file)
        fail_msg("cannot write %s: %s", path, strerror(errno));
    else if (fwrite(data, 1, bytes, file) != bytes || fclose(file) != 0)
        fail_msg("cannot finish %s: %s", path, strerror(errno));
}

void test_write_string(const char *path, const char *text) {
    test_write_bytes(path, text, strlen(text));
}

char *test_read_file(const char *path, size_t *bytes) {
    struct stat facts = {0};
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &facts) != 0) {
        fail_msg("cannot read %s: %s", path, strerror(errno));
        __builtin_unreachable();
    }
    // The size is only a guess: under /proc it is 0.
    size_t room = (size_t)facts.st_size + 1;
    char *text = CD_NEW(&pool, char, room);
    size_t count = fread(text, 1, room, file);
    for (; count == room; room *= 2) {
        text = memcpy(CD_NEW(&pool, char, 2 * room), text, count);
        if (!feof(file) && !ferror(file))
            count += fread(text + count, 1, room, file);
    }
    fclose(file);
    if (bytes)
        *bytes = count;
    return text;
}

bool test_exists(const char *path) {
    return access(path, F_OK) == 0;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

void test_remove(const char *path) {
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0 && errno != ENOENT)
        fail_msg("cannot remove %s: %s", path, strerror(errno));
}

int test_occurrences(const char *text, const char *part) {
    int count = 0;
    for (const char *at = strstr(text, part); at && *at; at = strstr(at + 1, part))
        count++;
    return count;
}
