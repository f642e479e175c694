// The memory and the scratch file that a plan's offsets point into.
#include "engine/execute/runtime.h"
#include "engine/io/file.h"
#include "partition/arena.h"

static cd_memory memory_of(int place) {
    return place == CD_PLACE_DEVICE ? CD_MEMORY_DEVICE : CD_MEMORY_HOST;
}

static int64_t chunk_bytes(const cd_arena *arena, int chunk) {
    return cd_min(arena->chunk_bytes, arena->bytes - chunk * arena->chunk_bytes);
}

cd_status cd_arenas_take(cd_session *session) {
    const cd_plan *plan = session->options.plan;
    cd_device *device = session->options.device;
    if (plan->scratch_bytes > 0)
        CD_TRY(cd_file_scratch(session->options.scratch_folder, &session->scratch));
    for (int place = 0; place < CD_COUNT(session->arenas); place++) {
        cd_arena *arena = &session->arenas[place];
        for (int i = 0; i < plan->program_count; i++)
            arena->bytes = cd_max(arena->bytes, plan->programs[i]->arena_bytes[place]);
        arena->chunk_bytes = cd_min(
            arena->bytes, cd_arena_chunk_bytes(plan->programs[0]->request->limits.buffer_bytes));
        int64_t count = cd_ceil_divide(arena->bytes, arena->chunk_bytes);
        arena->chunks = CD_NEW(&session->pool, char *, count);
        for (; arena->chunk_count < count; arena->chunk_count++) {
            void *data;
            CD_TRY(device->allocate(device, memory_of(place),
                                    chunk_bytes(arena, arena->chunk_count), &data));
            arena->chunks[arena->chunk_count] = data;
        }
    }
    return CD_OK;
}

void cd_arenas_release(cd_session *session) {
    cd_device *device = session->options.device;
    for (int place = 0; place < CD_COUNT(session->arenas); place++) {
        const cd_arena *arena = &session->arenas[place];
        for (int i = 0; i < arena->chunk_count; i++)
            device->release(device, memory_of(place), arena->chunks[i], chunk_bytes(arena, i));
    }
    cd_file_close(&session->scratch);
}

void *cd_arena_at(const cd_session *session, cd_place place, int64_t offset) {
    const cd_arena *arena = &session->arenas[place];
    if (arena->chunk_count == 1)
        return arena->chunks[0] + offset;
    return arena->chunks[offset / arena->chunk_bytes] + offset % arena->chunk_bytes;
}
