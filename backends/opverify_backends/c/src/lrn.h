/* Local response normalisation along the middle axis of [outer, channels, inner], with its gradient.
 *
 * The work goes by tiles that hold every channel of `width` positions, laid out densely in scratch, where
 * the next channel is `width` elements on. Each window is summed afresh: a sliding sum would carry one
 * large value's rounding error into other windows. */
#pragma once

#include "elementary.h"
#include "storage.h"

typedef struct {
    Tensor x, dy, y, dx;
    Index outer, channels, inner, size;
    double bias, alpha, beta;
} Lrn;

typedef struct {
    Lrn arguments;
    Index below, above, width;
    Index images;   /* of the outer axis in a tile; more than 1 only where `width` is all of `inner` */
    Index capacity; /* the elements of a tile */
} LrnPlan;

/* The length of each of a tile's four arrays, with a margin for windows that reach past either end. */
static inline Index lrn_margin(const LrnPlan *plan) {
    return blocks(plan->above * plan->width, LANES) * LANES + LANES;
}
static inline Index lrn_pitch(const LrnPlan *plan) {
    return blocks(plan->capacity, LANES) * LANES + lrn_margin(plan);
}

INLINE vec window_sum(const real *centre, vec channel, Index channels, Index below, Index above,
                      Index width) {
    vec sum = get(centre), below_room = channel, above_room = (real)(channels - 1) - channel;
    for (Index k = 1; k <= below; k++, below_room -= 1) sum += where(below_room > 0, get(centre - k * width));
    for (Index k = 1; k <= above; k++, above_room -= 1) sum += where(above_room > 0, get(centre + k * width));
    return sum;
}

static void lrn_tiles(const void *job, Index begin, Index end, void *scratch) {
    const LrnPlan plan = *(const LrnPlan *)job;
    const Lrn a = plan.arguments;
    const Index width = plan.width, strips = blocks(a.inner, width), image = a.channels * a.inner;
    const Power power = split_power(-a.beta);
    const real bias = a.bias, alpha = a.alpha, factor = 2 * a.alpha * a.beta;
    real *channel = scratch, *squares = channel + lrn_pitch(&plan);
    real *ratios = squares + lrn_pitch(&plan), *direct = ratios + lrn_pitch(&plan);
    if (channel[plan.capacity - 1] == 0) /* Scratch outlives a share, so this is done once a thread. */
        for (Index at = 0; at < plan.capacity;)
            for (Index c = 0; c < a.channels; c++)
                for (Index j = 0; j < width; j++) channel[at++] = c;

    for (Index item = begin; item < end; item++) {
        Index outer = item / strips * plan.images, left = item % strips * width, start = outer * image + left;
        Index runs = strips > 1 ? a.channels : 1;
        Index length =
            strips > 1 ? least(width, a.inner - left) : least(plan.images, a.outer - outer) * image;
#define EACH_TILE_VECTOR                                                                   \
    for (Index run = 0; run < runs; run++)                                                 \
        for (Index i = start + run * a.inner, at = run * width, count = length; count > 0; \
             i += LANES, at += LANES, count -= LANES)
        EACH_TILE_VECTOR {
            vec x = load(a.x, i);
            put(squares + at, x * x);
        }
        EACH_TILE_VECTOR {
            vec base = bias + alpha * window_sum(squares + at, get(channel + at), a.channels, plan.below,
                                                 plan.above, width);
            vec gain = vec_pow(first(count, base, splat(1)), power), y = load(a.x, i) * gain;
            store(a.y, i, y, count);
            if (!a.dy.data) continue;
            vec dy = load(a.dy, i);
            put(direct + at, dy * gain);
            put(ratios + at, dy * y / base);
        }
        if (!a.dy.data) continue;
        /* The windows that hold a channel are the mirror image of its own. */
        EACH_TILE_VECTOR {
            vec sum = window_sum(ratios + at, get(channel + at), a.channels, plan.above, plan.below, width);
            store(a.dx, i, get(direct + at) - factor * load(a.x, i) * sum, count);
        }
#undef EACH_TILE_VECTOR
    }
}

static Error lrn(const void *arguments, int threads) {
    const Lrn *a = arguments;
    if (!a->size || !holds(a->x, a->outer, a->channels, a->inner) || !mirrors(a->x, a->dy, a->y, a->dx))
        return WRONG_SIZE;
    if (!a->x.size) return NULL;
    if (a->channels > 1 << 24) return "more channels than a float can count";
    LrnPlan plan = {
        .arguments = *a,
        .below = least((a->size - 1) / 2, a->channels - 1),
        .above = least(a->size / 2, a->channels - 1),
        .width = least(a->inner, blocks(blocks(32768, a->channels), LANES) * LANES),
        .images = least(a->outer, most(1, 1024 / (a->channels * a->inner))),
    };
    plan.capacity = plan.images * a->channels * plan.width;
    Index tiles = blocks(a->outer, plan.images) * blocks(a->inner, plan.width);
    double cost = plan.capacity * (4.0 + plan.above);
    return parallel(lrn_tiles, &plan, tiles, cost, 4 * lrn_pitch(&plan) * sizeof(real), threads);
}

static const Kernel lrn_kernel = {"lrn", "rRwWnnnnddd", lrn};
