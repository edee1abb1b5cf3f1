"""`rnn` as the fused ops behind `torch.nn.LSTM`, `GRU` and `RNN`, which are cuDNN's on a GPU."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from opverify.backend import Call
from opverify_backends.adapter import refuse_if, require_no_dropout


def rnn(call: Call, x: Tensor, sequence_lengths: Tensor | None = None, **given: Tensor) -> dict[str, Tensor]:
    attrs, batch_first = call.attrs, not call.attrs.time_major
    require_no_dropout(call)
    refuse_if(not x.numel() or not call.outputs["y"].size, "its recurrent ops take no empty tensors")
    network = getattr(torch, attrs.mode)
    zeros = x.new_zeros(call.outputs["h_n"].shape)
    states = [given.get(f"{state}0", zeros) for state in attrs.states]
    has_biases = any(name.startswith("bias") for name in given)
    # cuDNN keeps what its backward pass needs only in training, which changes nothing without dropout.
    training = bool(call.gradients) or attrs.is_training
    weights, dropout = _weights(call, given, has_biases), 0.0
    options = (weights, has_biases, attrs.num_layers, dropout, training, attrs.bidirectional)

    def initial(states: list[Tensor]) -> list[Tensor] | Tensor:
        return states if attrs.mode == "lstm" else states[0]

    if sequence_lengths is None:
        y, *final = network(x, initial(states), *options, batch_first)
    else:
        lengths = sequence_lengths.cpu().long()
        refuse_if(not lengths.all(), "it cannot pack a sequence of length 0")
        packed = pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False)
        states = [state[:, packed.sorted_indices] for state in states]
        data, *final = network(packed.data, packed.batch_sizes, initial(states), *options)
        y, _ = pad_packed_sequence(packed._replace(data=data), batch_first, total_length=x.shape[batch_first])
        final = [state[:, packed.unsorted_indices] for state in final]
    return dict(zip(call.outputs, (y, *final), strict=True))


def _weights(call: Call, given: dict[str, Tensor], has_biases: bool) -> list[Tensor]:
    """PyTorch takes every bias or none, so one that is left out is zero."""
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if has_biases else 2]
    no_bias = given["weight_hh_l0"].new_zeros(len(given["weight_hh_l0"]))
    return [
        given.get(f"{name}_l{layer}{direction}", no_bias)
        for layer in range(call.attrs.num_layers)
        for direction in call.attrs.directions
        for name in names
    ]
