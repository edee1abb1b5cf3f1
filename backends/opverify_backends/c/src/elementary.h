/* Elementary functions of vectors, each good to a few ulps. */
#pragma once

#include <float.h>

#include "vector.h"

#define FRACTION_BITS BY_TYPE(23, 52)
#define EXPONENT_BIAS BY_TYPE(127, 1023)
#define SMALLEST_NORMAL BY_TYPE(FLT_MIN, DBL_MIN)
/* Adding this leaves a small number's nearest integer in the lowest bits. */
#define ROUNDER BY_TYPE(0x1.8p23f, 0x1.8p52)
/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
#define LN2_HIGH BY_TYPE(0x1.62ep-1f, 0x1.62e42feep-1)
#define LN2_LOW BY_TYPE(3.194618494528623e-5f, 1.9082149292705877e-10)

INLINE vec polynomial(vec x, const real *coefficients, int count) {
    vec sum = splat(coefficients[count - 1]);
#pragma GCC unroll 32
    for (int i = count - 2; i >= 0; i--) sum = sum * x + coefficients[i];
    return sum;
}

INLINE vec nearest_integer(vec x) { return (x + ROUNDER) - ROUNDER; }
INLINE vec two_to(vec n) { return (vec)((bits)(n + (ROUNDER + EXPONENT_BIAS)) << FRACTION_BITS); }

/* x·2^n, in two steps so that it overflows and underflows as it should. */
INLINE vec scale(vec x, vec n) {
    vec half = nearest_integer(n / 2);
    return x * two_to(half) * two_to(n - half);
}

INLINE vec clamp(vec x, real limit) { return choose(magnitude(x) > limit, with_sign(splat(limit), x), x); }

/* For |r| up to ln(2)/2. */
INLINE vec expm1_near_zero(vec r) {
    static const real taylor[] = {
        1. / 2,     1. / 6,      1. / 24,      1. / 120,      1. / 720,       1. / 5040,
        1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800,
    };
    return r + r * r * polynomial(r, taylor, BY_TYPE(6, 12));
}

/* Returns q, where e^x = (1 + q)·2^n. */
INLINE vec split_exp(vec x, vec *n) {
    *n = nearest_integer(x * (real)M_LOG2E);
    return expm1_near_zero(x - *n * LN2_HIGH - *n * LN2_LOW);
}

INLINE vec vec_exp(vec x) {
    vec n, q = split_exp(clamp(x, BY_TYPE(150, 1000)), &n);
    return scale(1 + q, n);
}

/* For x up to 50. */
INLINE vec bounded_expm1(vec x) {
    vec n, q = split_exp(clamp(x, 50), &n);
    return two_to(n) * q + (two_to(n) - 1);
}

INLINE vec vec_expm1(vec x) { return choose(x > 50, vec_exp(x), bounded_expm1(x)); }

/* Returns ln m, where a positive normal x = m·2^n and m is within a factor of √2 from 1. */
INLINE vec split_log(vec x, vec *n) {
    static const real atanh_taylor[] = {
        2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21,
    };
    bits exponent = ((bits)x + ((bits)splat(1) - (bits)splat(M_SQRT1_2))) >> FRACTION_BITS;
    *n = (vec)(exponent | (bits)splat(ROUNDER)) - (ROUNDER + EXPONENT_BIAS);
    vec f = (vec)((bits)x - ((exponent - EXPONENT_BIAS) << FRACTION_BITS)) - 1, s = f / (2 + f);
    return f - s * (f - s * s * polynomial(s * s, atanh_taylor, BY_TYPE(4, 10)));
}

INLINE vec vec_log(vec x) {
    mask subnormal = x < SMALLEST_NORMAL;
    vec n, fraction = split_log(choose(subnormal, x * (real)0x1p60, x), &n);
    n -= where(subnormal, splat(60));
    vec special = choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), x));
    return choose((x > 0) & (x < INFINITY), n * LN2_HIGH + (fraction + n * LN2_LOW), special);
}

INLINE vec vec_log1p(vec x) {
    vec rounded = 1 + x, correction = (x - (rounded - 1)) / rounded;
    return vec_log(rounded) + where(correction == correction, correction);
}

/* A power in two parts, like ln 2 above. */
typedef struct {
    real high, low;
} Power;

static inline Power split_power(double power) {
    double high = round(power * 1024) / 1024;
    return (Power){high, power - high};
}

static __attribute__((noinline, cold)) vec pow_by_lane(mask lanes, vec x, double power, vec others) {
    for (int lane = 0; lane < LANES; lane++)
        if (lanes[lane]) others[lane] = pow(x[lane], power);
    return others;
}

/* Unlike exp(power·log(x)), this loses no digits as x grows. */
INLINE vec vec_pow(vec x, Power power) {
    vec n, fraction = split_log(x, &n);
    vec exact = n * power.high, rest = n * power.low + fraction * ((power.high + power.low) * (real)M_LOG2E);
    vec whole = nearest_integer(exact + rest);
    vec y = (1 + expm1_near_zero(((exact - whole) + rest) * (real)M_LN2)) * two_to(whole);
    mask unusual = ~((x >= SMALLEST_NORMAL) & (x < INFINITY) & (magnitude(whole) < EXPONENT_BIAS));
    return LIKELY(!any(unusual)) ? y : pow_by_lane(unusual, x, (double)power.high + power.low, y);
}

/* A function's value and derivative. The compiler drops whichever is not used. */
typedef struct {
    vec value, slope;
} Tangent;

INLINE Tangent sigmoid(vec x) {
    vec e = vec_exp(-magnitude(x)), upper = 1 / (1 + e), lower = e * upper;
    return (Tangent){choose(x < 0, lower, upper), lower * upper};
}

INLINE vec vec_tanh(vec x) {
    vec e = bounded_expm1(-2 * magnitude(x));
    return with_sign(magnitude(e / (2 + e)), x);
}

/* erfc(x)·exp(x²), for x ≥ 0. */
INLINE vec scaled_erfc(vec x) {
    /* mpmath's chebyfit of erfc(x)·exp(x²)·(1 + 2x) in (x − 3)/(x + 3), for x up to 11 or 28. */
    static const real fit[] = {
#if REAL_BITS == 32
        1.25300806e+00,  -1.35621156e-01, -4.75623730e-02, 1.29646858e-01,  -1.19270944e-01, 6.82927481e-02,
        -2.38000590e-02, 2.57290446e-03,  2.00978233e-03,  -7.75897423e-04, -2.69006802e-04,
#else
        1.2530080582697296e+00,  -1.3562110612458070e-01, -4.7562294353446374e-02, 1.2964515870270552e-01,
        -1.1927366341552853e-01, 6.8308027345804587e-02,  -2.3770514914233671e-02, 2.5293917882704452e-03,
        1.8886903120037819e-03,  -7.7983203796111152e-04, -1.0515949033775975e-04, 1.2509815174864322e-04,
        4.9481478755765391e-06,  -2.0096630875953951e-05, -7.2758757466671833e-07, 3.4639975323529041e-06,
        3.4899197889744293e-07,  -6.0500486239335033e-07, -1.3111661375364589e-07, 9.1862430261438470e-08,
        3.2916343967663199e-08,  -8.5001195021153060e-09, -4.2101049751191952e-09,
#endif
    };
    x = clamp(x, BY_TYPE(11, 28));
    return polynomial((x - 3) / (x + 3), fit, sizeof fit / sizeof *fit) / (1 + 2 * x);
}

INLINE vec vec_erf(vec x) {
    static const real taylor[] = {
        1,
        -1. / 3,
        1. / 10,
        -1. / 42,
        1. / 216,
        -1. / 1320,
        1. / 9360,
        -1. / 75600,
        1. / 685440,
        -1. / 6894720,
        1. / 76204800,
        -1. / 918086400,
        1. / 11975040000,
        -1. / 168129561600,
    };
    vec near = x * polynomial(x * x, taylor, BY_TYPE(7, 14)) * (real)M_2_SQRTPI;
    vec far = with_sign(1 - vec_exp(-x * x) * scaled_erfc(magnitude(x)), x);
    return choose(magnitude(x) < (real)0.625, near, far);
}
