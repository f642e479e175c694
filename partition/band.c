#include "partition/band.h"

static const double rounding = 1e-4;

static double larger(double a, double b) {
    return a > b ? a : b;
}

static double smaller(double a, double b) {
    return a < b ? a : b;
}

cd_band cd_band_shares(int64_t extent, cd_digits digits, int64_t parts) {
    bool even = parts == 1 || extent % parts == 0;
    return (cd_band){.digits = digits,
                     .exact = true,
                     .parts = parts,
                     .slope = (double)extent,
                     .before = even ? 0 : (double)(parts - 1) / (double)parts};
}

// The same range for every part.
static cd_band fixed_band(cd_span span, int64_t extent) {
    return (cd_band){.parts = 1,
                     .slope = (double)extent,
                     .before = (double)-span.begin,
                     .after = (double)(span.end - extent)};
}

static cd_band apply_to_fixed(const cd_band *band, const cd_rule *rule, int64_t space,
                              int64_t extent) {
    cd_span span = {0, space};
    if (band->parts == 1)
        span = (cd_span){(int64_t)-band->before, (int64_t)(band->slope + band->after)};
    if (span.begin >= span.end)
        return fixed_band((cd_span){0, 0}, extent);
    span = cd_rule_apply(rule, span, space, extent);
    cd_band result = fixed_band(span, extent);
    result.exact = band->exact && band->parts == 1 && span.begin == 0 && span.end == extent;
    return result;
}

// What the rule's ends add to a part at either end of the space.
static cd_span end_slack(const cd_rule *rule, int64_t space, int64_t extent) {
    if (rule->ends == CD_ENDS_CLIP)
        return (cd_span){0, 0};
    cd_span first = cd_rule_unbounded(rule, (cd_span){0, 1});
    cd_span last = cd_rule_unbounded(rule, (cd_span){space - 1, space});
    if (rule->ends == CD_ENDS_CLAMP)
        return (cd_span){cd_max(last.begin - (extent - 1), 0), cd_max(1 - first.end, 0)};
    return (cd_span){cd_max(first.begin, 0), cd_max(extent - last.end, 0)};
}

cd_band cd_band_apply(const cd_band *band, const cd_rule *rule, int64_t space, int64_t extent) {
    if (rule->scale == 0)
        return cd_band_shares(extent, 0, 1);
    if (rule->scale == 1 && rule->divisor == 1 && !rule->low && !rule->high && space == extent)
        return *band;
    if (band->parts == 1 || rule->scale < 0)
        return apply_to_fixed(band, rule, space, extent);

    double scale = (double)rule->scale, divisor = (double)rule->divisor;
    cd_band result = *band;
    result.slope = band->slope * scale / divisor;
    bool aligned = band->exact && space % band->parts == 0 &&
                   space / band->parts * rule->scale % rule->divisor == 0;
    if (aligned) {
        result.before = (double)-cd_floor_divide(rule->low, rule->divisor);
        result.after = (double)(cd_floor_divide(rule->high - rule->scale, rule->divisor) + 1);
    } else {
        result.before = (band->before * scale - (double)rule->low + divisor - 1) / divisor;
        result.after = ((band->after - 1) * scale + (double)rule->high) / divisor + 1;
    }
    cd_span slack = end_slack(rule, space, extent);
    result.exact = aligned && result.slope == (double)extent && result.before == 0 &&
                   result.after == 0 && slack.begin == 0 && slack.end == 0;
    result.before += (double)slack.begin;
    result.after += (double)slack.end;
    return result;
}

cd_band cd_band_hull(const cd_band *a, const cd_band *b, int64_t extent) {
    if (a->digits != b->digits)
        return fixed_band((cd_span){0, extent}, extent);
    cd_band hull = *a;
    hull.exact = a->exact && b->exact;
    hull.before = larger(a->before, b->before + larger(a->slope - b->slope, 0));
    hull.after = larger(a->after, b->after + larger(b->slope - a->slope, 0));
    return hull;
}

int64_t cd_band_length(const cd_band *band, int64_t extent) {
    double share = band->slope / (double)band->parts;
    double length = share + band->before + band->after;
    if (band->parts == 2) // each half has one neighbour only
        length =
            smaller(length, larger(share + band->after, (double)extent - share + band->before));
    return cd_max((int64_t)smaller(length + rounding, (double)extent), 0);
}

bool cd_band_within_share(const cd_band *band, int64_t extent) {
    return band->exact || (band->slope == (double)extent && band->before <= 0 && band->after <= 0);
}
