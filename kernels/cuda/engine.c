// Chooses one of cuDNN's engines for a convolution, and runs it.
#include "kernels/cuda/descriptor.h"

typedef cudnnBackendDescriptor_t descriptor;

enum { CANDIDATES = 64 };

static cd_status check(cudnnStatus_t result) {
    if (result == CUDNN_STATUS_SUCCESS)
        return CD_OK;
    char detail[512] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    return CD_FAIL(CD_FAILED, "cuDNN failed: %s %s", cudnnGetErrorString(result), detail);
}

// One bit for each note. Both kinds of note are enumerations of the size of an int.
static uint64_t notes_of(descriptor engine, cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type, int most) {
    int note[64] = {0};
    int64_t count = 0;
    if (cudnnBackendGetAttribute(engine, name, type, most, &count, note) != CUDNN_STATUS_SUCCESS)
        return UINT64_MAX;
    uint64_t bits = 0;
    for (int i = 0; i < count && i < most; i++)
        bits |= UINT64_C(1) << note[i];
    return bits;
}

// Engines that cuDNN compiles at run time take seconds for each shape, and cannot be checked
// without a card, so they are left out.
static bool is_acceptable(descriptor configuration, int64_t precision, bool *tensor_cores) {
    descriptor engine = NULL;
    if (cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine) !=
        CUDNN_STATUS_SUCCESS)
        return false;
    int64_t count = 0;
    uint64_t numerics = UINT64_MAX, behaviour = UINT64_MAX;
    if (cudnnBackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                                 &engine) == CUDNN_STATUS_SUCCESS) {
        numerics = notes_of(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                            CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
        behaviour = notes_of(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                             CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
    }
    cudnnBackendDestroyDescriptor(engine);
    uint64_t barred = 1U << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS |
                      1U << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION |
                      1U << CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13;
    if (precision == CD_PRECISION_FP32)
        barred |= 1U << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    *tensor_cores = numerics & 1U << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    return !(numerics & barred) && !(behaviour & 1U << CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
}

// Sets the plan if the configuration is acceptable, builds, and fits the workspace, but first
// counts off the task's refusals.
static void try_configuration(cd_card *card, cd_conv_task *task, descriptor configuration,
                              cd_cudnn_plan *plan) {
    bool tensor_cores = false;
    if (!is_acceptable(configuration, task->shape.precision, &tensor_cores))
        return;
    descriptor built =
        CD_DESCRIPTOR(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                      {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &card->cudnn},
                      {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                       &configuration});
    if (!built)
        return;
    int64_t count = 0, bytes = 0;
    if (cudnnBackendGetAttribute(built, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                                 1, &count, &bytes) != CUDNN_STATUS_SUCCESS ||
        bytes > task->workspace_bytes || task->refusals-- > 0) {
        cudnnBackendDestroyDescriptor(built);
        return;
    }
    plan->plan = cd_descriptor_keep(plan, built);
    plan->tensor_cores = tensor_cores;
    plan->workspace_bytes = bytes;
}

// Takes the first that will do, in the order of one of cuDNN's heuristics.
static void try_heuristic(cd_card *card, cd_conv_task *task, descriptor graph,
                          cudnnBackendHeurMode_t mode, cd_cudnn_plan *plan) {
    descriptor ranking = CD_DESCRIPTOR(
        CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
        {CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph},
        {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode});
    if (!ranking)
        return;
    descriptor configuration[CANDIDATES] = {0};
    int64_t made = 0, found = 0;
    while (made < CANDIDATES &&
           cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &configuration[made]) ==
               CUDNN_STATUS_SUCCESS)
        made++;
    if (cudnnBackendGetAttribute(ranking, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, made, &found,
                                 configuration) != CUDNN_STATUS_SUCCESS)
        found = 0;
    for (int i = 0; i < made; i++) {
        bool open = !plan->plan && i < found;
        if (open)
            try_configuration(card, task, configuration[i], plan);
        if (open && plan->plan)
            cd_descriptor_keep(plan, configuration[i]);
        else
            cudnnBackendDestroyDescriptor(configuration[i]);
    }
    cudnnBackendDestroyDescriptor(ranking);
}

static void find_plan(cd_card *card, cd_conv_task task, cd_cudnn_plan *plan) {
    descriptor graph = cd_descriptor_graph(card->cudnn, &task, plan);
    if (graph)
        try_heuristic(card, &task, graph, CUDNN_HEUR_MODE_A, plan);
    // The fallback engines are slow: a map after a fast plain convolution beats their fused form.
    if (graph && !plan->plan && !task.shape.bias)
        try_heuristic(card, &task, graph, CUDNN_HEUR_MODE_FALLBACK, plan);
    if (!plan->plan)
        cd_cudnn_release(plan);
}

// A cuDNN that cannot load its own parts refuses every convolution, just as a whole one refuses an
// odd one. That must end the run, and not leave all the work to our slow direct kernel.
static cd_status start(cd_card *card) {
    static const cd_conv_task ordinary = {.shape = {.samples = 1,
                                                    .groups = 1,
                                                    .channels = 8,
                                                    .filters = 8,
                                                    .x = {1, 8, 8},
                                                    .y = {1, 6, 6},
                                                    .size = {1, 3, 3},
                                                    .stride = {1, 1, 1},
                                                    .dilation = {1, 1, 1}},
                                          .alignment_bytes = 16,
                                          .workspace_bytes = CD_GIB};
    CD_TRY(check(cudnnCreate(&card->cudnn)));
    cd_cudnn_plan plan = {0};
    find_plan(card, ordinary, &plan);
    bool works = plan.plan != NULL;
    cd_cudnn_release(&plan);
    if (works)
        return CD_OK;
    char detail[512] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    return CD_FAIL(CD_FAILED,
                   "cuDNN has no engine for a plain convolution on the %s: are all of its "
                   "libraries installed, and of one release? %s",
                   card->name, detail);
}

cd_status cd_cudnn_check_capability(const cd_card *card) {
    enum { TURING = 75, FIRST_WITHOUT_OLDER = 91100 };
    size_t version = cudnnGetVersion();
    if (card->capability >= TURING || version < FIRST_WITHOUT_OLDER)
        return CD_OK;
    return CD_FAIL(CD_BAD_INPUT,
                   "the %s has compute capability %d.%d, which cuDNN %zu.%zu does not cover: "
                   "build with cuDNN 9.10",
                   card->name, card->capability / 10, card->capability % 10, version / 10000,
                   version / 100 % 100);
}

cd_status cd_cudnn_prepare(cd_card *card, const cd_conv_task *task, cd_cudnn_plan *plan) {
    if (!card->cudnn)
        CD_TRY(start(card));
    find_plan(card, *task, plan);
    return CD_OK;
}

cd_status cd_cudnn_run(cd_card *card, cudaStream_t stream, const cd_conv_task *task,
                       const cd_cudnn_plan *plan, const cd_conv_memory *memory) {
    static const int64_t numbers[] = {CD_CONV_X + 1, CD_CONV_W + 1, CD_CONV_Y + 1,
                                      CD_CONV_BIAS + 1};
    int64_t count = task->shape.bias ? CD_CONV_BIAS + 1 : CD_CONV_BIAS;
    CD_TRY(check(cudnnSetStream(card->cudnn, stream)));
    descriptor pack = CD_DESCRIPTOR(
        CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
        {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, numbers},
        {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, memory->operand},
        {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &memory->workspace});
    if (!pack)
        return check(CUDNN_STATUS_BAD_PARAM);
    cd_status status = check(cudnnBackendExecute(card->cudnn, plan->plan, pack));
    cudnnBackendDestroyDescriptor(pack);
    return status;
}

void cd_cudnn_release(cd_cudnn_plan *plan) {
    while (plan->count > 0)
        cudnnBackendDestroyDescriptor(plan->descriptor[--plan->count]);
    *plan = (cd_cudnn_plan){0};
}
