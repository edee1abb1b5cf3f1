"""Every op of the catalogue, by family."""

from bench.corpus.families import (
    attention,
    batch_norm,
    binary,
    conv,
    cross_entropy,
    cumsum,
    layout,
    lrn,
    matmul,
    norms,
    pools,
    reductions,
    rnn,
    rope,
    softmax,
    unary,
)

_MODULES = (
    *(batch_norm, lrn, reductions, rnn, matmul, conv, pools, softmax),
    *(norms, attention, rope, cross_entropy, cumsum, unary, binary, layout),
)
OPS = {op.name: op for module in _MODULES for op in module.OPS}
FAMILY = {op.name: module.__name__.rpartition(".")[2] for module in _MODULES for op in module.OPS}
