#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/library.h"
#include "kernels/devices.h"
#include "kernels/reference/reference.h"

#define HUGE_PAGE_BYTES (2 * CD_MIB)
#define PAGE_BYTES (4 * CD_KIB)

enum { BASELINE = 1, AVX2, AVX512, AVX512_BF16 };

int cd_cpu_level(void) {
#ifdef __x86_64__
    const char *cap = getenv("CONVDIST_ISA");
    bool below_avx2 = cap && strcmp(cap, "baseline") == 0;
    bool below_avx512 = below_avx2 || (cap && strcmp(cap, "avx2") == 0);
    if (!below_avx512 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq"))
        return __builtin_cpu_supports("avx512bf16") ? AVX512_BF16 : AVX512;
    if (!below_avx2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return AVX2;
#endif
    return BASELINE;
}

cd_cpu cd_cpu_outline(int level, int threads) {
    const cd_routines *routines = &cd_routines_baseline;
#ifdef __x86_64__
    routines = level >= AVX512 ? &cd_routines_avx512 : level == AVX2 ? &cd_routines_avx2 : routines;
#endif
    threads = threads > 1 ? threads : 1;
    // Many threads get less each, so that small memory limits hold on large machines.
    int64_t bytes = cd_min(CD_MIB, cd_max(320 * CD_KIB, 16 * CD_MIB / threads));
    return (cd_cpu){.routines = routines,
                    .multiplies_bf16 = level == AVX512_BF16,
                    .threads = threads,
                    .scratch_floats = bytes / PAGE_BYTES * PAGE_BYTES / 4};
}

int cd_cpu_workers(const cd_cpu *cpu, double cycles) {
    double worth = cycles / 12000;
    return worth >= cpu->threads ? cpu->threads : worth < 2 ? 1 : (int)worth;
}

void cd_cpu_parallel(const cd_cpu *cpu, int workers, cd_cpu_work *work, const void *job) {
    if (workers == 1) {
        work(job, 0, 1);
        return;
    }
    // Always the whole team: OpenMP ends and starts threads when its size changes.
#pragma omp parallel for num_threads(cpu->threads) schedule(static, 1)
    for (int worker = 0; worker < workers; worker++)
        work(job, worker, workers);
}

typedef struct {
    volatile char *data;
    int64_t bytes;
} pages;

static void touch_pages(const void *job, int worker, int workers) {
    const pages *all = job;
    cd_span mine = cd_share(cd_ceil_divide(all->bytes, PAGE_BYTES), worker, workers);
    for (int64_t page = mine.begin; page < mine.end; page++)
        all->data[page * PAGE_BYTES] = 0;
}

// The mapping starts on a huge page's boundary, and ends where it must: a last, partial huge page
// is made of small ones, so no more is resident than was asked for.
static cd_status allocate(cd_device *device, cd_memory memory, int64_t bytes, void **data) {
    (void)memory;
    const cd_cpu *cpu = (const cd_cpu *)device;
    int64_t length = cd_round_up(cd_max(bytes, 1), sysconf(_SC_PAGESIZE));
    char *mapped = mmap(NULL, (size_t)(length + HUGE_PAGE_BYTES), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return CD_FAIL(CD_FAILED, "cannot take %" PRId64 " MiB of host memory: %s",
                       cd_ceil_divide(bytes, CD_MIB), strerror(errno));
    size_t before = -(uintptr_t)mapped % HUGE_PAGE_BYTES;
    if (before > 0)
        munmap(mapped, before);
    munmap(mapped + before + length, HUGE_PAGE_BYTES - before);
    *data = mapped + before;
    madvise(*data, (size_t)length, MADV_HUGEPAGE);
    cd_cpu_parallel(cpu, cd_cpu_workers(cpu, (double)length / 64), touch_pages,
                    &(pages){*data, length});
    return CD_OK;
}

static cd_status bind(cd_device *device, const cd_call *call) {
    return call->kernel->kind == CD_KERNEL_CONV ? cd_cpu_conv_bind((cd_cpu *)device, call) : CD_OK;
}

static cd_status run(cd_device *device, cd_queue queue, const cd_call *call) {
    cd_cpu *cpu = (cd_cpu *)device;
    switch (call->kernel->kind) {
    case CD_KERNEL_CONV:
        return cd_cpu_conv(cpu, call);
    case CD_KERNEL_MAP:
        cd_cpu_map(cpu, call);
        return CD_OK;
    case CD_KERNEL_SHUFFLE:
        cd_cpu_shuffle(cpu, call);
        return CD_OK;
    case CD_KERNEL_MAX_POOL:
        return cd_cpu_max_pool(cpu, call) ? CD_OK : cd_reference_run(device, queue, call);
    case CD_KERNEL_RESAMPLE:
        return cd_cpu_resample(cpu, call) ? CD_OK : cd_reference_run(device, queue, call);
    default:
        return cd_reference_run(device, queue, call);
    }
}

static cd_status copy(cd_device *device, cd_queue queue, const cd_view *to, const cd_view *from,
                      cd_combine combine) {
    (void)queue;
    cd_cpu_copy((const cd_cpu *)device, to, from, combine);
    return CD_OK;
}

static cd_status fill(cd_device *device, cd_queue queue, const cd_view *to, double value) {
    (void)queue;
    cd_cpu_fill((const cd_cpu *)device, to, value);
    return CD_OK;
}

static void close_device(cd_device *device) {
    cd_cpu *cpu = (cd_cpu *)device;
    cd_library_close(cpu);
    device->release(device, CD_MEMORY_DEVICE, cpu->scratch, cd_cpu_scratch_bytes(cpu));
    free(cpu);
}

cd_status cd_cpu_open(const cd_device_options *options, cd_device **device) {
    cd_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu)
        return CD_FAIL(CD_FAILED, "out of memory while opening the CPU device");
    *cpu = cd_cpu_outline(cd_cpu_level(), options->threads);
    cpu->unbound_kernels = options->bound_kernels;
    cpu->device = cd_reference_device();
    cpu->device.allocate = allocate;
    cpu->device.bind = bind;
    cpu->device.run = run;
    cpu->device.copy = copy;
    cpu->device.fill = fill;
    cpu->device.close = close_device;
    snprintf(cpu->device.description, sizeof cpu->device.description, "CPU, %d thread%s, %s",
             cpu->threads, cpu->threads == 1 ? "" : "s", cpu->routines->name);
    void *scratch = NULL;
    cd_status status =
        allocate(&cpu->device, CD_MEMORY_DEVICE, cd_cpu_scratch_bytes(cpu), &scratch);
    if (status != CD_OK) {
        free(cpu);
        return status;
    }
    cpu->scratch = scratch;
    *device = &cpu->device;
    return CD_OK;
}
