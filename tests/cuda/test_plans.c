// The real cuDNN plans every convolution of the examples and of the kernel table, for a described
// card, within the workspace that the planner grants: test_cuda_plans h100|turing.
#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "engine/execute/session.h"
#include "kernels/cuda/conv.h"
#include "kernels/cuda/module.h"
#include "kernels/devices.h"
#include "launch/job_file.h"
#include "tests/cuda/stand_in/stand_in.h"
#include "tests/kernels/cases.h"
#include "tests/testing.h"

// The inputs are those of examples/README.md: depth, height, width and channels.
static const struct {
    const char *name;
    cd_purpose purpose;
    int64_t input[CD_AXES - 1];
} examples[] = {
    {"fashion", CD_PURPOSE_TRAIN, {1, 28, 28, 1}},
    {"restoration", CD_PURPOSE_TRAIN, {1, 41, 41, 1}},
    {"restoration", CD_PURPOSE_PREDICT, {1, 8192, 8192, 1}},
    {"wide_kernels", CD_PURPOSE_TRAIN, {1, 41, 41, 1}},
    {"wide_kernels", CD_PURPOSE_PREDICT, {1, 512, 512, 1}},
    {"captcha", CD_PURPOSE_TRAIN, {1, 100, 120, 1}},
    {"searched", CD_PURPOSE_TRAIN, {1, 32, 32, 3}},
    {"large_buffers", CD_PURPOSE_TRAIN, {1, 224, 224, 3}},
    {"resnet50", CD_PURPOSE_TRAIN, {1, 224, 224, 3}},
    {"unet3d", CD_PURPOSE_TRAIN, {128, 128, 128, 1}},
};

static cd_card *card;
static cd_device real;
static int by_cudnn, on_tensor_cores, by_cublas;

// Tensor cores take channels in eights, and before Ampere only fp16. For a convolution that takes
// no longer than its launch, cuDNN itself prefers other engines.
static bool suits_tensor_cores(const cd_conv_task *task) {
    const cd_conv_shape *shape = &task->shape;
    return card->capability >= CD_AMPERE && shape->precision != CD_PRECISION_FP32 &&
           task->alignment_bytes == 16 && shape->groups == 1 && shape->channels % 8 == 0 &&
           shape->filters % 8 == 0 && cd_conv_flops(shape) >= 1e7;
}

static cd_status fault(const cd_conv_task *task, const char *what) {
    const cd_conv_shape *shape = &task->shape;
    return CD_FAIL(CD_FAILED,
                   "%s: pass %" PRId64 " in precision %" PRId64 ", %" PRId64 " samples of %" PRId64
                   "x%" PRId64 "x%" PRId64 ", %" PRId64 " to %" PRId64 " channels, %" PRId64
                   " wide window, aligned to %" PRId64,
                   what, shape->pass, shape->precision, shape->samples, shape->x[0], shape->x[1],
                   shape->x[2], shape->channels, shape->filters, shape->size[2],
                   task->alignment_bytes);
}

// cuBLASLt cannot be asked without a card, so cuDNN must be able to take over a matrix product.
static cd_status check_second_choice(cd_conv_task task) {
    task.shape.bias = task.shape.relu = 0;
    if (task.shape.precision == CD_PRECISION_BF16)
        task.shape.output_type = CD_BF16;
    cd_cudnn_plan plan = {0};
    CD_TRY(cd_cudnn_prepare(card, &task, &plan));
    bool planned = plan.plan != NULL;
    cd_cudnn_release(&plan);
    return planned ? CD_OK : fault(&task, "no plan for a matrix product");
}

// A call with no workspace has nothing to multiply, or is one that the planner would not make.
static cd_status check_route(cd_device *device, const cd_call *call) {
    (void)device;
    if (call->kernel->kind != CD_KERNEL_CONV || call->workspace_bytes == 0 ||
        (call->kernel->conv.precision == CD_PRECISION_BF16 && card->capability < CD_AMPERE))
        return CD_OK;
    cd_conv_task task = cd_conv_task_of(call);
    cd_conv_route *route = NULL;
    int64_t known = card->convolutions.count;
    CD_TRY(cd_card_route(card, &task, &route));
    if (card->convolutions.count == known)
        return CD_OK;
    by_cublas += route->matmul.product != NULL;
    by_cudnn += route->cudnn.plan != NULL;
    on_tensor_cores += route->cudnn.tensor_cores;
    if (route->matmul.product)
        return check_second_choice(task);
    if (!route->cudnn.plan)
        return fault(&task, "no plan");
    if (route->stage_bytes + route->cudnn.workspace_bytes > call->workspace_bytes)
        return fault(&task, "more workspace than was granted");
    if (suits_tensor_cores(&task) && !route->cudnn.tensor_cores)
        return fault(&task, "no tensor cores");
    if (task.shape.precision == CD_PRECISION_FP32 && route->cudnn.tensor_cores)
        return fault(&task, "tensor cores in strict fp32");
    return CD_OK;
}

// ---- The examples. Sessions are only bound, so their arenas need only addresses.

static cd_status reserve(cd_device *device, cd_memory memory, int64_t bytes, void **data) {
    (void)device, (void)memory;
    *data = mmap(NULL, (size_t)bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return *data == MAP_FAILED ? CD_FAIL(CD_FAILED, "no addresses are left") : CD_OK;
}

static void unreserve(cd_device *device, cd_memory memory, void *data, int64_t bytes) {
    (void)device, (void)memory;
    munmap(data, (size_t)bytes);
}

static cd_status bind_as(const cd_plan *plan, int rank) {
    cd_world world = {.rank = rank, .ranks = plan->machine.ranks};
    cd_device device = {.allocate = reserve, .release = unreserve, .bind = check_route};
    cd_session *session = NULL;
    CD_TRY(cd_session_open(
        &(cd_session_options){
            .world = &world, .device = &device, .transport = &(cd_transport){0}, .plan = plan},
        &session));
    cd_session_close(session);
    return CD_OK;
}

static cd_status check_example(cd_pool *pool, int row, cd_precision precision, int ranks) {
    cd_job job;
    CD_TRY(cd_job_load(
        pool, cd_pool_printf(pool, CD_SOURCE_DIR "/examples/%s/train.yaml", examples[row].name),
        NULL, &job));
    cd_step_options options = {.purpose = examples[row].purpose,
                               .precision = precision,
                               .input = {1},
                               .optimizer = job.train.optimizer};
    memcpy(&options.input[CD_D], examples[row].input, sizeof examples[row].input);
    cd_step step;
    CD_TRY(cd_step_build(pool, &job.network, &options, &step));
    cd_request request = {
        .work = {{step.graph, options.purpose == CD_PURPOSE_TRAIN ? job.train.batch : 1}},
        .work_count = 1,
        .machine = {.ranks = ranks, .ranks_per_node = ranks, .threads = 1, .precision = precision},
        .limits = {.host_bytes = CD_UNLIMITED,
                   .device_bytes = stand_in_described()->memory_bytes / 20 * 19,
                   .buffer_bytes = job.buffer_bytes ? job.buffer_bytes : CD_UNLIMITED}};
    cd_cuda_describe(&request.machine);
    cd_recipe recipe = cd_recipe_create(pool, &request);
    CD_TRY(cd_plan_search(&request, &recipe));
    const cd_plan *plan = cd_plan_build(pool, &request, &recipe);
    if (!plan->fits)
        return cd_plan_refuse(&request, plan);
    for (int rank = 0; rank < ranks; rank++)
        CD_TRY(bind_as(plan, rank));
    return CD_OK;
}

static void check_examples(cd_precision precision, int ranks) {
    int before = by_cudnn;
    for (int row = 0; row < CD_COUNT(examples); row++) {
        cd_pool pool = {0};
        if (check_example(&pool, row, precision, ranks) != CD_OK)
            fail_msg("%s: %s", examples[row].name, cd_error_message());
        cd_pool_free(&pool);
    }
    assert_true(by_cudnn - before >= 100);
}

static void no_example_is_left_out(void **state) {
    (void)state;
    glob_t found;
    assert_int_equal(glob(CD_SOURCE_DIR "/examples/*/train.yaml", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *name = found.gl_pathv[i] + strlen(CD_SOURCE_DIR "/examples/");
        bool listed = false;
        for (int row = 0; row < CD_COUNT(examples); row++)
            listed |= strncmp(name, examples[row].name, strcspn(name, "/")) == 0;
        if (!listed)
            fail_msg("%s needs a row in this file's table", found.gl_pathv[i]);
    }
    globfree(&found);
}

static void the_examples_on_one_card(void **state) {
    (void)state;
    check_examples(CD_PRECISION_FP32, 1);
    check_examples(CD_PRECISION_TF32, 1);
    if (card->capability >= CD_AMPERE)
        check_examples(CD_PRECISION_BF16, 1);
}

static void the_examples_on_four_cards(void **state) {
    (void)state;
    check_examples(card->table.tf32 ? CD_PRECISION_TF32 : CD_PRECISION_FP32, 4);
}

// ---- The kernel table, whose results are checked too.

static cd_status check_and_run(cd_device *device, cd_queue queue, const cd_call *call) {
    CD_TRY(check_route(device, call));
    return real.run(device, queue, call);
}

static void the_kernel_table(void **state) {
    (void)state;
    test_back_end back_end = {
        .device = &card->table, .machine = {.ranks = 1, .ranks_per_node = 1}, .draws = 80};
    cd_cuda_describe(&back_end.machine);
    card->table.bind = check_route;
    card->table.run = check_and_run;
    int before = by_cudnn;
    test_conv_table(&(void *){&back_end});
    test_conv_drawn(&(void *){&back_end});
    assert_true(by_cudnn - before >= 100);
}

int main(int count, char **arguments) {
    setenv("STAND_IN_CARD", count > 1 ? arguments[1] : "h100", 1);
    cd_device *device = NULL;
    // The world is one rank's, so the ranks that a session is told of agree without MPI.
    if (cd_world_start(&(cd_world){0}) != CD_OK ||
        cd_cuda_module.open(&(cd_device_options){0}, &device) != CD_OK) {
        print_error("%s\n", cd_error_message());
        return CD_FAILED;
    }
    card = (cd_card *)device;
    real = *device;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_example_is_left_out),
        cmocka_unit_test(the_examples_on_one_card),
        cmocka_unit_test(the_examples_on_four_cards),
        cmocka_unit_test(the_kernel_table),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    print_message("%s: %d plans from cuDNN, %d of them on tensor cores; %d matrix products\n",
                  card->name, by_cudnn, on_tensor_cores, by_cublas);
    device->close(device);
    return failed != 0;
}
