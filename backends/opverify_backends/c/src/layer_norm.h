/* layer_norm and rms_norm over the rows of [rows, length], with their gradients. */
#pragma once

#include "storage.h"

typedef struct {
    Tensor x, dy, y, dx, scale, offset;
    Tensor sums; /* [bands, 2, length], zeroed: each band of rows adds its dscale and doffset */
    Index rows, length, band, centred;
    double epsilon;
} LayerNorm;

INLINE void layer_norm_row(const LayerNorm a, Index start, Index sums_start) {
    const Index n = a.length;
#define PARAMETER(tensor, absent) (a.tensor.data ? read_some(element(a.tensor, j), count) : splat(absent))
#define DEVIATION (load(a.x, start + j) - pivot - shift)
    /* The mean is pivot + shift, which keeps the digits that a large mean would round away. */
    vec pivot = ZERO, shift = ZERO;
    if (a.centred) {
        Sum sum = {0}, rest = {0};
        FOR_VECTORS(j, count, n, add(&sum, first(count, DEVIATION, ZERO)));
        pivot = total(sum) / (real)n;
        FOR_VECTORS(j, count, n, add(&rest, first(count, DEVIATION, ZERO)));
        shift = total(rest) / (real)n;
    }
    Sum squares = {0};
    FOR_VECTORS(j, count, n, {
        vec deviation = first(count, DEVIATION, ZERO);
        add(&squares, deviation * deviation);
    });
    vec inverse = 1 / square_root(total(squares) / (real)n + (real)a.epsilon);

    Sum plain = {0}, weighted = {0};
    FOR_VECTORS(j, count, n, {
        vec normal = DEVIATION * inverse, gain = PARAMETER(scale, 1);
        store(a.y, start + j, normal * gain + PARAMETER(offset, 0), count);
        if (a.dy.data) {
            vec dy = load(a.dy, start + j);
            add(&plain, first(count, dy * gain, ZERO));
            add(&weighted, first(count, dy * gain * normal, ZERO));
            if (a.scale.data) accumulate(element(a.sums, sums_start + j), dy * normal, count);
            if (a.offset.data) accumulate(element(a.sums, sums_start + n + j), dy, count);
        }
    });
    if (!a.dy.data) return;

    vec level = a.centred ? total(plain) / (real)n : ZERO, slope = total(weighted) / (real)n;
    FOR_VECTORS(j, count, n, {
        vec upstream = load(a.dy, start + j) * PARAMETER(scale, 1);
        store(a.dx, start + j, (upstream - level - DEVIATION * inverse * slope) * inverse, count);
    });
#undef PARAMETER
#undef DEVIATION
}

static void layer_norm_bands(const void *job, Index begin, Index end, void *scratch) {
    const LayerNorm a = *(const LayerNorm *)job;
    for (Index band = begin; band < end; band++)
        for (Index row = band * a.band; row < least((band + 1) * a.band, a.rows); row++)
            layer_norm_row(a, row * a.length, band * 2 * a.length);
}

static Error layer_norm(const void *arguments, int threads) {
    const LayerNorm *a = arguments;
    if (!a->band || !holds(a->x, a->rows, a->length, 1) || !mirrors(a->x, a->dy, a->y, a->dx) ||
        !holds(a->scale, a->length, 1, 1) || !holds(a->offset, a->length, 1, 1) ||
        !holds(a->sums, blocks(a->rows, a->band), 2, a->length) || (a->dy.data && !a->sums.data))
        return WRONG_SIZE;
    if (!a->x.size) return NULL;
    return parallel(layer_norm_bands, a, blocks(a->rows, a->band), 2.0 * a->band * a->length, 0, threads);
}

static const Kernel layer_norm_kernel = {"layer_norm", "rRwWXXYnnnnd", layer_norm};
