// Prints the GFLOP/s of fp32 multiply-adds on registers alone: convdist-peak THREADS
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
enum { CHAINS = 12, ROUNDS = 1 << 23 };

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

static void multiply_and_add(void) {
    volatile float hidden = 0.5F;
    vector chain[CHAINS], half = hidden - (vector){0};
    for (int i = 0; i < CHAINS; i++)
        chain[i] = half + (float)i;
    for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            chain[i] = chain[i] * half + half;
    for (int i = 0; i < CHAINS; i++)
        half += chain[i];
    for (int lane = 0; lane < VECTOR_BYTES / 4; lane++)
        hidden += half[lane];
}

int main(int count, char **arguments) {
    long threads = count == 2 ? strtol(arguments[1], NULL, 10) : 0;
    if (threads < 1 || threads > 4096) {
        fprintf(stderr, "usage: %s THREADS\n", arguments[0]);
        return 2;
    }
    double best = INFINITY;
    for (int trial = 0; trial < 20; trial++) {
        double start = cd_clock_seconds();
#pragma omp parallel num_threads(threads)
        multiply_and_add();
        best = fmin(best, cd_clock_seconds() - start);
    }
    printf("%.0f\n", (double)threads * ROUNDS * CHAINS * VECTOR_BYTES / 2 / best / 1e9);
    return 0;
}
