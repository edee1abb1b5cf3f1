"""For each op family, how its attributes and inputs are drawn."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from opverify.ops.recurrent.network import GATES
from opverify.sweeps.draw import Draw, Operand
from opverify.sweeps.shapes import Axes, Dim
from opverify.sweeps.values import Fill, Source, above_minus_one, hard, logits, nonzero, normal, positive
from opverify.tensors.dtypes import Array, Shape

Operands = dict[str, Operand]
Shapes = Mapping[str, Shape]

SCALE, OFFSET = normal(1, 0.5), normal(0, 0.7)
BATCH = Dim("batch", batch=True)
WINDOWS = ((1, 2, 3, 5, 19, 67), (1, 2, 2, 3, 3, 7), (1, 2, 3))
"""The sizes of a pool's window, for one, two and three spatial axes."""


@dataclass(frozen=True)
class Recipe:
    ops: str
    operands: Callable[[Draw], Operands]
    non_finite: tuple[str, ...] = ("nan",)
    """The traits with NaN or infinity to which the right answer is beyond dispute."""
    reach: float = 1e9
    """The largest magnitude to draw. Ordinary kernels may cube it in float32."""
    rounds: int = 1
    """How often every hard kind is tried at least: more where the attributes select different code."""


def _plain(d: Draw, name: str = "x") -> list[Dim]:
    rank = d.rank(name, 1, 2, 2, 2, 3, 4)
    return [Dim(f"axis -{rank - k}", inner=k == rank - 1, batch=k == 0) for k in range(rank)]


def _around_axis(d: Draw) -> tuple[list[Dim], int]:
    rank = d.rank("x", 1, 2, 2, 2, 3, 3, 4)
    axis = d.attr("axis", -1, -1, *range(rank - 1, -1, -1)) % max(rank, 1)
    return [Dim(f"axis {k - axis:+}", inner=k == axis, batch=k < axis) for k in range(rank)], axis


def _image(d: Draw, channels: Dim, spatial: list[Dim], batch: Dim = BATCH) -> list[Dim]:
    first = d.attr("data_format", "NHWC", "NCHW") == "NCHW"
    return [batch, channels, *spatial] if first else [batch, *spatial, channels]


def _spatial(d: Draw, *ranks: int, inner: bool = True) -> list[Dim]:
    return [Dim(f"spatial {k}", inner=inner) for k in range(d.rank("x", *ranks) - 2)]


def _hard_in(d: Draw, *options: str) -> Callable[[str], Fill]:
    """Chooses which of several inputs, each named by a letter, have the hard values."""
    chosen = d.choose("hard inputs", *options)
    return lambda name: hard if name in chosen else normal()


def _broadcast(d: Draw, name: str, axes: Axes) -> Axes:
    """`axes` with some of them left out or set to 1."""
    if (pinned := d.spec.shapes.get(name)) is not None:
        kept = axes[max(len(axes) - len(pinned), 0) :]
        return [1 if size.one_of == (1,) else axis for axis, size in zip(kept, pinned, strict=False)]
    manner = d.choose(f"broadcast of {name}", "none", "none", "rows", "columns", "middle")
    if manner == "rows":
        return axes[1:][-2:]
    ones = {"none": (), "columns": (len(axes) - 1,), "middle": range(1, len(axes) - 1)}[manner]
    return [1 if k in ones else axis for k, axis in enumerate(axes)]


def _unary(fill: Fill, d: Draw) -> Operands:
    return {"x": Operand(_plain(d), fill)}


def _gelu(d: Draw) -> Operands:
    d.attr("approximate", "none", "tanh")
    return _unary(hard, d)


def _binary(d: Draw) -> Operands:
    longest = max(("a", "b"), key=lambda name: len(d.spec.shapes.get(name, ())))
    axes, fill = _plain(d, longest), _hard_in(d, "a", "b", "ab", "ab")
    fills = {
        "div": (fill("a"), nonzero(fill("b"))),
        "pow": (positive, lambda s: s.uniform(-1.5, 2)),
    }.get(d.spec.op, (fill("a"), fill("b")))
    narrow = d.choose("broadcast operand", "b", "b", "a")
    return {
        name: Operand(_broadcast(d, name, axes) if name == narrow or name in d.spec.shapes else axes, fill)
        for name, fill in zip("ab", fills, strict=True)
    }


def _flat(shapes: Shapes) -> list[int]:
    return [-1]


def _reversed(shapes: Shapes) -> list[int]:
    return list(shapes["x"][::-1])


def _matrix(shapes: Shapes) -> list[int]:
    return [math.prod(shapes["x"][:-1]), *shapes["x"][-1:]]


def _reshape(d: Draw) -> Operands:
    target = d.attr("shape", _flat, _reversed, _matrix)
    if callable(target) or "x" in d.spec.shapes:
        return _unary(hard, d)
    return {"x": Operand([Dim("rest") if n < 0 else n for n in reversed(target)])}


def _transpose(d: Draw) -> Operands:
    rank = d.rank("x", 2, 3, 3, 4)
    orders = itertools.islice(itertools.permutations(range(rank)), 1, 24)
    perm = d.attr("perm", None, *map(list, orders))
    return {"x": Operand([Dim(f"axis {k}", batch=True) for k in range(len(perm) if perm else rank)])}


def _cast(d: Draw) -> Operands:
    d.attr("dtype", *(name for name in ("float32", "float16", "bfloat16") if name != d.dtype.name))
    return _unary(hard, d)


def _along_axis(d: Draw) -> Operands:
    axes, axis = _around_axis(d)
    return {"x": Operand(axes, logits(axis))}


def _layer_norm(d: Draw) -> Operands:
    axes, axis = _around_axis(d)
    d.attr("epsilon", *[d.spec.attr_default("epsilon")] * 2, 1e-3, 3e-5)
    offset = d.optional("offset", Operand(axes[axis:], OFFSET)) if d.spec.op == "layer_norm" else {}
    return {"x": Operand(axes), **d.optional("scale", Operand(axes[axis:], SCALE)), **offset}


def _group_norm(d: Draw) -> Operands:
    channels = d.attr("groups", 1, 2, 3, 4) * Dim("channels in a group", inner=True)
    d.attr("epsilon", 1e-5, 1e-5, 1e-3, 3e-5)
    return {
        "x": Operand(_image(d, channels, _spatial(d, 2, 3, 3, 4, 4, 5))),
        **d.optional("scale", Operand([channels], SCALE)),
        **d.optional("offset", Operand([channels], OFFSET)),
    }


def _moments(s: Source) -> tuple[float, float]:
    x = s.earlier["x"].astype(np.float64)
    finite = x[np.isfinite(x)]
    return (finite.mean(), np.clip(finite.std(), 1e-3, 150)) if finite.size else (0.0, 1.0)


def _batch_norm(d: Draw) -> Operands:
    training = d.attr("is_training", False, True, True)
    factor = d.attr("exponential_avg_factor", *((1.0, 0.1, 0.3) if training else (1.0,)))
    d.attr("epsilon", 1e-5, 1e-5, 1e-3, 3e-5)
    # Few libraries fuse an activation or a side input, so most cases have neither.
    fused = d.choose("fused", False, False, False, False, True)
    d.attr("activation", "identity", *["relu"] * (3 if fused or d.trait == "nan" else 0))
    channels = Dim("channels")
    # PyTorch refuses to train on one value for each channel.
    batch = Dim("batch", least=2 if training else 1, inner=True, batch=True)
    x = _image(d, channels, _spatial(d, 2, 3, 4, 4, 5), batch)
    dtype = d.choose("dtype of parameters", None, "float32" if d.dtype.itemsize < 4 else None)
    parameter, needed = partial(Operand, [channels], dtype=dtype), not training or factor != 1
    operands = {"x": Operand(x), "scale": parameter(SCALE), "offset": parameter(OFFSET)}
    if needed or {"mean", "variance"} & set(d.spec.required_inputs):
        operands |= d.optional("mean", parameter(lambda s: s.normal(*_moments(s))), needed)
        operands |= d.optional(
            "variance", parameter(lambda s: s.uniform(0.5, 2) * _moments(s)[1] ** 2), needed
        )
    if fused or "side_input" in d.spec.required_inputs:
        operands |= d.optional("side_input", Operand(x, normal()))
    return operands


def _lrn(d: Draw) -> Operands:
    d.attr("size", 1, 2, 3, 4, 5, 5, 7)
    d.attr("bias", 1.0, 2.0, 0.5)
    d.attr("alpha", 1.0, 0.2, 0.02, 1e-4)
    d.attr("beta", 0.75, 0.75, 0.5, 1.0, 0.6)
    return {"x": Operand(_image(d, Dim("channels", inner=True), _spatial(d, 2, 3, 4, 4, 5, inner=False)))}


def _quantization(d: Draw, kind: str, reduced: Callable[[Shape], int]) -> None:
    def with_gain(gain: float, shapes: Shapes) -> dict[str, Any]:
        zero = 128 * (d.dtype.kind == "u")
        terms = max(reduced(shapes["x"]), 1) if kind == "sum" else 1
        scales = {"input_scale": 0.05, "output_scale": 0.05 * terms / gain}
        return scales | {"input_zero_point": zero - 7, "output_zero_point": zero + 11}

    quantised = d.dtype.name in ("int8", "uint8")
    d.attr(
        "quantization", *((partial(with_gain, gain) for gain in (0.77, 1.3, 9.1)) if quantised else (None,))
    )


def _reduce(d: Draw) -> Operands:
    kind, rank = d.attr("kind", "sum", "mean", "mean", "max", "min"), d.rank("x", 1, 2, 2, 3, 3, 4)
    subsets = [list(axes) for n in (1, 2) for axes in itertools.combinations(range(rank), n)]
    chosen = d.attr("axes", *([[-1]] if rank else []), None, *subsets)
    axes = range(rank) if chosen is None else [axis % max(rank, 1) for axis in chosen]
    d.attr("keepdims", False, True)
    _quantization(d, kind, lambda shape: math.prod(n for k, n in enumerate(shape) if k in axes))
    dims = [
        Dim(f"axis -{rank - k}", inner=k in axes, batch=k not in axes or kind == "sum") for k in range(rank)
    ]
    return {"x": Operand(dims)}


def _global_pool(d: Draw) -> Operands:
    x = _image(d, Dim("channels"), _spatial(d, 3, 3, 4, 4, 5))
    d.attr("keepdims", False, True)
    kind = "sum" if d.spec.op == "global_sum_pool" else "mean"
    _quantization(d, kind, lambda shape: math.prod(n for dim, n in zip(x, shape, strict=True) if dim.inner))
    return {"x": Operand(x)}


def _per_axis(d: Draw, name: str, rank: int, *options: int) -> list[int]:
    """Draws an attribute that has an entry for each spatial axis."""
    given = d.attr(name, [d.choose(f"{name} {k}", *options) for k in range(rank)])
    return [given[k % len(given)] if given else 1 for k in range(rank)]


def _slid_over(d: Draw, spans: list[int], most: int) -> list[Dim]:
    """Chooses the padding, never so much that a window holds nothing else, and gives the spatial axes."""
    pairs = [
        [d.choose(f"padding {k} {side}", 0, min(span // 2, 1), span // 2) for side in "<>"]
        for k, span in enumerate(spans)
    ]
    d.attr("padding", "valid", "same", [[before, before] for before, _ in pairs], pairs)
    return [Dim(f"spatial {k}", least=span, most=most, inner=True) for k, span in enumerate(spans)]


def _pool(d: Draw) -> Operands:
    rank = d.rank("x", 3, 3, 4, 4, 4, 5) - 2
    window = _per_axis(d, "window", rank, *WINDOWS[rank - 1 if 0 < rank < 3 else 2])
    _per_axis(d, "strides", rank, 1, 2, 2, 3)
    d.attr("ceil_mode", False, True)
    if d.spec.op == "avg_pool":
        d.attr("count_include_pad", False, True)
    return {"x": Operand(_image(d, Dim("channels"), _slid_over(d, window, 131)))}


def _conv(d: Draw) -> Operands:
    rank = d.rank("w" if "w" in d.spec.shapes else "x", 3, 3, 4, 4, 4, 5) - 2
    pinned = d.spec.shapes.get("w", ())[2:]
    window = [
        d.choose(f"window {k}", *(pinned[k].some() if pinned else (1, 2, 3, 3) if rank < 3 else (1, 2)))
        for k in range(rank)
    ]
    dilations = _per_axis(d, "dilations", rank, 1, 1, 2)
    _per_axis(d, "strides", rank, 1, 1, 2, 3)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    groups, channels = d.attr("groups", 1, 1, 2, 3), Dim("channels in a group", most=259, inner=True)
    filters = groups * Dim("filters in a group", most=7)
    return {
        "x": Operand(_image(d, groups * channels, _slid_over(d, spans, 131))),
        "w": Operand([filters, channels, *window], _like_signed(0.5)),
        **d.optional("bias", Operand([filters], OFFSET)),
    }


def _like_signed(std: float) -> Fill:
    """Normal values, but positive in a case of like-signed ones, whose sums they would cancel."""
    return lambda s: np.abs(s.normal(0, std)) if s.trait == "positive" else s.normal(0, std)


def _matmul(d: Draw) -> Operands:
    rows, inner, columns = Dim("rows", batch=True), Dim("inner", inner=True), Dim("columns")
    rank_a, rank_b = d.rank("a", 2, 2, 2, 3, 3, 4), d.rank("b", 2, 2, 3)
    stack = [Dim(f"batch -{k}", most=3) for k in range(max(rank_a, rank_b) - 2, 0, -1)]

    def operand(name: str, rank: int, outer: Dim, matrix: list[Dim], fill: Fill) -> Operand:
        axes = [
            *stack[len(stack) + 2 - rank :],
            *matrix[:: -1 if d.attr(f"transpose_{name}", False, True) else 1],
        ]
        pinned = name in d.spec.shapes and rank > 2
        return Operand(
            [inner] if rank < 2 else [*_broadcast(d, name, axes)[:-2], *axes[-2:]] if pinned else axes, fill
        )

    return {
        "a": operand("a", rank_a, rows, [rows, inner], hard),
        "b": operand("b", rank_b, columns, [inner, columns], _like_signed(1)),
        **d.optional("bias", Operand([columns], OFFSET)),
    }


def _mask(kind: str, hides_a_row: bool, s: Source) -> Array:
    keeps = s.uniform() < 0.7
    if hides_a_row and keeps.ndim > 1:
        keeps.reshape(-1, keeps.shape[-1])[-1:] = False
    return {"bool": keeps, "bias": s.normal(), "infinite": np.where(keeps, s.normal(), -np.inf)}[kind]


def _attention(d: Draw) -> Operands:
    d.attr("scale", None, None, 0.3)
    d.attr("causal", False, True)
    d.attr("causal_align", "top_left", "bottom_right")
    batch, key_heads = replace(BATCH, most=2), Dim("key heads", most=3)
    heads = (
        d.choose(
            "heads for each key head", 1, 1, 2, 3, *((4, 5, 6, 7, 8, 16, 32) if "k" in d.spec.shapes else ())
        )
        * key_heads
    )
    queries, keys = Dim("queries", most=37), Dim("keys", most=1031, inner=True)
    depth, fill = (1 if d.spec.shapes else 4) * Dim("depth", most=4), _hard_in(d, "q", "k", "v", "qk", "qkv")
    kind = d.choose("kind of mask", "bool", "bool", "bias", *["infinite"] * d.spec.non_finite)
    mask = Operand(
        _broadcast(d, "mask", [batch, heads, queries, keys])
        if "mask" in d.spec.shapes
        else d.choose("axes of mask", [queries, keys], [batch, 1, 1, keys], [batch, heads, queries, keys]),
        partial(_mask, kind, d.choose("fully masked row", False, True)),
        "bool" if kind == "bool" else None,
    )
    return {
        "q": Operand([batch, heads, queries, depth], fill("q")),
        **{name: Operand([batch, key_heads, keys, depth], fill(name)) for name in "kv"},
        **d.optional("mask", mask),
    }


def _sine(s: Source) -> Array:
    return np.asarray(s.signs() * np.sqrt(np.abs(1 - s.earlier["cos"].astype(np.float64) ** 2)))


def _rope(d: Draw) -> Operands:
    d.attr("interleaved", False, True)
    length, half = Dim("length", inner=True), Dim("half of the depth", most=67, inner=True)
    return {
        "x": Operand([BATCH, Dim("heads"), length, 2 * half]),
        "cos": Operand([length, half], lambda s: np.cos(s.uniform(0, np.pi))),
        "sin": Operand([length, half], _sine),
    }


def _labels(ignored: int | None, s: Source) -> Array:
    """Some are ignored, but never the first: a mean over no rows has no agreed answer."""
    scores = s.earlier["logits"].astype(np.float64)
    labels = np.where(scores == -np.inf, -1, s.rng.random(scores.shape)).argmax(-1)
    if ignored is None or s.trait == "nan":
        return np.asarray(labels)
    labels[:1] = np.where(labels[:1] == ignored, (ignored + 1) % scores.shape[-1], labels[:1])
    return np.where(s.few(0.3) & (np.arange(len(labels)) > 0), ignored, labels)


def _cross_entropy(d: Draw) -> Operands:
    reduction = d.attr("reduction", "none", "sum", "mean", "mean")
    ignored = d.attr("ignore_index", -100, -100, -1, 1)
    smoothing = d.attr("label_smoothing", *((0.0,) if d.trait == "masked" else (0.0, 0.1, 0.3)))
    rows = Dim("rows", inner=d.choose("many rows", False, False, True), batch=reduction != "mean")
    labels = partial(_labels, ignored if d.choose("ignored rows", False, True, True) else None)
    return {
        "logits": Operand([rows, Dim("classes", least=2, inner=True)], hard if smoothing else logits(-1)),
        "labels": Operand([rows], labels, "int64"),
    }


def _lengths(time_axis: int, least: int, s: Source) -> Array:
    steps = s.earlier["x"].shape[time_axis]
    lengths = s.rng.integers(min(1, steps), steps + 1, s.shape)
    lengths[1:2] = least
    return lengths


def _rnn(d: Draw) -> Operands:
    # Only a relu can drop NaN.
    modes = ("rnn_relu",) if d.trait == "nan" else ("rnn_tanh", "rnn_relu", "gru", "lstm", "lstm")
    mode, layers = d.attr("mode", *modes), d.attr("num_layers", 1, 1, 2)
    directions = ["", "_reverse"][: 1 + d.attr("bidirectional", False, False, True)]
    training = d.attr("is_training", False, True, True)
    drops = d.attr("dropout", 0.0, 0.25, 0.25) and training
    time_major = d.attr("time_major", True, False)
    # Each step of each layer is traced, so only the plainest networks are run for long.
    steps = Dim(
        "steps", most=19 if layers * len(directions) == 1 and d.form in ("tail", "long") else 4, inner=True
    )
    features, hidden = Dim("features", most=131, inner=d.form == "long"), Dim("hidden", most=19)
    outer = [steps, replace(BATCH, most=7)][:: 1 if time_major else -1]
    gates, width = len(GATES[mode]) * hidden, len(directions) * hidden
    operands = {"x": Operand([*outer, features])}
    for state in ["h0", "c0"][: 1 + (mode == "lstm")]:
        axes: Axes = [layers * len(directions), replace(BATCH, most=7), hidden]
        operands |= d.optional(state, Operand(axes, normal(0, 2 if state == "c0" else 0.7)))
    for layer, direction in itertools.product(range(layers), directions):
        for part, columns in (("ih", width if layer else features), ("hh", hidden)):
            weights = Operand([gates, columns], lambda s: s.normal(0, 0.8 / math.sqrt(max(s.shape[1], 1))))
            operands[f"weight_{part}_l{layer}{direction}"] = weights
            operands |= d.optional(
                f"bias_{part}_l{layer}{direction}", Operand([gates], OFFSET), group="biases"
            )
    lengths = partial(_lengths, int(not time_major), d.choose("shortest sequence", 1, 1, 1, 1, 0))
    operands |= d.optional("sequence_lengths", Operand([replace(BATCH, most=7)], lengths, "int64"))
    for layer in range(layers - 1):
        if drops or d.spec.required_inputs:
            mask = Operand([*outer, width], lambda s: s.uniform() < 0.75, "bool")
            operands |= d.optional(f"dropout_mask_l{layer}", mask, needed=drops)
    return operands


ANY = ("nan", "infinite")
FULL = math.inf

RECIPES = {
    op: recipe
    for recipe in (
        Recipe("relu sigmoid tanh softplus exp expm1 erf abs neg", partial(_unary, hard), ANY, FULL),
        Recipe("silu", partial(_unary, hard), reach=FULL),
        Recipe("gelu", _gelu),
        Recipe("log sqrt rsqrt", partial(_unary, positive), ANY, FULL),
        Recipe("log1p", partial(_unary, above_minus_one), ANY, FULL),
        Recipe("add sub mul maximum minimum", _binary, ANY, FULL),
        Recipe("div pow", _binary, ANY),
        Recipe("reshape", _reshape, ANY, FULL),
        Recipe("transpose", _transpose, ANY, FULL),
        Recipe("cast", _cast, ANY, FULL),
        Recipe("cumsum", _along_axis, ANY),
        Recipe("softmax log_softmax", _along_axis, ("nan", "masked"), 1e30),
        Recipe("cross_entropy", _cross_entropy, ("nan", "masked"), 1e30),
        Recipe("layer_norm rms_norm", _layer_norm),
        Recipe("group_norm", _group_norm),
        Recipe("batch_norm", _batch_norm, rounds=2),
        Recipe("lrn", _lrn),
        Recipe("reduce", _reduce, ANY, 1e30, rounds=3),
        Recipe("global_avg_pool global_sum_pool", _global_pool, ANY, 1e30),
        Recipe("avg_pool max_pool", _pool, ANY, 1e30, rounds=2),
        Recipe("conv", _conv, rounds=2),
        Recipe("matmul", _matmul),
        Recipe("attention", _attention, (), 1e4, rounds=2),
        Recipe("rope", _rope),
        Recipe("rnn", _rnn, reach=1e4),
    )
    for op in recipe.ops.split()
}
