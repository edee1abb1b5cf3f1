/* The time loop of one direction of one recurrent layer, forward or backward. rnn.py does the products that
 * span all steps. Each thread takes some of the batch through every step, so none waits for another. */
#pragma once

#include "elementary.h"
#include "matmul.h"
#include "storage.h"

typedef enum { LSTM, GRU, RNN_TANH, RNN_RELU } Mode;

/* The forward pass leaves in these what the backward pass needs, and that leaves gradients in their place. */
typedef struct {
    Tensor gates; /* [steps, batch, gates·hidden]: the input's share, then the gates' values */
    Tensor
        recurrent; /* gains the state's share: the GRU starts it at bias_hh, the others pass `gates` again */
    Tensor h_before,
        c_before;   /* [steps, batch, hidden]: the state that each step met; h is 0 past the length */
    Tensor h, c;    /* [batch, hidden]: the running state */
    Tensor y;       /* [steps, batch, directions·hidden] */
    Tensor weight;  /* forward [hidden, gates·hidden], backward [gates·hidden, hidden] */
    Tensor lengths; /* [batch] */
    Index mode, steps, batch, hidden, directions, direction, backward;
} Rnn;

static inline Index gate_count(Mode mode) { return mode == LSTM ? 4 : mode == GRU ? 3 : 1; }
static inline Index slice_rows(Index batch) { return least(32, most(8, blocks(batch, 2))); }

/* Where one vector of one sequence at one step lies in each kind of tensor. */
typedef struct {
    Index gate, before, state, y, count;
} Place;

INLINE Place place(const Rnn *a, Index step, Index row, Index j) {
    Index n = a->hidden, at = step * a->batch + row;
    return (Place){at * gate_count(a->mode) * n + j, at * n + j, row * n + j,
                   (at * a->directions + a->direction) * n + j, n - j};
}

#define READ(tensor, i) read_some(element(a->tensor, i), p.count)
#define WRITE(tensor, i, v) write_some(element(a->tensor, i), v, p.count)
#define GATE(k) (p.gate + (k) * a->hidden)

INLINE void cell_forward(const Rnn *a, Place p) {
    vec h;
    if (a->mode == LSTM) {
        vec i = sigmoid(READ(gates, GATE(0))).value, f = sigmoid(READ(gates, GATE(1))).value;
        vec g = vec_tanh(READ(gates, GATE(2))), o = sigmoid(READ(gates, GATE(3))).value;
        vec before = READ(c, p.state), c = f * before + i * g;
        h = o * vec_tanh(c);
        WRITE(gates, GATE(0), i), WRITE(gates, GATE(1), f), WRITE(gates, GATE(2), g),
            WRITE(gates, GATE(3), o);
        WRITE(c_before, p.before, before), WRITE(c, p.state, c);
    } else if (a->mode == GRU) {
        vec r = sigmoid(READ(gates, GATE(0)) + READ(recurrent, GATE(0))).value;
        vec z = sigmoid(READ(gates, GATE(1)) + READ(recurrent, GATE(1))).value;
        vec n = vec_tanh(READ(gates, GATE(2)) + r * READ(recurrent, GATE(2)));
        h = (1 - z) * n + z * READ(h, p.state);
        WRITE(gates, GATE(0), r), WRITE(gates, GATE(1), z), WRITE(gates, GATE(2), n);
    } else {
        h = a->mode == RNN_TANH ? vec_tanh(READ(gates, GATE(0))) : relu(READ(gates, GATE(0)));
        WRITE(gates, GATE(0), h);
    }
    WRITE(h, p.state, h), WRITE(y, p.y, h);
}

/* Leaves in `h` the gradient that bypasses the recurrent weights. */
INLINE void cell_backward(const Rnn *a, Place p) {
    vec dh = READ(h, p.state) + READ(y, p.y), bypass = ZERO;
    if (a->mode == LSTM) {
        vec i = READ(gates, GATE(0)), f = READ(gates, GATE(1)), g = READ(gates, GATE(2)),
            o = READ(gates, GATE(3));
        vec before = READ(c_before, p.before), squashed = vec_tanh(f * before + i * g);
        vec dc = READ(c, p.state) + dh * o * (1 - squashed * squashed);
        WRITE(gates, GATE(0), dc * g * (i * (1 - i)));
        WRITE(gates, GATE(1), dc * before * (f * (1 - f)));
        WRITE(gates, GATE(2), dc * i * (1 - g * g));
        WRITE(gates, GATE(3), dh * squashed * (o * (1 - o)));
        WRITE(c, p.state, dc * f);
    } else if (a->mode == GRU) {
        vec r = READ(gates, GATE(0)), z = READ(gates, GATE(1)), n = READ(gates, GATE(2));
        vec dn = dh * (1 - z) * (1 - n * n), dr = dn * READ(recurrent, GATE(2)) * (r * (1 - r));
        vec dz = dh * (READ(h_before, p.before) - n) * (z * (1 - z));
        WRITE(gates, GATE(0), dr), WRITE(gates, GATE(1), dz), WRITE(gates, GATE(2), dn);
        WRITE(recurrent, GATE(0), dr), WRITE(recurrent, GATE(1), dz), WRITE(recurrent, GATE(2), dn * r);
        bypass = dh * z;
    } else {
        vec h = READ(gates, GATE(0));
        WRITE(gates, GATE(0), a->mode == RNN_TANH ? dh * (1 - h * h) : relu_gradient(h, dh));
    }
    WRITE(h, p.state, bypass);
}

#undef READ
#undef WRITE
#undef GATE

static inline bool is_running(const Rnn *a, Index step, Index row) {
    return step < ((int64_t *)a->lengths.data)[row];
}

static void step_forward(const Rnn *a, Index step, Index top, Index bottom) {
    const Index n = a->hidden, width = gate_count(a->mode) * n;
    for (Index row = top; row < bottom; row++) {
        Place p = place(a, step, row, 0);
        if (is_running(a, step, row)) {
            memcpy(element(a->h_before, p.before), element(a->h, p.state), n * sizeof(real));
        } else {
            memset(element(a->h_before, p.before), 0, n * sizeof(real));
            memset(element(a->y, p.y), 0, n * sizeof(real));
        }
    }
    Place p = place(a, step, top, 0);
    add_product((Matrix){element(a->h_before, p.before), n, false}, (Matrix){a->weight.data, width, false},
                (Matrix){element(a->recurrent, p.gate), width, false}, bottom - top, width, n);
    for (Index row = top; row < bottom; row++)
        if (is_running(a, step, row))
            EACH_VECTOR (j, n) cell_forward(a, place(a, step, row, j));
}

static void step_backward(const Rnn *a, Index step, Index top, Index bottom, real *through_weights) {
    const Index n = a->hidden, width = gate_count(a->mode) * n;
    for (Index row = top; row < bottom; row++) {
        if (is_running(a, step, row)) {
            EACH_VECTOR (j, n) cell_backward(a, place(a, step, row, j));
        } else {
            memset(element(a->gates, place(a, step, row, 0).gate), 0, width * sizeof(real));
            memset(element(a->recurrent, place(a, step, row, 0).gate), 0, width * sizeof(real));
        }
    }
    /* Not straight into `h`: a finished sequence's zeros times an infinite weight would spoil it. */
    memset(through_weights, 0, (bottom - top) * n * sizeof(real));
    add_product((Matrix){element(a->recurrent, place(a, step, top, 0).gate), width, false},
                (Matrix){a->weight.data, n, false}, (Matrix){through_weights, n, false}, bottom - top, n,
                width);
    for (Index row = top; row < bottom; row++)
        if (is_running(a, step, row))
            EACH_VECTOR (j, n)
                accumulate(element(a->h, row * n + j), get(through_weights + (row - top) * n + j), n - j);
}

static void rnn_slices(const void *job, Index begin, Index end, void *scratch) {
    const Rnn *a = job;
    for (Index slice = begin; slice < end; slice++) {
        Index top = slice * slice_rows(a->batch), bottom = least(top + slice_rows(a->batch), a->batch);
        for (Index turn = 0; turn < a->steps; turn++) {
            Index step = !a->direction == !a->backward ? turn : a->steps - 1 - turn;
            a->backward ? step_backward(a, step, top, bottom, scratch) : step_forward(a, step, top, bottom);
        }
    }
}

static Error rnn(const void *arguments, int threads) {
    const Rnn *a = arguments;
    if (a->mode > RNN_RELU) return "no such mode";
    const Index n = a->hidden, width = times(gate_count(a->mode), n), rows = slice_rows(a->batch);
    if (!holds(a->gates, a->steps, a->batch, width) || !holds(a->recurrent, a->steps, a->batch, width) ||
        !holds(a->h_before, a->steps, a->batch, n) || !holds(a->c_before, a->steps, a->batch, n) ||
        !holds(a->h, a->batch, n, 1) || !holds(a->c, a->batch, n, 1) || !holds(a->weight, n, width, 1) ||
        !holds(a->y, a->steps, a->batch, times(a->directions, n)) || a->direction >= a->directions ||
        !holds(a->lengths, a->batch, 1, 1) || a->lengths.type != I64 ||
        (a->mode == LSTM && !(a->c.data && a->c_before.data)))
        return WRONG_SIZE;
    if (!a->gates.size) return NULL;
    Error error = check_blas(width);
    if (error) return error;
    double cost = (double)a->steps * rows * width * (4 + n / 16.0);
    return parallel(rnn_slices, a, blocks(a->batch, rows), cost, (rows * n + LANES) * sizeof(real), threads);
}

static const Kernel rnn_kernel = {"rnn", "yyyYyYyxinnnnnnn", rnn};
