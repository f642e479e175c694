#include "partition/memory.h"

#include <math.h>

#include "partition/arena.h"
#include "partition/segment.h"

// The graph, the schedule and the program on the host, for each node and for each operand.
enum { NODE_BYTES = 700, OPERAND_BYTES = 2000 };

// The CPU binds this many convolutions at most, and runs the others on its own kernels.
enum { MOST_BOUND_KERNELS = 256 };

static const cd_tensor *tensor_of(const cd_program *program, int t) {
    return &program->schedule->tensors[t];
}

static void add_use(cd_home *home, int first, int last) {
    if (home->last < home->first) {
        home->first = first;
    } else if (first - home->last > home->idle_before - home->idle_after) {
        home->idle_after = home->last;
        home->idle_before = first;
    }
    home->last = (int)cd_max(home->last, last);
}

// With several groups, what has no sample axis lasts from one pass over the body to the next.
static void span_body(const cd_program *program, cd_home *home, int body_first, int body_last) {
    if (program->group >= program->samples || home->first > body_last || home->last < body_first)
        return;
    home->first = (int)cd_min(home->first, body_first);
    home->last = (int)cd_max(home->last, body_last);
    home->idle_after = home->idle_before = 0;
}

void cd_memory_find_lives(cd_program *program) {
    const cd_schedule *schedule = program->schedule;
    int body_first = schedule->primitive_count, body_last = CD_NONE;
    for (int t = 0; t < schedule->tensor_count; t++) {
        cd_home *home = &program->homes[t];
        home->first = home->idle_after = home->idle_before = 0;
        home->last = CD_NONE;
    }
    for (int s = 0; s < program->segment_count; s++) {
        const cd_segment *segment = &program->segments[s];
        if (schedule->primitives[segment->first].phase == CD_PHASE_BODY) {
            body_first = (int)cd_min(body_first, segment->first);
            body_last = segment->end - 1;
        }
        for (const cd_slot *slot = segment->slots; slot < segment->slots + segment->slot_count;
             slot++)
            if (!slot->made || slot->stored)
                add_use(&program->homes[slot->tensor],
                        segment->rounds > 1 ? segment->first : slot->first,
                        segment->rounds > 1 ? segment->end - 1 : slot->last);
    }
    for (int t = 0; t < schedule->tensor_count; t++) {
        cd_home *home = &program->homes[t];
        if (tensor_of(program, t)->shape.form != CD_FORM_BATCHED && home->last >= home->first)
            span_body(program, home, body_first, body_last);
        if (tensor_of(program, t)->result || tensor_of(program, t)->role == CD_TENSOR_STATE)
            home->last = schedule->primitive_count - 1;
        if (tensor_of(program, t)->role == CD_TENSOR_STATE)
            home->first = home->idle_after = home->idle_before = 0;
    }
}

// ---- Buffers that last the whole run.

static int64_t take_lasting(cd_program *program, cd_place place, int64_t bytes) {
    if (place != CD_PLACE_FILE)
        program->largest_bytes = cd_max(program->largest_bytes, bytes);
    int64_t most = place == CD_PLACE_FILE ? CD_UNLIMITED : program->request->limits.buffer_bytes;
    return cd_arena_take(&program->lasting_bytes[place], bytes, cd_arena_chunk_bytes(most));
}

static void lay_out_lasting(cd_program *program) {
    const cd_request *request = program->request;
    cd_fixtures *fixtures = &program->fixtures;
    if (program->leader) {
        *fixtures = program->leader->fixtures;
        memcpy(program->lasting_bytes, program->leader->lasting_bytes,
               sizeof program->lasting_bytes);
        return;
    }
    memset(program->lasting_bytes, 0, sizeof program->lasting_bytes);
    int64_t piece_bytes = cd_request_grain_bytes(request) * (request->machine.host_memory ? 1 : 32);
    piece_bytes = cd_min(piece_bytes, CD_PIECE_BYTES(request->machine.host_memory));
    fixtures->piece_bytes = piece_bytes =
        cd_arena_chunk_bytes(cd_min(piece_bytes, request->limits.buffer_bytes));
    fixtures->scalars = take_lasting(program, CD_PLACE_DEVICE, sizeof(cd_scalars));
    fixtures->staging = take_lasting(program, CD_PLACE_DEVICE, piece_bytes);
    fixtures->piece = take_lasting(program, CD_PLACE_DEVICE, piece_bytes);
    fixtures->host_scalars = take_lasting(program, CD_PLACE_HOST, sizeof(cd_scalars));
    for (int i = 0; i < CD_COUNT(fixtures->host_staging); i++)
        fixtures->host_staging[i] = take_lasting(program, CD_PLACE_HOST, piece_bytes);
    fixtures->message_count = (int)cd_min(request->machine.ranks - 1, CD_MESSAGES);
    for (int i = 0; i < 2 * fixtures->message_count; i++)
        fixtures->messages[i] = take_lasting(program, CD_PLACE_DEVICE, piece_bytes);
    for (int t = 0; t < cd_graph_state_count(program->graph); t++) {
        cd_home *home = &program->homes[t];
        home->offset = take_lasting(program, home->place, home->bytes);
    }
}

// ---- Buffers within a step.

typedef struct {
    cd_pool *pool;
    int count;
    cd_block *items;
} cd_blocks;

static void add_block(cd_blocks *blocks, int64_t bytes, int64_t first, int64_t last,
                      int64_t *offset) {
    if (bytes > 0 && first <= last)
        *CD_PUSH(blocks->pool, blocks->items, blocks->count) =
            (cd_block){.bytes = bytes, .first = (int)first, .last = (int)last, .offset = offset};
}

static void add_home_blocks(cd_blocks *blocks, cd_home *home, cd_place place) {
    if (home->parking == CD_PLACE_DEVICE) {
        if (home->place == place)
            add_block(blocks, home->bytes, home->first, home->last, &home->offset);
    } else if (place == CD_PLACE_DEVICE) {
        add_block(blocks, home->bytes, home->first, home->idle_after, &home->offset);
        add_block(blocks, home->bytes, home->idle_before, home->last, &home->second_offset);
    } else if (place == home->parking) {
        add_block(blocks, home->bytes, home->idle_after, home->idle_before, &home->parking_offset);
    }
}

static void add_segment_blocks(cd_blocks *blocks, cd_program *program, const cd_segment *segment) {
    for (cd_slot *slot = segment->slots; slot < segment->slots + segment->slot_count; slot++) {
        cd_span life = cd_slot_life(segment, slot);
        if (!cd_slot_is_view(program, slot))
            add_block(blocks, slot->bytes, life.begin, life.end - 1, &slot->offset);
    }
    for (int p = segment->first; p < segment->end; p++) {
        cd_task *task = &program->tasks[p];
        add_block(blocks, task->workspace_bytes, p, p, &task->workspace_offset);
        for (cd_use *use = task->uses; use < task->uses + task->primitive->operand_count; use++)
            if (use->copy_bytes && !cd_slot_is_view(program, &segment->slots[use->slot]))
                add_block(blocks, use->copy_bytes, p, p, &use->copy_offset);
    }
}

static cd_blocks find_blocks(cd_pool *pool, cd_program *program, cd_place place) {
    cd_blocks blocks = {.pool = pool};
    for (int t = cd_graph_state_count(program->graph); t < program->schedule->tensor_count; t++)
        add_home_blocks(&blocks, &program->homes[t], place);
    for (int s = 0; place == CD_PLACE_DEVICE && s < program->segment_count; s++)
        add_segment_blocks(&blocks, program, &program->segments[s]);
    return blocks;
}

void cd_memory_lay_out(cd_program *program) {
    program->largest_bytes = 0;
    lay_out_lasting(program);
    for (int place = 0; place < CD_ARENAS; place++) {
        cd_pool pool = {0};
        cd_blocks blocks = find_blocks(&pool, program, (cd_place)place);
        int64_t most =
            place == CD_PLACE_FILE ? CD_UNLIMITED : program->request->limits.buffer_bytes;
        program->arena_bytes[place] = cd_arena_pack(
            blocks.items, blocks.count, program->lasting_bytes[place], cd_arena_chunk_bytes(most));
        if (blocks.count && place != CD_PLACE_FILE)
            program->largest_bytes = cd_max(program->largest_bytes, blocks.items[0].bytes);
        cd_pool_free(&pool);
    }
}

int64_t *cd_memory_timeline(cd_pool *pool, cd_program *program) {
    int count = program->schedule->primitive_count;
    int64_t *live = CD_NEW(pool, int64_t, count + 1);
    cd_pool scratch = {0};
    lay_out_lasting(program);
    cd_blocks blocks = find_blocks(&scratch, program, CD_PLACE_DEVICE);
    live[0] = program->lasting_bytes[CD_PLACE_DEVICE];
    for (int i = 0; i < blocks.count; i++) {
        live[blocks.items[i].first] += blocks.items[i].bytes;
        live[blocks.items[i].last + 1] -= blocks.items[i].bytes;
    }
    for (int p = 1; p < count; p++)
        live[p] += live[p - 1];
    cd_pool_free(&scratch);
    return live;
}

// ---- Peaks.

// Tiles differ at the two edges of the image, and in length where the parts are uneven.
static int64_t count_kernels(const cd_program *program) {
    int64_t count = 0;
    for (int s = 0; s < program->segment_count; s++) {
        const cd_segment *segment = &program->segments[s];
        int64_t shapes = 1;
        for (int cut = 0; cut < CD_CUTS; cut++) {
            bool spatial = cut >= CD_CUT_DEPTH && cut <= CD_CUT_WIDTH;
            shapes *= cd_min(segment->tiles.factor[cut], spatial ? 4 : 2) + (cut == CD_CUT_SAMPLE);
        }
        for (int p = segment->first; p < segment->end; p++)
            count += program->tasks[p].binds ? shapes : 0;
    }
    return count;
}

static int64_t description_bytes(const cd_program *program) {
    int64_t bytes = (int64_t)cd_schedule_bound(program->graph) * NODE_BYTES;
    for (int p = 0; p < program->schedule->primitive_count; p++)
        bytes += (int64_t)program->schedule->primitives[p].operand_count * OPERAND_BYTES;
    return bytes;
}

static cd_peak allowances(const cd_program *const *programs, int count) {
    const cd_machine *machine = &programs[0]->request->machine;
    cd_peak peak = {.host_bytes = machine->process_bytes, .device_bytes = machine->context_bytes};
    for (int i = 0; i < count; i++) {
        peak.bound_kernels += count_kernels(programs[i]);
        peak.host_bytes += description_bytes(programs[i]);
    }
    if (machine->host_memory)
        peak.bound_kernels = cd_min(peak.bound_kernels, MOST_BOUND_KERNELS);
    if (peak.bound_kernels > 0)
        peak.host_bytes += machine->library_bytes + peak.bound_kernels * machine->kernel_bytes;
    return peak;
}

cd_peak cd_memory_peak(const cd_program *const *programs, int count) {
    const cd_request *request = programs[0]->request;
    cd_peak peak = allowances(programs, count);
    int64_t arena_bytes[CD_ARENAS] = {0};
    for (int i = 0; i < count; i++) {
        for (int place = 0; place < CD_ARENAS; place++)
            arena_bytes[place] = cd_max(arena_bytes[place], programs[i]->arena_bytes[place]);
        peak.largest_buffer_bytes = cd_max(peak.largest_buffer_bytes, programs[i]->largest_bytes);
    }
    peak.scratch_bytes = arena_bytes[CD_PLACE_FILE];
    peak.device_bytes += arena_bytes[CD_PLACE_DEVICE];
    peak.host_bytes += arena_bytes[CD_PLACE_HOST];
    peak.host_bytes += request->limits.scratch_is_memory ? peak.scratch_bytes : 0;
    if (request->machine.host_memory)
        peak.device_bytes = peak.host_bytes += arena_bytes[CD_PLACE_DEVICE];
    return peak;
}

int64_t cd_memory_device_room(const cd_program *program) {
    const cd_request *request = program->request;
    if (!request->machine.host_memory)
        return request->limits.device_bytes - request->machine.context_bytes;
    return cd_min(request->limits.host_bytes, request->limits.device_bytes) -
           allowances(&program, 1).host_bytes;
}

double cd_peak_strain(const cd_peak *peak, const cd_request *request) {
    const cd_limits *limits = &request->limits;
    return fmax(fmax((double)peak->host_bytes / (double)limits->host_bytes,
                     (double)peak->device_bytes / (double)limits->device_bytes),
                (double)peak->largest_buffer_bytes /
                    (double)cd_arena_chunk_bytes(limits->buffer_bytes));
}
