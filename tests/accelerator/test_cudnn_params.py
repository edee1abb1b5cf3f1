"""The flat `params` of `tf.CudnnRNNV3` are laid out as cuDNN itself lays them out."""

import numpy as np
import pytest
import torch

from opverify.backend import Result
from opverify.judge import Entry, judge
from opverify.numerics.precision import Precision
from opverify.ops import prepare
from opverify_backends.torch.tensors import to_array

STEPS, BATCH, FEATURES, HIDDEN = 6, 3, 5, 7
NETWORKS = {
    "lstm": torch.nn.LSTM,
    "gru": torch.nn.GRU,
    "rnn_tanh": torch.nn.RNN,
    "rnn_relu": lambda *sizes, **options: torch.nn.RNN(*sizes, nonlinearity="relu", **options),
}


def cudnn_buffer(network):
    """PyTorch asks cuDNN where each weight belongs, and makes its parameters views of that one buffer."""
    network.flatten_parameters()
    weights = list(network.parameters())
    buffer = weights[0].new_empty(0).set_(weights[0].untyped_storage())
    assert {weight.untyped_storage().data_ptr() for weight in weights} == {buffer.data_ptr()}
    assert len(buffer) == sum(weight.numel() for weight in weights)
    return buffer


@pytest.mark.parametrize("mode", NETWORKS)
@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (3, 1), (2, 2)])
def test_cudnn_agrees_given_its_own_buffer(mode, layers, directions, device):
    torch.manual_seed(0)
    network = NETWORKS[mode](FEATURES, HIDDEN, layers, bidirectional=directions == 2).to(device)
    params = cudnn_buffer(network)
    x = torch.randn(STEPS, BATCH, FEATURES, device=device)
    h, c = torch.randn(2, layers * directions, BATCH, HIDDEN, device=device)
    y, final = network(x, (h, c) if mode == "lstm" else h)
    upstream = torch.randn_like(y)
    y.backward(upstream)
    gradient = torch.empty_like(params)
    for weight in network.parameters():
        gradient[weight.storage_offset() :][: weight.numel()] = weight.grad.flatten()

    inputs = {"input": x, "input_h": h, "input_c": c, "params": params}
    call = prepare(
        "tf.CudnnRNNV3",
        {"rnn_mode": mode, "direction": "bidirectional" if directions == 2 else "unidirectional"},
        {name: to_array(given) for name, given in inputs.items()}
        | {"sequence_lengths": np.full(BATCH, STEPS, np.int32)},
        {"output": to_array(upstream)},
    )
    outputs = {"output": to_array(y), "output_h": to_array(final[0] if mode == "lstm" else final)}
    result = Result(outputs, {"params": to_array(gradient)}, Precision(function_bits=16))
    report = judge(call, {"cudnn": Entry(result)})
    assert report.verdict == "pass", report.summary
