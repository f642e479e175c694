#include "engine/rate.h"

#include <math.h>

// How far through its period a cosine schedule is, from 0 to under 1.
static double phase_of(double elapsed, double period, double growth) {
    if (growth <= 1)
        return fmod(elapsed, period) / period;
    while (elapsed >= period) {
        elapsed -= period;
        period = ceil(period * growth);
    }
    return elapsed / period;
}

double cd_rate_at(const cd_rate *rate, int64_t step, int64_t steps) {
    if (step <= rate->warmup)
        return rate->lr * (double)step / (double)rate->warmup;
    double elapsed = (double)(step - 1 - rate->warmup), whole = (double)(steps - rate->warmup);
    switch (rate->kind) {
    case CD_RATE_STEP:
        return rate->lr * pow(rate->gamma, floor(elapsed / (double)rate->every));
    case CD_RATE_POLYNOMIAL:
        return rate->lr * pow(1 - elapsed / whole, rate->power);
    case CD_RATE_COSINE: {
        double phase = phase_of(elapsed, rate->period ? (double)rate->period : whole, rate->growth);
        return rate->min_lr + (rate->lr - rate->min_lr) * (1 + cos(M_PI * phase)) / 2;
    }
    default:
        return rate->lr;
    }
}
