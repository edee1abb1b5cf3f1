/* Activations and other functions of one element, with their gradients. */
#pragma once

#include "elementary.h"
#include "storage.h"

/* unary.py lists these in the same order. */
typedef enum {
    COPY,
    ABS,
    NEG,
    RELU,
    SIGMOID,
    SILU,
    TANH,
    SOFTPLUS,
    GELU,
    GELU_TANH,
    EXP,
    EXPM1,
    LOG,
    LOG1P,
    SQRT,
    RSQRT,
    ERF,
    FUNCTION_COUNT,
} Function;

typedef struct {
    Tensor x, dy, y, dx;
    Index function;
} Unary;

#define UNARY_BLOCK 1024

/* x·gate(x) */
INLINE Tangent gated(vec x, vec gate, vec gate_slope) { return (Tangent){x * gate, gate + x * gate_slope}; }

INLINE Tangent gelu(vec x) {
    vec bell = vec_exp(x * x / -2), tail = bell * scaled_erfc(magnitude(x) * (real)M_SQRT1_2) / 2;
    return gated(x, choose(x < 0, tail, 1 - tail), bell * (real)(M_2_SQRTPI * M_SQRT1_2 / 2));
}

/* (1 + tanh(u))/2 is sigmoid(2u), which does not cancel. */
INLINE Tangent gelu_tanh(vec x) {
    const real linear = 2 * M_2_SQRTPI * M_SQRT1_2, cubic = 2 * M_2_SQRTPI * M_SQRT1_2 * 0.044715;
    vec bounded = clamp(x, 100), square = bounded * bounded;
    Tangent gate = sigmoid(bounded * (linear + cubic * square));
    return gated(x, gate.value, gate.slope * (linear + 3 * cubic * square));
}

/* Returns the value, and turns `*gradient` from the output's into the input's. */
INLINE vec evaluate(Function function, vec x, vec *gradient) {
    Tangent t;
    switch (function) {
    default: return x;
    case RELU: *gradient = relu_gradient(x, *gradient); return relu(x);
    case LOG: *gradient /= x; return vec_log(x);
    case LOG1P: *gradient /= 1 + x; return vec_log1p(x);
    case RSQRT:
        t.value = 1 / square_root(x);
        *gradient = *gradient * (t.value / -2) / x;
        return t.value;
    case ABS: t = (Tangent){magnitude(x), choose(magnitude(x) > 0, with_sign(splat(1), x), x)}; break;
    case NEG: t = (Tangent){-x, splat(-1)}; break;
    case SIGMOID: t = sigmoid(x); break;
    case SILU:
        t = sigmoid(x);
        t = gated(x, t.value, t.slope);
        break;
    case TANH: t = (Tangent){vec_tanh(x), 4 * sigmoid(2 * x).slope}; break;
    case SOFTPLUS: t = (Tangent){relu(x) + vec_log1p(vec_exp(-magnitude(x))), sigmoid(x).value}; break;
    case GELU: t = gelu(x); break;
    case GELU_TANH: t = gelu_tanh(x); break;
    case EXP: t.value = t.slope = vec_exp(x); break;
    case EXPM1: t = (Tangent){vec_expm1(x), vec_exp(x)}; break;
    case SQRT:
        t.value = square_root(x);
        t.slope = (real)0.5 / t.value;
        break;
    case ERF: t = (Tangent){vec_erf(x), vec_exp(-x * x) * (real)M_2_SQRTPI}; break;
    }
    *gradient *= t.slope;
    return t.value;
}

static void unary_blocks(const void *job, Index begin, Index end, void *scratch) {
    const Unary a = *(const Unary *)job;
    Index stop = least(end * UNARY_BLOCK, a.x.size);
    for (Index i = begin * UNARY_BLOCK; i < stop; i += LANES) {
        vec gradient = a.dy.data ? load(a.dy, i) : ZERO;
        store(a.y, i, evaluate(a.function, load(a.x, i), &gradient), stop - i);
        if (a.dx.data) store(a.dx, i, gradient, stop - i);
    }
}

static Error unary(const void *arguments, int threads) {
    const Unary *a = arguments;
    Index size = a->x.size;
    if (a->function >= FUNCTION_COUNT) return "no such function";
    if (!mirrors(a->x, a->dy, a->y, a->dx)) return WRONG_SIZE;
    double cost = UNARY_BLOCK * (a->function > RELU ? 3 : 1);
    return parallel(unary_blocks, a, blocks(size, UNARY_BLOCK), cost, 0, threads);
}

static const Kernel unary_kernel = {"unary", "rRwWn", unary};
