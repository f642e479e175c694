#include "partition/tiling.h"

#include <math.h>

#include "partition/segment.h"

enum { MOST_PRIMITIVES = 96, MOST_TILES_PER_CUT = 1 << 24 };

// A cut that leaves more of a tile than this has run into halos, or into operands that it spares.
static const double least_shrinkage = 0.95;

typedef struct {
    cd_split tiles;
    int64_t bytes;
    double seconds;
} cd_tiled;

static cd_tiled try_tiles(cd_program *program, cd_segment *segment, const cd_budget *budget,
                          const cd_split *tiles) {
    cd_segment_measure(program, segment, tiles);
    return (cd_tiled){.tiles = *tiles,
                      .bytes = segment->tile_bytes,
                      .seconds =
                          segment->seconds + (budget->spilling ? segment->spill_seconds : 0)};
}

// The most tiles on a cut that leave none of them empty, for some primitive.
static int64_t most_tiles(const cd_program *program, const cd_segment *segment, cd_cut digit) {
    int64_t most = 1;
    for (int p = segment->first; !(segment->uncut & 1U << digit) && p < segment->end; p++) {
        const cd_task *task = &program->tasks[p];
        for (int cut = 0; cut < CD_CUTS; cut++) {
            bool own = cut == (int)digit || (cut == CD_CUT_FILTER && digit == CD_CUT_CHANNEL &&
                                             segment->end - segment->first > 1);
            if (own && task->digits[cut] & 1U << digit)
                most =
                    cd_max(most, cd_ceil_divide(task->space[cut],
                                                cd_split_count(&task->split, task->digits[cut])));
        }
    }
    return cd_min(most, MOST_TILES_PER_CUT);
}

// Halves the tile where that costs least for what it saves, until it fits or cannot shrink.
static cd_tiled shrink(cd_program *program, cd_segment *segment, const cd_budget *budget,
                       cd_split start, double most_seconds) {
    int64_t most[CD_CUTS];
    for (int cut = 0; cut < CD_CUTS; cut++) {
        most[cut] = most_tiles(program, segment, (cd_cut)cut);
        start.factor[cut] = (int)cd_min(start.factor[cut], most[cut]);
    }
    cd_tiled tiled = try_tiles(program, segment, budget, &start);
    while (tiled.bytes > budget->tile_bytes && tiled.seconds <= most_seconds) {
        cd_tiled best = tiled;
        double best_price = INFINITY;
        for (int cut = 0; cut < CD_CUTS; cut++) {
            if (tiled.tiles.factor[cut] >= most[cut])
                continue;
            cd_split tiles = tiled.tiles;
            tiles.factor[cut] = (int)cd_min(2 * (int64_t)tiles.factor[cut], most[cut]);
            cd_tiled trial = try_tiles(program, segment, budget, &tiles);
            double shrinkage = (double)trial.bytes / (double)tiled.bytes;
            double needed = (double)budget->tile_bytes / (double)tiled.bytes;
            // A small price for each cut favours those that save more, and then the outer ones.
            double price = (fmax(trial.seconds / tiled.seconds - 1, 0) + 1e-3 * (1 + 0.1 * cut)) /
                           -log(fmax(shrinkage, needed));
            if ((shrinkage <= least_shrinkage || shrinkage <= needed) && price < best_price) {
                best = trial;
                best_price = price;
            }
        }
        if (best_price == INFINITY)
            break;
        tiled = best;
    }
    return tiled;
}

static cd_tiled tile_alone(cd_program *program, const cd_budget *budget, int p) {
    cd_segment segment;
    CD_REQUIRE(cd_segment_link(program, &segment, p, p + 1));
    return shrink(program, &segment, budget, cd_split_none, INFINITY);
}

// Tries the tiles of the longer part, and then, if those cut channels, tiles chosen afresh.
static bool join(cd_program *program, const cd_budget *budget, int first, int end, cd_tiled *tiled,
                 const cd_tiled *next) {
    const double slack = 1.5; // a smaller tile may be faster, in the cache
    cd_segment segment;
    if (end - first > MOST_PRIMITIVES || !cd_segment_link(program, &segment, first, end))
        return false;
    double apart = (tiled->seconds + next->seconds) * (1 + 1e-9);
    cd_tiled joined = shrink(program, &segment, budget, tiled->tiles, slack * apart);
    bool pays = joined.bytes <= budget->tile_bytes && joined.seconds <= apart;
    if (!pays && cd_split_used(&tiled->tiles) & CD_DIGITS_CHANNELS) {
        joined = shrink(program, &segment, budget, cd_split_none, slack * apart);
        pays = joined.bytes <= budget->tile_bytes && joined.seconds <= apart;
    }
    if (pays)
        *tiled = joined;
    return pays;
}

int64_t cd_tiling_choose(cd_program *program, const cd_budget *budget) {
    int count = program->schedule->primitive_count;
    int64_t most_bytes = 0;
    program->segment_count = 0;
    cd_tiled tiled = tile_alone(program, budget, 0), next = tiled;
    for (int first = 0, end = 1; end <= count; end++) {
        if (end < count) {
            next = tile_alone(program, budget, end);
            if (join(program, budget, first, end + 1, &tiled, &next))
                continue;
        }
        cd_segment_append(program, end, &tiled.tiles);
        most_bytes = cd_max(most_bytes, tiled.bytes);
        first = end;
        tiled = next;
    }
    return most_bytes;
}
