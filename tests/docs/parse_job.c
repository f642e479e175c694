// parse_job JOB.yaml [dotted.key=value...]: reads a job, and says what is wrong with it.
#include <stdio.h>

#include "launch/job_file.h"

int main(int count, char **words) {
    CD_REQUIRE(count >= 2);
    cd_pool pool = {0};
    cd_job job;
    cd_overrides overrides = {.count = count - 2, .items = (const char *const *)words + 2};
    cd_status status = cd_job_load(&pool, words[1], &overrides, &job);
    if (status != CD_OK)
        fprintf(stderr, "%s\n", cd_error_message());
    cd_pool_free(&pool);
    return (int)status;
}
