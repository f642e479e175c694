#include "kernels/cpu/winograd.h"

enum { CHANNELS_AT_ONCE = 16 }; // whose weights are transformed together

typedef struct {
    const cd_cpu *cpu;
    const cd_correlation *sum;
    const cd_winograd *plan;
    const cd_correlation_memory *memory;
    cd_winograd_layout layout;
    int64_t group, output, outputs; // the strip whose weights are transformed
} job;

static float *own_memory(const job *work, int worker) {
    const cd_winograd *plan = work->plan;
    if (plan->own_floats <= work->cpu->scratch_floats)
        return cd_cpu_scratch(work->cpu, worker);
    return work->memory->workspace + plan->shared_floats + worker * plan->own_floats;
}

static void list_multiples(int64_t *list, int64_t count, int64_t step) {
    for (int64_t i = 0; i < count; i++)
        list[i] = i * step;
}

// Some channels of the input, under one part of the window, or of the output.
typedef struct {
    bool input;
    int64_t part, channel, channels;
} band;

// The first tap of a part on one axis. Its others follow a stride apart.
static int64_t first_tap(const job *work, int64_t part, int i) {
    const cd_winograd *plan = work->plan;
    if (part == 0)
        return 0;
    for (int later = CD_SPATIAL - 1; later > i; later--)
        part /= plan->parts[later];
    return part % plan->parts[i] * (work->sum->stride[CD_D + i] > 1 ? 1 : plan->taps[i]);
}

// The pixels of tile `index`. Under dilation, the tiles of an axis take its interleaved grids in
// turn. False if there are none.
static bool find_tile(const job *work, int64_t index, const band *of, cd_tile *tile) {
    bool input = of->input;
    const cd_correlation *sum = work->sum;
    const cd_image *image = input ? &sum->in : &sum->out;
    tile->origin = image->origin + of->channel;
    tile->channels = of->channels;
    tile->point_step = input ? work->layout.inputs : work->layout.outputs;
    bool any = true;
    for (int i = CD_SPATIAL - 1; i >= 0; i--) {
        int axis = CD_D + i, points = work->plan->points[i];
        int64_t tiles = work->plan->tiles[axis], dilation = sum->dilation[axis];
        int64_t length = points + 1 - work->plan->taps[i], place = tiles == 1 ? 0 : index % tiles;
        int64_t phases = cd_min(dilation, sum->out.extent[axis]);
        int64_t first = phases == 1 ? place * length * dilation
                                    : place % phases + place / phases * length * dilation;
        index = tiles == 1 ? index : index / tiles;
        int64_t skip = input ? dilation * sum->stride[axis] : dilation;
        if (input)
            first = first * sum->stride[axis] - sum->before[axis] +
                    first_tap(work, of->part, i) * dilation;
        tile->points[i] = points;
        tile->length[i] = input ? points : (int)length;
        cd_span present =
            cd_span_of_multiples(-first, image->extent[axis] - 1 - first, skip, 0, tile->length[i]);
        any &= present.begin < present.end;
        tile->begin[i] = (int)cd_min(present.begin, points);
        tile->end[i] = (int)cd_max(present.end, 0);
        tile->pixel_step[i] = skip * image->step[axis];
        tile->origin += first * image->step[axis];
    }
    tile->origin += index * image->step[CD_N];
    return any;
}

// Transforms a block of tiles of the input, or of a gradient's `out`.
static void load_tiles(const job *work, float *points, cd_span tiles, const band *of) {
    const cd_routines *routines = work->cpu->routines;
    size_t bytes = (size_t)cd_round_up(of->channels, routines->lanes) * sizeof *points;
    for (int64_t index = tiles.begin; index < tiles.end; index++) {
        cd_tile tile;
        if (!find_tile(work, index, of, &tile))
            for (int64_t point = 0; point < work->layout.points; point++)
                memset(points + point * tile.point_step, 0, bytes);
        else if (of->input)
            routines->spread(points, work->memory->in, &tile);
        else
            routines->evaluate(points, work->memory->other, &tile);
        points += work->layout.tile_step;
    }
}

// One part of the window, as a tile of the weights.
static cd_tile window_tile(const job *work, int64_t part, int64_t channels) {
    const cd_correlation *sum = work->sum;
    cd_tile tile = {.point_step = work->layout.weights_step, .channels = channels};
    for (int i = 0, axis = CD_D; i < CD_SPATIAL; i++, axis++) {
        int64_t first = first_tap(work, part, i), taps = work->plan->taps[i];
        tile.points[i] = work->plan->points[i];
        tile.length[i] = (int)taps;
        tile.end[i] = (int)cd_min(cd_ceil_divide(sum->size[axis] - first, sum->stride[axis]), taps);
        tile.pixel_step[i] = sum->stride[axis] * sum->tap_step[axis];
        tile.origin += first * sum->tap_step[axis];
    }
    return tile;
}

// Wishes for the pixels of some tiles, but for those that the tile before has on the last axis.
static void wish_tiles(const job *work, cd_wishes *wishes, cd_supply from, cd_span tiles,
                       const band *of) {
    cd_tile tile, next;
    if (of->channels < CD_MOST_LANES && of->input && work->sum->stride[CD_W] > 1)
        return; // each pixel would be a run of its own, shorter than a line
    for (int64_t index = tiles.begin; from.data && index < tiles.end;) {
        int64_t across = work->plan->tiles[CD_W];
        int64_t last = work->sum->dilation[CD_W] > 1
                           ? index
                           : cd_min(tiles.end, (index / across + 1) * across) - 1;
        bool any = find_tile(work, index, of, &tile);
        any &= find_tile(work, last, of, &next);
        int64_t count[CD_PLACES] = {1}, step[CD_PLACES] = {0}, origin = tile.origin;
        for (int i = 0; i < CD_SPATIAL; i++) {
            count[CD_D + i] = next.end[i] - tile.begin[i];
            step[CD_D + i] = tile.pixel_step[i];
            origin += tile.begin[i] * tile.pixel_step[i];
        }
        count[CD_W] += (next.origin - tile.origin) / step[CD_W];
        if (any)
            cd_wishes_add(wishes, from, origin, count, step, of->channels);
        index = last + 1;
    }
}

static cd_span block_at(const job *work, int64_t first, cd_span mine) {
    return (cd_span){first, cd_min(first + work->plan->tile_block, mine.end)};
}

// ---- The sum: for each strip of outputs, its weights are transformed and then all tiles run.

static int64_t strip_width(const job *work) {
    const cd_routines *routines = work->cpu->routines;
    return cd_panel_width(work->outputs, routines->lanes, routines->panel_vectors);
}

static float *weights_of(const job *work, int worker) {
    int64_t floats = work->layout.points * work->layout.weights_step;
    return work->memory->workspace + (work->plan->own_weights ? worker * floats : 0);
}

static void transform_weights(const void *given, int worker, int workers) {
    const job *work = given;
    const cd_correlation *sum = work->sum;
    const cd_routines *routines = work->cpu->routines;
    const int64_t *longest = work->plan->taps;
    int64_t width = strip_width(work), inputs = sum->in.channels,
            parts = cd_winograd_parts(work->plan);
    int64_t at_once = cd_min(CHANNELS_AT_ONCE, work->cpu->scratch_floats /
                                                   (longest[0] * longest[1] * longest[2] * width));
    int64_t blocks = cd_ceil_divide(inputs, at_once), list[CD_MOST_POINTS * CHANNELS_AT_ONCE];
    float *packed = cd_cpu_scratch(work->cpu, worker);
    cd_span tasks = {0, parts * blocks * cd_ceil_divide(work->outputs, width)};
    if (!work->plan->own_weights)
        tasks = cd_share(tasks.end, worker, workers);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t input = task % blocks * at_once, count = cd_min(at_once, inputs - input);
        int64_t part = task / blocks % parts, column = task / blocks / parts * width;
        int64_t columns = cd_min(width, work->outputs - column),
                padded = cd_round_up(columns, routines->lanes);
        // A narrower last panel is transformed a channel at a time, to space it like the others.
        cd_tile tile = window_tile(work, part, padded == width ? count * width : padded);
        int64_t origin = sum->weights_origin + tile.origin + work->group * sum->group_step +
                         (work->output + column) * sum->out_step + input * sum->in_step;
        int64_t rows = cd_places_list(
            list, origin, (int64_t[]){1, tile.end[0], tile.end[1], tile.end[2]},
            (int64_t[]){0, tile.pixel_step[0], tile.pixel_step[1], tile.pixel_step[2]}, count,
            sum->in_step);
        routines->pack(packed, work->memory->other,
                       &(cd_matrix){list, rows, columns, sum->out_step});
        tile.origin = 0;
        for (int64_t i = CD_SPATIAL - 1, step = count * padded; i >= 0; step *= tile.end[i--])
            tile.pixel_step[i] = step;
        float *points =
            weights_of(work, worker) + column * parts * inputs + (part * inputs + input) * width;
        for (int64_t k = 0; k < (padded == width ? 1 : count); k++)
            routines->evaluate(points + k * width, (cd_supply){packed + k * padded, CD_F32}, &tile);
    }
}

static void multiply_points(const job *work, cd_product *product, float *own,
                            const float *weights) {
    const cd_winograd_layout *layout = &work->layout;
    for (int64_t point = 0; point < layout->points; point++) {
        product->a = own + layout->in_origin + point * layout->inputs;
        product->b = weights + point * layout->weights_step;
        product->sink.data = own + point * layout->outputs;
        work->cpu->routines->multiply(product);
    }
}

static void sum_tiles(const void *given, int worker, int workers) {
    const job *work = given;
    const cd_correlation *sum = work->sum;
    const cd_routines *routines = work->cpu->routines;
    if (work->plan->own_weights)
        transform_weights(work, worker, workers);
    float *own = own_memory(work, worker);
    int64_t tile_list[CD_WINOGRAD_LIST], channel_list[CD_WINOGRAD_LIST];
    list_multiples(tile_list, work->plan->tile_block, work->layout.tile_step);
    int64_t parts = cd_winograd_parts(work->plan), part_step = work->layout.inputs / parts;
    int64_t depth = cd_places_list(channel_list, 0, (int64_t[]){1, 1, 1, parts},
                                   (int64_t[]){0, 0, 0, part_step}, sum->in.channels, 1);
    cd_wishes wishes;
    cd_product product = {
        .columns = cd_round_up(work->outputs, routines->lanes),
        .depth = depth,
        .a_row = tile_list,
        .a_step = channel_list,
        .b_step = strip_width(work),
        .b_panel_step = strip_width(work) * depth,
        .sink_row = tile_list,
        .wishes = &wishes,
    };
    band in = {true, 0, work->group * sum->in.channels, sum->in.channels};
    band out = {false, 0, work->group * sum->out.channels + work->output, work->outputs};
    cd_sink result = cd_sink_at(work->memory->result, 0, out.channel);
    cd_span mine = cd_share(cd_places_volume(work->plan->tiles), worker, workers);
    for (int64_t first = mine.begin; first < mine.end; first += work->plan->tile_block) {
        cd_span tiles = block_at(work, first, mine);
        product.rows = tiles.end - first;
        cd_wishes_clear(&wishes);
        for (in.part = 0; in.part < parts; in.part++) {
            load_tiles(work, own + work->layout.in_origin + in.part * part_step, tiles, &in);
            wish_tiles(work, &wishes, work->memory->in, block_at(work, tiles.end, mine), &in);
        }
        wish_tiles(work, &wishes, result.gate, tiles, &out);
        wish_tiles(work, &wishes, (cd_supply){result.data, result.type}, tiles, &out);
        product.wished_bytes = wishes.bytes / work->layout.points;
        multiply_points(work, &product, own, weights_of(work, worker));
        for (int64_t i = 0; i < product.rows; i++) {
            cd_tile tile;
            if (find_tile(work, first + i, &out, &tile))
                routines->collect(&result, own + tile_list[i], &tile);
        }
    }
}

// ---- The gradient: each task sums one block of it over one share of the tiles.

typedef struct {
    int64_t group, part, input, inputs, output, outputs, share;
} gradient_task;

static void sum_gradient(const job *work, const gradient_task *task, float *own, float *sums) {
    const cd_correlation *sum = work->sum;
    const cd_routines *routines = work->cpu->routines;
    const cd_winograd_layout *layout = &work->layout;
    int64_t tile_list[CD_WINOGRAD_LIST], output_list[CD_WINOGRAD_LIST];
    list_multiples(tile_list, work->plan->tile_block, layout->tile_step);
    list_multiples(output_list, task->outputs, 1);
    cd_wishes wishes;
    cd_product product = {
        .rows = task->outputs,
        .columns = cd_round_up(task->inputs, routines->lanes),
        .a_row = output_list,
        .a_step = tile_list,
        .b_step = layout->tile_step,
        .b_panel_step = cd_panel_width(task->inputs, routines->lanes, routines->panel_vectors),
        .partial_step = layout->inputs,
        .sink_step = layout->inputs,
        .wishes = &wishes,
    };
    cd_span mine = cd_share(cd_places_volume(work->plan->tiles), task->share, work->plan->shares);
    band in = {true, task->part, task->group * sum->in.channels + task->input, task->inputs};
    band out = {false, 0, task->group * sum->out.channels + task->output, task->outputs};
    for (int64_t first = mine.begin; first < mine.end; first += work->plan->tile_block) {
        cd_span tiles = block_at(work, first, mine);
        load_tiles(work, own + layout->in_origin, tiles, &in);
        load_tiles(work, own + layout->out_origin, tiles, &out);
        tiles = block_at(work, tiles.end, mine);
        cd_wishes_clear(&wishes);
        wish_tiles(work, &wishes, work->memory->in, tiles, &in);
        wish_tiles(work, &wishes, work->memory->other, tiles, &out);
        product.wished_bytes = wishes.bytes / layout->points;
        product.depth = tiles.begin - first;
        for (int64_t point = 0; point < layout->points; point++) {
            product.a = own + layout->out_origin + point * layout->outputs;
            product.b = own + point * layout->inputs;
            product.sink.data = sums + point * layout->weights_step;
            product.partial = first == mine.begin ? NULL : product.sink.data;
            routines->multiply(&product);
        }
    }
}

static void gradient_tasks(const void *given, int worker, int workers) {
    const job *work = given;
    const cd_correlation *sum = work->sum;
    const cd_winograd *plan = work->plan;
    float *own = own_memory(work, worker), *sums = own + plan->tile_block * work->layout.tile_step;
    int64_t parts = cd_winograd_parts(plan);
    int64_t across = parts * cd_ceil_divide(sum->in.channels, plan->input_block);
    int64_t down = cd_ceil_divide(sum->out.channels, plan->output_block);
    cd_span tasks = cd_share(plan->shares * sum->groups * down * across, worker, workers);
    for (int64_t index = tasks.begin; index < tasks.end; index++) {
        gradient_task task = {.part = index % parts,
                              .input = index % across / parts * plan->input_block,
                              .output = index / across % down * plan->output_block,
                              .group = index / across / down % sum->groups,
                              .share = index / across / down / sum->groups};
        task.inputs = cd_min(plan->input_block, sum->in.channels - task.input);
        task.outputs = cd_min(plan->output_block, sum->out.channels - task.output);
        sum_gradient(work, &task, own, sums);
        cd_sink result = {.data = cd_shares_copy(sum, work->memory, task.share)};
        cd_tile tile = window_tile(work, task.part, task.inputs);
        tile.origin += task.group * sum->group_step + task.output * sum->out_step + task.input;
        for (int64_t j = 0; j < task.outputs; j++, tile.origin += sum->out_step)
            work->cpu->routines->collect(&result, sums + j * work->layout.inputs, &tile);
    }
}

void cd_winograd_run(const cd_cpu *cpu, const cd_correlation *sum, const cd_winograd *plan,
                     const cd_correlation_memory *memory) {
    job work = {.cpu = cpu, .sum = sum, .plan = plan, .memory = memory};
    work.layout = cd_winograd_lay_out(cpu, sum, plan);
    if (sum->gradient) {
        cd_cpu_parallel(cpu, plan->workers, gradient_tasks, &work);
        cd_shares_add(cpu, sum, memory, plan->shares);
        return;
    }
    for (work.group = 0; work.group < sum->groups; work.group++)
        for (work.output = 0; work.output < sum->out.channels; work.output += plan->output_block) {
            work.outputs = cd_min(plan->output_block, sum->out.channels - work.output);
            if (!plan->own_weights)
                cd_cpu_parallel(cpu, plan->workers, transform_weights, &work);
            cd_cpu_parallel(cpu, plan->workers, sum_tiles, &work);
        }
}
