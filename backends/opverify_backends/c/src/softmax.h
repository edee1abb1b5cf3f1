/* softmax and log_softmax along the middle axis of [outer, length, inner], with their gradients. */
#pragma once

#include "elementary.h"
#include "storage.h"

typedef struct {
    Tensor x, dy, y, dx;
    Index outer, length, inner, logarithm;
} Softmax;

/* Where `along`, the vectors lie along one line. Else each of `width` lanes follows a line of its own. */
INLINE void softmax_lines(const Softmax a, Index start, Index width, bool along, real *exponentials) {
    const Index steps = along ? blocks(a.length, LANES) : a.length, stride = along ? LANES : a.inner;
#define LEFT(step) (along ? a.length - (step) * LANES : width)
    vec top = neutral(MAX);
    for (Index step = 0; step < steps; step++) {
        vec x = first(LEFT(step), load(a.x, start + step * stride), top);
        top = choose(x > top, x, top); /* A NaN spreads through the sum instead. */
    }
    if (along) top = across(MAX, top);

    Sum sum = {0}, upstream = {0};
    for (Index step = 0; step < steps; step++) {
        Index i = start + step * stride;
        vec e = vec_exp(first(LEFT(step), load(a.x, i) - top, ZERO));
        put(exponentials + step * width, e);
        add(&sum, first(LEFT(step), e, ZERO));
        if (a.dy.data)
            add(&upstream, first(LEFT(step), a.logarithm ? load(a.dy, i) : load(a.dy, i) * e, ZERO));
    }
    vec divisor = along ? total(sum) : lane_totals(sum), inverse = 1 / divisor;
    vec shared = (along ? total(upstream) : lane_totals(upstream)) / divisor;
    vec log_divisor = a.logarithm ? vec_log(divisor) : ZERO;

    for (Index step = 0; step < steps; step++) {
        Index i = start + step * stride;
        vec e = get(exponentials + step * width), p = e * inverse;
        store(a.y, i, a.logarithm ? load(a.x, i) - top - log_divisor : p, LEFT(step));
        if (!a.dy.data) continue;
        vec dy = load(a.dy, i);
        store(a.dx, i, a.logarithm ? dy - e * shared : p * (dy - shared), LEFT(step));
    }
#undef LEFT
}

static void softmax_rows(const void *job, Index begin, Index end, void *scratch) {
    const Softmax a = *(const Softmax *)job;
    for (Index row = begin; row < end; row++) softmax_lines(a, row * a.length, LANES, true, scratch);
}

static void softmax_columns(const void *job, Index begin, Index end, void *scratch) {
    const Softmax a = *(const Softmax *)job;
    Index strips = blocks(a.inner, LANES);
    for (Index item = begin; item < end; item++) {
        Index column = item % strips * LANES, start = item / strips * a.length * a.inner + column;
        softmax_lines(a, start, least(LANES, a.inner - column), false, scratch);
    }
}

static Error softmax(const void *arguments, int threads) {
    const Softmax *a = arguments;
    if (!holds(a->x, a->outer, a->length, a->inner) || !mirrors(a->x, a->dy, a->y, a->dx)) return WRONG_SIZE;
    if (!a->x.size) return NULL;
    Index size = a->length * least(a->inner, LANES);
    return parallel(a->inner == 1 ? softmax_rows : softmax_columns, a, a->outer * blocks(a->inner, LANES),
                    3.0 * size, (size + LANES) * sizeof(real), threads);
}

static const Kernel softmax_kernel = {"softmax", "rRwWnnnn", softmax};
