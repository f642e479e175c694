#include "fuzz/harness.h"

#include <stdio.h>

#include "engine/changes.h"
#include "engine/scaling.h"
#include "engine/store/checkpoint.h"

enum { MOST_ELEMENTS = 256 };

const char *fuzz_file(const uint8_t *data, size_t bytes) {
    FILE *file = fopen("input", "wb");
    CD_REQUIRE(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
    return "input";
}

// The far corner of a state is where a wrong size shows.
static void read_corner(const cd_state *state) {
    float values[2 * 2 * 2 * 2 * 2];
    cd_box box = cd_box_whole(state->shape.extent);
    for (int axis = 0; axis < CD_AXES; axis++)
        box.begin[axis] = cd_max(box.end[axis] - 2, 0);
    cd_view view = cd_view_packed(values, CD_F32, &box);
    if (state->initialize)
        state->initialize(state, 0, &view);
}

void fuzz_network(const cd_network *network, const cd_optimizer *optimizer,
                  const int64_t input[CD_AXES]) {
    cd_step_options options = {.optimizer = *optimizer, .psnr_peak = 1};
    memcpy(options.input, input, sizeof options.input);
    cd_purpose first = network->loss_count > 0 ? CD_PURPOSE_TRAIN : CD_PURPOSE_PREDICT;
    for (options.purpose = first; options.purpose <= CD_PURPOSE_PREDICT; options.purpose++) {
        cd_pool pool = {0};
        cd_step step;
        if (cd_step_build(&pool, network, &options, &step) == CD_OK)
            for (int i = 0; i < cd_graph_state_count(step.graph); i++)
                read_corner(cd_graph_state_at(step.graph, i));
        cd_pool_free(&pool);
    }
}

static void read_contents(cd_tensors *file) {
    for (const cd_entry *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        CD_REQUIRE(cd_tensors_find(file, tensor->name));
        if (tensor->type >= CD_STORED_I64)
            continue;
        float values[MOST_ELEMENTS];
        int64_t volume = cd_entry_volume(tensor), count = cd_min(volume, MOST_ELEMENTS);
        // A file that opens holds all that it lists.
        CD_REQUIRE(cd_tensors_read(file, tensor, volume - count, count, values) == CD_OK);
    }
    if (file->checksummed)
        cd_checkpoint_check(file);
    cd_scaling_merge(&file->pool, json_object_get(file->record, "scaling"), CD_SCALING_STORED_WINS,
                     &(cd_data){0}, &(const char *){NULL});
    cd_changes_between(&file->pool, json_object_get(file->record, "job"), file->record);
}

void fuzz_tensors(const char *path) {
    cd_tensors file;
    if (cd_tensors_open(path, &file) == CD_OK)
        read_contents(&file);
    cd_tensors_close(&file);
}
