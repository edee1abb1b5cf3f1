/* Moving vectors to and from tensors, widening and rounding the 16-bit types on the way. */
#pragma once

#include "vector.h"

#if REAL_BITS == 32
#if VECTOR_BYTES > 16
INLINE bits extend(halves h) { return (bits)X86(cvtepu16_epi32)((x86_half)h); }
#else
INLINE bits extend(halves h) { return __builtin_convertvector(h, bits); }
#endif

INLINE halves shorten(bits b) {
#if VECTOR_BYTES == 64
    return (halves)_mm512_cvtepi32_epi16((x86_whole)b);
#else
    return __builtin_convertvector(b, halves);
#endif
}

INLINE vec from_bfloat16(halves h) { return (vec)(extend(h) << 16); }

INLINE halves to_bfloat16(vec v) {
    bits rounded = (bits)v + 0x7FFF + ((bits)v >> 16 & 1);
    return shorten((bits)choose(v != v, splat(NAN), (vec)rounded) >> 16);
}

#if VECTOR_BYTES > 16
INLINE vec from_float16(halves h) { return X86(cvtph_ps)((x86_half)h); }
INLINE halves to_float16(vec v) { return (halves)X86(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT); }
#elif defined(__aarch64__)
INLINE vec from_float16(halves h) { return vcvt_f32_f16((float16x4_t)h); }
INLINE halves to_float16(vec v) { return (halves)vcvt_f16_f32(v); }
#else
/* The exponent biases of float32 and float16 differ by 112. */
INLINE vec from_float16(halves h) {
    bits moved = (extend(h) & 0x7FFF) << 13;
    vec normal = (vec)(moved + (112 << 23));
    vec finite = choose(normal < 0x1p-14f, 2 * normal - 0x1p-14f, normal);
    return with_sign(choose(normal >= 65536, (vec)(moved | 0x7F800000), finite), from_bfloat16(h));
}

INLINE halves to_float16(vec v) {
    vec size = choose(magnitude(v) > 65536, splat(65536), magnitude(v));
    bits normal = ((bits)size - (112 << 23) + 0xFFF + ((bits)size >> 13 & 1)) >> 13;
    bits subnormal = (bits)(size + 0.5f) & 0x7FF; /* Floats near 0.5 are spaced like these. */
    bits rounded = (bits)choose(size < 0x1p-14f, (vec)subnormal, (vec)normal);
    return shorten(((rounded | ((bits)(v != v) & 0x7E00)) & 0x7FFF) | ((bits)v >> 16 & 0x8000));
}
#endif
#endif

/* Move the first `count` lanes of a vector, fewer than all, from and to memory. */
#if VECTOR_BYTES == 64
#define LOW_BITS(count) ((1u << (count)) - 1)
INLINE vec read_reals(const real *from, Index count) {
    return X86(BY_TYPE(maskz_loadu_ps, maskz_loadu_pd))(LOW_BITS(count), from);
}
INLINE void write_reals(real *to, vec v, Index count) {
    X86(BY_TYPE(mask_storeu_ps, mask_storeu_pd))(to, LOW_BITS(count), v);
}
INLINE halves read_halves(const uint16_t *from, Index count) {
    return (halves)_mm256_maskz_loadu_epi16(LOW_BITS(count), from);
}
INLINE void write_halves(uint16_t *to, halves h, Index count) {
    _mm256_mask_storeu_epi16(to, LOW_BITS(count), (x86_half)h);
}
#else
#define PARTIAL_MOVES(name, vector, element)                       \
    INLINE vector read_##name(const element *from, Index count) {  \
        element lanes[LANES] = {0};                                \
        COPY_FEW(lanes, from, count);                              \
        vector v;                                                  \
        memcpy(&v, lanes, sizeof lanes);                           \
        return v;                                                  \
    }                                                              \
    INLINE void write_##name(element *to, vector v, Index count) { \
        element lanes[LANES];                                      \
        memcpy(lanes, &v, sizeof lanes);                           \
        COPY_FEW(to, lanes, count);                                \
    }
/* The barrier keeps this from becoming a call to memcpy, round which every vector register is spilled. */
#define COPY_FEW(to, from, count)                \
    for (Index lane = 0; lane < count; lane++) { \
        __asm__("" : "+r"(lane));                \
        to[lane] = from[lane];                   \
    }
PARTIAL_MOVES(reals, vec, real)
#if REAL_BITS == 32
PARTIAL_MOVES(halves, halves, uint16_t)
#endif
#endif

/* For tensors of the working type, where the caller knows how many lanes there are. */
INLINE real *element(Tensor t, Index i) { return (real *)t.data + i; }
INLINE vec read_some(const real *from, Index count) {
    return LIKELY(count >= LANES) ? get(from) : read_reals(from, count);
}
INLINE void write_some(real *to, vec v, Index count) {
    LIKELY(count >= LANES) ? put(to, v) : write_reals(to, v, count);
}
INLINE void accumulate(real *to, vec v, Index count) { write_some(to, read_some(to, count) + v, count); }

/* The elements from `i` on. Lanes past the end of a row hold whatever follows it: see `first`. */
INLINE vec load(Tensor t, Index i) {
    Index count = t.size - i;
#if REAL_BITS == 32
    if (t.type != REAL) {
        const uint16_t *from = (uint16_t *)t.data + i;
        halves h = LIKELY(count >= LANES) ? *(const unaligned_halves *)from : read_halves(from, count);
        return t.type == F16 ? from_float16(h) : from_bfloat16(h);
    }
#endif
    return read_some(element(t, i), count);
}

/* Rounds and writes at most `count` lanes. */
INLINE void store(Tensor t, Index i, vec v, Index count) {
#if REAL_BITS == 32
    if (t.type != REAL) {
        uint16_t *to = (uint16_t *)t.data + i;
        halves h = t.type == F16 ? to_float16(v) : to_bfloat16(v);
        LIKELY(count >= LANES) ? (void)(*(unaligned_halves *)to = h) : write_halves(to, h, count);
        return;
    }
#endif
    write_some(element(t, i), v, count);
}

/* Runs the statement for each vector of `length` elements, with its offset in `i` and its lanes in `count`.
 * The statement is compiled twice, so that whole vectors carry none of the tests for a short one. */
#define FOR_VECTORS(i, count, length, ...)          \
    do {                                            \
        Index i = 0;                                \
        for (; i + LANES <= (length); i += LANES) { \
            const Index count = LANES;              \
            __VA_ARGS__;                            \
        }                                           \
        if (i < (length)) {                         \
            const Index count = (length) - i;       \
            __VA_ARGS__;                            \
        }                                           \
    } while (0)
