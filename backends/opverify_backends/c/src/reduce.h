/* One stage of a reduction: each band of the middle axis of [outer, length, inner] becomes one element of
 * [outer, bands, inner]. reduce.py repeats it, so that a long sum is a tree. */
#pragma once

#include "storage.h"

typedef struct {
    Tensor x, y;
    Index outer, length, inner, band, kind;
    double divisor;
} Reduce;

typedef struct {
    Tensor dx, dy;
    Reduce forward;
} ReduceGradient;

#define REDUCE_BLOCK 2048

/* One item of work: a block of columns in one band. */
typedef struct {
    Index from, to, rows, columns;
} Patch;

/* Counts through the items without dividing, which would cost more than a short row does. */
typedef struct {
    Index item, outer, band, tile, bands, tiles;
} Cursor;

INLINE Cursor cursor_at(const Reduce *a, Index item) {
    Index bands = blocks(a->length, a->band), tiles = blocks(a->inner, REDUCE_BLOCK);
    return (Cursor){item, item / tiles / bands, item / tiles % bands, item % tiles, bands, tiles};
}

INLINE Patch next_patch(const Reduce *a, Cursor *c) {
    Index row = c->band * a->band, left = c->tile * REDUCE_BLOCK;
    Patch patch = {
        .from = (c->outer * a->length + row) * a->inner + left,
        .to = (c->outer * c->bands + c->band) * a->inner + left,
        .rows = least(a->band, a->length - row),
        .columns = least(REDUCE_BLOCK, a->inner - left),
    };
    c->item++;
    if (++c->tile == c->tiles) c->tile = 0, c->band++;
    if (c->band == c->bands) c->band = 0, c->outer++;
    return patch;
}

INLINE void reduce_row(const Reduce a, Reduction kind, Patch p) {
    vec none = neutral(kind), even = none, odd = none;
    Index j = 0;
    for (; j + LANES < p.rows; j += 2 * LANES) {
        even = combine(kind, even, load(a.x, p.from + j));
        odd = combine(kind, odd, first(p.rows - j - LANES, load(a.x, p.from + j + LANES), none));
    }
    if (j < p.rows) even = combine(kind, even, first(p.rows - j, load(a.x, p.from + j), none));
    store(a.y, p.to, splat(across(kind, combine(kind, even, odd))[0] / (real)a.divisor), 1);
}

INLINE void reduce_columns(const Reduce a, Reduction kind, Patch p) {
    _Alignas(vec) real results[REDUCE_BLOCK];
    /* Wide rows are read in order, for the prefetcher. Narrow ones would wait on `results`, so go in groups.
     */
    const Index group = p.columns < 8 * LANES ? 8 : 1;
    for (Index top = 0; top < p.rows; top += group) {
        Index bottom = least(top + group, p.rows);
        EACH_VECTOR (j, p.columns) {
            vec v = load(a.x, p.from + top * a.inner + j);
            for (Index row = top + 1; row < bottom; row++)
                v = combine(kind, v, load(a.x, p.from + row * a.inner + j));
            put(results + j, top ? combine(kind, get(results + j), v) : v);
        }
    }
    EACH_VECTOR (j, p.columns) store(a.y, p.to + j, get(results + j) / (real)a.divisor, p.columns - j);
}

#define REDUCE_TASK(name, kind)                                                 \
    static void name(const void *job, Index begin, Index end, void *scratch) {  \
        const Reduce a = *(const Reduce *)job;                                  \
        for (Cursor cursor = cursor_at(&a, begin); cursor.item < end;) {        \
            Patch p = next_patch(&a, &cursor);                                  \
            a.inner == 1 ? reduce_row(a, kind, p) : reduce_columns(a, kind, p); \
        }                                                                       \
    }
REDUCE_TASK(reduce_sum, SUM)
REDUCE_TASK(reduce_max, MAX)
REDUCE_TASK(reduce_min, MIN)

INLINE mask matches(vec x, vec extreme) { return (x == extreme) | (x != x); }

/* Of tied extremes, the first takes the whole gradient. */
INLINE void spread_row(const ReduceGradient g, Patch p) {
    const Reduce a = g.forward;
    vec dy = splat(load(g.dy, p.to)[0] / (real)a.divisor), fill = a.kind == SUM ? dy : ZERO;
    EACH_VECTOR (j, p.rows) store(g.dx, p.from + j, fill, p.rows - j);
    if (a.kind == SUM) return;
    vec extreme = splat(load(a.y, p.to)[0]);
    EACH_VECTOR (j, p.rows) {
        mask found = matches(load(a.x, p.from + j), extreme);
        if (!any(found)) continue;
        Index lane = across(MIN, choose(found, lane_numbers(), splat(LANES)))[0];
        if (j + lane < p.rows) store(g.dx, p.from + j + lane, dy, 1);
        return;
    }
}

INLINE void spread_columns(const ReduceGradient g, Patch p) {
    const Reduce a = g.forward;
    _Alignas(vec) real unspent[REDUCE_BLOCK];
    EACH_VECTOR (j, p.columns) put(unspent + j, load(g.dy, p.to + j) / (real)a.divisor);
    for (Index row = 0, i = p.from; row < p.rows; row++, i += a.inner)
        EACH_VECTOR (j, p.columns) {
            vec dx = get(unspent + j);
            if (a.kind != SUM) {
                mask found = matches(load(a.x, i + j), load(a.y, p.to + j));
                put(unspent + j, where(~found, dx));
                dx = where(found, dx);
            }
            store(g.dx, i + j, dx, p.columns - j);
        }
}

static void spread(const void *job, Index begin, Index end, void *scratch) {
    const ReduceGradient g = *(const ReduceGradient *)job;
    for (Cursor cursor = cursor_at(&g.forward, begin); cursor.item < end;) {
        Patch p = next_patch(&g.forward, &cursor);
        g.forward.inner == 1 ? spread_row(g, p) : spread_columns(g, p);
    }
}

static Error run_stage(Task *task, const void *job, const Reduce *a, int threads) {
    if (a->kind > MIN) return "no such reduction";
    if (!a->band || !holds(a->x, a->outer, a->length, a->inner) ||
        !holds(a->y, a->outer, blocks(a->length, a->band), a->inner))
        return WRONG_SIZE;
    if (!a->x.size) return NULL;
    Index items = a->y.size / a->inner * blocks(a->inner, REDUCE_BLOCK);
    return parallel(task, job, items, 0.5 * a->x.size / items + 8, 0, threads);
}

static Error reduce(const void *arguments, int threads) {
    const Reduce *a = arguments;
    return run_stage(a->kind == SUM ? reduce_sum : a->kind == MAX ? reduce_max : reduce_min, a, a, threads);
}

static Error reduce_gradient(const void *arguments, int threads) {
    const ReduceGradient *g = arguments;
    if (g->dx.size != g->forward.x.size || g->dy.size != g->forward.y.size) return WRONG_SIZE;
    return run_stage(spread, g, &g->forward, threads);
}

static const Kernel reduce_kernel = {"reduce", "rwnnnnnd", reduce};
static const Kernel reduce_gradient_kernel = {"reduce_gradient", "wrrrnnnnnd", reduce_gradient};
