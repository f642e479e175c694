// Three steps of three networks give PyTorch's losses and weights under every split.
#include "tests/model/fixture.h"

static const char *const axes[] = {"sample", "filter", "channel", "depth", "height", "width"};

// The spatial axes of the cases of learning_cases.py.
static const int dims_of[] = {2, 3, 1};

static bool has_axis(int dims, int axis) {
    return axis < 3 || axis >= CD_COUNT(axes) - dims;
}

// The first layer's split.
static const json_t *planned_split(const test_batch *batch, int command) {
    const json_t *layers = json_object_get(test_batch_summary(batch, command), "layers");
    return json_object_get(json_array_get(layers, 0), "split");
}

static void each_axis_alone(void **state) {
    static const int rank_counts[] = {2, 3, 7, 8};
    (void)state;
    int count = 0;
    const test_case *cases = test_cases_write("networks", &count);
    assert_int_equal(count, CD_COUNT(dims_of));
    for (int r = 0; r < CD_COUNT(rank_counts); r++) {
        int ranks = rank_counts[r], plans[CD_COUNT(dims_of)][CD_COUNT(axes)];
        test_attempt attempts[CD_COUNT(dims_of)][CD_COUNT(axes)];
        test_batch batch = {0};
        for (int i = 0; i < count; i++)
            for (int axis = 0; axis < CD_COUNT(axes); axis++) {
                if (!has_axis(dims_of[i], axis))
                    continue;
                const char *pin = test_format("partition.default={%s: %d}", axes[axis], ranks);
                attempts[i][axis] = test_attempt_add(&batch, &cases[i], NULL, pin);
                plans[i][axis] = TEST_ADD(&batch, "plan", cases[i].job, pin);
            }
        test_batch_run(&batch, ranks);
        for (int i = 0; i < count; i++)
            for (int axis = 0; axis < CD_COUNT(axes); axis++) {
                if (!has_axis(dims_of[i], axis))
                    continue;
                test_attempt_check(&batch, &attempts[i][axis]);
                assert_int_equal(test_number(planned_split(&batch, plans[i][axis]), axes[axis]),
                                 ranks);
            }
        test_batch_conclude(&batch);
    }
}

static void mixed_axes(void **state) {
    (void)state;
    static const struct {
        int ranks;
        const char *partitions[5];
    } launches[] = {
        {1, {"auto"}},
        {2, {"auto", "{default: {width: 2}, conv1: {filter: 2}, conv2: {channel: 2}}"}},
        {3, {"auto", "{default: {sample: 3}, conv1: {width: 3}, conv2: {filter: 3}}"}},
        {7, {"auto", "{default: {width: 3, filter: 2}, conv2: {channel: 7}}"}},
        {8,
         {"auto", "{default: {sample: 2, filter: 2, channel: 2}}",
          "{default: {width: 2, channel: 4}, conv1: {sample: 4, filter: 2}}"}},
    };
    int count = 0;
    const test_case *cases = test_cases_write("networks", &count);
    for (int r = 0; r < CD_COUNT(launches); r++) {
        test_batch batch = {0};
        test_attempt *attempts = NULL;
        int made = 0;
        for (const char *const *partition = launches[r].partitions; *partition; partition++)
            for (int i = 0; i < count; i++)
                *CD_PUSH(test_pool(), attempts, made) = test_attempt_add(
                    &batch, &cases[i], NULL, test_format("partition=%s", *partition));
        if (launches[r].ranks == 8)
            *CD_PUSH(test_pool(), attempts, made) = test_attempt_add(
                &batch, &cases[1], NULL, "partition.default={depth: 2, height: 2, width: 2}");
        test_batch_run(&batch, launches[r].ranks);
        for (int i = 0; i < made; i++)
            test_attempt_check(&batch, &attempts[i]);
        test_batch_conclude(&batch);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {test_in_folder(each_axis_alone), test_in_folder(mixed_axes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
