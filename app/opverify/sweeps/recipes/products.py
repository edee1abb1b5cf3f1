"""Recipes for matrix products, attention and its rotary embedding."""

from dataclasses import replace
from functools import partial

import numpy as np

from opverify.sweeps.draw import Draw, Operand
from opverify.sweeps.recipes.parts import BATCH, OFFSET, Operands, broadcast, hard_in, like_signed
from opverify.sweeps.shapes import Axes, Dim
from opverify.sweeps.values import Source
from opverify.tensors.dtypes import Array


def matmul(d: Draw) -> Operands:
    rows, inner, columns = Dim("rows", batch=True), Dim("inner", inner=True), Dim("columns")
    rank_a, rank_b = d.rank("a", 2, 2, 2, 3, 3, 4), d.rank("b", 2, 2, 3)
    stack = [Dim(f"batch -{k}", most=3) for k in range(max(rank_a, rank_b) - 2, 0, -1)]

    def axes(name: str, rank: int, *matrix: Dim) -> Axes:
        transposed = d.attr(f"transpose_{name}", False, True)
        if rank < 2:
            return [inner]
        whole = [*stack[len(stack) + 2 - rank :], *(reversed(matrix) if transposed else matrix)]
        return [*broadcast(d, name, whole)[:-2], *whole[-2:]] if name in d.spec.shapes else whole

    return {
        "a": Operand(axes("a", rank_a, rows, inner)),
        "b": Operand(axes("b", rank_b, inner, columns), like_signed(1)),
        **d.optional("bias", Operand([columns], OFFSET)),
    }


def _mask(kind: str, hides_a_row: bool, s: Source) -> Array:
    keeps = s.uniform() < 0.7
    if hides_a_row and keeps.ndim > 1:
        keeps.reshape(-1, keeps.shape[-1])[-1:] = False
    return {"bool": keeps, "bias": s.normal(), "infinite": np.where(keeps, s.normal(), -np.inf)}[kind]


def attention(d: Draw) -> Operands:
    d.attr("scale", None, None, 0.3)
    d.attr("causal", False, True)
    d.attr("causal_align", "top_left", "bottom_right")
    batch, key_heads = replace(BATCH, most=2), Dim("key heads", most=3)
    shares = (1, 1, 2, 3, 4, 5, 6, 7, 8, 16, 32) if "k" in d.spec.shapes else (1, 1, 2, 3)
    heads = d.choose("heads for each key head", *shares) * key_heads
    queries, keys = Dim("queries", most=37), Dim("keys", most=1031, inner=True)
    depth, fill = (1 if d.spec.shapes else 4) * Dim("depth", most=4), hard_in(d, "q", "k", "v", "qk", "qkv")
    kind = d.choose("kind of mask", "bool", "bool", "bias", *["infinite"] * d.spec.non_finite)
    mask = Operand(
        broadcast(d, "mask", [batch, heads, queries, keys])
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


def rope(d: Draw) -> Operands:
    d.attr("interleaved", False, True)
    length, half = Dim("length", inner=True), Dim("half of the depth", most=67, inner=True)
    return {
        "x": Operand([BATCH, Dim("heads"), length, 2 * half]),
        "cos": Operand([length, half], lambda s: np.cos(s.uniform(0, np.pi))),
        "sin": Operand([length, half], _sine),
    }
