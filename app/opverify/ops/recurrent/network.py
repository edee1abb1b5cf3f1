"""Recurrent networks, with PyTorch's and cuDNN's weights and equations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from opverify.errors import InvalidCase, StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value, constant
from opverify.ops.checks import AnyCase, check_rank, check_shapes
from opverify.ops.op import Extent, Input, Inputs, Outputs
from opverify.tensors.dtypes import Spec

GATES = {"lstm": "ifgo", "gru": "rzn", "rnn_tanh": "h", "rnn_relu": "h"}
State = tuple[Value, ...]
"""`h`, and for an LSTM also `c`."""


class Attrs(StrictModel):
    mode: Annotated[Literal["lstm", "gru", "rnn_tanh", "rnn_relu"], AnyCase]
    num_layers: int = Field(1, ge=1, le=64)
    bidirectional: bool = False
    time_major: bool = Field(True, description="x and y are [T, B, ·] rather than [B, T, ·].")
    is_training: bool = False
    dropout: float = Field(0.0, ge=0, lt=1, description="Between layers, in training, by the given masks.")

    @property
    def directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    @property
    def states(self) -> str:
        return "hc" if self.mode == "lstm" else "h"

    @property
    def cell(self) -> Callable[..., State]:
        return CELLS[self.mode]

    @property
    def drops(self) -> bool:
        return self.is_training and self.dropout > 0


def inputs_for(attrs: Attrs) -> Iterator[Input]:
    yield Input("x")
    yield from (Input(f"{state}0", optional=True) for state in attrs.states)
    for layer in range(attrs.num_layers):
        for direction in attrs.directions:
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                yield Input(f"{name}_l{layer}{direction}", optional=name.startswith("bias"))
    yield Input("sequence_lengths", optional=True, kind="integer")
    for layer in range(attrs.num_layers - 1):
        yield Input(f"dropout_mask_l{layer}", optional=not attrs.drops, kind="bool")


def resolve(attrs: Attrs, inputs: Inputs) -> tuple[Attrs, Outputs]:
    first, second, features = check_rank(inputs, "x", 3, 3)
    steps, batch = (first, second) if attrs.time_major else (second, first)
    hidden = check_rank(inputs, "weight_hh_l0", 2, 2)[1]
    rows, width = len(GATES[attrs.mode]) * hidden, len(attrs.directions) * hidden
    y_shape, state_shape = (first, second, width), (attrs.num_layers * len(attrs.directions), batch, hidden)
    for layer in range(attrs.num_layers):
        shapes = {
            "weight_hh": (rows, hidden),
            "weight_ih": (rows, width if layer else features),
            "bias_ih": (rows,),
            "bias_hh": (rows,),
        }
        expected = {f"{name}_l{layer}{d}": shape for name, shape in shapes.items() for d in attrs.directions}
        check_shapes(
            inputs,
            expected,
            f"{attrs.mode} has {len(GATES[attrs.mode])}·H rows, and weight_hh_l0 gives H = {hidden}",
        )
        check_shapes(inputs, {f"dropout_mask_l{layer}": y_shape}, "the shape of y")
    check_shapes(inputs, {"h0": state_shape, "c0": state_shape}, "[layers·directions, B, H]")
    check_shapes(inputs, {"sequence_lengths": (batch,)}, "one length for each sequence")
    lengths = inputs.get("sequence_lengths", np.empty(0))
    if (wrong := lengths[(lengths < 0) | (lengths > steps)]).size:
        raise InvalidCase(
            "inputs.sequence_lengths", f"holds {wrong[0]}. Accepted: 0 to {steps}, the time steps of x."
        )
    dtype = inputs["x"].dtype
    return attrs, {"y": Spec(y_shape, dtype)} | {
        f"{state}_n": Spec(state_shape, dtype) for state in attrs.states
    }


def extent(attrs: Attrs, inputs: Inputs, outputs: Outputs) -> Extent:
    y, weights = outputs["y"], sum(x.size for name, x in inputs.items() if name.startswith("weight"))
    cells = y.shape[0 if attrs.time_major else 1] * attrs.num_layers * len(attrs.directions)
    gates = len(GATES[attrs.mode])
    return Extent(
        2 * gates * attrs.num_layers * y.size, weights * y.shape[0] * y.shape[1], 24 * gates * cells
    )


@dataclass(frozen=True)
class Linear:
    weight: Value
    """Transposed: [inputs, gates·H]."""
    bias: Value | None

    def __call__(self, x: Value) -> Value:
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


# Vector libraries derive sigmoid and tanh from each other, which is accurate only in absolute terms.
def gate(x: Value) -> Value:
    return f.allow(f.sigmoid(x), 1.0, in_accumulator=True)


def squash(x: Value) -> Value:
    return f.allow(f.tanh(x), 2.0, in_accumulator=True)


def lstm(x: Value, recurrent: Linear, h: Value, c: Value) -> State:
    i, forget, g, o = f.split(x + recurrent(h), 4, 1)
    c = gate(forget) * c + gate(i) * squash(g)
    return gate(o) * squash(c), c


def gru(x: Value, recurrent: Linear, h: Value) -> State:
    (x_r, x_z, x_n), (h_r, h_z, h_n) = f.split(x, 3, 1), f.split(recurrent(h), 3, 1)
    z, n = gate(x_z + h_z), squash(x_n + gate(x_r + h_r) * h_n)
    return (f.allow((1.0 - z) * n + z * h, n),)  # kernels also take n + z·(h − n)


CELLS: dict[str, Callable[..., State]] = {
    "lstm": lstm,
    "gru": gru,
    "rnn_tanh": lambda x, recurrent, h: (squash(x + recurrent(h)),),
    "rnn_relu": lambda x, recurrent, h: (f.relu(x + recurrent(h)),),
}


@dataclass(frozen=True)
class Steps:
    """The steps of the network, each of which a fault may replace."""

    cell: Callable[..., State] | None = None
    hold: Callable[[Value, Value, Value, bool], Value] = lambda live, new, old, reverse: f.where(
        live, new, old
    )
    emit: Callable[[Value, Value], Value] = lambda live, h: f.where(live, h, 0.0)
    order: Callable[[int, bool], range] = lambda steps, reverse: range(steps)[:: -1 if reverse else 1]
    join: Callable[[list[Value]], Value] = lambda directions: f.concat(directions, 2)
    drop: Callable[[Value, Value, float], Value] = lambda y, mask, rate: y * f.real(mask) / (1 - rate)
    read: Callable[[Value, Value], Value] = lambda live, x: f.where(live, x, 0.0)


RIGHT = Steps()


def define(attrs: Attrs, *, steps: Steps = RIGHT, **given: Value) -> dict[str, Value]:
    def time_major(x: Value) -> Value:
        return x if attrs.time_major else x.transpose(1, 0, 2)

    x = time_major(given["x"])
    (length, batch, _), hidden = x.shape, given["weight_hh_l0"].shape[1]
    cell = steps.cell or attrs.cell
    live = None
    if "sequence_lengths" in given:
        live = constant(np.arange(length).reshape(-1, 1, 1)) < given["sequence_lengths"].reshape(1, batch, 1)
        x = steps.read(live, x)
    zeros = constant(0.0).broadcast_to((batch, hidden))
    finals: list[State] = []

    def linear(side: str, suffix: str) -> Linear:
        bias = given.get(f"bias_{side}_{suffix}")
        return Linear(given[f"weight_{side}_{suffix}"].mT, bias and bias.reshape(1, bias.size))

    def run(x: Value, suffix: str) -> Value:
        reverse, project, recurrent = suffix.endswith("reverse"), linear("ih", suffix), linear("hh", suffix)
        state = tuple(
            given[f"{name}0"][len(finals)] if f"{name}0" in given else zeros for name in attrs.states
        )
        emitted = {}
        for t in steps.order(length, reverse):
            # With relu, variances must flow on through the loop, to tell which later kinks are within noise.
            fed_back = state if attrs.mode == "rnn_relu" else map(f.carry, state)
            new = cell(project(x[t]), recurrent, *fed_back)
            state = (
                new
                if live is None
                else tuple(steps.hold(live[t], a, b, reverse) for a, b in zip(new, state, strict=True))
            )
            emitted[t] = state[0] if live is None else steps.emit(live[t], state[0])
        finals.append(state)
        return (
            f.stack([emitted[t] for t in range(length)]) if length else zeros.broadcast_to((0, batch, hidden))
        )

    for layer in range(attrs.num_layers):
        x = steps.join([run(x, f"l{layer}{direction}") for direction in attrs.directions])
        if attrs.drops and layer < attrs.num_layers - 1:
            x = steps.drop(x, time_major(given[f"dropout_mask_l{layer}"]), attrs.dropout)
    states = {f"{name}_n": f.stack([state[k] for state in finals]) for k, name in enumerate(attrs.states)}
    return {"y": time_major(x), **states}
