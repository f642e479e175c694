#include "model/graph/rule.h"

#include <stdlib.h>

const char *const cd_cut_names[CD_CUTS] = {"sample", "depth",  "height",
                                           "width",  "filter", "channel"};

cd_rule cd_rule_units(cd_cut cut, int64_t unit) {
    return (cd_rule){.cut = cut, .scale = unit, .high = unit - 1, .divisor = 1};
}

cd_rule cd_rule_invert(const cd_rule *rule) {
    if (rule->scale == 0)
        return *rule;
    cd_rule inverse = {.cut = rule->cut,
                       .ends = rule->ends == CD_ENDS_CLAMP ? CD_ENDS_REACH : CD_ENDS_CLIP,
                       .divisor = llabs(rule->scale)};
    if (rule->scale > 0) {
        inverse.scale = rule->divisor;
        inverse.low = inverse.divisor - 1 - rule->high;
        inverse.high = rule->divisor - 1 - rule->low;
    } else {
        inverse.scale = -rule->divisor;
        inverse.low = rule->low - rule->divisor + inverse.divisor;
        inverse.high = rule->high;
    }
    return inverse;
}

cd_span cd_rule_unbounded(const cd_rule *rule, cd_span positions) {
    int64_t first = positions.begin * rule->scale, last = (positions.end - 1) * rule->scale;
    cd_span span = {cd_min(first, last) + rule->low, cd_max(first, last) + rule->high};
    if (rule->divisor != 1)
        span = (cd_span){cd_floor_divide(span.begin, rule->divisor),
                         cd_floor_divide(span.end, rule->divisor)};
    span.end++;
    return span;
}

cd_span cd_rule_apply(const cd_rule *rule, cd_span positions, int64_t space, int64_t extent) {
    if (rule->scale == 0)
        return (cd_span){0, extent};
    cd_span span = cd_rule_unbounded(rule, positions);
    if (rule->ends == CD_ENDS_CLAMP)
        span = (cd_span){cd_min(span.begin, extent - 1), cd_max(span.end, 1)};
    if (rule->ends == CD_ENDS_REACH) {
        bool at_start = positions.begin == 0, at_end = positions.end == space;
        if (rule->scale > 0 ? at_start : at_end)
            span.begin = 0;
        if (rule->scale > 0 ? at_end : at_start)
            span.end = extent;
    }
    return (cd_span){cd_max(span.begin, 0), cd_min(span.end, extent)};
}
