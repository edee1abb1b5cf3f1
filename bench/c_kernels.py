"""Times the C kernels, forward and backward, beside PyTorch and JAX: `python -m bench.c_kernels [FILTER]`."""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional

from opverify.backend import Call
from opverify.ops import prepare
from opverify.tensors.dtypes import FLOATS, Array, Shape
from opverify_backends.c import CBackend


@dataclass(frozen=True)
class Case:
    """Each framework's function takes the inputs in order, and returns `y`."""

    name: str
    op: str
    attrs: dict[str, Any]
    shapes: dict[str, Shape]
    in_torch: Callable[..., Any]
    in_jax: Callable[..., Any]


def image(data_format: str, channels: int) -> tuple[Shape, int]:
    """A shape, and its channel axis."""
    return ((32, channels, 56, 56), 1) if data_format == "NCHW" else ((32, 56, 56, channels), 3)


def batch_norm(data_format: str, is_training: bool) -> Case:
    shape, axis = image(data_format, 64)
    others = tuple(k for k in range(4) if k != axis)

    def in_torch(x: Any, scale: Any, offset: Any, mean: Any, variance: Any) -> Any:
        statistics = mean.detach().clone(), variance.detach().clone()
        return functional.batch_norm(x.movedim(axis, 1), *statistics, scale, offset, is_training).movedim(
            1, axis
        )

    def in_jax(x: Any, *parameters: Any) -> Any:
        scale, offset, mean, variance = (jax.numpy.expand_dims(p, others) for p in parameters)
        if is_training:
            mean, variance = x.mean(others, keepdims=True), x.var(others, keepdims=True)
        return (x - mean) * (scale * jax.lax.rsqrt(variance + 1e-5)) + offset

    name = f"batch_norm {data_format} {'training' if is_training else 'frozen'}"
    shapes = {"x": shape} | dict.fromkeys(("scale", "offset", "mean", "variance"), (64,))
    return Case(
        name, "batch_norm", {"data_format": data_format, "is_training": is_training}, shapes, in_torch, in_jax
    )


def lrn(data_format: str) -> Case:
    shape, axis = image(data_format, 48)
    window = [5 if k == axis else 1 for k in range(4)]
    return Case(
        f"lrn {data_format}",
        "lrn",
        {"data_format": data_format},
        {"x": shape},
        lambda x: functional.local_response_norm(x.movedim(axis, 1), 5, 5e-4).movedim(1, axis),
        lambda x: (
            x * (1 + 1e-4 * jax.lax.reduce_window(x * x, 0.0, jax.lax.add, window, [1] * 4, "SAME")) ** -0.75
        ),
    )


def reduce(name: str, kind: str, shape: Shape, axes: tuple[int, ...]) -> Case:
    return Case(
        name,
        "reduce",
        {"kind": kind, "axes": axes},
        {"x": shape},
        lambda x: getattr(x, "amax" if kind == "max" else kind)(axes),
        lambda x: getattr(x, kind)(axes),
    )


def lstm(steps: int, batch: int, hidden: int) -> Case:
    def in_torch(x: Any, *parameters: Any) -> Any:
        state = x.new_zeros(1, batch, hidden)
        return torch.lstm(x, (state, state), parameters, True, 1, 0.0, True, False, False)[0]

    def in_jax(x: Any, weight_ih: Any, weight_hh: Any, bias_ih: Any, bias_hh: Any) -> Any:
        def step(state: Any, gates: Any) -> Any:
            i, f, g, o = jax.numpy.split(gates + state[0] @ weight_hh.T, 4, axis=1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jax.nn.tanh(g)
            h = jax.nn.sigmoid(o) * jax.nn.tanh(c)
            return (h, c), h

        zeros = jax.numpy.zeros_like(x[0])
        return jax.lax.scan(step, (zeros, zeros), x @ weight_ih.T + bias_ih + bias_hh)[1]

    shapes: dict[str, Shape] = {"x": (steps, batch, hidden)}
    shapes |= dict.fromkeys(("weight_ih_l0", "weight_hh_l0"), (4 * hidden, hidden))
    shapes |= dict.fromkeys(("bias_ih_l0", "bias_hh_l0"), (4 * hidden,))
    return Case("rnn lstm", "rnn", {"mode": "lstm"}, shapes, in_torch, in_jax)


def cases() -> Iterator[Case]:
    for data_format in ("NHWC", "NCHW"):
        yield from (batch_norm(data_format, True), batch_norm(data_format, False), lrn(data_format))
    rows, row = (4096, 1000), (1000,)
    yield reduce("reduce sum, first axis", "sum", rows, (0,))
    yield reduce("reduce max, last axis", "max", rows, (1,))
    yield reduce("reduce as NHWC pool", "mean", (64, 7, 7, 1280), (1, 2))
    yield reduce("reduce as NCHW pool", "mean", (64, 1280, 7, 7), (2, 3))
    yield Case("softmax", "softmax", {}, {"x": rows}, lambda x: x.softmax(-1), jax.nn.softmax)
    yield Case("gelu", "gelu", {}, {"x": rows}, functional.gelu, lambda x: jax.nn.gelu(x, approximate=False))
    yield Case(
        "layer_norm",
        "layer_norm",
        {},
        {"x": rows, "scale": row, "offset": row},
        lambda x, scale, offset: functional.layer_norm(x, row, scale, offset),
        lambda x, scale, offset: jax.nn.standardize(x) * scale + offset,
    )
    yield Case(
        "rms_norm",
        "rms_norm",
        {},
        {"x": rows, "scale": row},
        lambda x, scale: functional.rms_norm(x, row, scale, 1e-6),
        lambda x, scale: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale,
    )
    yield Case("matmul", "matmul", {}, dict.fromkeys("ab", (768, 768)), torch.matmul, jax.numpy.matmul)
    yield lstm(50, 32, 256)


def make_call(case: Case, dtype: str) -> Call:
    rng = np.random.default_rng(0)

    def draw(name: str, shape: Shape) -> Array:
        x = rng.standard_normal(shape, np.float32)
        return (1 + abs(x) if name == "variance" else x / 16 if "weight" in name else x).astype(FLOATS[dtype])

    inputs = {name: draw(name, shape) for name, shape in case.shapes.items()}
    upstream = draw("y", prepare(case.op, case.attrs, inputs).outputs["y"].shape)
    return prepare(case.op, case.attrs, inputs, {"y": upstream})


def with_torch(case: Case, call: Call) -> Callable[[], object]:
    dtype = getattr(torch, call.first_input.dtype.name)
    dy, *inputs = (
        torch.tensor(x.astype(np.float64), dtype=dtype)
        for x in (call.grad_outputs["y"], *call.inputs.values())
    )
    inputs = [x.requires_grad_() for x in inputs]

    def step() -> object:
        # A sum's gradient comes back as a broadcast view, which the others write out.
        gradients = torch.autograd.grad(case.in_torch(*inputs), inputs, dy, allow_unused=True)
        return gradients[0].contiguous() if case.op == "reduce" else gradients

    return step


def with_jax(case: Case, call: Call) -> Callable[[], object]:
    arrays = jax.device_put([call.grad_outputs["y"], *call.inputs.values()], jax.devices("cpu")[0])

    @jax.jit
    def step(dy: Any, *inputs: Any) -> Any:
        y, pull_back = jax.vjp(case.in_jax, *inputs)
        return y, pull_back(dy)

    return lambda: jax.block_until_ready(step(*arrays))


def best_milliseconds(step: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="only the cases whose name holds this")
    parser.add_argument("--dtype", default="float32", choices=["float64", "float32", "float16", "bfloat16"])
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    backend = CBackend()
    torch.set_num_threads(backend.threads)
    jax.config.update("jax_enable_x64", options.dtype == "float64")
    print(backend.describe().details, options.dtype)
    print(f"{'forward and backward, ms':28}{'c':>9}{'PyTorch':>9}{'JAX':>9}{'best peer / c':>15}")
    for case in (case for case in cases() if options.filter in case.name):
        call = make_call(case, options.dtype)
        steps = partial(backend.run, call), with_torch(case, call), with_jax(case, call)
        ours, *peers = times = [best_milliseconds(step, options.repeats) for step in steps]
        print(f"{case.name:28}{''.join(f'{t:9.2f}' for t in times)}{min(peers) / ours:15.2f}", flush=True)


if __name__ == "__main__":
    main()
