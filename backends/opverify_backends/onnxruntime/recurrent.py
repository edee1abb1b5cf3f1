"""`rnn` as ONNX's LSTM, GRU and RNN."""

from typing import Any

import numpy as np

from opverify.backend import Call
from opverify.tensors.dtypes import Array
from opverify_backends.adapter import refuse_if
from opverify_backends.onnxruntime.node import Node

_GATE_ORDER = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}
"""Where the catalogue keeps each of ONNX's gates."""


def rnn(call: Call, x: Array, sequence_lengths: Array | None = None, **given: Array) -> Node:
    attrs = call.attrs
    refuse_if(attrs.num_layers > 1, "its recurrent ops have one layer")
    refuse_if(not x.size or not call.outputs["y"].size, "its recurrent ops take no empty tensors")
    if sequence_lengths is not None:
        refuse_if(not sequence_lengths.all(), "it zeroes the state of a sequence of length 0, by design")
        sequence_lengths = sequence_lengths.astype(np.int32)
    rows, hidden = given["weight_hh_l0"].shape
    order = np.arange(rows).reshape(-1, hidden)[_GATE_ORDER.get(attrs.mode, [0])].ravel()

    def stacked(name: str) -> Array:
        zeros = np.zeros(rows, x.dtype)
        return np.stack([given.get(f"{name}_l0{direction}", zeros)[order] for direction in attrs.directions])

    def time_major(sequence: Array) -> Array:
        return sequence if attrs.time_major else sequence.swapaxes(0, 1)

    def restore(y: Array, *states: Array) -> dict[str, Array]:
        features = y.swapaxes(1, 2).reshape(len(y), y.shape[2], -1)
        return dict(zip(call.outputs, (time_major(features), *states), strict=True))

    attributes: dict[str, Any] = {
        "hidden_size": hidden,
        "direction": "bidirectional" if attrs.bidirectional else "forward",
    }
    op_type, _, activation = attrs.mode.partition("_")
    if activation:
        attributes["activations"] = [activation.title()] * len(attrs.directions)
    if attrs.mode == "gru":
        attributes["linear_before_reset"] = 1
    biases = np.concatenate([stacked("bias_ih"), stacked("bias_hh")], axis=1)
    inputs = [time_major(x), stacked("weight_ih"), stacked("weight_hh"), biases, sequence_lengths]
    inputs += [given.get(f"{state}0") for state in attrs.states]
    return Node(op_type.upper(), inputs, attributes, restore, len(call.outputs))
