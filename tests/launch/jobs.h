// Jobs from text, for tests that run in a test folder.
#pragma once

#include <string.h>

#include "launch/job_file.h"
#include "tests/support/folder.h"

// `overrides` is NULL, or ends with NULL.
static inline cd_status try_job(const char *text, const char *const *overrides, cd_job *job) {
    cd_overrides given = {.items = overrides};
    while (overrides && overrides[given.count])
        given.count++;
    return cd_job_parse(test_pool(), "in/job.yaml", text, strlen(text), &given, job);
}

static inline cd_job job_of(const char *text, const char *const *overrides) {
    cd_job job;
    assert_ok(try_job(text, overrides, &job));
    return job;
}

#define SET(...) ((const char *const[]){__VA_ARGS__, NULL})

static inline void assert_refused(const char *text, const char *const *overrides,
                                  const char *message) {
    cd_job job;
    if (try_job(text, overrides, &job) != CD_BAD_INPUT)
        fail_msg("not refused with \"%s\":\n%.2000s", message, text);
    assert_contains(cd_error_message(), message);
}
