"""The recipe for recurrent networks."""

import itertools
import math
from dataclasses import replace
from functools import partial

from opverify.ops.recurrent.network import GATES
from opverify.sweeps.draw import Draw, Operand
from opverify.sweeps.recipes.parts import (
    BATCH,
    OFFSET,
    Operands,
)
from opverify.sweeps.shapes import Axes, Dim
from opverify.sweeps.values import Source, normal
from opverify.tensors.dtypes import Array


def _lengths(time_axis: int, least: int, s: Source) -> Array:
    steps = s.earlier["x"].shape[time_axis]
    lengths = s.rng.integers(min(1, steps), steps + 1, s.shape)
    lengths[1:2] = least
    return lengths


def rnn(d: Draw) -> Operands:
    # Only a relu can drop NaN.
    modes = ("rnn_relu",) if d.trait == "nan" else ("rnn_tanh", "rnn_relu", "gru", "lstm", "lstm")
    mode, layers = d.attr("mode", *modes), d.attr("num_layers", 1, 1, 2)
    directions = ["", "_reverse"][: 1 + d.attr("bidirectional", False, False, True)]
    training = d.attr("is_training", False, True, True)
    drops = d.attr("dropout", 0.0, 0.25, 0.25) and training
    time_major = d.attr("time_major", True, False)
    # Each step of each layer is traced, so only the plainest networks are run for long.
    steps = Dim(
        "steps", most=19 if layers * len(directions) == 1 and d.form in ("tail", "long") else 4, inner=True
    )
    features, hidden = Dim("features", most=131, inner=d.form == "long"), Dim("hidden", most=19)
    outer = [steps, replace(BATCH, most=7)][:: 1 if time_major else -1]
    gates, width = len(GATES[mode]) * hidden, len(directions) * hidden
    operands = {"x": Operand([*outer, features])}
    for state in ["h0", "c0"][: 1 + (mode == "lstm")]:
        axes: Axes = [layers * len(directions), replace(BATCH, most=7), hidden]
        operands |= d.optional(state, Operand(axes, normal(0, 2 if state == "c0" else 0.7)))
    for layer, direction in itertools.product(range(layers), directions):
        for part, columns in (("ih", width if layer else features), ("hh", hidden)):
            weights = Operand([gates, columns], lambda s: s.normal(0, 0.8 / math.sqrt(max(s.shape[1], 1))))
            operands[f"weight_{part}_l{layer}{direction}"] = weights
            operands |= d.optional(
                f"bias_{part}_l{layer}{direction}", Operand([gates], OFFSET), group="biases"
            )
    lengths = partial(_lengths, int(not time_major), d.choose("shortest sequence", 1, 1, 1, 1, 0))
    operands |= d.optional("sequence_lengths", Operand([replace(BATCH, most=7)], lengths, "int64"))
    for layer in range(layers - 1):
        if drops or d.spec.required_inputs:
            mask = Operand([*outer, width], lambda s: s.uniform() < 0.75, "bool")
            operands |= d.optional(f"dropout_mask_l{layer}", mask, needed=drops)
    return operands
