#include "engine/site.h"

#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "base/units.h"
#include "engine/host.h"
#include "engine/io/file.h"
#include "kernels/devices.h"

// A run that is only foreseen has this many ranks on a node, or one a processor if that is more.
enum { FORESEEN_NODE_RANKS = 8 };

// Code and libraries' tables that a process has yet to touch when it surveys its site.
#define LATER_BYTES (6 * CD_MIB)

// A GPU with less than this beside its context is not worth using unasked.
#define LEAST_WORK_BYTES (256 * CD_MIB)

// The rest of what is free is left for the kernel, the launcher and whatever else starts later.
static int64_t usable(int64_t free_bytes) {
    return free_bytes / 10 * 9;
}

// How many ranks of this node give the same bytes as this one.
static cd_status count_alike(const cd_world *world, const void *data, size_t bytes, int *alike) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    cd_pool pool = {0};
    int64_t *keys = CD_NEW(&pool, int64_t, world->ranks);
    keys[world->rank] = (int64_t)(cd_hash_bytes(cd_hash_text(0, host), data, bytes) >> 1);
    cd_status status = cd_world_max(world, keys, world->ranks);
    int count = 0;
    for (int rank = 0; rank < world->ranks; rank++)
        count += keys[rank] == keys[world->rank];
    cd_pool_free(&pool);
    *alike = (int)cd_max(1, cd_min(count, world->node_ranks));
    return status;
}

static cd_status count_threads(const cd_world *world, int foreseen_ranks, cd_machine *machine) {
    cpu_set_t mask[8] = {0};
    int processors =
        sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask) : 1;
    int sharing = 1;
    CD_TRY(count_alike(world, mask, sizeof mask, &sharing));
    int node_ranks = world->node_ranks;
    machine->ranks = world->ranks;
    if (foreseen_ranks != 0 && foreseen_ranks != world->ranks) {
        machine->ranks = foreseen_ranks;
        sharing = node_ranks = (int)cd_min(foreseen_ranks, cd_max(FORESEEN_NODE_RANKS, processors));
    }
    int64_t threads = cd_min(processors / sharing, cd_host_processor_quota("") / node_ranks);
    if (cd_host_setting("SLURM_CPUS_PER_TASK") > 0)
        threads = cd_min(threads, cd_host_setting("SLURM_CPUS_PER_TASK"));
    if (cd_host_setting("OMP_NUM_THREADS") > 0)
        threads = cd_min(cd_host_setting("OMP_NUM_THREADS"), 1024);
    int64_t least[] = {cd_max(threads, 1), -node_ranks, cd_cpu_level()};
    CD_TRY(cd_world_min(world, least, CD_COUNT(least)));
    machine->threads = (int)least[0];
    machine->ranks_per_node = (int)-least[1];
    machine->cpu_level = (int)least[2];
    return CD_OK;
}

typedef struct {
    const char *name;   // of the device, or NULL for the CPU
    const char *reason; // why no GPU is used, or NULL
    int64_t free_bytes; // this rank's share of its GPU
    bool tf32;          // every rank's GPU has it
} device_facts;

static cd_status check_room(const char *kind, int64_t bytes, int64_t least_bytes) {
    if (bytes == 0 || bytes >= least_bytes)
        return CD_OK;
    return CD_FAIL(CD_BAD_INPUT, "a rank has %s of %s, and would need %s to use one",
                   cd_bytes_text(bytes).text, kind, cd_bytes_text(least_bytes).text);
}

// Asking for a GPU takes more memory than a small limit allows, so the limits are checked first.
static cd_status check_limits(const cd_job *job, const cd_world *world, const cd_machine *cuda) {
    CD_TRY(check_room("host memory", job->host_bytes, cuda->process_bytes));
    CD_TRY(check_room("free host memory", cd_host_free_bytes("", 0) / world->node_ranks,
                      cuda->process_bytes));
    return check_room("device memory", job->device_bytes, cuda->context_bytes);
}

// `auto` passes over a GPU on which nothing would fit; with `cuda` the planner explains that.
static cd_status find_gpu(cd_pool *pool, const cd_job *job, const cd_world *world, cd_machine cuda,
                          device_facts *facts) {
    cd_cuda_describe(&cuda);
    bool optional = job->device == CD_DEVICE_AUTO;
    if (optional)
        CD_TRY(cd_world_agree(world, check_limits(job, world, &cuda)));
    cd_gpu gpu = {0};
    CD_TRY(cd_world_agree(world, cd_cuda_probe(world->node_rank, &gpu)));
    int sharing = 1;
    CD_TRY(count_alike(world, gpu.uuid, sizeof gpu.uuid, &sharing));
    int64_t least[] = {cd_max(gpu.free_bytes / 20 * 19 / sharing, 1), gpu.tf32};
    CD_TRY(cd_world_min(world, least, CD_COUNT(least)));
    if (optional)
        CD_TRY(check_room("free device memory", least[0], cuda.context_bytes + LEAST_WORK_BYTES));
    *facts = (device_facts){.name = cd_pool_printf(pool, "%s", gpu.description),
                            .free_bytes = least[0],
                            .tf32 = least[1]};
    return CD_OK;
}

static cd_status choose_device(cd_pool *pool, const cd_job *job, const cd_world *world,
                               bool foreseen, cd_site *site, device_facts *facts) {
    *facts = (device_facts){.free_bytes = CD_UNLIMITED};
    site->device = job->device;
    if (job->device == CD_DEVICE_STRICT)
        facts->name = "the test device";
    if (job->device == CD_DEVICE_CPU || job->device == CD_DEVICE_STRICT)
        return CD_OK;
    if (find_gpu(pool, job, world, site->machine, facts) == CD_OK) {
        site->device = CD_DEVICE_CUDA;
    } else if (job->device == CD_DEVICE_AUTO) {
        site->device = CD_DEVICE_CPU;
        facts->reason = cd_pool_printf(pool, "%s", cd_error_message());
    } else if (foreseen) {
        facts->name = "a GPU";
        facts->tf32 = true;
    } else {
        return CD_FAIL(CD_BAD_INPUT, "device: cuda, but no GPU is usable: %s", cd_error_message());
    }
    return CD_OK;
}

static void describe_machine(cd_site *site) {
    site->machine.precision = site->precision;
    if (site->device == CD_DEVICE_CUDA)
        cd_cuda_describe(&site->machine);
    else if (site->device == CD_DEVICE_STRICT)
        cd_strict_describe(&site->machine);
    else
        cd_cpu_describe(&site->machine);
}

// The tabled allowance is for the usual libraries; another MPI or a long file list may take more.
static cd_status allow_for_process(const cd_world *world, cd_machine *machine) {
    int64_t bytes = cd_round_up(cd_host_peak_bytes(), CD_MIB) + LATER_BYTES;
    CD_TRY(cd_world_max(world, &bytes, 1));
    machine->process_bytes = cd_max(machine->process_bytes, bytes);
    return CD_OK;
}

// A limit above what is free would only get the run killed, so the smaller one holds.
static int64_t limit_of(int64_t given_bytes, int64_t free_bytes, bool foreseen) {
    if (given_bytes == 0)
        return free_bytes;
    return foreseen ? given_bytes : cd_min(given_bytes, free_bytes);
}

static cd_status find_limits(cd_pool *pool, const cd_job *job, const cd_world *world, bool foreseen,
                             int64_t device_free_bytes, cd_site *site) {
    int64_t node_bytes = cd_host_free_bytes("", cd_host_resident_bytes() * world->node_ranks);
    int node_ranks = foreseen ? site->machine.ranks_per_node : world->node_ranks;
    bool on_disk = !site->scratch || !cd_host_is_memory(cd_folder_nearest(pool, site->scratch));
    bool shared = site->machine.host_memory;
    // One who gives a limit knows the machine, and may use all that is free.
    bool given = job->host_bytes > 0 || (shared && job->device_bytes > 0);
    int64_t share = (given ? node_bytes : usable(node_bytes)) / node_ranks;
    int64_t least[] = {
        limit_of(job->host_bytes, share / CD_MIB * CD_MIB, foreseen),
        limit_of(job->device_bytes, shared ? CD_UNLIMITED : device_free_bytes, foreseen), on_disk};
    CD_TRY(cd_world_min(world, least, CD_COUNT(least)));
    // A plan for another machine is not held to what is free on this one.
    if (foreseen && shared && job->host_bytes == 0 && job->device_bytes > 0)
        least[0] = CD_UNLIMITED;
    site->own_host_bytes = least[0];
    site->own_device_bytes = least[1];
    site->limits = (cd_limits){
        .host_bytes = shared ? cd_min(least[0], least[1]) : least[0],
        .device_bytes = shared ? cd_min(least[0], least[1]) : least[1],
        .buffer_bytes = job->buffer_bytes ? job->buffer_bytes : CD_UNLIMITED,
        .scratch = site->scratch != NULL,
        .scratch_is_memory = !least[2],
    };
    return CD_OK;
}

static const char *describe_limit(cd_pool *pool, const char *kind, int64_t bytes, bool given) {
    if (bytes == CD_UNLIMITED)
        return "";
    return cd_pool_printf(pool, ", %s of %s a rank%s", cd_bytes_text(bytes).text, kind,
                          given ? "" : " (its share of what is free)");
}

static const char *describe_site(cd_pool *pool, const cd_job *job, const cd_site *site,
                                 const device_facts *device) {
    static const char *const precisions[] = {"fp32", "tf32", "bf16"};
    const cd_machine *machine = &site->machine;
    const cd_limits *limits = &site->limits;
    const char *name = device->name
                           ? device->name
                           : cd_pool_printf(pool, "the CPU with %s a rank",
                                            cd_count_text(machine->threads, "thread").text);
    bool given = limits->host_bytes == job->host_bytes || limits->host_bytes == job->device_bytes;
    const char *text = cd_pool_printf(
        pool, "%s on %s, %s%s%s", cd_count_text(machine->ranks, "rank").text, name,
        precisions[site->precision], describe_limit(pool, "memory", limits->host_bytes, given),
        machine->host_memory ? ""
                             : describe_limit(pool, "device memory", limits->device_bytes,
                                              limits->device_bytes == job->device_bytes));
    if (device->reason)
        text = cd_pool_printf(pool, "%s\nno GPU is usable: %s", text, device->reason);
    if (!device->name && getenv("OMPI_MCA_orte_bound_at_launch") &&
        2L * machine->threads * machine->ranks_per_node <= sysconf(_SC_NPROCESSORS_ONLN))
        text = cd_pool_printf(pool,
                              "%s\nmpirun has bound the ranks to few of this node's processors; "
                              "--bind-to none would let them use all",
                              text);
    return text;
}

cd_status cd_site_survey(cd_pool *pool, const cd_job *job, const cd_world *world, int ranks,
                         const char *results, cd_site *site) {
    *site = (cd_site){.scratch = job->scratch == job->output ? results : job->scratch};
    CD_TRY(count_threads(world, ranks, &site->machine));
    device_facts device;
    CD_TRY(choose_device(pool, job, world, ranks != 0, site, &device));
    site->precision = job->precision_given ? job->precision
                      : device.tf32        ? CD_PRECISION_TF32
                                           : CD_PRECISION_FP32;
    describe_machine(site);
    CD_TRY(allow_for_process(world, &site->machine));
    CD_TRY(find_limits(pool, job, world, ranks != 0, device.free_bytes, site));
    site->description = describe_site(pool, job, site, &device);
    return CD_OK;
}

cd_site cd_site_on_host(const cd_site *site) {
    cd_site host = *site;
    host.device = CD_DEVICE_CPU;
    host.precision = CD_PRECISION_FP32;
    host.machine = (cd_machine){.ranks = site->machine.ranks,
                                .ranks_per_node = site->machine.ranks_per_node,
                                .threads = site->machine.threads};
    describe_machine(&host);
    return host;
}

cd_status cd_site_open_device(const cd_site *site, const cd_world *world, int64_t bound_kernels,
                              cd_device **device) {
    cd_device_options options = {.threads = site->machine.threads,
                                 .node_rank = world->node_rank,
                                 .bound_kernels = bound_kernels};
    if (site->device == CD_DEVICE_CUDA)
        return cd_cuda_open(&options, device);
    return site->device == CD_DEVICE_STRICT ? cd_strict_open(&options, device)
                                            : cd_cpu_open(&options, device);
}
