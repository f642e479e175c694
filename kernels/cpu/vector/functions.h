// exp, log, tanh and erf, to within a few roundings of fp32.
#pragma once

#include "kernels/cpu/vector/vector.h"

INLINE vector magnitude(vector x) {
    return (vector)((words)x & 0x7fffffffU);
}

INLINE vector with_sign_of(vector positive, vector x) {
    return (vector)((words)positive | ((words)x & 0x80000000U));
}

INLINE vector at_most(vector x, float most) {
    return -at_least(-x, splat(-most));
}

INLINE vector polynomial(vector x, const float *coefficient, int count) {
    vector sum = splat(coefficient[count - 1]);
    UNROLL for (int i = count - 2; i >= 0; i--) sum = sum * x + coefficient[i];
    return sum;
}

INLINE vector power_of_two(mask exponent) {
    return (vector)(((words)exponent + 127) << 23);
}

// ln 2 in two parts. The first is short, so its products with exponents are exact.
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)

// exp(x) = 2^exponent * (1 + result), by Taylor's series.
INLINE vector exp_fraction(vector x, mask *exponent) {
    static const float series[] = {1, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040};
    const float shifter = 12582912.F; // adding it rounds to a whole number
    vector shifted = x * (float)M_LOG2E + shifter, whole = shifted - shifter;
    *exponent = (mask)((words)shifted - (words)splat(shifter));
    vector rest = x - whole * LN2_HIGH - whole * LN2_LOW;
    return rest * polynomial(rest, series, 7);
}

INLINE vector exponential(vector x) {
    mask exponent;
    vector fraction = exp_fraction(at_most(at_least(x, splat(-105)), 89), &exponent);
    // In two halves, the scale reaches both infinity and the subnormal numbers.
    mask half = exponent >> 1;
    return (fraction + 1) * power_of_two(half) * power_of_two(exponent - half);
}

INLINE vector hyperbolic_tangent(vector x) {
    mask exponent;
    vector fraction = exp_fraction(2 * at_most(magnitude(x), 10), &exponent);
    vector scale = power_of_two(exponent), less_one = scale * fraction + (scale - 1);
    return with_sign_of(less_one / (less_one + 2), x);
}

// log m = 2 atanh((m - 1) / (m + 1)), for m within a factor of sqrt 2 of 1.
INLINE vector logarithm(vector x) {
    static const float series[] = {2, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9};
    mask tiny = x < 0x1p-126F;
    words bits = (words)choose(tiny, x * 0x1p23F, x);
    mask exponent = (mask)(bits - (words)splat((float)M_SQRT1_2)) >> 23;
    vector m = (vector)(bits - ((words)exponent << 23)), s = (m - 1) / (m + 1);
    vector whole = __builtin_convertvector(exponent - (tiny & 23), vector);
    vector value = whole * LN2_HIGH + (s * polynomial(s * s, series, 5) + whole * LN2_LOW);
    value = choose(x < INFINITY, value, x);
    return choose(x > 0, value, choose(x == 0, splat(-INFINITY), splat(NAN)));
}

// Taylor's series below 1; above it, formula 7.1.26 of Abramowitz and Stegun.
INLINE vector error_function(vector x) {
    static const float series[] = {
        1,          -1.F / 3,     1.F / 10,     -1.F / 42,      1.F / 216,       -1.F / 1320,
        1.F / 9360, -1.F / 75600, 1.F / 685440, -1.F / 6894720, 1.F / 76204800.F};
    static const float tail[] = {0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F,
                                 1.061405429F};
    vector size = at_most(magnitude(x), 5), t = 1 / (1 + 0.3275911F * size);
    vector near = size * (float)M_2_SQRTPI * polynomial(size * size, series, 11);
    vector far = 1 - t * polynomial(t, tail, 5) * exponential(-size * size);
    return with_sign_of(choose(size < 1, near, far), x);
}
