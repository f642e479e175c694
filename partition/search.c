// The candidates are splittings, times sizes of a group of samples, times tile budgets, times
// prefixes of an order of eviction. None depends on the limits on host and device memory, and some
// are passed over only once another fits: so if a limit fits, every larger one does.
#include <malloc.h>
#include <math.h>

#include "partition/eviction.h"
#include "partition/recipe.h"
#include "partition/splits.h"
#include "partition/tiling.h"

// Half the memory is worth this share of the time.
static const double memory_price = 0.02;

// Smaller tiles and groups are not tried once they are this much slower than a plan that fits.
static const double hopeless = 1.15;

enum { MOST_GROUP_SAMPLES = 256, GROUP_STEP = 4 }; // for each rank

typedef struct {
    const cd_request *request;
    cd_recipe *recipe;
    int work;
    const cd_program *leader;
    cd_peak reserved;

    // Of the best so far:
    bool found, fits;
    double seconds, score;
    cd_peak peak;
} cd_search;

static double resident_seconds(const cd_program *program) {
    double seconds = 0;
    for (int s = 0; s < program->segment_count; s++)
        seconds +=
            program->segments[s].seconds * cd_program_passes(program, program->segments[s].first);
    return seconds;
}

// Gives whether the candidate fits with nothing spilled.
static bool consider(cd_search *search, cd_program *program, double seconds) {
    cd_peak peak = cd_eviction_fit(program, &search->reserved);
    cd_pool pool = {0};
    const cd_spill *spills = cd_eviction_spills(&pool, program);
    double spill_seconds = 0;
    for (int p = 0; p < program->schedule->primitive_count; p++)
        spill_seconds += spills[p].seconds;
    cd_pool_free(&pool);
    seconds += spill_seconds;

    double strain = cd_peak_strain(&peak, search->request);
    bool fits = strain <= 1;
    const cd_machine *machine = &search->request->machine;
    double bytes =
        (double)(peak.device_bytes - (machine->host_memory ? machine->process_bytes : 0));
    double score = fits ? log(seconds) + memory_price * log2(bytes) : strain;
    if (!search->found || fits > search->fits || (fits == search->fits && score < search->score)) {
        search->found = true;
        search->fits = fits;
        search->seconds = seconds;
        search->score = score;
        search->peak = peak;
        cd_recipe_write(search->recipe, search->work, program);
    }
    return fits && spill_seconds == 0;
}

static int64_t power_of_two_below(int64_t bytes) {
    return bytes <= 1 ? 0 : INT64_C(1) << (63 - __builtin_clzll((uint64_t)bytes - 1));
}

// Gives whether memory was ample: the largest tiles fitted with nothing spilled.
static bool try_budgets(cd_search *search, cd_program *program, bool spilling) {
    const cd_request *request = search->request;
    // An operand of two-byte elements that takes a whole tile is then within the device's limit.
    cd_budget budget = {
        .tile_bytes =
            power_of_two_below(cd_min(request->machine.most_elements, INT64_C(1) << 40)) * 2,
        .spilling = spilling};
    bool ample = false;
    for (int tried = 0;; tried++) {
        int64_t largest = cd_tiling_choose(program, &budget);
        double seconds = resident_seconds(program);
        if (search->fits && seconds > hopeless * search->seconds) {
            // Tiles that outgrow the cache may be slow for that reason alone.
            if (budget.tile_bytes <= request->machine.cache_bytes)
                return ample;
        } else {
            ample |= consider(search, program, seconds) && tried == 0;
        }
        budget.tile_bytes = power_of_two_below(cd_min(budget.tile_bytes, largest));
        if (budget.tile_bytes < cd_request_grain_bytes(request))
            return ample;
    }
}

static void try_group(cd_search *search, cd_program *program, const cd_split *splits,
                      int64_t group) {
    cd_program_divide(program, splits, group);
    if (!try_budgets(search, program, false))
        try_budgets(search, program, true);
}

static int64_t most_sample_ranks(const cd_graph *graph, const cd_split *splits) {
    int64_t ranks = 1;
    for (int layer = 0; layer < cd_graph_layer_count(graph); layer++)
        ranks = cd_max(ranks, splits[layer].factor[CD_CUT_SAMPLE]);
    return ranks;
}

static cd_program *create_program(cd_pool *pool, const cd_search *search, const cd_split *splits,
                                  bool grouped) {
    const cd_schedule *schedule =
        cd_program_schedule(pool, search->request, search->work, splits, grouped);
    return cd_program_create(pool, search->request, search->work, schedule, search->leader);
}

static void try_splitting(cd_search *search, const cd_split *splits) {
    const cd_work *work = &search->request->work[search->work];
    int64_t ranks = most_sample_ranks(work->graph, splits);
    cd_pool pool = {0};
    cd_program *program = create_program(&pool, search, splits, false);
    bool whole_batch = program->schedule->whole_batch;
    // A training batch may be large; a whole set to evaluate is not one group.
    if (whole_batch || program->schedule->assigns || work->samples <= MOST_GROUP_SAMPLES * ranks)
        try_group(search, program, splits, work->samples);
    cd_pool_free(&pool);
    if (whole_batch || work->samples <= ranks)
        return;
    program = create_program(&pool, search, splits, true);
    for (int64_t most = MOST_GROUP_SAMPLES * ranks; most >= ranks; most /= GROUP_STEP) {
        int64_t even = cd_ceil_divide(work->samples, cd_ceil_divide(work->samples, most));
        if (most < work->samples)
            try_group(search, program, splits, cd_round_up(even, ranks));
    }
    cd_pool_free(&pool);
}

// Plans the second work in what the first leaves it. Gives the peak of both.
static cd_peak search_follower(const cd_request *request, cd_recipe *recipe) {
    cd_pool pool = {0};
    cd_search search = {.request = request, .recipe = recipe, .work = 1};
    search.leader = cd_recipe_read(&pool, request, recipe, 0, NULL);
    try_splitting(&search, cd_splits_follow(&pool, request, search.leader->splits));
    cd_pool_free(&pool);
    return search.peak;
}

// The splitting that leaves the first work smallest may not suit the second.
static cd_peak search_smallest(const cd_request *request, const cd_splittings *splittings,
                               cd_peak reserved, cd_recipe *recipe) {
    cd_pool pool = {0};
    cd_recipe trial = cd_recipe_create(&pool, request);
    cd_peak least = {0};
    for (int i = 0; i < splittings->count; i++) {
        cd_search search = {.request = request, .recipe = &trial, .reserved = reserved};
        try_splitting(&search, splittings->splits[i]);
        cd_peak peak = search_follower(request, &trial);
        if (i == 0 || cd_peak_strain(&peak, request) < cd_peak_strain(&least, request)) {
            least = peak;
            memcpy(recipe->data, trial.data, (size_t)trial.bytes);
        }
    }
    cd_pool_free(&pool);
    return least;
}

// Where the second work does not fit, the first is planned again in less.
static cd_peak search_works(const cd_request *request, const cd_splittings *splittings,
                            cd_recipe *recipe) {
    enum { MOST_ATTEMPTS = 8 };
    const cd_limits *limits = &request->limits;
    cd_peak reserved = {0};
    for (int attempt = 1;; attempt++) {
        cd_search search = {.request = request, .recipe = recipe, .reserved = reserved};
        for (int i = 0; i < splittings->count; i++)
            try_splitting(&search, splittings->splits[i]);
        if (request->work_count == 1)
            return search.peak;
        if (!search.fits)
            return search_smallest(request, splittings, reserved, recipe);
        cd_peak peak = search_follower(request, recipe);
        if (cd_peak_strain(&peak, request) <= 1 || attempt == MOST_ATTEMPTS)
            return peak;
        int64_t factor = attempt == MOST_ATTEMPTS - 1 ? 1024 : 2;
        if (peak.host_bytes > limits->host_bytes)
            reserved.host_bytes = factor * reserved.host_bytes + peak.host_bytes -
                                  search.peak.host_bytes + reserved.host_bytes;
        if (peak.device_bytes > limits->device_bytes)
            reserved.device_bytes = factor * reserved.device_bytes + peak.device_bytes -
                                    search.peak.device_bytes + reserved.device_bytes;
    }
}

// The peak that is furthest over its limit.
static int64_t strained_bytes(const cd_peak *peak, const cd_request *request) {
    const cd_limits *limits = &request->limits;
    if (peak->device_bytes > limits->device_bytes)
        return peak->device_bytes;
    return peak->host_bytes > limits->host_bytes ? peak->host_bytes
                                                 : cd_round_up(peak->largest_buffer_bytes, 256);
}

cd_status cd_plan_search(const cd_request *request, cd_recipe *recipe) {
    cd_pool pool = {0};
    cd_splittings splittings;
    cd_status status = cd_splittings_find(&pool, request, &splittings);
    if (status == CD_OK) {
        cd_peak peak = search_works(request, &splittings, recipe);
        bool fits = cd_peak_strain(&peak, request) <= 1;
        *cd_recipe_minimum_bytes(recipe) = fits ? 0 : strained_bytes(&peak, request);
    }
    cd_pool_free(&pool);
    malloc_trim(0); // the search's memory is not in the plan
    return status;
}
