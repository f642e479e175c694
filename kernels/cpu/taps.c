// The workspace holds the sums of the whole output, and then the terms of one chunk of the input.
#include "kernels/cpu/taps.h"

enum { FEWEST_PIXELS = 48, WORKER_PIXELS = 480, WORKER_TERMS = 32768, MOST_TERMS = 1 << 20 };

static int64_t sums_floats(const cd_correlation *sum) {
    return cd_round_up(cd_places_volume(sum->out.extent) * sum->out.channels, CD_MOST_LANES);
}

// The weights are the product's matrix as they lie. In the data pass taps run backward, and hold
// the output channels.
static void find_columns(const cd_correlation *sum, cd_taps *plan) {
    int64_t taps = cd_places_volume(sum->size), step = sum->tap_step[CD_W];
    bool reversed = step < 0;
    plan->tap_step = reversed ? step : 1;
    plan->channel_step = reversed ? 1 : taps;
    plan->product.out_step = reversed ? 1 : step;
}

static cd_image row_of(int64_t pixels, int64_t channels) {
    return (cd_image){
        .extent = {1, 1, 1, pixels}, .step = {[CD_W] = channels}, .channels = channels};
}

bool cd_taps_plan(const cd_cpu *cpu, const cd_correlation *sum, int64_t workspace_bytes,
                  cd_taps *plan) {
    int64_t taps = cd_places_volume(sum->size), columns = taps * sum->out.channels;
    if (sum->gradient || sum->groups > 1 || taps == 1 ||
        sum->out.channels > cpu->routines->lanes / 2)
        return false;
    *plan = (cd_taps){.product = {.narrow = sum->narrow,
                                  .groups = 1,
                                  .size = {1, 1, 1, 1},
                                  .stride = {1, 1, 1, 1},
                                  .dilation = {1, 1, 1, 1},
                                  .in_step = sum->in_step}};
    int64_t pixels = cd_places_volume(sum->in.extent);
    int64_t most = cd_min(cd_min(workspace_bytes / 4 - sums_floats(sum), MOST_TERMS) / columns,
                          cd_max(WORKER_PIXELS, WORKER_TERMS / columns) * cpu->threads);
    find_columns(sum, plan);
    if (most < cd_min(pixels, FEWEST_PIXELS))
        return false;
    plan->chunk = cd_even_block(pixels, most, 1);
    plan->product.in = row_of(plan->chunk, sum->in.channels);
    plan->product.out = row_of(plan->chunk, columns);
    double adding = 1.2 * (double)(plan->chunk * columns);
    plan->cost = (cd_conv_cost){.workspace_bytes = 4 * (sums_floats(sum) + plan->chunk * columns),
                                .cycles = (double)pixels / (double)plan->chunk *
                                          (cd_direct_plan(cpu, &plan->product, 0).cost.cycles +
                                           adding / cd_cpu_workers(cpu, adding) + 4000)};
    return true;
}

typedef struct {
    const cd_correlation *sum;
    const cd_taps *plan;
    float *sums, *terms;
    cd_span chunk;
} job;

// Adds the terms of inputs `along` of one row, the first of which are at `terms`, for one row of
// taps.
static void add_row(const job *work, float *sums, const float *terms, cd_span along, cd_span mine) {
    const cd_correlation *sum = work->sum;
    int64_t channels = sum->out.channels, columns = work->plan->product.out.channels;
    for (int64_t tap = 0; tap < sum->size[CD_W]; tap++) {
        int64_t shift = sum->before[CD_W] - tap * sum->dilation[CD_W];
        int64_t first = cd_max(along.begin + shift, mine.begin),
                end = cd_min(along.end + shift, mine.end);
        for (int64_t j = 0; j < channels; j++) {
            int64_t from = (first - shift - along.begin) * columns + tap * work->plan->tap_step +
                           j * work->plan->channel_step;
            for (int64_t w = first; w < end; w++, from += columns)
                sums[w * channels + j] += terms[from];
        }
    }
}

// Each worker has its own columns of the output.
static void add_terms(const void *given, int worker, int workers) {
    const job *work = given;
    const cd_correlation *sum = work->sum;
    const int64_t *extent = sum->in.extent, tap_step = work->plan->tap_step;
    int64_t first_tap = tap_step < 0 ? (1 - cd_places_volume(sum->size)) * tap_step : 0;
    cd_span mine = cd_share(sum->out.extent[CD_W], worker, workers);
    for (int64_t pixel = work->chunk.begin; pixel < work->chunk.end;) {
        int64_t row = pixel / extent[CD_W], start = row * extent[CD_W];
        cd_span along = {pixel - start, cd_min(work->chunk.end - start, extent[CD_W])};
        const float *terms = work->terms + first_tap +
                             (pixel - work->chunk.begin) * work->plan->product.out.channels;
        for (int64_t tap = 0; tap < sum->size[CD_D] * sum->size[CD_H]; tap++) {
            int64_t d = row / extent[CD_H] % extent[CD_D] + sum->before[CD_D] -
                        tap / sum->size[CD_H] * sum->dilation[CD_D];
            int64_t h = row % extent[CD_H] + sum->before[CD_H] -
                        tap % sum->size[CD_H] * sum->dilation[CD_H];
            if (d >= 0 && d < sum->out.extent[CD_D] && h >= 0 && h < sum->out.extent[CD_H])
                add_row(work,
                        work->sums + row / extent[CD_H] / extent[CD_D] * sum->out.step[CD_N] +
                            d * sum->out.step[CD_D] + h * sum->out.step[CD_H],
                        terms + tap * sum->size[CD_W] * tap_step, along, mine);
        }
        pixel = start + along.end;
    }
}

void cd_taps_run(const cd_cpu *cpu, const cd_correlation *sum, const cd_taps *plan,
                 const cd_correlation_memory *memory) {
    job work = {sum, plan, memory->workspace, memory->workspace + sums_floats(sum), {0, 0}};
    memset(work.sums, 0, (size_t)sums_floats(sum) * sizeof *work.sums);
    cd_correlation product = plan->product;
    for (int64_t pixels = cd_places_volume(sum->in.extent); work.chunk.end < pixels;) {
        work.chunk = (cd_span){work.chunk.end, cd_min(work.chunk.end + plan->chunk, pixels)};
        int64_t count = product.in.extent[CD_W] = product.out.extent[CD_W] =
            work.chunk.end - work.chunk.begin;
        cd_direct direct = cd_direct_plan(cpu, &product, 0);
        cd_direct_run(cpu, &product, &direct,
                      &(cd_correlation_memory){
                          .in = cd_supply_at(memory->in, work.chunk.begin * sum->in.channels),
                          .other = memory->other,
                          .result = {.data = work.terms}});
        cd_cpu_parallel(cpu, cd_cpu_workers(cpu, (double)(count * product.out.channels)), add_terms,
                        &work);
    }
    int64_t channels = sum->out.channels;
    cpu->routines->narrow(
        &memory->result, work.sums,
        &(cd_rows){cd_places_volume(sum->out.extent), channels, channels, channels});
}
