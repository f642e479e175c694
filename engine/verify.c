// `verify`: a few steps under the job's plan and under another, and how far each layer's two
// updates lie apart.
#include <float.h>
#include <math.h>
#include <unistd.h>

#include "engine/io/file.h"
#include "engine/save.h"
#include "engine/trainer.h"

enum { STEPS = 3, PIECE = 1 << 16 };

#define FINEST_BYTES CD_KIB

// For the first loss, and for a layer's update, by precision. An activation that flips on rounding
// moves a gradient by about 1e-3; a wrong exchange moves it by a good part of itself.
static const struct {
    double loss, update;
} tolerances[] = {
    [CD_PRECISION_FP32] = {1e-4, 2e-2},
    [CD_PRECISION_TF32] = {1e-3, 5e-2},
    [CD_PRECISION_BF16] = {1e-2, 2e-1},
};

typedef struct {
    double largest;        // difference of any element
    double apart, updated; // sums of squares: of differences beyond rounding, and of the update
} comparison;

typedef struct {
    cd_setup setup;
    cd_job job; // the setup's, which is altered for the second run
    cd_trainer trainer;
    double losses[2][STEPS];
    cd_weights first; // the states after the first run
    comparison *layers;
    float *before, *other;
} verification;

static cd_status take_steps(verification *run, double losses[STEPS]) {
    CD_TRY(cd_trainer_start(&run->trainer));
    cd_position position = {0};
    for (int step = 0; step < STEPS; step++)
        CD_TRY(cd_trainer_step(&run->trainer, run->job.train.rate.lr, &position, &losses[step],
                               &(int64_t){0}));
    return CD_OK;
}

// ---- Another plan.

typedef struct {
    int layer_count;
    cd_layer_plan *layers;
    int64_t group_samples, largest_buffer_bytes;
} outline;

static outline outline_of(cd_pool *pool, const cd_stage *stage) {
    outline kept = {.layer_count = cd_graph_layer_count(stage->steps[0].graph),
                    .group_samples = stage->plan->group_samples,
                    .largest_buffer_bytes = stage->plan->largest_buffer_bytes};
    kept.layers = CD_NEW(pool, cd_layer_plan, kept.layer_count);
    memcpy(kept.layers, stage->plan->layers, (size_t)kept.layer_count * sizeof *kept.layers);
    return kept;
}

static bool differs(const outline *first, const cd_plan *plan, bool in_splits) {
    for (int i = 0; i < first->layer_count; i++)
        if (memcmp(&first->layers[i].split, &plan->layers[i].split, sizeof(cd_split)) != 0 ||
            (!in_splits && first->layers[i].tiles != plan->layers[i].tiles))
            return true;
    return !in_splits && first->group_samples != plan->group_samples;
}

static cd_status try_plan(verification *run, const outline *first, bool in_splits, bool *found) {
    run->setup.outlook = (cd_outlook){0};
    CD_TRY(cd_trainer_plan(&run->trainer));
    *found = !run->setup.outlook.refusal && differs(first, run->trainer.stage.plan, in_splits);
    return CD_OK;
}

// The best witness has no exchanges at all. Then come splits along one axis, and on one rank,
// other tiles.
static cd_status find_other_plan(verification *run, const outline *first, const char **name) {
    cd_setup *setup = &run->setup;
    cd_pin *pin = CD_NEW(&setup->pool, cd_pin, 1);
    run->job.pins = pin;
    run->job.pin_count = 1;
    bool found = false;
    for (int axis = -1; axis < CD_CUTS && setup->world->ranks > 1 && !found; axis++) {
        for (int cut = 0; cut < CD_CUTS; cut++)
            pin->split.factor[cut] = cut == axis ? setup->world->ranks : 1;
        *name = axis < 0 ? "one rank alone"
                         : cd_pool_printf(&setup->pool, "a split by %s", cd_cut_names[axis]);
        CD_TRY(try_plan(run, first, true, &found));
    }
    run->job.pin_count = found;
    const int64_t buffers[] = {CD_UNLIMITED, first->largest_buffer_bytes / 4,
                               first->largest_buffer_bytes / 2, first->largest_buffer_bytes - 1};
    for (int i = 0; i < CD_COUNT(buffers) && !found; i++) {
        setup->site.limits.buffer_bytes = buffers[i];
        *name = i == 0 ? "larger tiles" : "smaller tiles";
        CD_TRY(try_plan(run, first, false, &found));
    }
    // A small network is only cut into tiles that are too small to be worth it.
    setup->site.grain_bytes = FINEST_BYTES;
    for (int64_t bytes = 64 * FINEST_BYTES; bytes >= FINEST_BYTES && !found; bytes /= 2) {
        setup->site.limits.buffer_bytes = bytes;
        CD_TRY(try_plan(run, first, false, &found));
    }
    if (!found)
        return CD_FAIL(CD_NO_FIT, "no other plan fits the limits, so there is none to compare "
                                  "with: give verify more ranks or more memory");
    return CD_OK;
}

// ---- The comparison, on rank 0.

static cd_status compare_piece(void *context, const cd_state *state, const cd_view *piece) {
    verification *run = context;
    comparison *layer = &run->layers[state->layer];
    cd_pieces parts = cd_pieces_cut(&piece->box, PIECE);
    const float *value = piece->data;
    for (int64_t part = 0; part < parts.count; part++) {
        cd_box box = cd_pieces_at(&parts, part);
        cd_view before = cd_view_packed(run->before, CD_F32, &box);
        cd_view other = cd_view_packed(run->other, CD_F32, &box);
        CD_TRY(cd_weights_fill(&run->setup.weights, state, &before));
        CD_TRY(cd_weights_fill(&run->first, state, &other));
        for (int64_t i = 0, count = cd_box_volume(&box); i < count; i++, value++) {
            double difference = fabs((double)*value - run->other[i]);
            double rounding = STEPS * FLT_EPSILON * fabs((double)*value);
            double update = (double)*value - run->before[i];
            layer->largest = fmax(layer->largest, difference);
            layer->apart += difference <= rounding ? 0 : difference * difference;
            layer->updated += update * update;
        }
    }
    return CD_OK;
}

static cd_status compare_states(verification *run) {
    const cd_stage *stage = &run->trainer.stage;
    const cd_graph *graph = stage->steps[0].graph;
    cd_pool *pool = &run->setup.pool;
    int layer_count = cd_graph_layer_count(graph);
    run->layers = CD_NEW(pool, comparison, layer_count);
    run->before = CD_NEW(pool, float, PIECE);
    run->other = CD_NEW(pool, float, PIECE);
    for (int i = 0; i < cd_graph_state_count(graph); i++) {
        cd_state_role role = cd_graph_state_at(graph, i)->role;
        if (role == CD_STATE_PARAMETER || role == CD_STATE_BUFFER)
            CD_TRY(cd_session_save(stage->session, i, compare_piece, run));
    }
    return cd_world_broadcast(run->setup.world, run->layers,
                              layer_count * (int64_t)sizeof *run->layers);
}

// Lists the layers that were updated, and gives the name of the one furthest apart.
static const char *list_layers(verification *run, double *worst) {
    const cd_graph *graph = run->trainer.stage.steps[0].graph;
    const char *worst_name = "";
    // A layer whose true gradient is zero is updated by rounding alone.
    double least_update = DBL_MIN;
    for (int i = 0; i < cd_graph_layer_count(graph); i++)
        least_update = fmax(least_update, 1e-8 * run->layers[i].updated);
    json_t *rows = json_array();
    cd_setup_say(&run->setup, "%-32s %18s %18s", "layer", "largest difference", "share of update");
    for (int i = 0; i < cd_graph_layer_count(graph); i++) {
        const comparison *layer = &run->layers[i];
        const char *name = cd_graph_layer_at(graph, i)->name;
        if (layer->updated == 0 && layer->apart == 0)
            continue;
        double share = sqrt(layer->apart / fmax(layer->updated, least_update));
        share = isnan(share) ? INFINITY : share;
        cd_setup_say(&run->setup, "%-32s %18.2e %18.2e", name, layer->largest, share);
        json_array_append_new(rows, json_pack("{ss so so}", "name", name, "difference",
                                              cd_figure_to_json(layer->largest), "relative",
                                              cd_figure_to_json(share)));
        if (share >= *worst) {
            *worst = share;
            worst_name = name;
        }
    }
    json_object_set_new(run->setup.summary, "layers", rows);
    return worst_name;
}

static cd_status judge(verification *run, const char *other) {
    cd_setup *setup = &run->setup;
    double worst = 0, (*losses)[STEPS] = run->losses;
    const char *layer = list_layers(run, &worst);
    for (int step = 0; step < STEPS; step++)
        cd_setup_say(setup, "loss at step %d: %.7g, and %.7g", step + 1, losses[0][step],
                     losses[1][step]);
    double loss = fabs(losses[0][0] - losses[1][0]) / fmax(fabs(losses[1][0]), FLT_MIN);
    double most_loss = tolerances[setup->site.precision].loss;
    double most = tolerances[setup->site.precision].update;
    bool agree = loss <= most_loss && worst <= most;
    json_object_update_new(setup->summary, json_pack("{sb si ss so so sf}", "agree", agree, "steps",
                                                     STEPS, "against", other, "loss_difference",
                                                     cd_figure_to_json(loss), "largest_relative",
                                                     cd_figure_to_json(worst), "tolerance", most));
    if (!agree)
        return CD_FAIL(CD_FAILED,
                       "this plan and %s disagree: by %.1e of the first loss (at most %g), and by "
                       "%.1e of the update of %s (at most %g)",
                       other, loss, most_loss, worst, layer, most);
    cd_setup_say(setup, "this plan agrees with %s over %d steps", other, STEPS);
    return CD_OK;
}

static cd_status verify(verification *run) {
    cd_setup *setup = &run->setup;
    // Adam turns even a gradient of mere rounding into a whole step. With this it does not, and
    // its graph and plan stay the same.
    run->job.train.optimizer.eps = 1;
    CD_TRY(cd_setup_open(setup, run->job.output));
    setup->held_bytes += 2 * (int64_t)sizeof(float) * PIECE;
    if (run->job.weights)
        CD_TRY(cd_setup_open_weights(setup, run->job.weights, false));
    int64_t owner = getpid();
    CD_TRY(cd_world_broadcast(setup->world, &owner, sizeof owner));
    const char *parking =
        cd_pool_printf(&setup->pool, "%s/.convdist-verify-%lld",
                       cd_folder_nearest(&setup->pool, run->job.output), (long long)owner);
    run->trainer = (cd_trainer){.setup = setup, .parking = parking};
    CD_TRY(cd_trainer_open(&run->trainer));
    CD_TRY(cd_trainer_plan(&run->trainer));
    CD_TRY(cd_stage_announce(setup, &run->trainer.stage));
    outline first = outline_of(&setup->pool, &run->trainer.stage);
    CD_TRY(take_steps(run, run->losses[0]));
    CD_TRY(cd_save_parked(setup, &run->trainer.stage, parking, &run->first));
    const char *other = NULL;
    CD_TRY(find_other_plan(run, &first, &other));
    CD_TRY(take_steps(run, run->losses[1]));
    CD_TRY(compare_states(run));
    return judge(run, other);
}

cd_status cd_verify(const cd_job *job, const cd_command *command, json_t *summary) {
    verification run = {.job = *job};
    run.setup = (cd_setup){.job = &run.job, .command = command, .summary = summary};
    cd_status status = verify(&run);
    cd_trainer_close(&run.trainer);
    cd_tensors_close(&run.first.file);
    return cd_setup_close(&run.setup, status);
}
