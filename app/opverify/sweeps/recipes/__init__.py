"""For each op family, how its attributes and inputs are drawn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from opverify.sweeps.draw import Draw
from opverify.sweeps.recipes import elementwise, norms, products, recurrent, reductions, windows
from opverify.sweeps.recipes.parts import Operands
from opverify.sweeps.values import above_minus_one, hard, positive


@dataclass(frozen=True)
class Recipe:
    ops: str
    operands: Callable[[Draw], Operands]
    non_finite: tuple[str, ...] = ("nan",)
    """The traits with NaN or infinity to which the right answer is beyond dispute."""
    reach: float = 1e9
    """The largest magnitude to draw. Ordinary kernels may cube it in float32."""
    rounds: int = 1
    """How often every hard kind is tried at least: more where the attributes select different code."""


ANY = ("nan", "infinite")
FULL = math.inf

RECIPES = {
    op: recipe
    for recipe in (
        Recipe(
            "relu sigmoid tanh softplus exp expm1 erf abs neg", partial(elementwise.unary, hard), ANY, FULL
        ),
        Recipe("silu", partial(elementwise.unary, hard), reach=FULL),
        Recipe("gelu", elementwise.gelu),
        Recipe("log sqrt rsqrt", partial(elementwise.unary, positive), ANY, FULL),
        Recipe("log1p", partial(elementwise.unary, above_minus_one), ANY, FULL),
        Recipe("add sub mul maximum minimum", elementwise.binary, ANY, FULL),
        Recipe("div pow", elementwise.binary, ANY),
        Recipe("reshape", elementwise.reshape, ANY, FULL),
        Recipe("transpose", elementwise.transpose, ANY, FULL),
        Recipe("cast", elementwise.cast, ANY, FULL),
        Recipe("cumsum", reductions.along_axis, ANY),
        Recipe("softmax log_softmax", reductions.along_axis, ("nan", "masked"), 1e30),
        Recipe("cross_entropy", reductions.cross_entropy, ("nan", "masked"), 1e30),
        Recipe("layer_norm rms_norm", norms.layer_norm),
        Recipe("group_norm", norms.group_norm),
        Recipe("batch_norm", norms.batch_norm, rounds=2),
        Recipe("lrn", norms.lrn),
        Recipe("reduce", reductions.reduce, ANY, 1e30, rounds=3),
        Recipe("global_avg_pool global_sum_pool", reductions.global_pool, ANY, 1e30),
        Recipe("avg_pool max_pool", windows.pool, ANY, 1e30, rounds=2),
        Recipe("conv", windows.conv, rounds=2),
        Recipe("matmul", products.matmul),
        Recipe("attention", products.attention, (), 1e4, rounds=2),
        Recipe("rope", products.rope),
        Recipe("rnn", recurrent.rnn, reach=1e4),
    )
    for op in recipe.ops.split()
}
