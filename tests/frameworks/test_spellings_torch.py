"""PyTorch's results pass under its spellings, and so does a backend's."""

import inspect

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from opverify import ops
from tests.spellings.verifying import assert_both_pass, drawn


def leaves(arrays):
    return {name: torch.tensor(x, requires_grad="running" not in name) for name, x in arrays.items()}


def assert_agrees(op, attrs, inputs, tensors, outputs):
    upstream = drawn(1, **{name: y.shape for name, y in outputs.items() if y.requires_grad})
    torch.autograd.backward(
        [outputs[name] for name in upstream], [torch.tensor(g) for g in upstream.values()]
    )
    gradients = {name: x.grad.numpy() for name, x in tensors.items() if x.requires_grad}
    results = {name: y.detach().numpy() for name, y in outputs.items()}
    assert_both_pass(op, attrs, inputs, results, gradients, grad_outputs=upstream)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("torch.batch_norm", functional.batch_norm),
        ("torch.local_response_norm", functional.local_response_norm),
        ("torch.LSTM", torch.nn.RNNBase),
        ("torch.GRU", torch.nn.RNNBase),
    ],
)
def test_names_and_defaults_are_those_of_the_signature(op, function):
    ours = ops.find(op)
    tensors = {entry.name for entry in ours.inputs}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in ours.attrs.model_fields:
            assert parameter.default in (parameter.empty, ours.attrs.model_fields[name].default), name
        else:
            assert name in tensors | {"mode", "device", "dtype"}


@pytest.mark.parametrize(
    ("attrs", "names", "batch"),
    [
        ({}, ("running_mean", "running_var", "weight", "bias"), 4),
        ({"eps": 0.1}, ("running_mean", "running_var"), 4),
        ({"training": True}, ("running_mean", "running_var", "weight", "bias"), 4),
        ({"training": True, "momentum": 0.7}, ("running_mean", "running_var", "bias"), 4),
        ({"training": True}, ("weight",), 4),
        ({"training": True}, ("running_mean", "running_var"), 0),
    ],
)
def test_batch_norm(attrs, names, batch):
    inputs = drawn(input=(batch, 3, 5)) | {
        name: np.abs(x) for name, x in drawn(2, **dict.fromkeys(names, 3)).items()
    }
    tensors = leaves(inputs)
    outputs = {
        "output": functional.batch_norm(**{"running_mean": None, "running_var": None} | tensors, **attrs)
    }
    if attrs.get("training"):
        outputs |= {name: x for name, x in tensors.items() if "running" in name}
    assert_agrees("torch.batch_norm", attrs, inputs, tensors, outputs)


@pytest.mark.parametrize(
    "attrs", [{"size": 3}, {"size": 2, "alpha": 2.0}, {"size": 4, "alpha": 1.0, "k": 2, "beta": 1}]
)
def test_local_response_norm(attrs):
    inputs = {"input": 10 * drawn(input=(2, 7, 3))["input"]}
    tensors = leaves(inputs)
    outputs = {"output": functional.local_response_norm(**tensors, **attrs)}
    assert_agrees("torch.local_response_norm", attrs, inputs, tensors, outputs)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize(
    ("options", "shape", "lengths"),
    [
        ({"bias": False}, (4, 2, 3), None),
        ({"num_layers": 2, "bidirectional": True, "batch_first": True}, (2, 4, 3), [2, 4]),
        ({"num_layers": 2, "batch_first": True}, (4, 3), None),
    ],
)
def test_recurrent_modules(name, options, shape, lengths):
    torch.manual_seed(0)
    attrs = {"input_size": 3, "hidden_size": 5, **options}
    module = getattr(torch.nn, name)(**attrs)
    state = (module.num_layers * (1 + module.bidirectional), *[2] * (len(shape) - 2), 5)
    states = "hc" if name == "LSTM" else "h"
    tensors = leaves(drawn(input=shape, **{f"{s}_0": state for s in states})) | dict(
        module.named_parameters()
    )
    inputs = {key: x.detach().numpy() for key, x in tensors.items()}
    x = tensors["input"]
    if lengths:
        x, inputs["lengths"] = pack_padded_sequence(x, lengths, True, enforce_sorted=False), lengths
    y, final = module(x, (tensors["h_0"], tensors["c_0"]) if name == "LSTM" else tensors["h_0"])
    outputs = {"output": pad_packed_sequence(y, True)[0] if lengths else y}
    outputs |= {f"{s}_n": x for s, x in zip(states, final if name == "LSTM" else [final], strict=True)}
    assert_agrees(f"torch.{name}", attrs, inputs, tensors, outputs)
