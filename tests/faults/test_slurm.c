// The sbatch template on a real Slurm of the test's own: signalled, requeued, and finished.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/engine/jobs.h"
#include "tests/faults/network.h"

static test_process daemons[3];

static test_process start_daemon(const char *script) {
    return test_start(&(test_command){
        .program = "sh", .arguments = TEST_WORDS("-ec", script), .timeout_seconds = 600});
}

static void await_shell(const char *condition) {
    test_shell(test_format("until %s; do sleep 0.1; done", condition));
}

static int start_slurm(void **state) {
    test_folder_enter(state);
    const char *here = getcwd(CD_NEW(test_pool(), char, 4096), 4096);
    chmod(here, 0755);
    test_write_text("slurm.conf",
                    "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmUser=root\n"
                    "AuthInfo=socket=%s/munge.socket,cred_expire=5\nStateSaveLocation=%s/state\n"
                    "SlurmdSpoolDir=%s/spool\nSlurmctldPidFile=%s/ctld.pid\n"
                    "SlurmdPidFile=%s/d.pid\nProctrackType=proctrack/linuxproc\n"
                    "TaskPlugin=task/none\nSelectType=select/cons_tres\n"
                    "SelectTypeParameters=CR_CPU_Memory\nSlurmdParameters=config_overrides\n"
                    "SchedulerParameters=sched_interval=1,batch_sched_delay=0\nMailProg=/bin/true\n"
                    "NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000\n"
                    "PartitionName=all Nodes=ALL Default=YES\n",
                    here, here, here, here, here);
    setenv("SLURM_CONF", test_format("%s/slurm.conf", here), 1);
    setenv("PATH", test_format(CD_BINARY_DIR ":%s", getenv("PATH")), 1);
    // Slurm looks its addresses up as for a host that has one beside the loopback.
    test_shell("ip address add 10.77.0.1/24 dev lo");
    daemons[0] = start_daemon("umask 077; head -c 128 /dev/urandom > key; exec munged -F --force "
                              "--key-file=$PWD/key --socket=$PWD/munge.socket "
                              "--pid-file=$PWD/munge.pid --seed-file=$PWD/seed");
    await_shell("test -S munge.socket");
    daemons[1] = start_daemon("mkdir state; exec slurmctld -D");
    await_shell("test -s ctld.pid");
    daemons[2] = start_daemon("mkdir spool; exec slurmd -D");
    return 0;
}

static int stop_slurm(void **state) {
    test_shell("scancel --signal=KILL --full --me || true");
    for (int i = CD_COUNT(daemons) - 1; i >= 0; i--) {
        test_kill(&daemons[i]);
        test_finish(&daemons[i]);
    }
    return test_folder_leave(state);
}

static void the_template_requeues_itself_until_the_run_is_done(void **state) {
    (void)state;
    test_write_classifier();
    // The first allocation has an endless run, so the signal cannot come too late. While the
    // partition is down, the requeued job waits, and is given a length a little past where it
    // stopped.
    test_shell("sed -i 's/steps: 20/steps: 1000000000/' job.yaml\n"
               "sbatch --ntasks=4 --mem=1000M --output=job.log " CD_SOURCE_DIR
               "/examples/train.sbatch job.yaml train.lr=0.001 --restart");
    await_shell("grep -qs '\"step\": 3,' out/metrics.jsonl");
    test_shell("scontrol update PartitionName=all State=DOWN; scancel --signal=USR1 1");
    await_shell("scontrol show job 1 | grep -q Restarts=1");
    const char *stop = strstr(test_read_file("job.log", NULL), "by SIGUSR1 after step ");
    long stopped = stop ? strtol(stop + strlen("by SIGUSR1 after step "), NULL, 10) : 0;
    assert_true(stopped >= 3);
    test_shell(test_format("sed -i 's/1000000000/%ld/' job.yaml", stopped + 9));
    test_shell("scontrol update PartitionName=all State=UP");
    await_shell("scontrol show job 1 | grep -qE 'JobState=(COMPLETED|FAILED)'");

    const char *log = test_read_file("job.log", NULL);
    assert_contains(log, test_format("resuming at step %ld of %ld", stopped + 1, stopped + 9));
    assert_int_equal(
        test_occurrences(log, "4 ranks on the CPU with 1 thread a rank, fp32, 225 MiB"), 2);
    assert_contains(test_shell("scontrol show job 1"), "JobState=COMPLETED");
    test_expect(0, CONVDIST(0, "job.yaml", "train.lr=0.001", "output=straight"));
    assert_weights_close("out/weights.safetensors", "straight/weights.safetensors", 1e-4);
}

int main(void) {
    if (!test_become_host("localhost", TEST_WORDS("ip", "munged", "slurmctld", "slurmd", "sbatch")))
        return TEST_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_template_requeues_itself_until_the_run_is_done),
    };
    return cmocka_run_group_tests(tests, start_slurm, stop_slurm);
}
