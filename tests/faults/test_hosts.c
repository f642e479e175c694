// Two hosts, made of network namespaces and joined by one link, with MPI over TCP.
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/engine/jobs.h"
#include "tests/faults/network.h"

enum { RANKS = 4 };

static test_process far_host;

static int join_hosts(void **state) {
    test_folder_enter(state);
    far_host = test_start(&(test_command){
        .program = "unshare",
        .arguments = TEST_WORDS("--net", "--uts", "sh", "-c",
                                "echo far > /proc/sys/kernel/hostname; echo up > far; sleep 600"),
        .timeout_seconds = 600});
    test_await(&far_host, "far", "up");
    // mpirun calls this as it would ssh: with a host's name, and a command.
    int far = test_rank_pid(&far_host, 0);
    test_write_text("enter", "#!/bin/sh\nshift\nexec nsenter -t %d --net --uts sh -ec \"$*\"\n",
                    far);
    chmod("enter", 0700);
    test_shell(
        test_format("ip link add wire type veth peer name wire netns %d\n"
                    "ip address add 10.77.0.1/24 dev wire\n"
                    "ip link set wire up\n"
                    "./enter far 'ip address add 10.77.0.2/24 dev wire; ip link set wire up; "
                    "ip link set lo up'",
                    far));
    test_write_classifier();
    return 0;
}

static int part_hosts(void **state) {
    test_kill(&far_host);
    test_finish(&far_host);
    return test_folder_leave(state);
}

static test_process start(const char *length, const char *timeout) {
    char *enter = realpath("enter", CD_NEW(test_pool(), char, 4096));
    return test_start(&(test_command){
        .ranks = RANKS,
        .launcher = TEST_WORDS("--host", "10.77.0.1:2,10.77.0.2:2", "--leave-session-attached",
                               "--mca", "plm_rsh_agent", enter),
        .arguments = TEST_WORDS("job.yaml", length, "partition.default={sample: 2, height: 2}"),
        .environment = TEST_WORDS("OMPI_MCA_btl=self,vader,tcp", "TMPDIR=.",
                                  "OMPI_MCA_btl_vader_backing_directory=.", timeout)});
}

static void two_hosts_train_as_one(void **state) {
    (void)state;
    test_expect(0, CONVDIST(0, "job.yaml", "output=straight"));
    test_process run = start("train.steps=20", "CONVDIST_TIMEOUT=100");
    test_expect(0, test_finish(&run));
    assert_weights_close("out/weights.safetensors", "straight/weights.safetensors", 1e-4);
    assert_logs_close("out/metrics.jsonl", "straight/metrics.jsonl", 1e-4);
}

// A zombie has ended too: in a container there may be nobody to collect it.
static bool has_ended(pid_t process) {
    char condition = 'Z';
    FILE *facts = fopen(test_format("/proc/%d/stat", process), "r");
    if (!facts)
        return true;
    bool ended = fscanf(facts, "%*s %*s %c", &condition) != 1 || condition == 'Z';
    fclose(facts);
    return ended;
}

// The launcher cannot reach the far ranks to kill them, so they must end by themselves.
static void every_rank_exits_when_the_link_is_cut(void **state) {
    (void)state;
    test_process run = start("train.steps=1000000000", "CONVDIST_TIMEOUT=8");
    test_await(&run, "out/metrics.jsonl", "\"step\": 25,");
    pid_t ranks[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        ranks[rank] = test_rank_pid(&run, rank);
    test_shell("./enter far ip link set wire down");
    for (int rank = 0, waits = 0; rank < RANKS; rank++) {
        while (!has_ended(ranks[rank]) && waits++ < 2000)
            test_sleep(0.05);
        assert_true(has_ended(ranks[rank]));
    }
    test_kill(&run);
    assert_contains(test_finish(&run).err, "ranks 2, 3 do not answer");
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=30"));
}

int main(void) {
    if (!test_become_host("near", TEST_WORDS("ip", "unshare", "nsenter")))
        return TEST_SKIPPED;
    if (*test_shell("ip link add probe type veth peer name other || echo refused")) {
        print_message("skipped: this kernel makes no veth links\n");
        return TEST_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_hosts_train_as_one),
        cmocka_unit_test(every_rank_exits_when_the_link_is_cut),
    };
    return cmocka_run_group_tests(tests, join_hosts, part_hosts);
}
