// Max pooling and resampling. Both are separable: a pixel's terms are all the combinations of a few
// on each axis. Along a row they repeat, so one call of a routine makes a whole run of pixels.
#include "kernels/arithmetic/resample.h"
#include "kernels/cpu/cpu.h"

enum { AXIS_TERMS = 64, PIXEL_TERMS = 4096, STRETCH = 128 };

// The positions that one position reads on an axis, with their weights or their shares of the tap.
typedef struct {
    int64_t count, position[AXIS_TERMS];
    float value[AXIS_TERMS];
} axis_terms;

// Positions `period` apart whose terms are the first one's, moved by `shift` each time.
typedef struct {
    int64_t first, pixels, shift;
    axis_terms terms;
} run;

typedef struct {
    const cd_cpu *cpu;
    const cd_kernel *kernel;
    const cd_view *from, *to, *taps;
    void (*routine)(const cd_gather *gather);
    int64_t period;
} job;

// A worker's scratch.
typedef struct {
    run runs[STRETCH];
    cd_term terms[PIXEL_TERMS];
} bench;

static void add_term(axis_terms *terms, int64_t position, float value) {
    if (terms->count < AXIS_TERMS) {
        terms->position[terms->count] = position;
        terms->value[terms->count] = value;
    }
    terms->count++;
}

static void find_pool_terms(const job *work, int i, int64_t position, axis_terms *terms) {
    const cd_window *window = &work->kernel->max_pool.window;
    int64_t unit = i == 2 ? 1 : i == 1 ? window->size[2] : window->size[1] * window->size[2];
    if (!work->kernel->max_pool.backward) {
        cd_span taps = cd_window_taps(window, i, position, &work->from->box);
        for (int64_t tap = taps.begin; tap < taps.end; tap++)
            add_term(terms, cd_window_input(window, i, position, tap), (float)(tap * unit));
        return;
    }
    cd_span readers = cd_window_readers(window, i, position, &work->from->box);
    for (int64_t reader = readers.begin; reader < readers.end; reader++) {
        int64_t distance = position - cd_window_input(window, i, reader, 0);
        int64_t tap = distance / window->dilation[i];
        if (tap * window->dilation[i] == distance)
            add_term(terms, reader, (float)(tap * unit));
    }
}

// The count may pass AXIS_TERMS; the arrays do not.
static void find_terms(const job *work, int i, int64_t position, axis_terms *terms) {
    terms->count = 0;
    if (work->kernel->kind == CD_KERNEL_MAX_POOL) {
        find_pool_terms(work, i, position, terms);
        return;
    }
    const cd_resample *resample = &work->kernel->resample;
    cd_resample_row row = cd_resample_gathered(resample, i, position, &work->from->box);
    for (int64_t from = row.inputs.begin; from < row.inputs.end; from++)
        add_term(terms, from, cd_resample_weight(resample, i, position, &row, from));
}

static bool extend(run *last, const axis_terms *next) {
    if (next->count != last->terms.count)
        return false;
    int64_t shift = last->shift;
    if (last->pixels == 1 && next->count > 0)
        shift = next->position[0] - last->terms.position[0];
    for (int64_t t = 0; t < next->count; t++)
        if (next->value[t] != last->terms.value[t] ||
            next->position[t] != last->terms.position[t] + last->pixels * shift)
            return false;
    last->shift = shift;
    last->pixels++;
    return true;
}

static int64_t find_runs(const job *work, cd_span stretch, run *runs) {
    int64_t count = 0;
    for (int64_t first = stretch.begin; first < cd_min(stretch.begin + work->period, stretch.end);
         first++)
        for (int64_t w = first; w < stretch.end; w += work->period) {
            run *next = &runs[count];
            find_terms(work, 2, w, &next->terms);
            if (w > first && extend(next - 1, &next->terms))
                continue;
            next->first = w;
            next->pixels = 1;
            next->shift = 0;
            count++;
        }
    return count;
}

static int64_t combine_terms(const job *work, const int64_t at[CD_AXES], const axis_terms *depth,
                             const axis_terms *height, const axis_terms *width, cd_term *term) {
    bool pooling = work->kernel->kind == CD_KERNEL_MAX_POOL;
    bool routed = pooling && work->kernel->max_pool.backward;
    int64_t count = 0;
    for (int64_t d = 0; d < depth->count; d++)
        for (int64_t h = 0; h < height->count; h++)
            for (int64_t w = 0; w < width->count; w++) {
                int64_t from[CD_AXES] = {at[CD_N], depth->position[d], height->position[h],
                                         width->position[w], at[CD_C]};
                term[count++] = (cd_term){
                    .offset = cd_view_offset(work->from, from),
                    .tap_offset = routed ? cd_view_offset(work->taps, from) : 0,
                    .value = pooling ? depth->value[d] + height->value[h] + width->value[w]
                                     : depth->value[d] * height->value[h] * width->value[w],
                };
            }
    return count;
}

static void gather_row(const job *work, int64_t at[CD_AXES], bench *own, int64_t runs) {
    const cd_view *from = work->from, *to = work->to, *taps = work->taps;
    axis_terms depth, height;
    find_terms(work, 0, at[CD_D], &depth);
    find_terms(work, 1, at[CD_H], &height);
    for (const run *part = own->runs; part < own->runs + runs; part++) {
        at[CD_W] = part->first;
        cd_gather gather = {
            .term = own->terms,
            .terms = combine_terms(work, at, &depth, &height, &part->terms, own->terms),
            .pixels = part->pixels,
            .channels = cd_box_extent(&to->box, CD_C),
            .from = {from->data, from->type},
            .to = cd_sink_at((cd_sink){.data = to->data, .type = to->type}, cd_view_offset(to, at),
                             0),
            .from_step = part->shift * from->stride[CD_W],
            .to_step = work->period * to->stride[CD_W],
        };
        if (taps) {
            bool written = !work->kernel->max_pool.backward;
            gather.taps = (float *)taps->data + (written ? cd_view_offset(taps, at) : 0);
            gather.tap_step = (written ? work->period : part->shift) * taps->stride[CD_W];
        }
        work->routine(&gather);
    }
}

static void gather_rows(const void *given, int worker, int workers) {
    const job *work = given;
    bench *own = (bench *)cd_cpu_scratch(work->cpu, worker);
    cd_box starts = work->to->box;
    starts.end[CD_W] = starts.begin[CD_W] + 1;
    starts.end[CD_C] = starts.begin[CD_C] + 1;
    int64_t rows = cd_box_volume(&starts), width = cd_box_extent(&work->to->box, CD_W), runs = 0;
    cd_span tasks = cd_share(rows * cd_ceil_divide(width, STRETCH), worker, workers);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        if (task == tasks.begin || task % rows == 0) {
            int64_t first = starts.begin[CD_W] + task / rows * STRETCH;
            runs =
                find_runs(work, (cd_span){first, cd_min(first + STRETCH, work->to->box.end[CD_W])},
                          own->runs);
        }
        int64_t at[CD_AXES];
        cd_box_position(&starts, task % rows, at);
        gather_row(work, at, own, runs);
    }
}

static bool run_job(job *work) {
    const cd_box *from = &work->from->box, *to = &work->to->box;
    if (work->from->type == CD_F64 || work->to->type == CD_F64 || cd_box_empty(from) ||
        (work->taps && work->taps->type != CD_F32) || from->begin[CD_N] > to->begin[CD_N] ||
        from->end[CD_N] < to->end[CD_N])
        return false;
    int64_t terms = 1;
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t most = 1;
        for (int64_t position = to->begin[CD_D + i]; position < to->end[CD_D + i]; position++) {
            axis_terms found;
            find_terms(work, i, position, &found);
            most = cd_max(most, found.count);
        }
        terms *= most;
        if (most > AXIS_TERMS || terms > PIXEL_TERMS)
            return false;
    }
    work->period = work->period > 0 && work->period <= STRETCH / 8 ? work->period : 1;
    double cycles = (double)(cd_box_volume(to) * (terms + 2)) / (double)work->cpu->routines->lanes;
    cd_cpu_parallel(work->cpu, cd_cpu_workers(work->cpu, 2 * cycles), gather_rows, work);
    return true;
}

bool cd_cpu_max_pool(const cd_cpu *cpu, const cd_call *call) {
    const cd_max_pool *pool = &call->kernel->max_pool;
    const cd_view *taps = &call->operand[pool->backward ? 1 : 2];
    return run_job(&(job){
        .cpu = cpu,
        .kernel = call->kernel,
        .from = &call->operand[0],
        .to = &call->operand[pool->backward ? 2 : 1],
        .taps = cd_box_empty(&taps->box) ? NULL : taps,
        .routine = pool->backward ? cpu->routines->route : cpu->routines->maximum,
        .period = pool->backward ? pool->window.stride[2] : 1,
    });
}

bool cd_cpu_resample(const cd_cpu *cpu, const cd_call *call) {
    const cd_resample *resample = &call->kernel->resample;
    const cd_resample_axis *width = &resample->axis[2];
    int64_t divisor = width->mode == CD_RESAMPLE_AVERAGE ? 1 : width->divisor;
    int64_t scale = cd_max(width->scale, -width->scale);
    return run_job(&(job){
        .cpu = cpu,
        .kernel = call->kernel,
        .from = &call->operand[0],
        .to = &call->operand[1],
        .routine = cpu->routines->blend,
        .period = (resample->transposed ? scale : divisor) / cd_common_divisor(divisor, scale),
    });
}
