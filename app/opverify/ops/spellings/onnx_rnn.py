"""ONNX's LSTM and GRU: one layer, with its directions stacked and its gates in another order."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from opverify.errors import InvalidCase
from opverify.numerics import functions as f
from opverify.numerics.graph import Value
from opverify.ops.checks import AnyCase, check_rank, check_shapes
from opverify.ops.op import Fault, Input, Inputs
from opverify.ops.recurrent import network
from opverify.ops.recurrent.faults import GATE_ORDERS, VARIED, regated
from opverify.ops.recurrent.network import Linear, State, gate, squash
from opverify.ops.spellings.attributes import Pasted, Size, check_stated, only
from opverify.ops.spellings.recurrent import BASE
from opverify.ops.spellings.spelling import Kernel, Spelling, Values, dropping, optional, required
from opverify.ops.variations import with_attrs

GATES = {"lstm": "iofg", "gru": "zrn"}
LETTERS = str.maketrans("gn", "ch")
"""ONNX's names for the candidate gates."""
ACTIVATIONS = {"lstm": ["Sigmoid", "Tanh", "Tanh"], "gru": ["Sigmoid", "Tanh"]}


class Attrs(Pasted):
    hidden_size: Size = None
    direction: Annotated[Literal["forward", "reverse", "bidirectional"], AnyCase] = "forward"
    layout: int = Field(0, ge=0, le=1, description="1 puts the batch first, in the states too.")
    activations: tuple[str, ...] | None = Field(None, description="Only the defaults are accepted.")
    activation_alpha: tuple[float, ...] = Field(
        (), description="Ignored, as the default activations take none."
    )
    activation_beta: tuple[float, ...] = Field(
        (), description="Ignored, as the default activations take none."
    )
    clip: Annotated[float | None, only(None, "a network that clips its gates")] = None

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1


class LstmAttrs(Attrs):
    input_forget: Annotated[int, only(0, "an LSTM with coupled input and forget gates")] = 0


class GruAttrs(Attrs):
    linear_before_reset: bool = False


def _resetting_first(x: Value, recurrent: Linear, h: Value) -> State:
    (x_r, x_z, x_n), (h_r, h_z, _) = f.split(x, 3, 1), f.split(recurrent(h), 3, 1)
    n = squash(x_n + f.split(recurrent(gate(x_r + h_r) * h), 3, 1)[2])
    z = gate(x_z + h_z)
    return (f.allow((1.0 - z) * n + z * h, n),)


class _NetworkAttrs(network.Attrs):
    """The catalogue's attributes, and the one cell that it lacks."""

    resets_first: bool = False

    @property
    def cell(self) -> Callable[..., State]:
        return _resetting_first if self.resets_first else super().cell


def _resets_first(attrs: Attrs) -> bool:
    return isinstance(attrs, GruAttrs) and not attrs.linear_before_reset


def _check(mode: str, attrs: Attrs, inputs: Inputs) -> None:
    if "P" in inputs:
        raise InvalidCase(
            "inputs.P", "was given, but an LSTM with peepholes cannot be verified. Leave it out."
        )
    default = ACTIVATIONS[mode] * attrs.directions
    if attrs.activations and [name.title() for name in attrs.activations] != default:
        raise InvalidCase(
            "attrs.activations", f"got {list(attrs.activations[:8])}, but only {default} can be verified."
        )
    shape, hidden = check_rank(inputs, "X", 3, 3), check_rank(inputs, "R", 3, 3)[2]
    check_stated(attrs, "hidden_size", hidden, "the last dimension of R")
    gates, directions, batch = len(GATES[mode]), attrs.directions, shape[1 - attrs.layout]
    states = (batch, directions, hidden) if attrs.layout else (directions, batch, hidden)
    check_shapes(
        inputs,
        {
            "R": (directions, gates * hidden, hidden),
            "W": (directions, gates * hidden, shape[2]),
            "B": (directions, 2 * gates * hidden),
            "initial_h": states,
            "initial_c": states,
        },
        f"direction is {attrs.direction}, layout is {attrs.layout}, X has shape {list(shape)} and R gives "
        f"{hidden} units for each of {gates} gates",
    )


def translate(mode: str, attrs: Attrs, kernel: Kernel, *, order: str = "", **inputs: Value) -> Values:
    def swapped(state: Value) -> Value:
        return state.transpose(1, 0, 2) if attrs.layout else state

    # The catalogue runs in reverse only beside a forward pass, so a lone reverse one gets an unread twin.
    twinned = attrs.direction == "reverse"
    parts = {"weight_ih": inputs["W"], "weight_hh": inputs["R"]}
    if "B" in inputs:
        parts["bias_ih"], parts["bias_hh"] = f.split(inputs["B"], 2, 1)
    given = {f"{s}0": swapped(inputs[f"initial_{s}"]) for s in "hc" if f"initial_{s}" in inputs}
    if twinned:
        parts, given = (
            {name: f.concat([f.stop_gradient(x), x], 0) for name, x in group.items()}
            for group in (parts, given)
        )
    for name, stacked in parts.items():
        for k, suffix in enumerate(("l0", "l0_reverse")[: stacked.shape[0]]):
            given[f"{name}_{suffix}"] = regated(network.GATES[mode], order or GATES[mode], stacked[k])
    own = kernel(
        {
            "mode": mode,
            "bidirectional": attrs.direction != "forward",
            "time_major": not attrs.layout,
            "resets_first": _resets_first(attrs),
        },
        x=inputs["X"],
        **given,
        sequence_lengths=inputs.get("sequence_lens"),
    )
    y, kept = own["y"], slice(twinned, None)
    y = y.reshape(*y.shape[:2], attrs.directions + twinned, inputs["R"].shape[2])[:, :, kept]
    states = {f"Y_{s}": swapped(own[f"{s}_n"][kept]) for s in "hc" if f"{s}_n" in own}
    return {"Y": y if attrs.layout else y.transpose(0, 2, 1, 3), **states}


def _faults(mode: str, attrs: Attrs, inputs: Inputs, inherited: list[Fault]) -> Iterator[Fault]:
    def spelt(order: str) -> str:
        return ",".join(order.translate(LETTERS))

    for order, origin in {network.GATES[mode]: "PyTorch and cuDNN", **GATE_ORDERS[mode]}.items():
        if order != GATES[mode]:
            read, right = spelt(order), spelt(GATES[mode])
            explanation = f"The gates are read in the order {read}, as in {origin}, instead of {right}."
            yield Fault("gate_order", explanation, VARIED, partial(translate, mode, order=order))
    unfit = ["gate_order", *["directions_swapped"] * (attrs.directions == 1)]
    if _resets_first(attrs):
        unfit.append("gru_")  # these vary the catalogue's cell
        yield Fault(
            "gru_reset_after_product",
            "The reset gate multiplies the recurrent product, as in cuDNN, but linear_before_reset is 0.",
            VARIED,
            with_attrs(partial(translate, mode), linear_before_reset=True),
        )
    yield from dropping(inherited, *unfit)


def _unsupported(attrs: Attrs, inputs: Inputs) -> str | None:
    return "backends have only the GRU with linear_before_reset=1." if _resets_first(attrs) else None


def _spelling(mode: str, attrs: type[Attrs], formula: str, example_attrs: dict[str, int]) -> Spelling:
    weights, lstm = (1, len(GATES[mode]) * 2, 2), mode == "lstm"
    return Spelling(
        f"onnx.{mode.upper()}",
        formula,
        dataclasses.replace(BASE, attrs=_NetworkAttrs),
        partial(translate, mode),
        attrs,
        (
            *required("X", "W", "R"),
            *optional("B"),
            Input("sequence_lens", optional=True, kind="integer"),
            *optional("initial_h", *["initial_c", "P"] * lstm),
        ),
        ("Y", "Y_h", *["Y_c"] * lstm),
        {"X": (3, 1, 2), "W": weights, "R": weights},
        {"hidden_size": 2, **example_attrs},
        check=partial(_check, mode),
        faults=partial(_faults, mode),
        words={"bias_ih": "B's first half", "bias_hh": "B's second half"},
        unsupported=_unsupported,
    )


SPELLINGS = [
    _spelling(
        "lstm", LstmAttrs, "One LSTM layer with the gates i, o, f, c. The peepholes P are refused.", {}
    ),
    _spelling(
        "gru",
        GruAttrs,
        "One GRU layer with the gates z, r, h. Unless linear_before_reset is 1, the reset gate multiplies "
        "the state before the recurrent product; no backend runs that form.",
        {"linear_before_reset": 1},
    ),
]
