// A temporary working folder for a test, and text files in it. Any failure fails the test.
#pragma once

#include <stdbool.h>

#include "base/pool.h"
#include "tests/testing.h"

// A cmocka set-up and tear-down, for one test or a group: between them the working folder is a new,
// empty one. With CONVDIST_TEST_KEEP set it is not removed.
int test_folder_enter(void **state);
int test_folder_leave(void **state);

#define test_in_folder(test)                                                                       \
    cmocka_unit_test_setup_teardown(test, test_folder_enter, test_folder_leave)

// Holds all that the support functions return, until the folder is left.
cd_pool *test_pool(void);

#define test_format(...) cd_pool_printf(test_pool(), __VA_ARGS__)

// Makes the folders on the way.
void test_write_bytes(const char *path, const void *data, size_t bytes);
#define test_write_text(path, ...) test_write_string(path, test_format(__VA_ARGS__))
void test_write_string(const char *path, const char *text);

// Ends with a zero byte, which `bytes`, if it is not NULL, does not count.
char *test_read_file(const char *path, size_t *bytes);

bool test_exists(const char *path);
void test_remove(const char *path); // a file, or a folder with all in it

int test_occurrences(const char *text, const char *part);

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        const char *searched = (text), *sought = (part);                                           \
        if (test_occurrences(searched, sought) == 0)                                               \
            fail_msg("\"%s\" is not in:\n%s", sought, searched);                                   \
    } while (0)
