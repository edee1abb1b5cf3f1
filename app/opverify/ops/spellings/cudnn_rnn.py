"""TensorFlow's cuDNN ops for recurrent networks, whose weights lie in one flat buffer."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from opverify.errors import InvalidCase
from opverify.numerics.graph import Value, constant
from opverify.ops.checks import AnyCase, check_rank, check_shapes
from opverify.ops.op import Fault, Input, Inputs
from opverify.ops.recurrent import network
from opverify.ops.spellings.attributes import Pasted, TypeAttr, check_type, only
from opverify.ops.spellings.backward import differentiate, reading_saved
from opverify.ops.spellings.doubt import doubting
from opverify.ops.spellings.recorder import SAVED
from opverify.ops.spellings.recurrent import BASE, MAX_LAYERS, Dropout, check_no_dropout
from opverify.ops.spellings.spelling import Kernel, Spelling, Translate, Values, optional, required
from opverify.tensors.dtypes import Array, Shape

OUTPUTS = {"output": "y", "output_h": "h_n", "output_c": "c_n"}
CELL_STATES = ("input_c", "output_c", "input_c_backprop", "output_c_backprop")
RESERVED = ("reserve_space", "host_reserved")


class BackpropAttrs(Pasted):
    T: TypeAttr = None
    rnn_mode: Annotated[Literal["rnn_relu", "rnn_tanh", "lstm", "gru"], AnyCase] = "lstm"
    input_mode: Annotated[Literal["linear_input", "skip_input", "auto_select"], AnyCase] = "linear_input"
    direction: Annotated[Literal["unidirectional", "bidirectional"], AnyCase] = "unidirectional"
    dropout: Dropout = 0.0
    seed: int = Field(0, description="Ignored.")
    seed2: int = Field(0, description="Ignored.")
    num_proj: Annotated[int, only(0, "an LSTM with a projection")] = 0
    time_major: bool = Field(True, description="If false, the states too have the batch first.")


class Attrs(BackpropAttrs):
    is_training: bool = True


class _Network:
    """What the shapes of input and input_h say of the network."""

    def __init__(self, attrs: BackpropAttrs, input: Shape, input_h: Shape) -> None:
        self.directions = ("", "_reverse") if attrs.direction == "bidirectional" else ("",)
        self.stacked, self.hidden = input_h[0 if attrs.time_major else 1], input_h[2]
        self.layers, self.features = self.stacked // len(self.directions), input[2]
        self.gates = len(network.GATES[attrs.rnn_mode])
        fits = self.features == self.hidden
        self.skips = attrs.input_mode == "skip_input" or (attrs.input_mode == "auto_select" and fits)

    def packed(self, interleaved: bool = False) -> dict[str, Shape]:
        """The parts of `params`, in order: the matrices of all layers and directions, then their biases."""
        rows, shapes = self.gates * self.hidden, dict[str, Shape]()
        for layer in range(self.layers):
            for suffix in (f"l{layer}{direction}" for direction in self.directions):
                if layer or not self.skips:
                    columns = len(self.directions) * self.hidden if layer else self.features
                    shapes[f"weight_ih_{suffix}"] = (rows, columns)
                shapes[f"weight_hh_{suffix}"] = (rows, self.hidden)
                shapes[f"bias_ih_{suffix}"] = shapes[f"bias_hh_{suffix}"] = (rows,)
        return shapes if interleaved else dict(sorted(shapes.items(), key=lambda part: "bias" in part[0]))

    def weights(self, params: Value, interleaved: bool) -> Values:
        weights, start = {}, 0
        for name, shape in self.packed(interleaved).items():
            weights[name] = params[start : (start := start + math.prod(shape))].reshape(*shape)
        for direction in self.directions if self.skips else ():
            weights[f"weight_ih_l0{direction}"] = constant(np.tile(np.eye(self.hidden), (self.gates, 1)))
        return weights


def _check(attrs: BackpropAttrs, inputs: Inputs) -> None:
    shape, states = check_rank(inputs, "input", 3, 3), check_rank(inputs, "input_h", 3, 3)
    check_type(attrs, "T", inputs, "input", "input_h", "input_c", "params")
    net, batch = _Network(attrs, shape, states), 1 if attrs.time_major else 0
    if (
        net.stacked % len(net.directions)
        or not 1 <= net.layers <= MAX_LAYERS
        or states[batch] != shape[batch]
    ):
        stacked = f"layers·{len(net.directions)}"
        form = f"{stacked}, {shape[batch]}" if attrs.time_major else f"{shape[batch]}, {stacked}"
        raise InvalidCase(
            "inputs.input_h",
            f"has shape {list(states)}, but must have [{form}, H], for 1 to {MAX_LAYERS} layers.",
        )
    if net.skips and net.features != net.hidden:
        raise InvalidCase(
            "attrs.input_mode",
            f"is skip_input, but input has {net.features} features and input_h has {net.hidden}.",
        )
    if attrs.rnn_mode == "lstm" and "input_c" not in inputs:
        raise InvalidCase("inputs.input_c", "is required when rnn_mode is lstm.")
    reason = (
        f"the matrices and biases of {net.layers} {attrs.direction} {attrs.rnn_mode} layers "
        f"of {net.hidden} units, {'without' if net.skips else 'with'} the first layer's input matrix"
    )
    check_shapes(inputs, {"params": (sum(map(math.prod, net.packed().values())),)}, reason)
    like_states = ("input_c", "output_h", "output_c", "output_h_backprop", "output_c_backprop")
    check_shapes(inputs, dict.fromkeys(like_states, states), "the shape of input_h")
    output = (*shape[:2], len(net.directions) * net.hidden)
    check_shapes(
        inputs, dict.fromkeys(("output", "output_backprop"), output), "directions·H for each step of input"
    )
    check_no_dropout(attrs.dropout, net.layers, getattr(attrs, "is_training", True))


def _swapped(attrs: BackpropAttrs, state: Value, moved: bool = True) -> Value:
    """From the op's layout of a state to the catalogue's, or back."""
    if attrs.time_major:
        return state
    swapped = state.transpose(1, 0, 2)
    return swapped if moved else state.reshape(*swapped.shape)


def forward(
    attrs: BackpropAttrs, kernel: Kernel, *, interleaved: bool = False, moved: bool = True, **inputs: Value
) -> Values:
    net = _Network(attrs, inputs["input"].shape, inputs["input_h"].shape)
    own = kernel(
        {
            "mode": attrs.rnn_mode,
            "num_layers": net.layers,
            "bidirectional": len(net.directions) == 2,
            "time_major": attrs.time_major,
        },
        x=inputs["input"],
        **{f"{s}0": _swapped(attrs, inputs[f"input_{s}"], moved) for s in "hc" if f"input_{s}" in inputs},
        **net.weights(inputs["params"], interleaved),
        sequence_lengths=inputs.get("sequence_lengths"),
    )
    return {
        name: own[ours] if ours == "y" else _swapped(attrs, own[ours], moved)
        for name, ours in OUTPUTS.items()
        if ours in own
    }


def backprop(
    attrs: BackpropAttrs, kernel: Kernel, *, interleaved: bool = False, moved: bool = True, **inputs: Value
) -> Values:
    saved = {
        SAVED + ours: inputs[name] if ours == "y" else _swapped(attrs, inputs[name], moved)
        for name, ours in OUTPUTS.items()
        if name in inputs
    }
    lengths = {name: x for name, x in inputs.items() if name == "sequence_lengths"}
    found = differentiate(
        partial(forward, attrs, partial(kernel, **saved), interleaved=interleaved, moved=moved, **lengths),
        {name: inputs[f"{name}_backprop"] for name in OUTPUTS if f"{name}_backprop" in inputs},
        **{name: inputs[name] for name in ("input", "input_h", "input_c", "params") if name in inputs},
    )
    return {f"{name}_backprop": gradient for name, gradient in found.items()}


def _faults(
    translate: Translate, attrs: BackpropAttrs, inputs: Inputs, inherited: list[Fault]
) -> Iterator[Fault]:
    yield from inherited
    if _Network(attrs, inputs["input"].shape, inputs["input_h"].shape).stacked == 1:
        return
    yield Fault(
        "params_interleaved",
        "In params, each layer's biases are read after its own matrices instead of after all matrices.",
        "weights and biases of order 1",
        partial(translate, interleaved=True),
    )
    if not attrs.time_major:
        yield Fault(
            "state_layout_misread",
            "The states are shaped [B, layers·directions, H], but are indexed as [layers·directions, B, H].",
            "several sequences",
            partial(translate, moved=False),
        )


def _opaque(attrs: BackpropAttrs) -> tuple[str, ...]:
    return RESERVED if attrs.rnn_mode == "lstm" else RESERVED + CELL_STATES


_INPUTS = (
    *required("input", "input_h"),
    *optional("input_c"),
    *required("params"),
    Input("sequence_lengths", optional=True, kind="integer"),
)
_EXAMPLE: dict[str, Shape | Array] = {
    "input": (3, 1, 2),
    "input_h": (1, 1, 2),
    "params": np.linspace(-1, 1, 36, dtype=np.float32),
}
_WORDS = {"bias_ih": "params' input bias", "bias_hh": "params' recurrent bias"}

SPELLINGS = [
    Spelling(
        "tf.CudnnRNNV3",
        "cuDNN's recurrent networks. params holds the input and the recurrent matrix of each layer and "
        "direction, then their biases in the same order. reserve_space and host_reserved are ignored, as "
        "the cell states are outside an LSTM.",
        BASE,
        forward,
        Attrs,
        _INPUTS,
        (*OUTPUTS, *RESERVED),
        _EXAMPLE,
        {"rnn_mode": "gru"},
        check=_check,
        faults=partial(_faults, forward),
        words=_WORDS,
        opaque=_opaque,
    ),
    Spelling(
        "tf.CudnnRNNBackpropV3",
        "The gradients of tf.CudnnRNNV3. Its outputs may be left out; if given, the gradients are granted "
        "an error in proportion to theirs.",
        reading_saved(BASE, doubting),
        backprop,
        BackpropAttrs,
        (
            *_INPUTS,
            *optional(*OUTPUTS),
            *required("output_backprop"),
            *optional("output_h_backprop", "output_c_backprop", "reserve_space"),
            Input("host_reserved", optional=True, kind="integer"),
        ),
        ("input_backprop", "input_h_backprop", "input_c_backprop", "params_backprop"),
        {**_EXAMPLE, "output_backprop": (3, 1, 2)},
        {"rnn_mode": "gru"},
        check=_check,
        faults=partial(_faults, backprop),
        words=_WORDS,
        opaque=_opaque,
        backward=True,
    ),
]
