/* The passes of batch norm over a tensor. batch_norm.py does the arithmetic per channel between them.
 *
 * The tensor is read as rows of `columns` runs, and the `run` elements of a run share a channel. Where
 * `run` is 1, vectors lie across the columns, and the last row may be short. */
#pragma once

#include "storage.h"

/* With d = x − mean, and g the upstream gradient behind the activation: */
typedef enum {
    MOMENTS,  /* sums d and d² */
    FORWARD,  /* writes y; given dy, sums g and g·d, and writes dside and, if given, the frozen dx */
    BACKWARD, /* writes the training dx */
} Pass;

/* The rows of the table. The mean has two parts, to keep the digits that a large one would round away.
 * The extra terms carry the running statistics' gradients. */
enum { MEAN_HIGH, MEAN_LOW, GAIN, OFFSET, LEVEL, SLOPE, EXTRA_LEVEL, EXTRA_SLOPE, PARAMETER_COUNT };

typedef struct {
    Tensor x, dy, y, dx, side, dside;
    Tensor table; /* [PARAMETER_COUNT, columns] */
    Tensor sums;  /* [bands, 2, columns], zeroed */
    Index pass, columns, run, band, relu;
} BatchNorm;

#define BATCH_NORM_BLOCK 2048

typedef struct {
    vec first, second;
} Terms;

INLINE Terms batch_norm_step(const BatchNorm a, Pass pass, Index i, Index count, Index column, bool in_run) {
    const real *table = element(a.table, column);
#define PARAMETER(row) (in_run ? splat(table[row * a.columns]) : read_some(table + row * a.columns, count))
    vec d = load(a.x, i) - PARAMETER(MEAN_HIGH);
    if (pass == MOMENTS) return (Terms){d, d * d};
    d -= PARAMETER(MEAN_LOW);
    vec gain = PARAMETER(GAIN), y = ZERO;
    if (pass == FORWARD || a.relu) {
        y = d * gain + PARAMETER(OFFSET);
        if (a.side.data) y += load(a.side, i);
    }
    if (pass == FORWARD) store(a.y, i, a.relu ? relu(y) : y, count);
    vec g = ZERO, dx = ZERO;
    if (a.dy.data) {
        g = a.relu ? relu_gradient(y, load(a.dy, i)) : load(a.dy, i);
        dx = gain * (pass == FORWARD ? g : g - PARAMETER(LEVEL) - d * PARAMETER(SLOPE));
    }
    if (pass == FORWARD && a.dside.data) store(a.dside, i, g, count);
    if (pass == BACKWARD) dx += PARAMETER(EXTRA_LEVEL) + d * PARAMETER(EXTRA_SLOPE);
    if (a.dx.data) store(a.dx, i, dx, count);
    return (Terms){g, g * d};
#undef PARAMETER
}

INLINE bool has_sums(const BatchNorm *a, Pass pass) {
    return pass == MOMENTS || (pass == FORWARD && a->dy.data);
}

/* An item is one run, and a band one row. */
INLINE void batch_norm_runs(const BatchNorm a, Pass pass, Index begin, Index end) {
    for (Index item = begin; item < end; item++) {
        Index column = item % a.columns;
        Sum sums[2] = {0};
        EACH_VECTOR (j, a.run) {
            Terms terms = batch_norm_step(a, pass, item * a.run + j, a.run - j, column, true);
            add(&sums[0], first(a.run - j, terms.first, ZERO));
            add(&sums[1], first(a.run - j, terms.second, ZERO));
        }
        if (!has_sums(&a, pass)) continue;
        real *out = element(a.sums, 2 * (item - column) + column);
        out[0] = total(sums[0])[0];
        out[a.columns] = total(sums[1])[0];
    }
}

/* An item is a block of columns in a band of rows. */
INLINE void batch_norm_tiles(const BatchNorm a, Pass pass, Index begin, Index end) {
    const Index tiles = blocks(a.columns, BATCH_NORM_BLOCK), rows = blocks(a.x.size, a.columns);
    for (Index item = begin; item < end; item++) {
        Index band = item / tiles, left = item % tiles * BATCH_NORM_BLOCK, out = 2 * band * a.columns;
        for (Index row = band * a.band; row < least((band + 1) * a.band, rows); row++) {
            Index start = row * a.columns,
                  right = least(left + BATCH_NORM_BLOCK, least(a.columns, a.x.size - start));
            FOR_VECTORS(j, count, right - left, {
                Terms terms = batch_norm_step(a, pass, start + left + j, count, left + j, false);
                if (has_sums(&a, pass)) {
                    accumulate(element(a.sums, out + left + j), terms.first, count);
                    accumulate(element(a.sums, out + a.columns + left + j), terms.second, count);
                }
            });
        }
    }
}

#define BATCH_NORM_TASK(name, pass)                                                               \
    static void name(const void *job, Index begin, Index end, void *scratch) {                    \
        const BatchNorm a = *(const BatchNorm *)job;                                              \
        a.run > 1 ? batch_norm_runs(a, pass, begin, end) : batch_norm_tiles(a, pass, begin, end); \
    }
BATCH_NORM_TASK(batch_norm_moments, MOMENTS)
BATCH_NORM_TASK(batch_norm_forward, FORWARD)
BATCH_NORM_TASK(batch_norm_backward, BACKWARD)

static Error batch_norm(const void *arguments, int threads) {
    static Task *const tasks[] = {batch_norm_moments, batch_norm_forward, batch_norm_backward};
    const BatchNorm *a = arguments;
    const Index size = a->x.size, row_size = times(a->columns, a->run);
    if (a->pass > BACKWARD) return "no such pass";
    if (!size) return NULL;
    if (row_size <= 0 || !a->band || (a->run > 1 && (a->band > 1 || size % row_size))) return WRONG_SIZE;
    Index bands = blocks(blocks(size, row_size), a->band);
    if (!holds(a->dy, size, 1, 1) || !holds(a->y, size, 1, 1) || !holds(a->dx, size, 1, 1) ||
        !holds(a->side, size, 1, 1) || !holds(a->dside, size, 1, 1) || (a->pass == FORWARD && !a->y.data) ||
        !holds(a->table, PARAMETER_COUNT, a->columns, 1) || !holds(a->sums, bands, 2, a->columns) ||
        (has_sums(a, a->pass) && !a->sums.data))
        return WRONG_SIZE;
    Index items = bands * (a->run > 1 ? a->columns : blocks(a->columns, BATCH_NORM_BLOCK));
    return parallel(tasks[a->pass], a, items, (double)size / items, 0, threads);
}

static const Kernel batch_norm_kernel = {"batch_norm", "rRWWRWxYnnnnn", batch_norm};
