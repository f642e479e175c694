// draws FIRST COUNT [cpu|strict|cuda [bf16]]: for each seed, a random job under random splits, a
// random machine and a random limit, on the ranks of this launch, against one rank's unsplit result
// on the reference kernels. Prints, as JSON, how many draws met each mechanism.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "partition/program.h"
#include "tests/execute/trial.h"
#include "tests/support/devices.h"

// In bf16 a split changes where values are rounded, so only gross errors can be told.
static const double fp32_tolerance = 1e-4, bf16_tolerance = 0.1, movement_tolerance = 0.25;

enum { GROUPS, TILES, FUSED_TILES, FILES, HOST_HOMES, PARKING, EXCHANGES, MECHANISMS };
static const char *const mechanism_names[MECHANISMS] = {
    "groups", "tiles", "fused_tiles", "files", "host_homes", "parking", "exchanges"};

typedef struct {
    const test_device_kind *back_end;
    cd_precision precision;
    test_place place, alone;
    int met[MECHANISMS];
    double worst_error;
} test_bench;

// ---- The device's allocations are counted, and poisoned where the host can touch them.

static cd_device real_device;
static int64_t held_bytes[2], most_held_bytes[2], largest_allocation_bytes;

static cd_status allocate(cd_device *device, cd_memory memory, int64_t bytes, void **data) {
    CD_TRY(real_device.allocate(device, memory, bytes, data));
    if (device->host_memory || memory == CD_MEMORY_HOST)
        memset(*data, 0xff, (size_t)bytes);
    held_bytes[memory] += bytes;
    most_held_bytes[memory] = cd_max(most_held_bytes[memory], held_bytes[memory]);
    largest_allocation_bytes = cd_max(largest_allocation_bytes, bytes);
    return CD_OK;
}

static void release(cd_device *device, cd_memory memory, void *data, int64_t bytes) {
    real_device.release(device, memory, data, bytes);
    held_bytes[memory] -= bytes;
}

// ---- Plans.

static cd_status plan(cd_pool *pool, const cd_request *request, const cd_plan **planned) {
    cd_recipe recipe = cd_recipe_create(pool, request);
    CD_TRY(cd_plan_search(request, &recipe));
    *planned = cd_plan_build(pool, request, &recipe);
    return CD_OK;
}

static cd_request ample_request(const test_device_kind *back_end, int ranks) {
    cd_request request = {.machine = {.ranks = ranks, .ranks_per_node = ranks, .threads = 1},
                          .limits = {CD_UNLIMITED, CD_UNLIMITED, CD_UNLIMITED, .scratch = true}};
    back_end->describe(&request.machine);
    return request;
}

// On this machine even tiny tensors are worth splitting, tiling and spilling.
static cd_request draw_request(cd_pool *pool, test_dice *dice, const test_bench *bench,
                               int layers) {
    int ranks = bench->place.world->ranks;
    cd_request request = ample_request(bench->back_end, ranks);
    cd_machine *machine = &request.machine;
    machine->process_bytes = machine->context_bytes = machine->kernel_bytes =
        machine->library_bytes = 0;
    machine->launch_seconds *= test_roll_ratio(dice, 1e-4, 1);
    machine->cache_bytes = (int64_t)test_roll_ratio(dice, 1e3, 1e5);
    machine->memory_bytes_per_second *= test_roll_ratio(dice, 1e-4, 1);
    machine->file_bytes_per_second *= test_roll_ratio(dice, 1e-4, 1e2);
    machine->file_call_seconds *= test_roll_ratio(dice, 1e-4, 1);
    request.grain_bytes = 256 << test_roll(dice, 1, 4);
    request.limits.scratch = test_roll(dice, 0, 4) != 0;
    if (test_roll(dice, 0, 1))
        request.everywhere = test_split_draw(dice, ranks);
    cd_split *pins = CD_NEW(pool, cd_split, layers);
    for (int64_t layer = 0, odds = test_roll(dice, 0, 3); layer < layers; layer++)
        if (test_roll(dice, 1, 3) <= odds)
            pins[layer] = test_split_draw(dice, ranks);
    request.pins = pins;
    request.pin_count = layers;
    return request;
}

static cd_status expect_fit(cd_pool *pool, const cd_request *request, const cd_plan **planned) {
    CD_TRY(plan(pool, request, planned));
    const cd_limits *limits = &request->limits;
    if (!(*planned)->fits || (*planned)->peak_device_bytes > limits->device_bytes ||
        (*planned)->peak_host_bytes > limits->host_bytes ||
        (*planned)->largest_buffer_bytes > limits->buffer_bytes)
        return CD_FAIL(CD_FAILED, "no plan within %" PRId64 " bytes, which is above the minimum",
                       limits->device_bytes);
    return CD_OK;
}

// Under a limit between the smallest that will do and what the fastest plan takes.
static cd_status plan_within(cd_pool *pool, test_dice *dice, cd_request *request,
                             const cd_plan **planned) {
    const cd_plan *ample, *smallest;
    request->limits.device_bytes = request->limits.host_bytes = request->limits.buffer_bytes =
        CD_UNLIMITED;
    CD_TRY(plan(pool, request, &ample));
    request->limits.device_bytes = 1;
    CD_TRY(plan(pool, request, &smallest));
    if (smallest->fits || smallest->minimum_bytes > ample->peak_device_bytes)
        return CD_FAIL(CD_FAILED, "the minimum is above what the fastest plan takes");
    double share = test_roll(dice, 0, 4) ? test_roll_ratio(dice, 0.01, 1.5) : 0;
    request->limits.device_bytes =
        smallest->minimum_bytes +
        (int64_t)(share * (double)(ample->peak_device_bytes - smallest->minimum_bytes));
    CD_TRY(expect_fit(pool, request, planned));
    // The other limits are tried too, and kept where they can be met.
    cd_request tighter = *request;
    if (!request->machine.host_memory && test_roll(dice, 0, 1))
        tighter.limits.host_bytes = (*planned)->peak_host_bytes - 1;
    else if (test_roll(dice, 0, 2) == 0)
        tighter.limits.buffer_bytes = (*planned)->largest_buffer_bytes / 2;
    else
        return CD_OK;
    const cd_plan *tight;
    CD_TRY(plan(pool, &tighter, &tight));
    if (!tight->fits)
        return CD_OK;
    *request = tighter;
    return expect_fit(pool, request, planned);
}

static void count_mechanisms(test_bench *bench, const cd_program *program) {
    bool met[MECHANISMS] = {[GROUPS] = program->group < program->samples};
    for (int s = 0; s < program->segment_count; s++) {
        const cd_segment *segment = &program->segments[s];
        met[TILES] |= segment->rounds > 1;
        for (const cd_slot *slot = segment->slots; slot < segment->slots + segment->slot_count;
             slot++) {
            const cd_home *home = &program->homes[slot->tensor];
            met[FUSED_TILES] |= segment->rounds > 1 && slot->made && slot->readers;
            met[FILES] |= home->place == CD_PLACE_FILE;
            met[HOST_HOMES] |= home->place == CD_PLACE_HOST;
            met[PARKING] |= home->parking != CD_PLACE_DEVICE;
            met[EXCHANGES] |= !slot->local && slot->made == slot->stored;
        }
    }
    for (int i = 0; i < MECHANISMS; i++)
        bench->met[i] += met[i];
}

// ---- Results.

static double distance(const double *a, const double *b, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += pow(a[i] - b[i], 2);
    return sqrt(squares);
}

// Three steps move a weight by less than bf16's tolerance, which would hide a lost update.
static cd_status compare_movement(const test_findings *split, const test_findings *unsplit) {
    double all = 0;
    for (const test_series *s = unsplit->series; s < unsplit->series + unsplit->count; s++)
        if (s->start)
            all = hypot(all, distance(s->values, s->start, s->count));
    for (int s = 0; s < split->count; s++) {
        const test_series *wanted = &unsplit->series[s];
        if (!wanted->start)
            continue;
        double moved = distance(wanted->values, wanted->start, wanted->count);
        double apart = distance(split->series[s].values, wanted->values, wanted->count);
        // A gradient that should be 0, as of a bias before a norm, is all rounding.
        if (!(apart <= movement_tolerance * (moved + 0.1 * all + 1e-4)))
            return CD_FAIL(CD_FAILED, "%s moved by %.3g unsplit, and ends %.3g from there",
                           wanted->name, moved, apart);
    }
    return CD_OK;
}

// Against the largest value of the series, or 1.
static cd_status compare(test_bench *bench, const test_findings *split,
                         const test_findings *unsplit) {
    CD_REQUIRE(split->count == unsplit->count && split->count > 0);
    bool coarse = bench->precision == CD_PRECISION_BF16;
    double tolerance = coarse ? bf16_tolerance : fp32_tolerance;
    for (int s = 0; s < split->count; s++) {
        const test_series *got = &split->series[s], *wanted = &unsplit->series[s];
        if (coarse && wanted->counted) // rounding makes scores tie, and changes the class chosen
            continue;
        double scale = 1;
        for (int64_t i = 0; i < wanted->count; i++)
            scale = fmax(scale, fabs(wanted->values[i]));
        for (int64_t i = 0; i < wanted->count; i++) {
            double error = fabs(got->values[i] - wanted->values[i]) / scale;
            if (!(error <= tolerance))
                return CD_FAIL(CD_FAILED, "%s[%" PRId64 "] is %.7g, and %.7g unsplit", wanted->name,
                               i, got->values[i], wanted->values[i]);
            bench->worst_error = fmax(bench->worst_error, error);
        }
    }
    return coarse ? compare_movement(split, unsplit) : CD_OK;
}

static void set_works(cd_request *training, cd_request *predicting, const test_steps *steps) {
    training->work[0] = (cd_work){steps->train.graph, steps->batch};
    training->work[1] = (cd_work){steps->eval.graph, steps->set_samples};
    training->work_count = 2;
    predicting->work[0] = (cd_work){steps->predict.graph, steps->set_samples};
    predicting->work_count = 1;
}

static cd_status check_unsplit(cd_pool *pool, test_bench *bench, const test_steps *steps,
                               const test_findings *split) {
    cd_request training = ample_request(test_device_kind_named("cpu"), 1), predicting = training;
    set_works(&training, &predicting, steps);
    const cd_plan *plans[2];
    CD_TRY(plan(pool, &training, &plans[0]));
    CD_TRY(plan(pool, &predicting, &plans[1]));
    test_findings unsplit;
    CD_TRY(test_trial_run(pool, &bench->alone, steps, plans[0], plans[1], &unsplit));
    return compare(bench, split, &unsplit);
}

static cd_status check_memory(const cd_plan *const plans[2], const cd_request requests[2]) {
    int64_t device_bytes = most_held_bytes[CD_MEMORY_DEVICE],
            host_bytes = most_held_bytes[CD_MEMORY_HOST];
    if (device_bytes > cd_max(plans[0]->peak_device_bytes, plans[1]->peak_device_bytes) ||
        host_bytes > cd_max(plans[0]->peak_host_bytes, plans[1]->peak_host_bytes) ||
        largest_allocation_bytes >
            cd_max(requests[0].limits.buffer_bytes, requests[1].limits.buffer_bytes))
        return CD_FAIL(CD_FAILED, "more memory was taken than planned");
    return CD_OK;
}

static cd_status check_draw(cd_pool *pool, test_bench *bench, test_dice *dice,
                            const test_job *job) {
    const cd_world *world = bench->place.world;
    test_steps steps = {.seed = dice->key};
    // Statistics of very few values would magnify rounding.
    int64_t fewest = strstr(job->text, "batch_norm") ? 4 : 1;
    steps.batch = test_roll(dice, fewest, 7);
    steps.last_batch = test_roll(dice, 0, 1) ? steps.batch : test_roll(dice, fewest, steps.batch);
    steps.set_samples = test_roll(dice, 1, 6);
    CD_TRY(test_steps_build(pool, job, bench->precision, &steps));
    cd_request requests[2];
    const cd_plan *plans[2];
    requests[0] = requests[1] = draw_request(pool, dice, bench, job->job.network.layer_count);
    set_works(&requests[0], &requests[1], &steps);
    for (int i = 0; i < 2; i++)
        CD_TRY(plan_within(pool, dice, &requests[i], &plans[i]));
    count_mechanisms(bench, plans[0]->programs[0]);

    test_findings split;
    most_held_bytes[0] = most_held_bytes[1] = largest_allocation_bytes = 0;
    CD_TRY(test_trial_run(pool, &bench->place, &steps, plans[0], plans[1], &split));
    cd_status status = check_memory(plans, requests);
    if (status == CD_OK && world->rank == 0)
        status = check_unsplit(pool, bench, &steps, &split);
    return cd_world_agree(world, status);
}

static cd_status run_draws(test_bench *bench, int64_t first, int64_t count) {
    int failures = 0;
    for (int64_t seed = first; seed < first + count; seed++) {
        cd_pool pool = {0};
        test_dice dice = {.key = cd_random_mix(0, (uint64_t)seed)};
        test_job job = test_job_draw(&pool, &dice);
        const int64_t *input = job.input;
        bool speaks = bench->place.world->rank == 0;
        if (speaks)
            fprintf(stderr, "draw %" PRId64 "\n", seed);
        if (check_draw(&pool, bench, &dice, &job) != CD_OK && ++failures && speaks)
            fprintf(stderr,
                    "FAILED draw %" PRId64 ": %s\ninput %" PRId64 "x%" PRId64 "x%" PRId64
                    "x%" PRId64 "\n%s",
                    seed, cd_error_message(), input[CD_C], input[CD_D], input[CD_H], input[CD_W],
                    job.text);
        cd_pool_free(&pool);
    }
    return failures ? CD_FAIL(CD_FAILED, "%d draws failed", failures) : CD_OK;
}

static cd_status open_place(test_place *place,
                            cd_status (*open)(const cd_device_options *, cd_device **)) {
    cd_device_options options = {
        .threads = 1, .node_rank = place->world->node_rank, .bound_kernels = 256};
    CD_TRY(cd_world_agree(place->world, open(&options, &place->device)));
    return cd_transport_open(place->world, place->device, &place->transport);
}

static void close_place(const test_place *place) {
    if (place->transport)
        place->transport->close(place->transport);
    if (place->device)
        place->device->close(place->device);
}

static cd_status run_bench(test_bench *bench, int count, char **arguments) {
    bench->back_end = test_device_kind_named(count > 3 ? arguments[3] : "cpu");
    if (count < 3 || !bench->back_end)
        return CD_FAIL(CD_BAD_INPUT, "usage: draws FIRST COUNT [cpu|strict|cuda [bf16]]");
    bench->precision =
        count > 4 && strcmp(arguments[4], "bf16") == 0 ? CD_PRECISION_BF16 : CD_PRECISION_FP32;
    CD_TRY(open_place(&bench->alone, cd_reference_open));
    CD_TRY(open_place(&bench->place, bench->back_end->open));
    real_device = *bench->place.device;
    bench->place.device->allocate = allocate;
    bench->place.device->release = release;
    return run_draws(bench, strtoll(arguments[1], NULL, 10), strtoll(arguments[2], NULL, 10));
}

int main(int count, char **arguments) {
    cd_world world;
    const cd_world alone = {.ranks = 1, .node_ranks = 1};
    test_bench bench = {.place.world = &world, .alone.world = &alone};
    cd_status status = cd_world_start(&world);
    if (status == CD_OK)
        status = run_bench(&bench, count, arguments);
    if (cd_world_speaks(&world)) {
        for (int i = 0; i < MECHANISMS; i++)
            printf("%s\"%s\": %d, ", i ? "" : "{", mechanism_names[i], bench.met[i]);
        printf("\"worst_error\": %g}\n", bench.worst_error);
        if (status != CD_OK)
            fprintf(stderr, "%s\n", cd_error_message());
    }
    close_place(&bench.place);
    close_place(&bench.alone);
    cd_world_finish(&world);
    return (int)status;
}
