/* A stage of reduce.h for integers, into 64 bits. These loops are simple enough for the compiler to
 * vectorise, and setup.py's -fwrapv makes their sums wrap. */
#pragma once

#include "reduce.h"

#if REAL_BITS == 32

#define FOLD(accumulator, step)                                                            \
    if (a.inner == 1) {                                                                    \
        accumulator result = x[0];                                                         \
        for (Index row = 1; row < p.rows; row++) result = step(result, x[row]);            \
        y[0] = result;                                                                     \
    } else {                                                                               \
        for (Index j = 0; j < p.columns; j++) y[j] = x[j];                                 \
        for (Index row = 1; row < p.rows; row++)                                           \
            for (Index j = 0; j < p.columns; j++) y[j] = step(y[j], x[row * a.inner + j]); \
    }
#define PLUS(a, b) ((a) + (b))
#define HIGHER(a, b) ((a) > (b) ? (a) : (b))
#define LOWER(a, b) ((a) < (b) ? (a) : (b))

#define INTEGER_TASK(element, wide)                                                        \
    static void reduce_##element(const void *job, Index begin, Index end, void *scratch) { \
        const Reduce a = *(const Reduce *)job;                                             \
        for (Cursor cursor = cursor_at(&a, begin); cursor.item < end;) {                   \
            Patch p = next_patch(&a, &cursor);                                             \
            const element *restrict x = (element *)a.x.data + p.from;                      \
            wide *restrict y = (wide *)a.y.data + p.to;                                    \
            switch (a.kind) {                                                              \
            case SUM: FOLD(wide, PLUS) break;                                              \
            case MAX: FOLD(element, HIGHER) break;                                         \
            case MIN: FOLD(element, LOWER) break;                                          \
            }                                                                              \
        }                                                                                  \
    }
INTEGER_TASK(int8_t, int64_t)
INTEGER_TASK(int16_t, int64_t)
INTEGER_TASK(int32_t, int64_t)
INTEGER_TASK(int64_t, int64_t)
INTEGER_TASK(uint8_t, uint64_t)
INTEGER_TASK(uint16_t, uint64_t)
INTEGER_TASK(uint32_t, uint64_t)
INTEGER_TASK(uint64_t, uint64_t)

static Error reduce_integers(const void *arguments, int threads) {
    static Task *const tasks[] = {
        [I8] = reduce_int8_t,  reduce_int16_t,  reduce_int32_t,  reduce_int64_t,
        [U8] = reduce_uint8_t, reduce_uint16_t, reduce_uint32_t, reduce_uint64_t,
    };
    const Reduce *a = arguments;
    if (a->y.type != (a->x.type < U8 ? I64 : U64)) return "the result must have 64 bits and the input's sign";
    return run_stage(tasks[a->x.type], a, a, threads);
}

static const Kernel reduce_integers_kernel = {"reduce_integers", "ijnnnnnd", reduce_integers};

#endif
