#include "partition/splits.h"

#include <math.h>

#include "partition/cost.h"
#include "partition/segment.h"

// How much a share of memory counts against the same share of time, in each splitting.
static const double memory_weights[CD_SPLITTINGS] = {1e-3, 0.5, 30};

typedef struct {
    cd_split split;
    double seconds, bytes;
    double score; // of the best path that ends here
    int previous;
} cd_choice;

// A layer that chooses, for itself and for the layers that follow it.
typedef struct {
    int choice_count;
    cd_choice *choices;
    double input_bytes; // of one run, over all ranks
} cd_anchor;

typedef struct {
    cd_pool *pool;
    const cd_request *request;
    cd_program *program;
    int layer_count, anchor_count;
    cd_anchor *anchors;
    int *anchor_of;
    const int64_t *image; // the extent of the input
} cd_splitter;

static bool is_pinned(const cd_request *request, int layer) {
    return layer < request->pin_count && !cd_split_equal(&request->pins[layer], &(cd_split){{0}});
}

static cd_split pin_of(const cd_request *request, int layer) {
    if (is_pinned(request, layer))
        return request->pins[layer];
    cd_split pin = request->everywhere;
    const cd_shape *shape = &cd_graph_layer_at(request->work[0].graph, layer)->shape;
    for (int axis = CD_D; axis < CD_C; axis++)
        if (shape->extent[axis] <= 1)
            pin.factor[axis] = 0;
    return pin;
}

static double pinned_ranks(const cd_split *pin) {
    double ranks = 1;
    for (int cut = 0; cut < CD_CUTS; cut++)
        ranks *= (double)cd_max(pin->factor[cut], 1);
    return ranks;
}

static cd_status check_pin(const cd_request *request, const cd_split *pin, const char *name) {
    if (pinned_ranks(pin) > request->machine.ranks)
        return CD_FAIL(CD_BAD_INPUT,
                       "partition.%s: the factors multiply to %.0f, but there %s %d rank%s", name,
                       pinned_ranks(pin), request->machine.ranks == 1 ? "is" : "are",
                       request->machine.ranks, request->machine.ranks == 1 ? "" : "s");
    return CD_OK;
}

// Gives each prime factor to the open axis whose shares are longest. Rows are kept longer, since
// each cut of them breaks halos and reads of the data into short runs.
static void spread_over_space(cd_split *split, const cd_split *pin, const int64_t *image,
                              int ranks) {
    int count = 0, primes[32];
    for (int prime = 2; ranks > 1; prime++)
        for (; ranks % prime == 0; ranks /= prime)
            primes[count++] = prime;
    while (count-- > 0) {
        int best = CD_NONE;
        double longest = 1;
        for (int axis = CD_D; axis < CD_C; axis++) {
            double length = (double)image[axis] / split->factor[axis] / (axis == CD_W ? 4 : 1);
            if (!pin->factor[axis] && length > longest) {
                best = axis;
                longest = length;
            }
        }
        if (best != CD_NONE)
            split->factor[best] *= primes[count];
    }
}

static void add_choice(cd_splitter *splitter, cd_anchor *anchor, const cd_split *pin, int samples,
                       int space, int channels, cd_cut channel_cut) {
    cd_split split;
    for (int cut = 0; cut < CD_CUTS; cut++) {
        int factor = cut == CD_CUT_SAMPLE ? samples : cut == (int)channel_cut ? channels : 1;
        split.factor[cut] = pin->factor[cut] ? pin->factor[cut] : factor;
    }
    spread_over_space(&split, pin, splitter->image, space);
    CD_PUSH(splitter->pool, anchor->choices, anchor->choice_count)->split = split;
}

// Every way to share the ranks that the pin leaves among samples, space and one channel axis.
static void list_choices(cd_splitter *splitter, cd_anchor *anchor, const cd_split *pin) {
    int ranks = splitter->request->machine.ranks / (int)pinned_ranks(pin);
    for (int channels = 1; channels <= ranks; channels++)
        for (int space = 1; ranks % channels == 0 && space <= ranks / channels; space++) {
            if (ranks / channels % space != 0)
                continue;
            int samples = ranks / channels / space;
            add_choice(splitter, anchor, pin, samples, space, channels, CD_CUT_FILTER);
            if (channels > 1)
                add_choice(splitter, anchor, pin, samples, space, channels, CD_CUT_CHANNEL);
        }
}

static bool implies(const cd_split *pin, const cd_split *other) {
    for (int cut = 0; cut < CD_CUTS; cut++)
        if (other->factor[cut] && other->factor[cut] != pin->factor[cut])
            return false;
    return true;
}

static void find_anchors(cd_splitter *splitter) {
    const cd_schedule *schedule = splitter->program->schedule;
    double *input_bytes = CD_NEW(splitter->pool, double, splitter->layer_count);
    bool convolves = false;
    for (int p = schedule->primitive_count - 1; p >= 0; p--) {
        const cd_primitive *primitive = &schedule->primitives[p];
        if (primitive->kernel.kind != CD_KERNEL_CONV)
            continue;
        int input = primitive->output == CD_CONV_X ? CD_CONV_Y : CD_CONV_X;
        const cd_tensor *tensor = &schedule->tensors[primitive->operands[input].tensor];
        input_bytes[primitive->layer] =
            (double)(cd_shape_volume(&tensor->shape) * cd_type_bytes(tensor->type));
        convolves = true;
    }
    cd_split followed = splitter->request->everywhere;
    for (int layer = 0; layer < splitter->layer_count; layer++) {
        cd_split pin = pin_of(splitter->request, layer);
        bool pinned = is_pinned(splitter->request, layer) || !implies(&followed, &pin);
        // Layers before the first convolution follow it, unless a pin comes sooner.
        if (input_bytes[layer] > 0 || pinned || (layer == 0 && !convolves)) {
            cd_anchor *anchor = CD_PUSH(splitter->pool, splitter->anchors, splitter->anchor_count);
            followed = pin;
            anchor->input_bytes = input_bytes[layer];
            list_choices(splitter, anchor, &pin);
        }
        splitter->anchor_of[layer] = (int)cd_max(splitter->anchor_count - 1, 0);
    }
}

// Prices choice k of all anchors at once, so that each layer finds its input split as it is.
static void price_choices(cd_splitter *splitter, int k, cd_split *splits) {
    cd_program *program = splitter->program;
    const cd_schedule *schedule = program->schedule;
    for (int layer = 0; layer < splitter->layer_count; layer++) {
        const cd_anchor *anchor = &splitter->anchors[splitter->anchor_of[layer]];
        splits[layer] = anchor->choices[k % anchor->choice_count].split;
    }
    cd_program_divide(program, splits, program->group);
    for (int p = 0; p < schedule->primitive_count; p++) {
        cd_anchor *anchor = &splitter->anchors[splitter->anchor_of[schedule->primitives[p].layer]];
        cd_segment_append(program, p + 1, &cd_split_none);
        if (k < anchor->choice_count)
            anchor->choices[k].seconds +=
                program->segments[p].seconds * cd_program_passes(program, p);
    }
    for (int t = 0; t < schedule->tensor_count; t++) {
        const cd_tensor *tensor = &schedule->tensors[t];
        cd_anchor *anchor = &splitter->anchors[splitter->anchor_of[tensor->layer]];
        double bytes = (double)program->homes[t].bytes;
        if (tensor->shape.form == CD_FORM_BATCHED && !schedule->whole_batch) // a sample at a time
            bytes /= (double)cd_home_length(&program->homes[t], CD_N);
        if (k < anchor->choice_count && program->homes[t].place != CD_PLACE_FEED)
            anchor->choices[k].bytes += bytes;
    }
}

// To send an anchor's input, and its gradient, from one division of activations to another.
static double change_seconds(const cd_splitter *splitter, const cd_anchor *anchor,
                             const cd_split *from, const cd_split *to) {
    const cd_machine *machine = &splitter->request->machine;
    const cd_program *program = splitter->program;
    if (memcmp(from->factor, to->factor, CD_CUT_FILTER * sizeof(int)) == 0 &&
        cd_split_count(from, CD_DIGITS_CHANNELS) == cd_split_count(to, CD_DIGITS_CHANNELS))
        return 0;
    double bytes = anchor->input_bytes * (double)program->group / machine->ranks;
    return 2 * (double)program->samples / (double)program->group *
           cd_cost_exchange(machine, machine->ranks > machine->ranks_per_node, bytes,
                            machine->ranks);
}

static int best_choice(const cd_anchor *anchor) {
    int best = 0;
    for (int k = 1; k < anchor->choice_count; k++)
        best = anchor->choices[k].score < anchor->choices[best].score ? k : best;
    return best;
}

// The path through the anchors' choices with the least time plus weighted memory.
static cd_split *find_path(cd_pool *pool, const cd_splitter *splitter, double byte_seconds) {
    for (int a = 0; a < splitter->anchor_count; a++) {
        const cd_anchor *anchor = &splitter->anchors[a];
        for (cd_choice *choice = anchor->choices; choice < anchor->choices + anchor->choice_count;
             choice++) {
            choice->score = a > 0 ? INFINITY : 0;
            for (int k = 0; a > 0 && k < anchor[-1].choice_count; k++) {
                const cd_choice *before = &anchor[-1].choices[k];
                if (before->score >= choice->score)
                    continue;
                double score = before->score +
                               change_seconds(splitter, anchor, &before->split, &choice->split);
                choice->previous = score < choice->score ? k : choice->previous;
                choice->score = fmin(score, choice->score);
            }
            choice->score += choice->seconds + byte_seconds * choice->bytes;
        }
    }
    cd_split *splits = CD_NEW(pool, cd_split, splitter->layer_count);
    int a = splitter->anchor_count - 1, k = best_choice(&splitter->anchors[a]);
    for (int layer = splitter->layer_count - 1; layer >= 0; layer--) {
        for (; a > splitter->anchor_of[layer]; a--)
            k = splitter->anchors[a].choices[k].previous;
        splits[layer] = splitter->anchors[a].choices[k].split;
    }
    return splits;
}

// The least time over the least memory, were each anchor free of the others.
static double seconds_per_byte(const cd_splitter *splitter) {
    double seconds = 0, bytes = 1;
    for (const cd_anchor *anchor = splitter->anchors;
         anchor < splitter->anchors + splitter->anchor_count; anchor++) {
        double least_seconds = INFINITY, least_bytes = INFINITY;
        for (int k = 0; k < anchor->choice_count; k++) {
            least_seconds = fmin(least_seconds, anchor->choices[k].seconds);
            least_bytes = fmin(least_bytes, anchor->choices[k].bytes);
        }
        seconds += least_seconds;
        bytes += least_bytes;
    }
    return seconds / bytes;
}

static cd_splitter start_splitter(cd_pool *scratch, const cd_request *request) {
    static const int64_t no_image[CD_AXES] = {1, 1, 1, 1, 1};
    const cd_schedule *schedule = cd_program_schedule(scratch, request, 0, NULL, false);
    cd_splitter splitter = {.pool = scratch,
                            .request = request,
                            .program = cd_program_create(scratch, request, 0, schedule, NULL),
                            .layer_count = cd_graph_layer_count(request->work[0].graph),
                            .image = no_image};
    splitter.anchor_of = CD_NEW(scratch, int, splitter.layer_count);
    int64_t samples = request->work[0].samples;
    splitter.program->group =
        schedule->whole_batch ? samples : cd_min(samples, 64 * (int64_t)request->machine.ranks);
    for (int t = 0; t < schedule->tensor_count; t++)
        if (schedule->tensors[t].role == CD_TENSOR_SOURCE &&
            schedule->tensors[t].source == CD_SOURCE_INPUT)
            splitter.image = schedule->tensors[t].shape.extent;
    return splitter;
}

cd_status cd_splittings_find(cd_pool *pool, const cd_request *request, cd_splittings *splittings) {
    const cd_graph *graph = request->work[0].graph;
    CD_TRY(check_pin(request, &request->everywhere, "default"));
    for (int layer = 0; layer < request->pin_count; layer++)
        CD_TRY(check_pin(request, &request->pins[layer], cd_graph_layer_at(graph, layer)->name));

    cd_pool scratch = {0};
    cd_splitter splitter = start_splitter(&scratch, request);
    find_anchors(&splitter);
    CD_REQUIRE(splitter.anchor_count > 0 && splitter.anchors);
    int64_t most_choices = 0;
    for (int a = 0; a < splitter.anchor_count; a++)
        most_choices = cd_max(most_choices, splitter.anchors[a].choice_count);
    cd_split *trial = CD_NEW(&scratch, cd_split, splitter.layer_count);
    for (int k = 0; k < most_choices; k++)
        price_choices(&splitter, k, trial);
    *splittings = (cd_splittings){0};
    for (int i = 0; i < CD_SPLITTINGS; i++) {
        const cd_split *splits =
            find_path(pool, &splitter, memory_weights[i] * seconds_per_byte(&splitter));
        if (i == 0 || memcmp(splits, splittings->splits[splittings->count - 1],
                             (size_t)splitter.layer_count * sizeof *splits) != 0)
            splittings->splits[splittings->count++] = splits;
    }
    cd_pool_free(&scratch);
    return CD_OK;
}

const cd_split *cd_splits_follow(cd_pool *pool, const cd_request *request, const cd_split *splits) {
    int leading = cd_graph_layer_count(request->work[0].graph);
    int count = cd_graph_layer_count(request->work[1].graph);
    cd_split *following = CD_NEW(pool, cd_split, count);
    for (int layer = 0; layer < count; layer++)
        following[layer] = splits[cd_min(layer, leading - 1)];
    return following;
}
