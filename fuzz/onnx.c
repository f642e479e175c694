// An ONNX model, and the steps that would run it and train it.
#include "model/onnx/onnx.h"

#include "fuzz/harness.h"
#include "launch/job_file.h"

static void import(cd_pool *pool, const cd_onnx *model) {
    static const char text[] = "{model: {onnx: input}, loss: mse}";
    cd_job job;
    if (cd_job_parse(pool, "job.yaml", text, strlen(text), NULL, &job) != CD_OK ||
        cd_onnx_import(pool, model, NULL, &job.network) != CD_OK)
        return;
    const cd_onnx_facts *facts = cd_onnx_describe(model);
    int64_t input[CD_AXES] = {1, 1, 1, 1, facts->channels ? facts->channels : 3};
    for (int axis = CD_SPATIAL - facts->dims; axis < CD_SPATIAL; axis++)
        input[CD_D + axis] = facts->size[axis] ? facts->size[axis] : 16;
    fuzz_network(&job.network, &job.train.optimizer, input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    cd_onnx *model = NULL;
    if (cd_onnx_open(fuzz_file(data, bytes), &model) != CD_OK)
        return 0;
    cd_pool pool = {0};
    import(&pool, model);
    cd_pool_free(&pool);
    cd_onnx_close(model);
    return 0;
}
