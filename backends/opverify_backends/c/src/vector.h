/* Vectors of the working type. Only this file and storage.h know the instruction set. */
#pragma once

#include <math.h>
#include <string.h>

#include "kernel.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if REAL_BITS == 64
typedef double real;
typedef uint64_t word;
#define BY_TYPE(for_float, for_double) for_double
#else
typedef float real;
typedef uint32_t word;
#define BY_TYPE(for_float, for_double) for_float
#endif

#define REAL BY_TYPE(F32, F64)
#define LANES (VECTOR_BYTES * 8 / REAL_BITS)
#define INLINE static inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define EACH_VECTOR(i, count) for (Index i = 0; i < (count); i += LANES)
#define X86(name) CONCATENATE(X86_PREFIX, name)
#define CONCATENATE(a, b) CONCATENATE_(a, b)
#define CONCATENATE_(a, b) a##b

#if VECTOR_BYTES == 64
#define X86_PREFIX _mm512_
typedef __m512i x86_whole;
typedef __m256i x86_half;
#elif VECTOR_BYTES == 32
#define X86_PREFIX _mm256_
typedef __m256i x86_whole;
typedef __m128i x86_half;
#else
#define X86_PREFIX _mm_
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef word bits __attribute__((vector_size(VECTOR_BYTES)));
typedef __typeof__((vec){0} < 0) mask;
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef vec unaligned_vec __attribute__((aligned(sizeof(real))));
typedef halves unaligned_halves __attribute__((aligned(2)));

#define ZERO ((vec){0})
#define SIGN ((word)1 << (REAL_BITS - 1))

INLINE vec splat(real x) { return x - ZERO; }
INLINE vec choose(mask m, vec yes, vec no) { return (vec)((m & (mask)yes) | (~m & (mask)no)); }
INLINE vec where(mask m, vec v) { return (vec)(m & (mask)v); }
INLINE vec magnitude(vec v) { return (vec)((bits)v & ~SIGN); }
INLINE vec with_sign(vec positive, vec of) { return (vec)((bits)positive | ((bits)of & SIGN)); }

/* These three propagate NaN. */
INLINE vec larger(vec a, vec b) { return choose(b != b, b, choose(b > a, b, a)); }
INLINE vec smaller(vec a, vec b) { return choose(b != b, b, choose(b < a, b, a)); }
INLINE vec relu(vec x) { return choose(x <= 0, ZERO, x); }
INLINE vec relu_gradient(vec x, vec dy) { return choose(x <= 0, ZERO, dy); }

INLINE vec square_root(vec v) {
#if defined(__x86_64__)
    return X86(BY_TYPE(sqrt_ps, sqrt_pd))(v);
#elif defined(__aarch64__)
    return BY_TYPE(vsqrtq_f32, vsqrtq_f64)(v);
#else
    for (int lane = 0; lane < LANES; lane++) v[lane] = sqrt(v[lane]);
    return v;
#endif
}

INLINE bool any(mask m) {
#if VECTOR_BYTES == 64
    return _mm512_test_epi32_mask((x86_whole)m, (x86_whole)m);
#elif defined(__x86_64__)
    return X86(BY_TYPE(movemask_ps, movemask_pd))((vec)m);
#else
    word found = 0;
    for (int lane = 0; lane < LANES; lane++) found |= m[lane];
    return found;
#endif
}

INLINE vec get(const real *from) { return *(const unaligned_vec *)from; }
INLINE void put(real *to, vec v) { *(unaligned_vec *)to = v; }

INLINE vec lane_numbers(void) {
    static const real numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return get(numbers);
}

/* The first `count` lanes of `v`, and then those of `rest`. */
INLINE vec first(Index count, vec v, vec rest) {
    return LIKELY(count >= LANES) ? v : choose(lane_numbers() < (real)count, v, rest);
}

/* Exchanges each lane with the one whose number differs by `distance`, a power of two. */
INLINE vec exchange(vec v, int distance) {
#ifdef __clang__
    vec other;
    for (int lane = 0; lane < LANES; lane++) other[lane] = v[lane ^ distance];
    return other;
#else
    return __builtin_shuffle(v, __builtin_convertvector(lane_numbers(), bits) ^ distance);
#endif
}

typedef enum { SUM, MAX, MIN } Reduction;

INLINE vec neutral(Reduction kind) { return splat(kind == SUM ? 0 : kind == MAX ? -INFINITY : INFINITY); }

INLINE vec combine(Reduction kind, vec a, vec b) {
    return kind == SUM ? a + b : kind == MAX ? larger(a, b) : smaller(a, b);
}

/* The reduction of all lanes, in every lane. */
INLINE vec across(Reduction kind, vec v) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance; distance /= 2) v = combine(kind, v, exchange(v, distance));
    return v;
}

/* A sum in two levels, whose rounding error grows slowly with its length. */
typedef struct {
    vec closed, open;
    size_t terms;
} Sum;

INLINE void add(Sum *sum, vec term) {
    sum->open += term;
    if (LIKELY(++sum->terms % 64)) return;
    sum->closed += sum->open;
    sum->open = ZERO;
}

INLINE vec lane_totals(Sum sum) { return sum.closed + sum.open; }
INLINE vec total(Sum sum) { return across(SUM, lane_totals(sum)); }
