// Each example has a plan within the limit that examples/README.md gives it, and within 96 MiB.
#include "base/number.h"
#include "tests/support/process.h"

static const struct {
    const char *name, *purpose, *shape, *ranks, *setting, *other;
} cases[] = {
    {"fashion", "train", "1,28,28", "1", "memory.host=96MiB", NULL},
    {"fashion", "eval", "1,28,28", "1", "memory.host=96MiB", NULL},
    {"restoration", "train", "1,41,41", "1", NULL, NULL},
    {"restoration", "predict", "1,8192,8192", "1", NULL, NULL},
    {"wide_kernels", "train", "1,41,41", "1", "memory.host=96MiB", NULL},
    {"wide_kernels", "predict", "1,512,512", "1", "memory.host=96MiB", NULL},
    {"captcha", "train", "1,100,120", "1", "memory.host=96MiB", NULL},
    {"captcha", "train", "1,100,120", "8", "memory.host=192MiB", "memory.scratch=none"},
    {"searched", "train", "3,32,32", "1", "memory.host=96MiB", NULL},
    {"large_buffers", "train", "3,224,224", "1", "memory.host=96MiB", NULL},
    {"resnet50", "train", "3,224,224", "1", "memory.host=96MiB", NULL},
    {"unet3d", "train", "1,128,128,128", "1", "memory.host=96MiB", NULL},
};

static void each_example_fits(void **state) {
    (void)state;
    for (int i = 0; i < CD_COUNT(cases); i++) {
        const char *job = test_format(CD_SOURCE_DIR "/examples/%s/train.yaml", cases[i].name);
        test_outcome outcome =
            CONVDIST(0, "plan", job, "--json", "device=cpu", "--for", cases[i].purpose, "--shape",
                     cases[i].shape, "--ranks", cases[i].ranks, cases[i].setting, cases[i].other);
        if (outcome.status != 0)
            fail_msg("%s, %s: %s", cases[i].name, cases[i].purpose, outcome.err);
        int64_t limit_bytes = (cases[i].other ? 192 : 96) * CD_MIB;
        assert_true(test_number(outcome.json, "peak_host_bytes") <= (double)limit_bytes);
    }
}

static int64_t largest_buffer_bytes(const char *setting) {
    const char *job = CD_SOURCE_DIR "/examples/large_buffers/train.yaml";
    test_outcome outcome =
        CONVDIST(0, "plan", job, "--json", "device=cpu", "--shape", "3,224,224", setting);
    return (int64_t)test_number(test_expect(0, outcome).json, "largest_buffer_bytes");
}

// Micro-batches may keep the example far below its own limit, so one that binds is tried too.
static void the_buffer_limit_holds_where_memory_is_plenty(void **state) {
    (void)state;
    int64_t bytes = largest_buffer_bytes(NULL);
    assert_in_range(bytes, 1, 512 * CD_MIB);
    assert_in_range(
        largest_buffer_bytes(test_format("memory.buffer=%lldKiB", (long long)(bytes / 2 / CD_KIB))),
        1, bytes / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(each_example_fits),
        test_in_folder(the_buffer_limit_holds_where_memory_is_plenty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
