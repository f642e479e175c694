// `export`: rank 0 streams the network and its weights into an ONNX file.
#include <unistd.h>

#include "engine/io/file.h"
#include "engine/save.h"
#include "engine/store/replace.h"

// Room for the graph beside the weights, in a file of the largest size.
#define GRAPH_BYTES (64 * CD_MIB)

// A size that the network takes: the one it was trained or exported for, or that of its data.
static cd_status find_input(cd_setup *setup, int64_t extent[CD_AXES]) {
    const cd_command *command = setup->command;
    if (command->shape_count > 0)
        return cd_setup_extent_of(setup, command->shape, command->shape_count, extent);
    const json_t *trained = json_object_get(setup->weights.file.record, "input");
    int64_t shape[1 + CD_SPATIAL];
    for (size_t i = 0; i <= CD_SPATIAL; i++)
        shape[i] = cd_min(cd_max(json_integer_value(json_array_get(trained, i)), 1), INT32_MAX);
    if (trained && !setup->network.layers[0].reinit)
        return cd_setup_extent_of(setup, shape, (int)json_array_size(trained), extent);
    const cd_data_files *sets[] = {&setup->data.train, &setup->data.val, &setup->job->predict.from};
    static const char *const keys[] = {"data.train", "data.val", "predict"};
    for (int i = 0; i < CD_COUNT(sets); i++) {
        cd_dataset *set = NULL;
        if (sets[i]->file_count == 0)
            continue;
        CD_TRY(cd_setup_open_set(setup, sets[i], keys[i], false, &set));
        memcpy(extent, cd_dataset_describe(set)->sizes[0], CD_AXES * sizeof *extent);
        for (int axis = 0; axis < CD_SPATIAL; axis++)
            if (setup->data.augment.crop[axis] > 0)
                extent[CD_D + axis] = setup->data.augment.crop[axis];
        return CD_OK;
    }
    const cd_onnx_facts *facts = setup->onnx ? cd_onnx_describe(setup->onnx) : NULL;
    if (!facts || facts->channels == 0)
        return CD_FAIL(CD_BAD_INPUT,
                       "neither %s nor its weights tell the input's shape: give "
                       "--shape",
                       setup->job->path);
    enum { FREE_SIZE = 256 };
    extent[CD_N] = 1;
    extent[CD_C] = facts->channels;
    for (int axis = CD_D; axis < CD_C; axis++) {
        int64_t size = facts->size[axis - CD_D];
        extent[axis] = axis < CD_C - facts->dims ? 1 : size > 0 ? size : FREE_SIZE;
    }
    return CD_OK;
}

// An export has our name as its `domain`, which is field 4 and comes before the graph.
static bool is_own_export(const char *path) {
    char start[256];
    FILE *file = fopen(path, "re");
    size_t count = file ? fread(start, 1, sizeof start, file) : 0;
    if (file)
        fclose(file);
    return memmem(start, count, "\042\010convdist", 10) != NULL;
}

// `data_path` is NULL, or the file that the weights go to.
static cd_status check_place(cd_setup *setup, const char *path, const char *data_path) {
    for (const char **own = cd_setup_job_files(&setup->pool, setup); *own; own++)
        if (cd_file_same(*own, path) || (data_path && cd_file_same(*own, data_path)))
            return CD_FAIL(CD_BAD_INPUT, "%s is one of the files that are read: export to another",
                           *own);
    const char *taken = data_path && access(path, F_OK) != 0 ? data_path : path;
    if (!setup->command->force && access(taken, F_OK) == 0 && !is_own_export(path))
        return CD_FAIL(CD_BAD_INPUT, "%s exists, and is not an earlier export; --force replaces it",
                       taken);
    return CD_OK;
}

static cd_onnx_scaling scaling_of(const cd_scaling *scaling) {
    return (cd_onnx_scaling){scaling->kind == CD_SCALING_SAMPLE, scaling->count, scaling->values};
}

static cd_status read_state(void *weights, const cd_state *state, int64_t first, int64_t count,
                            float *values) {
    return cd_weights_read(weights, state, first, count, values);
}

static cd_status write_model(cd_setup *setup, const char *path, bool apart,
                             cd_onnx_export_options *options) {
    const char *data_path = apart ? cd_pool_printf(&setup->pool, "%s.data", path) : NULL;
    CD_TRY(check_place(setup, path, data_path));
    CD_TRY(cd_folder_make(cd_path_folder(&setup->pool, path)));
    cd_replacement model = {0}, data = {0};
    cd_status status = cd_replacement_begin(&setup->pool, path, &model);
    if (status == CD_OK && apart) {
        status = cd_replacement_begin(&setup->pool, data_path, &data);
        options->data_name = cd_path_name(data_path);
    }
    options->file = model.file;
    options->data_file = data.file;
    if (status == CD_OK)
        status = cd_onnx_export(options);
    return cd_replacement_end(&model, NULL, cd_replacement_end(&data, NULL, status));
}

static cd_status export(cd_setup *setup, const char *path) {
    CD_TRY(cd_setup_open(setup, setup->job->output));
    CD_TRY(cd_setup_open_final_weights(setup));
    cd_step step;
    cd_step_options probe = {.purpose = CD_PURPOSE_PREDICT};
    CD_TRY(find_input(setup, probe.input));
    CD_TRY(cd_step_build(&setup->pool, &setup->network, &probe, &step));
    CD_TRY(cd_setup_check_final_weights(setup, step.graph));
    cd_setup_scale_results(setup, probe.input);
    cd_onnx_export_options options = {.network = &setup->network,
                                      .mean = scaling_of(&setup->data.mean),
                                      .std = scaling_of(&setup->data.std),
                                      .target_mean = scaling_of(&setup->data.target_mean),
                                      .target_std = scaling_of(&setup->data.target_std),
                                      .read = read_state,
                                      .context = &setup->weights};
    memcpy(options.input, probe.input, sizeof options.input);
    bool apart = cd_save_bytes(step.graph, false) > CD_ONNX_MOST_BYTES - GRAPH_BYTES;
    CD_TRY(cd_setup_agree(setup, setup->world->rank == 0 ? write_model(setup, path, apart, &options)
                                                         : CD_OK));
    json_object_set_new(setup->summary, "output", json_string(path));
    cd_setup_say(setup, "wrote %s%s", path,
                 apart ? ", with its weights in a .data file beside it" : "");
    return CD_OK;
}

cd_status cd_export(const cd_job *job, const cd_command *command, const char *path,
                    json_t *summary) {
    cd_setup setup = {.job = job, .command = command, .summary = summary};
    return cd_setup_close(&setup, export(&setup, path));
}
