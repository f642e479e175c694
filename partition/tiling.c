#include "partition/tiling.h"

#include <math.h>

#include "partition/segment.h"

enum { MOST_PRIMITIVES = 96, MOST_TILES_PER_CUT = 1 << 24 };

// A cut that leaves more of a tile than this has run into halos, or into operands that it spares.
static const double least_shrinkage = 0.95;

// A change of tiles has to save this share of the time.
static const double least_gain = 0.002;

typedef struct {
    cd_split tiles;
    int64_t bytes;
    double seconds;
} cd_tiled;

// The search for one segment's tiles.
typedef struct {
    cd_program *program;
    const cd_budget *budget;
    cd_segment segment;
    int64_t most[CD_CUTS];
} cd_tiler;

// The most tiles on a cut that leave none of them empty, for some primitive.
static int64_t most_tiles(const cd_program *program, const cd_segment *segment, cd_cut cut) {
    int64_t most = 1;
    for (int p = segment->first; !(segment->uncut & 1U << cut) && p < segment->end; p++) {
        const cd_task *task = &program->tasks[p];
        if (task->digits[cut] & 1U << cut)
            most = cd_max(most, cd_ceil_divide(task->space[cut],
                                               cd_split_count(&task->split, task->digits[cut])));
    }
    return cd_min(most, MOST_TILES_PER_CUT);
}

static bool start_tiler(cd_tiler *tiler, cd_program *program, const cd_budget *budget, int first,
                        int end) {
    tiler->program = program;
    tiler->budget = budget;
    if (end - first > MOST_PRIMITIVES || !cd_segment_link(program, &tiler->segment, first, end))
        return false;
    for (int cut = 0; cut < CD_CUTS; cut++)
        tiler->most[cut] = most_tiles(program, &tiler->segment, (cd_cut)cut);
    return true;
}

static cd_tiled try_tiles(cd_tiler *tiler, cd_split tiles) {
    cd_segment *segment = &tiler->segment;
    for (int cut = 0; cut < CD_CUTS; cut++)
        tiles.factor[cut] = (int)cd_min(tiles.factor[cut], tiler->most[cut]);
    cd_segment_measure(tiler->program, segment, &tiles);
    return (cd_tiled){.tiles = tiles,
                      .bytes = segment->tile_bytes,
                      .seconds = segment->seconds +
                                 (tiler->budget->spilling ? segment->spill_seconds : 0)};
}

static bool is_better(const cd_tiler *tiler, const cd_tiled *trial, const cd_tiled *than) {
    return trial->bytes <= tiler->budget->tile_bytes &&
           trial->seconds < than->seconds * (1 - least_gain);
}

// Halves the tile where that costs least for what it saves, until it takes `bytes` or cannot
// shrink.
static cd_tiled shrink(cd_tiler *tiler, cd_tiled tiled, int64_t bytes, double most_seconds) {
    while (tiled.bytes > bytes && tiled.seconds <= most_seconds) {
        cd_tiled best = tiled;
        double best_price = INFINITY, needed = (double)bytes / (double)tiled.bytes;
        for (int cut = 0; cut < CD_CUTS; cut++) {
            if (tiled.tiles.factor[cut] >= tiler->most[cut])
                continue;
            cd_split tiles = tiled.tiles;
            tiles.factor[cut] *= 2;
            cd_tiled trial = try_tiles(tiler, tiles);
            double shrinkage = (double)trial.bytes / (double)tiled.bytes;
            // A small price for each cut favours those that save more, and then the outer ones.
            double extra = fmax(trial.seconds / tiled.seconds - 1, 0);
            double price = (extra + 1e-3 * (1 + 0.1 * cut)) / -log(fmax(shrinkage, needed));
            if (shrinkage <= fmax(least_shrinkage, needed) && price < best_price) {
                best = trial;
                best_price = price;
                if (shrinkage < 0.6 && extra < least_gain) // none can do much better
                    break;
            }
        }
        if (best_price == INFINITY)
            break;
        tiled = best;
    }
    return tiled;
}

// Across the ranks' cuts, thinner slabs leave less to copy with the halos.
static cd_tiled thin(cd_tiler *tiler, cd_tiled tiled) {
    const cd_split *split = &tiler->program->tasks[tiler->segment.first].split;
    for (int cut = CD_CUT_DEPTH; cut <= CD_CUT_WIDTH; cut++)
        while (split->factor[cut] > 1 && tiled.tiles.factor[cut] < tiler->most[cut]) {
            cd_split tiles = tiled.tiles;
            tiles.factor[cut] *= tiles.factor[cut] == 1 && split->factor[cut] > 2 ? 4 : 2;
            cd_tiled trial = try_tiles(tiler, tiles);
            if (!is_better(tiler, &trial, &tiled))
                break;
            tiled = trial;
        }
    return tiled;
}

// Within the budget if it can be, and smaller still if the cache makes that faster.
static cd_tiled fit_tiles(cd_tiler *tiler, const cd_split *start, double most_seconds) {
    cd_tiled tiled =
        shrink(tiler, try_tiles(tiler, *start), tiler->budget->tile_bytes, most_seconds);
    if (tiled.bytes > tiler->budget->tile_bytes)
        return tiled;
    cd_tiled cached =
        shrink(tiler, tiled, tiler->program->request->machine.cache_bytes, 1.1 * tiled.seconds);
    tiled = thin(tiler, tiled);
    return is_better(tiler, &cached, &tiled) ? cached : tiled;
}

// Halos grow with the segment, so tiles that suited its start may have become too thin: lengthens
// them on one spatial axis at the cost of another, for as long as that helps.
static cd_tiled reshape(cd_tiler *tiler, cd_tiled tiled) {
    for (int longer = CD_CUT_DEPTH; longer <= CD_CUT_WIDTH; longer++)
        for (int shorter = CD_CUT_DEPTH; shorter <= CD_CUT_WIDTH; shorter++)
            while (shorter != longer && tiled.tiles.factor[longer] >= 4 &&
                   tiled.tiles.factor[shorter] < tiler->most[shorter]) {
                cd_split tiles = tiled.tiles;
                tiles.factor[longer] /= 2;
                tiles.factor[shorter] *= 2;
                cd_tiled trial = try_tiles(tiler, tiles);
                if (!is_better(tiler, &trial, &tiled))
                    break;
                tiled = trial;
            }
    return tiled;
}

// Halving can leave half of the budget unused, which costs time where tiles overlap.
static cd_tiled enlarge(cd_tiler *tiler, cd_tiled tiled) {
    for (bool grew = true; grew;) {
        grew = false;
        for (int cut = CD_CUT_DEPTH; cut <= CD_CUT_WIDTH; cut++) {
            cd_split tiles = tiled.tiles;
            tiles.factor[cut] -= (int)cd_ceil_divide(tiles.factor[cut], 8);
            cd_tiled trial = tiles.factor[cut] > 0 ? try_tiles(tiler, tiles) : tiled;
            if (is_better(tiler, &trial, &tiled)) {
                tiled = trial;
                grew = true;
            }
        }
    }
    return tiled;
}

// Tiles that were cut for the cache when the segment was short may now be mostly halo.
static cd_tiled settle(cd_tiler *tiler, cd_tiled tiled) {
    tiled = enlarge(tiler, tiled);
    if (tiler->segment.end - tiler->segment.first == 1 || !cd_split_used(&tiled.tiles) ||
        tiled.bytes > tiler->budget->tile_bytes / 2)
        return tiled;
    cd_tiled large =
        shrink(tiler, try_tiles(tiler, cd_split_none), tiler->budget->tile_bytes, tiled.seconds);
    large = enlarge(tiler, reshape(tiler, large));
    return is_better(tiler, &large, &tiled) ? large : tiled;
}

// Tries the tiles of the longer part, then larger ones, then tiles chosen afresh.
static bool join(cd_tiler *tiler, cd_tiled *tiled, const cd_tiled *next) {
    const double slack = 1.5; // a smaller tile may be faster, in the cache
    double apart = (tiled->seconds + next->seconds) * (1 + 1e-9);
    cd_tiled joined = fit_tiles(tiler, &tiled->tiles, slack * apart);
    if (joined.bytes <= tiler->budget->tile_bytes)
        joined = reshape(tiler, joined);
    bool pays = joined.bytes <= tiler->budget->tile_bytes && joined.seconds <= apart;
    if (!pays && cd_split_used(&tiled->tiles)) {
        joined = fit_tiles(tiler, &cd_split_none, slack * apart);
        pays = joined.bytes <= tiler->budget->tile_bytes && joined.seconds <= apart;
    }
    if (pays)
        *tiled = joined;
    return pays;
}

static cd_tiled tile_alone(cd_program *program, const cd_budget *budget, int p) {
    cd_tiler tiler;
    CD_REQUIRE(start_tiler(&tiler, program, budget, p, p + 1));
    return fit_tiles(&tiler, &cd_split_none, INFINITY);
}

int64_t cd_tiling_choose(cd_program *program, const cd_budget *budget) {
    int count = program->schedule->primitive_count;
    int64_t most_bytes = 0;
    program->segment_count = 0;
    cd_tiled tiled = tile_alone(program, budget, 0), next = tiled;
    for (int first = 0, end = 1; end <= count; end++) {
        cd_tiler tiler;
        if (end < count) {
            next = tile_alone(program, budget, end);
            if (start_tiler(&tiler, program, budget, first, end + 1) && join(&tiler, &tiled, &next))
                continue;
        }
        CD_REQUIRE(start_tiler(&tiler, program, budget, first, end));
        tiled = settle(&tiler, tiled);
        cd_segment_append(program, end, &tiled.tiles);
        most_bytes = cd_max(most_bytes, tiled.bytes);
        first = end;
        tiled = next;
    }
    return most_bytes;
}
