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
    const Tensor scale = reals(a.scale), offset = reals(a.offset), sums = reals(a.sums);
    /* The mean is pivot + shift, which keeps the digits that a large mean would round away. */
    vec pivot = ZERO, shift = ZERO;
    if (a.centred) {
        Sum sum = {0}, rest = {0};
        EACH_VECTOR(j, n) add(&sum, first(n - j, load(a.x, start + j), ZERO));
        pivot = total(sum) / (real)n;
        EACH_VECTOR(j, n) add(&rest, first(n - j, load(a.x, start + j) - pivot, ZERO));
        shift = total(rest) / (real)n;
    }
    Sum squares = {0};
    EACH_VECTOR(j, n) {
        vec deviation = first(n - j, load(a.x, start + j) - pivot - shift, ZERO);
        add(&squares, deviation * deviation);
    }
    vec inverse = 1 / square_root(total(squares) / (real)n + (real)a.epsilon);

    Sum plain = {0}, weighted = {0};
    EACH_VECTOR(j, n) {
        vec normal = (load(a.x, start + j) - pivot - shift) * inverse, gain = load_or(scale, j, 1);
        store(a.y, start + j, normal * gain + load_or(offset, j, 0), n - j);
        if (!a.dy.data) continue;
        vec dy = load(a.dy, start + j);
        add(&plain, first(n - j, dy * gain, ZERO));
        add(&weighted, first(n - j, dy * gain * normal, ZERO));
        if (scale.data) accumulate(sums, sums_start + j, dy * normal, n - j);
        if (offset.data) accumulate(sums, sums_start + n + j, dy, n - j);
    }
    if (!a.dy.data) return;

    vec level = a.centred ? total(plain) / (real)n : ZERO, slope = total(weighted) / (real)n;
    EACH_VECTOR(j, n) {
        vec normal = (load(a.x, start + j) - pivot - shift) * inverse;
        vec upstream = load(a.dy, start + j) * load_or(scale, j, 1);
        store(a.dx, start + j, (upstream - level - normal * slope) * inverse, n - j);
    }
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
