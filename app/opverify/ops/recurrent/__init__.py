"""Recurrent networks."""

from opverify.ops.op import Input, Op
from opverify.ops.recurrent import network
from opverify.ops.recurrent.faults import faults

OPS = [
    Op(
        "rnn",
        "PyTorch's and cuDNN's LSTM (gates i, f, g, o), GRU (r, z, n) and plain RNNs. Past a sequence's "
        "length y is zero and the state is held. In training, each layer's output but the last is "
        "multiplied by its mask/(1 − dropout). Each weight and bias also has a `_reverse` form.",
        network.define,
        {"x": (3, 1, 2), "weight_ih_l0": (6, 2), "weight_hh_l0": (6, 2)},
        {"mode": "gru"},
        inputs=(
            Input("x"),
            *(Input(name, optional=True) for name in ("h0", "c0")),
            *map(Input, ("weight_ih_l{k}", "weight_hh_l{k}")),
            *(Input(name, optional=True) for name in ("bias_ih_l{k}", "bias_hh_l{k}")),
            Input("sequence_lengths", optional=True, kind="integer"),
            Input("dropout_mask_l{k}", optional=True, kind="bool"),
        ),
        outputs=("y", "h_n", "c_n"),
        attrs=network.Attrs,
        resolve=network.resolve,
        faults=faults,
        inputs_for=network.inputs_for,
        extent=network.extent,
    )
]
