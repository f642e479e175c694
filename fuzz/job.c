// A job file, and the steps of its network.
#include <glob.h>

#include "fuzz/harness.h"
#include "launch/job_file.h"

typedef int glob_function(const char *pattern, int flags, int (*on_error)(const char *, int),
                          glob_t *found);
glob_function real_glob __asm__("__real_glob");
glob_function confined_glob __asm__("__wrap_glob");

// A pattern must not send the fuzzer through the machine's other folders.
int confined_glob(const char *pattern, int flags, int (*on_error)(const char *, int),
                  glob_t *found) {
    return strchr(pattern, '/') ? GLOB_NOMATCH : real_glob(pattern, flags, on_error, found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    cd_pool pool = {0};
    cd_job job;
    if (cd_job_parse(&pool, "job.yaml", (const char *)data, bytes, NULL, &job) == CD_OK &&
        !job.onnx &&
        cd_network_mark(&job.network, job.freeze, job.freeze_count, job.reinit, job.reinit_count) ==
            CD_OK) {
        int dims = job.network.dims;
        const int64_t input[CD_AXES] = {1, dims > 2 ? 32 : 1, dims > 1 ? 32 : 1, 32, 4};
        fuzz_network(&job.network, &job.train.optimizer, input);
    }
    cd_pool_free(&pool);
    return 0;
}
