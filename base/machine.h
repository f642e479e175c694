// What the planner knows about the hardware. It needs none of it to be present.
#pragma once

#include "base/kernel.h"

// The most that one exchange moves: this many sends and as many receives, each of this size.
enum { CD_MESSAGES = 8 };
#define CD_PIECE_BYTES(host_memory) ((host_memory) ? CD_MIB / 4 : 8 * CD_MIB)

// The most channels that NCCL may use for a collective, and to one peer. Each has buffers.
enum { CD_COLLECTIVE_CHANNELS = 16, CD_PEER_CHANNELS = 8 };

typedef struct cd_machine cd_machine;
struct cd_machine {
    int ranks, ranks_per_node, threads;
    cd_precision precision; // of the job: it decides which libraries are loaded
    int cpu_level;          // the instructions that all ranks have; 0 stands for this processor's
    bool host_memory;       // the device's memory is the host's

    // Rates, for one rank.
    double flops_per_second;
    double launch_seconds; // of any kernel
    double memory_bytes_per_second;
    double cache_bytes_per_second; // for data that fits in `cache_bytes`
    int64_t cache_bytes;
    double bus_bytes_per_second; // between the device and the host
    double file_bytes_per_second, file_call_seconds;
    double node_bytes_per_second, node_latency_seconds;       // between ranks of a node
    double network_bytes_per_second, network_latency_seconds; // between nodes

    // Memory that one rank takes beside its arenas.
    int64_t process_bytes; // on the host: code, libraries, threads, open files, peers
    int64_t context_bytes; // on a device with memory of its own: its context and libraries
    int64_t kernel_bytes;  // on the host, for each distinct bound convolution
    int64_t library_bytes; // on the host, if any is bound

    int64_t most_elements; // of any operand

    // The workspace that a convolution is granted, and its time given that. The device can run any
    // convolution with none, if slowly.
    int64_t (*conv_workspace_bytes)(const cd_machine *machine, const cd_conv_shape *shape);
    double (*conv_seconds)(const cd_machine *machine, const cd_conv_shape *shape);
    // Whether it is bound to a library's kernel. NULL if all are.
    bool (*conv_binds)(const cd_machine *machine, const cd_conv_shape *shape);

    // Granted to each map that reduces.
    int64_t reduce_workspace_bytes;
};
