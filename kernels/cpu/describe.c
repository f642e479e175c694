// What the planner may assume of a CPU. The rates are those that bench/ measures on a Zen 5 core.
#include "kernels/cpu/cpu.h"
#include "kernels/devices.h"

#define CYCLES_PER_SECOND 4e9
#define GIGA 1e9

static cd_cpu outline_of(const cd_machine *machine) {
    return cd_cpu_outline(machine->cpu_level, machine->threads);
}

static int64_t conv_workspace_bytes(const cd_machine *machine, const cd_conv_shape *shape) {
    cd_cpu cpu = outline_of(machine);
    return cd_cpu_conv_cost(&cpu, shape).workspace_bytes;
}

static double conv_seconds(const cd_machine *machine, const cd_conv_shape *shape) {
    cd_cpu cpu = outline_of(machine);
    return cd_cpu_conv_cost(&cpu, shape).cycles / CYCLES_PER_SECOND;
}

static bool conv_binds(const cd_machine *machine, const cd_conv_shape *shape) {
    cd_cpu cpu = outline_of(machine);
    return machine->precision == CD_PRECISION_BF16 && cd_cpu_conv_cost(&cpu, shape).by_library;
}

void cd_cpu_describe(cd_machine *machine) {
    if (machine->cpu_level == 0)
        machine->cpu_level = cd_cpu_level();
    cd_cpu cpu = outline_of(machine);
    double threads = cpu.threads,
           node_threads = threads * (double)cd_max(machine->ranks_per_node, 1);
    double node_bytes_per_second = 200 * GIGA;
    machine->host_memory = true;
    machine->flops_per_second = 4 * (double)cpu.routines->lanes * CYCLES_PER_SECOND * threads;
    machine->launch_seconds = 1.5e-6;
    machine->memory_bytes_per_second =
        threads * (node_threads > 8 ? node_bytes_per_second / node_threads : 25 * GIGA);
    machine->cache_bytes_per_second = threads * 60 * GIGA;
    machine->cache_bytes = cpu.threads * (4 * CD_MIB);
    machine->bus_bytes_per_second = machine->memory_bytes_per_second;
    machine->file_bytes_per_second = 1.5 * GIGA;
    machine->file_call_seconds = 2e-6;
    machine->node_bytes_per_second = 8 * GIGA;
    machine->node_latency_seconds = 2e-6;
    machine->network_bytes_per_second = 10 * GIGA;
    machine->network_latency_seconds = 5e-6;
    // The program and its libraries; Open MPI starts only where there are several ranks.
    machine->process_bytes = (machine->ranks > 1 ? 28 : 19) * CD_MIB + cd_cpu_scratch_bytes(&cpu) +
                             cpu.threads * (128 * CD_KIB) + (machine->ranks - 1) * (128 * CD_KIB);
    machine->library_bytes = 14 * CD_MIB;
    machine->kernel_bytes = 64 * CD_KIB;
    machine->context_bytes = machine->reduce_workspace_bytes = 0;
    machine->most_elements = INT64_C(1) << 40;
    machine->conv_workspace_bytes = conv_workspace_bytes;
    machine->conv_seconds = conv_seconds;
    machine->conv_binds = conv_binds;
}
