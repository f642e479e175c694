// Plans for machines that are not here: every rank's boxes and messages are checked without MPI.
#include <stdlib.h>

#include "base/random.h"
#include "kernels/devices.h"
#include "launch/job_file.h"
#include "partition/walk.h"
#include "tests/execute/random_job.h"
#include "tests/testing.h"

static cd_request request_for(cd_pool *pool, const cd_job *job, const int64_t input[CD_AXES],
                              cd_purpose purpose, int64_t samples, int ranks) {
    cd_step_options options = {.purpose = purpose, .optimizer = job->train.optimizer};
    memcpy(options.input, input, sizeof options.input);
    cd_step step;
    assert_ok(cd_step_build(pool, &job->network, &options, &step));
    cd_request request = {.work = {{step.graph, samples}},
                          .work_count = 1,
                          .machine = {.ranks = ranks, .ranks_per_node = 8, .threads = 1},
                          .limits = {CD_UNLIMITED, CD_UNLIMITED, CD_UNLIMITED, .scratch = true}};
    cd_cuda_describe(&request.machine);
    return request;
}

static cd_request request_for_text(cd_pool *pool, const char *text, const int64_t input[CD_AXES],
                                   cd_purpose purpose, int64_t samples, int ranks) {
    cd_job *job = CD_NEW(pool, cd_job, 1);
    assert_ok(cd_job_parse(pool, "job.yaml", text, strlen(text), NULL, job));
    return request_for(pool, job, input, purpose, samples, ranks);
}

static const cd_plan *plan(cd_pool *pool, const cd_request *request) {
    cd_recipe recipe = cd_recipe_create(pool, request);
    assert_ok(cd_plan_search(request, &recipe));
    return cd_plan_build(pool, request, &recipe);
}

// The elements that all holders exchange with one rank's tile.
static int64_t matched_elements(const cd_program *program, const cd_slot *slot, const cd_box *tile,
                                int rank) {
    int64_t elements = 0;
    for (int holder = 0; holder < program->request->machine.ranks; holder++) {
        cd_box box =
            cd_home_overlap(&program->homes[slot->tensor], slot->paired, tile, rank, holder);
        assert_true(cd_box_empty(&box) || holder == rank || !slot->local);
        elements += cd_box_volume(&box);
    }
    return elements;
}

// Each tile fits its buffer, and each of its elements meets exactly the holders that it should.
static void check_segment(const cd_program *program, const cd_segment *segment, cd_walk *walk) {
    for (int rank = 0; rank < program->request->machine.ranks; rank++)
        for (int64_t round = 0; round < segment->rounds; round += 1 + segment->rounds / 7) {
            cd_walk_segment(walk, program, segment, rank, round, program->group);
            for (int s = 0; s < segment->slot_count; s++) {
                const cd_slot *slot = &segment->slots[s];
                const cd_layout *layout = &program->homes[slot->tensor].layout;
                assert_true(cd_box_volume(&walk->boxes[s]) * cd_type_bytes(slot->type) <=
                            slot->bytes);
                assert_true(cd_box_volume(&walk->boxes[s]) <=
                            program->request->machine.most_elements);
                if (slot->made != slot->stored)
                    continue;
                const cd_box *tile = slot->made ? &walk->owned[s] : &walk->boxes[s];
                assert_true(cd_box_contains(&walk->boxes[s], tile));
                int64_t holders =
                    cd_split_count(&layout->split, cd_layout_free_digits(layout) & ~slot->paired);
                assert_int_equal(matched_elements(program, slot, tile, rank),
                                 holders * cd_box_volume(tile));
            }
        }
}

static void check_plan(cd_pool *pool, const cd_plan *planned) {
    assert_true(planned->fits);
    cd_walk walk = cd_walk_create(pool, planned->programs, 1);
    for (int s = 0; s < planned->programs[0]->segment_count; s++)
        check_segment(planned->programs[0], &planned->programs[0]->segments[s], &walk);
}

static void messages_match_on_many_ranks(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 25; seed++) {
        cd_pool pool = {0};
        test_dice dice = {.key = cd_random_mix(1, seed)};
        test_job job = test_job_draw(&pool, &dice);
        int ranks = (int)test_roll(&dice, 13, 64);
        cd_request request = request_for(&pool, &job.job, job.input, CD_PURPOSE_TRAIN, 9, ranks);
        request.everywhere = test_split_draw(&dice, ranks);
        request.grain_bytes = 512;
        request.limits.device_bytes = 1;
        request.limits.device_bytes = plan(&pool, &request)->minimum_bytes;
        check_plan(&pool, plan(&pool, &request));
        cd_pool_free(&pool);
    }
}

static void a_larger_limit_always_fits(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 15; seed++) {
        cd_pool pool = {0};
        test_dice dice = {.key = cd_random_mix(2, seed)};
        test_job job = test_job_draw(&pool, &dice);
        cd_request request = request_for(&pool, &job.job, job.input, CD_PURPOSE_TRAIN, 8, 2);
        request.grain_bytes = 1024;
        int64_t ample = plan(&pool, &request)->peak_device_bytes;
        request.limits.device_bytes = 1;
        int64_t minimum = plan(&pool, &request)->minimum_bytes;
        bool fitted = false;
        for (int step = -4; step <= 16; step++) {
            request.limits.device_bytes = minimum + (ample - minimum) * step * abs(step) / 256;
            const cd_plan *planned = plan(&pool, &request);
            assert_true(planned->fits || (!fitted && request.limits.device_bytes < minimum));
            assert_int_equal(planned->fits,
                             planned->peak_device_bytes <= request.limits.device_bytes);
            fitted = planned->fits;
        }
        cd_pool_free(&pool);
    }
}

// 2^31 + 1 is 3 x 715,827,883. Memory is ample, so only the libraries' limit makes tiles.
static void no_operand_passes_the_limit_of_the_libraries(void **state) {
    (void)state;
    const int64_t inputs[][CD_AXES] = {{1, 1, 1, INT64_C(1) << 31, 1}, {1, 1, 1, 715827883, 3}};
    for (int i = 0; i < CD_COUNT(inputs); i++) {
        cd_pool pool = {0};
        cd_request request = request_for_text(
            &pool, "{model: {dims: 1, layers: [conv: {channels: 3, kernel: 9}]}, loss: mse}",
            inputs[i], CD_PURPOSE_TRAIN, 1, 1);
        assert_true(request.machine.most_elements < INT64_C(1) << 31);
        check_plan(&pool, plan(&pool, &request));
        cd_pool_free(&pool);
    }
}

static void splits_follow_what_dominates(void **state) {
    (void)state;
    cd_pool pool = {0};
    const char *wide = "{model: {layers: [conv: {channels: 2048, kernel: 3}, conv: {channels: "
                       "2048, kernel: 3}]}, loss: mse}";
    cd_request request =
        request_for_text(&pool, wide, (int64_t[]){1, 1, 7, 7, 2048}, CD_PURPOSE_TRAIN, 8, 8);
    assert_in_range(cd_split_count(&plan(&pool, &request)->layers[1].split, CD_DIGITS_CHANNELS), 4,
                    8);

    const char *deep = "{model: {dims: 3, layers: [conv: {channels: 32, kernel: 3}, conv: "
                       "{channels: 32, kernel: 3}]}, loss: mse}";
    request =
        request_for_text(&pool, deep, (int64_t[]){1, 256, 256, 256, 32}, CD_PURPOSE_TRAIN, 1, 8);
    cd_digits space = 1U << CD_CUT_DEPTH | 1U << CD_CUT_HEIGHT | 1U << CD_CUT_WIDTH;
    assert_int_equal(cd_split_count(&plan(&pool, &request)->layers[1].split, space), 8);

    request =
        request_for_text(&pool, deep, (int64_t[]){1, 32, 32, 32, 32}, CD_PURPOSE_TRAIN, 64, 8);
    assert_int_equal(plan(&pool, &request)->layers[1].split.factor[CD_CUT_SAMPLE], 8);
    cd_pool_free(&pool);
}

static void a_default_pin_returns_after_layers_without_its_axis(void **state) {
    (void)state;
    cd_pool pool = {0};
    cd_request request = request_for_text(
        &pool,
        "{model: {layers: [conv: {channels: 8, kernel: 3}, global_avg_pool, dense: {channels: 8},"
        " mul: {from: [conv1, dense1]}]}, loss: mse}",
        (int64_t[]){1, 1, 16, 16, 3}, CD_PURPOSE_TRAIN, 64, 2);
    request.everywhere.factor[CD_CUT_HEIGHT] = 2;
    const cd_layer_plan *layers = plan(&pool, &request)->layers;
    assert_int_equal(layers[0].split.factor[CD_CUT_HEIGHT], 2);
    assert_int_equal(layers[3].split.factor[CD_CUT_HEIGHT], 2);
    cd_pool_free(&pool);
}

// Twenty layers have a halo of 20 pixels, which would dwarf a tile of the cache's size.
static void a_deep_network_streams_a_large_image(void **state) {
    (void)state;
    cd_pool pool = {0};
    cd_request request = request_for_text(
        &pool,
        "{model: {layers: [repeat: {times: 19, layers: [conv: {channels: 64, kernel: 3}, relu]},"
        " conv: {channels: 1, kernel: 3}]}}",
        (int64_t[]){1, 1, 8192, 8192, 1}, CD_PURPOSE_PREDICT, 1, 1);
    request.machine = (cd_machine){.ranks = 1, .ranks_per_node = 1, .threads = 2};
    cd_cpu_describe(&request.machine);
    double least_flops = plan(&pool, &request)->layers[2].flops;
    request.limits.host_bytes = 96 * CD_MIB;
    const cd_plan *limited = plan(&pool, &request);
    assert_true(limited->fits && limited->scratch_bytes == 0);
    assert_true(limited->layers[2].flops < 1.4 * least_flops);
    cd_pool_free(&pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_match_on_many_ranks),
        cmocka_unit_test(a_larger_limit_always_fits),
        cmocka_unit_test(no_operand_passes_the_limit_of_the_libraries),
        cmocka_unit_test(splits_follow_what_dominates),
        cmocka_unit_test(a_deep_network_streams_a_large_image),
        cmocka_unit_test(a_default_pin_returns_after_layers_without_its_axis)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
