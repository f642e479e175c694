#include "tests/cpu/drawing.h"

#include <stdlib.h>

#include "base/random.h"
#include "kernels/devices.h"
#include "tests/testing.h"

test_dice test_cpu_dice = {.key = 1};

int64_t test_draw(int64_t count) {
    return test_roll(&test_cpu_dice, 0, count - 1);
}

cd_view test_random_view(cd_type type, const cd_box *box) {
    int64_t count = cd_box_volume(box);
    uint64_t key = (uint64_t)test_draw(INT64_MAX);
    void *data = malloc((size_t)(count * cd_type_bytes(type)));
    assert_non_null(data);
    for (int64_t i = 0; i < count; i++)
        cd_number_store(data, type, i, cd_random_uniform(key, (uint64_t)i) - 0.4);
    return cd_view_packed(data, type, box);
}

cd_device *test_open_any_cpu(int threads) {
    static const char *const caps[] = {"avx512", "avx512", "avx2", "baseline"};
    setenv("CONVDIST_ISA", caps[test_draw(CD_COUNT(caps))], 1);
    setenv("CONVDIST_MODULES", CD_BINARY_DIR, 1);
    cd_device *device = NULL;
    assert_ok(cd_cpu_open(&(cd_device_options){.threads = threads, .bound_kernels = 1}, &device));
    return device;
}
