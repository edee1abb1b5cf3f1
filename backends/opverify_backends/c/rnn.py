"""Recurrent networks: the products that span all steps, round the time loop of src/rnn.h."""

import numpy as np

from opverify.backend import Call
from opverify.tensors.dtypes import Array
from opverify_backends.c.kernels import Kernels, Tensors
from opverify_backends.c.matmul import add_product, product
from opverify_backends.c.reduce import sum_rows

MODES = ("lstm", "gru", "rnn_tanh", "rnn_relu")
"""In the order of `Mode` in src/rnn.h."""


class Network:
    """What the layers of one call share. Sequences are time-major here."""

    def __init__(self, kernels: Kernels, call: Call) -> None:
        self.kernels, self.call = kernels, call
        self.steps, self.batch, _ = self.swapped(call.inputs["x"]).shape
        self.hidden = call.outputs["h_n"].shape[-1]
        self.directions = 2 if call.attrs.bidirectional else 1
        self.lengths = call.inputs.get("sequence_lengths", np.full(self.batch, self.steps)).astype(np.int64)
        self.is_padding = np.arange(self.steps)[:, None] >= self.lengths

    def swapped(self, x: Array) -> Array:
        """Between the call's layout and ours, either way."""
        return x if self.call.attrs.time_major else x.swapaxes(0, 1)

    def unpadded(self, x: Array) -> Array:
        if not self.is_padding.any():
            return self.kernels.wide(x)
        cleared = self.kernels.filled(x.shape, x)
        cleared[self.is_padding] = 0
        return cleared

    def dropped(self, x: Array, layer: int) -> Array:
        """The output of `layer`, or its gradient, after dropout."""
        attrs = self.call.attrs
        if not (attrs.is_training and attrs.dropout > 0 and layer < attrs.num_layers - 1):
            return x
        kept = self.swapped(self.call.inputs[f"dropout_mask_l{layer}"])
        return self.kernels.wide(x * kept / (1 - attrs.dropout))

    def states(self, h: Array | None, c: Array | None) -> tuple[Array, Array]:
        shape = self.call.outputs["h_n"].shape
        return self.kernels.filled(shape, h), self.kernels.filled(shape, c)


class Sweep:
    """One direction of one layer, with what its forward pass saves."""

    def __init__(self, network: Network, layer: int, direction: int, x: Array) -> None:
        self.network, self.direction = network, direction
        self.index = layer * network.directions + direction
        self.suffix = f"_l{layer}_reverse" if direction else f"_l{layer}"
        kernels, inputs = network.kernels, network.call.inputs
        self.weight_ih, self.weight_hh = (
            kernels.wide(inputs[f"weight_{k}{self.suffix}"]) for k in ("ih", "hh")
        )
        bias_ih, bias_hh = (
            kernels.filled((len(self.weight_hh),), inputs.get(f"bias_{k}{self.suffix}")) for k in ("ih", "hh")
        )
        self.x = _rows(x)
        shape = len(self.x), len(self.weight_hh)
        if network.call.attrs.mode == "gru":
            self.gates, self.recurrent = kernels.filled(shape, bias_ih), kernels.filled(shape, bias_hh)
        else:
            self.gates = self.recurrent = kernels.filled(shape, bias_ih + bias_hh)
        add_product(kernels, self.x, self.weight_ih.T, self.gates)
        self.h_before, self.c_before = np.empty((2, len(self.x), network.hidden), kernels.real)

    def scan(self, h: Array, c: Array, y: Array, *, backward: bool) -> None:
        net = self.network
        weight = self.weight_hh if backward else self.weight_hh.T
        aligned = net.kernels.filled(weight.shape, weight)
        saved = self.gates, self.recurrent, self.h_before, self.c_before
        sizes = net.steps, net.batch, net.hidden, net.directions, self.direction
        mode = MODES.index(net.call.attrs.mode)
        net.kernels(
            "rnn", *saved, h[self.index], c[self.index], y, aligned, net.lengths, mode, *sizes, backward
        )

    def gradients(self, dx: Array) -> dict[str, Array]:
        """After the backward scan: adds to `dx`, and returns the parameters' gradients."""
        kernels = self.network.kernels
        add_product(kernels, self.gates, self.weight_ih, _rows(dx))
        dbias = sum_rows(kernels, self.gates)
        found = {
            "weight_ih": product(kernels, self.gates.T, self.x, self.weight_ih.shape),
            "weight_hh": product(kernels, self.recurrent.T, self.h_before, self.weight_hh.shape),
            "bias_ih": dbias,
            "bias_hh": dbias.copy() if self.recurrent is self.gates else sum_rows(kernels, self.recurrent),
        }
        return {name + self.suffix: gradient for name, gradient in found.items()}


def run(kernels: Kernels, call: Call) -> tuple[Tensors, Tensors]:
    network = Network(kernels, call)
    with kernels.blas:
        x = network.unpadded(network.swapped(call.inputs["x"]))
        h, c = network.states(call.inputs.get("h0"), call.inputs.get("c0"))
        layers = []
        for layer in range(call.attrs.num_layers):
            y = np.empty((network.steps, network.batch, network.directions * network.hidden), kernels.real)
            sweeps = [Sweep(network, layer, direction, x) for direction in range(network.directions)]
            for sweep in sweeps:
                sweep.scan(h, c, y, backward=False)
            if call.grad_outputs:
                layers.append(sweeps)
            x = network.dropped(y, layer)
        outputs = {"y": network.swapped(x), "h_n": h, "c_n": c}
        return outputs, _backward(network, layers) if call.grad_outputs else {}


def _backward(network: Network, layers: list[list[Sweep]]) -> Tensors:
    kernels, upstream = network.kernels, network.call.grad_outputs
    dy = upstream["y"] if "y" in upstream else np.zeros(network.call.outputs["y"].shape, kernels.real)
    dy = kernels.filled(network.swapped(dy).shape, network.swapped(dy))
    dh, dc = network.states(upstream.get("h_n"), upstream.get("c_n"))
    gradients = {"h0": dh, "c0": dc}
    for layer, sweeps in reversed(list(enumerate(layers))):
        dy = network.dropped(dy, layer)
        dx = np.zeros((network.steps, network.batch, sweeps[0].x.shape[1]), kernels.real)
        for sweep in sweeps:
            sweep.scan(dh, dc, dy, backward=True)
            gradients |= sweep.gradients(dx)
        dy = dx
    return gradients | {"x": network.swapped(network.unpadded(dy))}


def _rows(x: Array) -> Array:
    return x.reshape(x.shape[0] * x.shape[1], x.shape[2])
