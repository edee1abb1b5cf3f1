/* Every kernel, for one instruction set and working type. setup.py compiles this file once for each pair,
 * and defines VARIANT (the table's name), VECTOR_BYTES and REAL_BITS. */
#include "batch_norm.h"
#include "layer_norm.h"
#include "lrn.h"
#include "matmul.h"
#include "reduce.h"
#include "reduce_integers.h"
#include "rnn.h"
#include "softmax.h"
#include "unary.h"

const Kernel *const VARIANT[] = {
    &batch_norm_kernel,
    &layer_norm_kernel,
    &lrn_kernel,
    &matmul_kernel,
    &reduce_kernel,
    &reduce_gradient_kernel,
#if REAL_BITS == 32 /* Integers have no working type, so one copy serves. */
    &reduce_integers_kernel,
#endif
    &rnn_kernel,
    &softmax_kernel,
    &unary_kernel,
    NULL,
};
