// What is worked out before a run: free memory, processors, learning rates and changes to a job.
#include <stdlib.h>

#include "base/number.h"
#include "engine/changes.h"
#include "engine/host.h"
#include "engine/rate.h"
#include "tests/support/array.h"

static void write_mib(const char *path, const char *before, int64_t mib) {
    test_write_text(path, "%s%lld\n", before, (long long)(mib * CD_MIB));
}

static void write_node(const char *groups, const char *mounts) {
    unsetenv("SLURM_MEM_PER_NODE");
    unsetenv("SLURM_MEM_PER_CPU");
    test_write_text("proc/meminfo", "MemTotal: 9000000 kB\nMemAvailable:    4194304 kB\n");
    test_write_string("proc/self/cgroup", groups);
    test_write_text("proc/self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n%s", mounts);
}

static void the_tightest_version_2_ancestor_holds(void **state) {
    (void)state;
    write_node("0::/slurm/job_7/step_0\n", "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");
    assert_int_equal(cd_host_free_bytes(".", 0), 4096 * CD_MIB);
    test_write_text("cg/slurm/job_7/step_0/memory.max", "max\n");
    write_mib("cg/slurm/job_7/memory.max", "", 1000);
    write_mib("cg/slurm/job_7/memory.current", "", 700);
    write_mib("cg/slurm/job_7/memory.stat", "anon 1\ninactive_file ", 600);
    assert_int_equal(cd_host_free_bytes(".", 30 * CD_MIB), 930 * CD_MIB);
    write_mib("cg/slurm/memory.high", "", 500);
    assert_int_equal(cd_host_free_bytes(".", 0), 500 * CD_MIB);

    assert_int_equal(cd_host_processor_quota("."), INT32_MAX);
    test_write_text("cg/slurm/job_7/step_0/cpu.max", "max 100000\n");
    test_write_text("cg/slurm/cpu.max", "250000 100000\n");
    assert_int_equal(cd_host_processor_quota("."), 3);
}

static void a_container_sees_its_version_1_group_as_the_top(void **state) {
    (void)state;
    write_node("5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab/inner\n0::/\n",
               "31 20 0:27 /docker/ab /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
               "32 20 0:28 /docker/ab /cg/memory ro - cgroup cgroup rw,memory\n");
    test_write_text("cg/memory/inner/memory.limit_in_bytes", "9223372036854771712\n");
    write_mib("cg/memory/memory.limit_in_bytes", "", 512);
    write_mib("cg/memory/memory.usage_in_bytes", "", 112);
    write_mib("cg/memory/memory.stat", "active_file 5\ntotal_active_file ", 12);
    assert_int_equal(cd_host_free_bytes(".", 0), 412 * CD_MIB);
    test_write_text("cg/cpu/cpu.cfs_quota_us", "200000\n");
    test_write_text("cg/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cd_host_processor_quota("."), 2);
}

static void a_slurm_allocation_holds_without_a_cgroup(void **state) {
    (void)state;
    write_node("", "");
    setenv("SLURM_MEM_PER_CPU", "100", 1);
    setenv("SLURM_CPUS_ON_NODE", "6", 1);
    assert_int_equal(cd_host_free_bytes(".", 30 * CD_MIB), 600 * CD_MIB);
    setenv("SLURM_MEM_PER_NODE", "900", 1);
    assert_int_equal(cd_host_free_bytes(".", 0), 900 * CD_MIB);
    assert_true(cd_host_is_memory("/dev/shm") && !cd_host_is_memory("/proc"));
}

// The expected rates are those of PyTorch 2.10's schedulers, from a rate of 1.
static void rates_are_pytorchs(void **state) {
    (void)state;
    static const struct {
        cd_rate rate;
        double expected[8];
    } cases[] = {
        {{.kind = CD_RATE_STEP, .every = 3, .gamma = 0.5}, {1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25}},
        {{.kind = CD_RATE_POLYNOMIAL, .power = 2},
         {1, 0.765625, 0.5625, 0.390625, 0.25, 0.140625, 0.0625, 0.015625}},
        {{.kind = CD_RATE_COSINE, .period = 2, .growth = 2, .min_lr = 0.2},
         {1, 0.6, 1, 0.882843, 0.6, 0.317157, 1, 0.969552}},
        {{.kind = CD_RATE_COSINE, .growth = 1, .warmup = 4},
         {0.25, 0.5, 0.75, 1, 1, 0.853553, 0.5, 0.146447}},
    };
    for (int i = 0; i < CD_COUNT(cases); i++) {
        cd_rate rate = cases[i].rate;
        rate.lr = 1;
        for (int step = 1; step <= 8; step++)
            assert_number_close(cd_rate_at(&rate, step, 8), cases[i].expected[step - 1], 1e-6);
    }
}

static cd_changes changes_from(const char *before, const char *after) {
    json_t *first = json_loads(before, 0, NULL), *second = json_loads(after, 0, NULL);
    assert_true(first && second);
    cd_changes changes = cd_changes_between(test_pool(), first, second);
    json_decref(first);
    json_decref(second);
    return changes;
}

static void only_changes_that_alter_results_count(void **state) {
    (void)state;
    cd_changes changes = changes_from(
        "{\"train\": {\"steps\": 1, \"lr\": 1}, \"memory\": {\"host\": 5}, \"seed\": null}",
        "{\"train\": {\"epochs\": 9, \"lr\": 1.0}, \"data\": {\"val\": {\"file\": \"b\"}}}");
    assert_int_equal(changes.count, 0);
    changes = changes_from("{\"train\": {\"lr\": 0.1}, \"data\": {\"val_fraction\": 0.2}}",
                           "{\"train\": {\"lr\": 0.3}}");
    assert_string_equal(changes.text, "\n  train.lr: was 0.1, is 0.3"
                                      "\n  data.val_fraction: was 0.2, is not set");
    assert_true(changes.validation && !changes.model);
    changes = changes_from("{\"model\": {\"layers\": [{\"conv\": {\"kernel\": [3, 3]}}]}}",
                           "{\"model\": {\"layers\": [{\"conv\": {\"kernel\": [3, 5]}}]}}");
    assert_string_equal(changes.text, "\n  model.layers.0.conv.kernel: was [3, 3], is [3, 5]");
    assert_true(changes.model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(the_tightest_version_2_ancestor_holds),
        test_in_folder(a_container_sees_its_version_1_group_as_the_top),
        test_in_folder(a_slurm_allocation_holds_without_a_cgroup),
        test_in_folder(rates_are_pytorchs),
        test_in_folder(only_changes_that_alter_results_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
