#include "kernels/cuda/compile.h"

#include <nvrtc.h>

// CMake embeds our sources, the entry point first.
static const struct {
    const char *name, *text;
} sources[] = {
#include "cuda_sources.inc"
    // NVRTC has the functions of these built in, but not the headers.
    {"stdbool.h", ""},
    {"string.h", ""},
    {"math.h", "#define INFINITY __int_as_float(0x7f800000)\n"},
    {"stdint.h", "typedef unsigned char uint8_t; typedef unsigned short uint16_t;\n"
                 "typedef int int32_t; typedef unsigned uint32_t;\n"
                 "typedef long long int64_t; typedef unsigned long long uint64_t;\n"
                 "#define INT64_C(n) n##LL\n#define UINT64_C(n) n##ULL\n"},
};

enum { HEADERS = CD_COUNT(sources) - 1 };

static cd_status check(nvrtcResult result) {
    return result == NVRTC_SUCCESS
               ? CD_OK
               : CD_FAIL(CD_FAILED, "NVRTC failed: %s", nvrtcGetErrorString(result));
}

static const char *define_program(cd_pool *pool, const cd_cuda_program *program) {
    enum { WORDS = sizeof *program / sizeof(int32_t) };
    int32_t word[WORDS];
    memcpy(word, program, sizeof word);
    int used = WORDS;
    while (used > 1 && word[used - 1] == 0)
        used--;
    const char *text = "#define CD_PROGRAM ";
    for (int i = 0; i < used; i++)
        text = cd_pool_printf(pool, "%s%d,", text, word[i]);
    const char *form = program->kind != CD_KERNEL_MAP            ? "GATHER"
                       : program->reduction[0] == CD_REDUCE_NONE ? "POINTWISE"
                                                                 : "REDUCTION";
    return cd_pool_printf(pool, "%s\n#define CD_FORM_%s\n", text, form);
}

static cd_status build(cd_pool *pool, nvrtcProgram unit, int capability, cd_cuda_binary *binary) {
    // Without fused multiply-adds, a value that a later map computes again has the same bits.
    const char *options[] = {cd_pool_printf(pool, "--gpu-architecture=sm_%d", capability),
                             "--std=c++17", "--fmad=false", "--device-as-default-execution-space"};
    size_t bytes = 0;
    nvrtcResult result = nvrtcCompileProgram(unit, CD_COUNT(options), options);
    if (result != NVRTC_SUCCESS) {
        CD_TRY(check(nvrtcGetProgramLogSize(unit, &bytes)));
        char *log = CD_NEW(pool, char, bytes + 1);
        CD_TRY(check(nvrtcGetProgramLog(unit, log)));
        return CD_FAIL(CD_FAILED, "NVRTC failed: %s: %s", nvrtcGetErrorString(result), log);
    }
    CD_TRY(check(nvrtcGetPTXSize(unit, &bytes)));
    char *ptx = CD_NEW(pool, char, bytes + 1);
    CD_TRY(check(nvrtcGetPTX(unit, ptx)));
    CD_TRY(check(nvrtcGetCUBINSize(unit, &bytes)));
    char *cubin = CD_NEW(pool, char, bytes);
    *binary = (cd_cuda_binary){cubin, ptx};
    return check(nvrtcGetCUBIN(unit, cubin));
}

cd_status cd_cuda_compile(cd_pool *pool, const cd_cuda_program *program, int capability,
                          cd_cuda_binary *binary) {
    const char *names[HEADERS], *texts[HEADERS];
    for (int i = 0; i < HEADERS; i++) {
        names[i] = sources[i + 1].name;
        texts[i] = sources[i + 1].text;
    }
    const char *text = cd_pool_printf(pool, "%s%s", define_program(pool, program), sources[0].text);
    nvrtcProgram unit = NULL;
    CD_TRY(check(nvrtcCreateProgram(&unit, text, sources[0].name, HEADERS, texts, names)));
    cd_status status = build(pool, unit, capability, binary);
    nvrtcDestroyProgram(&unit);
    return status;
}

cd_status cd_cuda_check_capability(const char *card, int capability) {
    enum { MOST = 64 };
    int count = 0, supported[MOST], major = 0, minor = 0;
    CD_TRY(check(nvrtcGetNumSupportedArchs(&count)));
    CD_REQUIRE(count > 0 && count <= MOST);
    CD_TRY(check(nvrtcGetSupportedArchs(supported)));
    CD_TRY(check(nvrtcVersion(&major, &minor)));
    for (int i = 0; i < count; i++)
        if (supported[i] == capability)
            return CD_OK;
    return CD_FAIL(CD_BAD_INPUT,
                   "the %s has compute capability %d.%d, which this build's CUDA %d.%d does not "
                   "cover: build with %s",
                   card, capability / 10, capability % 10, major, minor,
                   capability < supported[0] ? "CUDA 12 and cuDNN 9.10" : "a newer CUDA");
}
