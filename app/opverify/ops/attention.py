"""Scaled dot-product attention, with grouped heads and masks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from opverify.errors import InvalidCase, StrictModel
from opverify.numerics import functions as f
from opverify.numerics.graph import Value, constant
from opverify.ops.checks import AnyCase, check_broadcasts_to, check_rank, check_shapes
from opverify.ops.op import Extent, Fault, Input, Inputs, Op, Outputs
from opverify.ops.softmax import max_not_subtracted, online_faults, row_peak, unshifted
from opverify.ops.variations import BLOCKS, differentiated_as, ignored_inputs, padded_lengths, with_attrs
from opverify.tensors.dtypes import Spec


class Attrs(StrictModel):
    scale: float | None = Field(None, description="Default: 1/sqrt(D).")
    causal: bool = False
    causal_align: Annotated[Literal["top_left", "bottom_right"], AnyCase] = "top_left"


def resolve(attrs: Attrs, inputs: Inputs) -> tuple[Attrs, Outputs]:
    (batch, heads, queries, depth), (_, key_heads, keys, _), v = (
        check_rank(inputs, name, 4, 4) for name in "qkv"
    )
    check_shapes(inputs, {"k": (batch, key_heads, keys, depth)}, "[B, Hkv, S, D], with the B and D of q")
    check_shapes(inputs, {"v": (batch, key_heads, keys, v[3])}, "[B, Hkv, S, ·], with the B, Hkv and S of k")
    if not key_heads or heads % key_heads:
        raise InvalidCase("inputs.k", f"has {key_heads} heads, which must divide the {heads} heads of q.")
    check_broadcasts_to(inputs, "mask", (batch, heads, queries, keys))
    attrs = attrs.changed(scale=1 / math.sqrt(max(depth, 1))) if attrs.scale is None else attrs
    return attrs, {"y": Spec((batch, heads, queries, v[3]), inputs["q"].dtype)}


def extent(attrs: Attrs, inputs: Inputs, outputs: Outputs) -> Extent:
    (batch, heads, queries, depth), (*_, keys, values) = inputs["q"].shape, inputs["v"].shape
    rows = max(batch * heads, 1) * keys
    return Extent(rows * max(queries, depth, values), products=rows * queries * (depth + values))


def _share_heads(x: Value, heads: int, axis: int = 2) -> Value:
    batch, own, *rest = x.shape
    if own == heads:
        return x
    spread = (own, heads // own) if axis == 2 else (heads // own, own)
    return f.stack([x], axis).broadcast_to((batch, *spread, *rest)).reshape(batch, heads, *rest)


@dataclass(frozen=True)
class Steps:
    """The steps of attention, each of which a fault may replace."""

    share_heads: Callable[[Value, int], Value] = _share_heads
    diagonal_shift: int = 0
    bias: Callable[[Value], Value] = lambda mask: mask
    hide: Callable[[Value, Value], Value] = lambda keep, scores: f.where(keep, scores, -math.inf)
    softmax: Callable[[Value], Value] = lambda scores: f.softmax(scores, 3)
    dead_row: float = 0.0
    # Fused kernels take Σ dO·O in place of Σ dP·P.
    row_term: Callable[[Value, Value], Value | float] = lambda g, y: f.total(g * y, (3,))
    scaled: Callable[[Value, float], Value] = Value.__mul__


RIGHT = Steps()


def define(
    attrs: Attrs, q: Value, k: Value, v: Value, mask: Value | None = None, *, steps: Steps = RIGHT
) -> Value:
    (_, heads, queries, _), keys = q.shape, k.shape[2]
    k, v = steps.share_heads(k, heads), steps.share_heads(v, heads)
    scores = steps.scaled(q @ k.mT, attrs.scale or 0.0)
    if mask is not None:
        scores = steps.hide(mask, scores) if mask.dtype == bool else scores + steps.bias(mask)
    if attrs.causal:
        diagonal = steps.diagonal_shift + (keys - queries if attrs.causal_align == "bottom_right" else 0)
        scores = steps.hide(
            constant(np.arange(keys)) < constant(np.arange(queries)[:, None] + diagonal + 1), scores
        )
    p = steps.softmax(scores)
    peak = row_peak(scores, 3)
    dead = f.equal(peak, -math.inf)
    p = f.stored(f.where(dead, steps.dead_row, p))
    y = p @ v

    def gradient(g: Value, saved: f.Saved) -> list[Value]:
        # Fused kernels take exp(score − log-sum-exp) afresh, so the scores' errors no longer cancel.
        exponent = f.where(dead, 0.0, f.absolute(peak)) * math.sqrt(q.shape[3]) + math.log(keys + 1)
        recomputed = p * f.exp(f.allow(constant(0.0).broadcast_to(peak.shape), exponent, in_accumulator=True))
        return [f.stored(recomputed * (g @ v.mT - steps.row_term(g, saved(y)))), recomputed.mT @ g]

    return f.with_gradient(y, [scores, v], gradient)


def _varied(cause: str, explanation: str, revealed_by: str, steps: Steps) -> Fault:
    return Fault(cause, explanation, revealed_by, partial(define, steps=steps))


def _mask_faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    masked, dead = "a mask that hides some keys", "a row with every key masked"
    yield from ignored_inputs(define, inputs, "mask")
    if "mask" in inputs and inputs["mask"].dtype == bool:
        inverted = partial(_mask_applied_by, lambda keep, scores: RIGHT.hide(f.equal(keep, False), scores))
        yield Fault("mask_inverted", "The boolean mask is inverted.", masked, inverted)
        explanation = "The mask is a finite penalty, so a row with every key masked attends as if none were."
        yield Fault(
            "masked_row_not_zero", explanation, dead, partial(_mask_applied_by, partial(_penalised, 65504.0))
        )
    elif "mask" in inputs:
        scale = attrs.scale or 0.0
        explanation = "The mask is added before the scale instead of after it."
        yield _varied("mask_scaled", explanation, masked, Steps(bias=lambda mask: mask * scale))
    yield _varied(
        "masked_row_not_zero",
        "A row with every key masked gives NaN instead of zeros.",
        dead,
        Steps(dead_row=math.nan),
    )
    uniform = 1 / max(inputs["k"].shape[2], 1)
    yield _varied(
        "masked_row_not_zero",
        "A row with every key masked averages the values instead of giving zeros.",
        dead,
        Steps(dead_row=uniform),
    )
    yield _varied(
        "mask_multiplied",
        "Masked scores are set to 0 instead of −∞.",
        masked,
        Steps(hide=partial(_replaced, 0.0)),
    )
    explanation = (
        "Masks, the causal one too, are a finite penalty, so a row with every key masked sees them all."
    )
    yield _varied("masked_row_not_zero", explanation, dead, Steps(hide=partial(_penalised, 65504.0)))
    for penalty in (10.0, 100.0, 1e4):
        for wrong, hide in (
            (f"lowered by {penalty:g}", partial(_penalised, penalty)),
            (f"set to −{penalty:g}", partial(_replaced, -penalty)),
        ):
            explanation = f"Masked scores are only {wrong}, so masked keys still leak in."
            yield _varied("mask_value_too_small", explanation, "large scores", Steps(hide=hide))


def _replaced(floor: float, keep: Value, scores: Value) -> Value:
    return f.where(keep, scores, floor)


def _penalised(penalty: float, keep: Value, scores: Value) -> Value:
    return f.where(keep, scores, scores - penalty)


def _mask_applied_by(
    apply: Callable[[Value, Value], Value], attrs: Attrs, mask: Value, **qkv: Value
) -> Value:
    """The causal mask stays right."""

    def hide(keep: Value, scores: Value) -> Value:
        return (apply if keep is mask else RIGHT.hide)(keep, scores)

    return define(attrs, mask=mask, steps=Steps(hide=hide), **qkv)


def _causal_faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    several = "several keys with unlike values"
    if inputs["q"].shape[2] != inputs["k"].shape[2]:
        other = "top_left" if attrs.causal_align == "bottom_right" else "bottom_right"
        explanation = (
            f"The causal mask is aligned to the {other} instead of the {attrs.causal_align}.".replace(
                "_", " "
            )
        )
        yield Fault("causal_alignment", explanation, several, with_attrs(define, causal_align=other))
    yield Fault(
        "causal_mask_ignored", "The causal mask is ignored.", several, with_attrs(define, causal=False)
    )
    yield _varied(
        "causal_off_by_one",
        "The causal mask lets each query see one key too many.",
        several,
        Steps(diagonal_shift=1),
    )
    yield _varied(
        "causal_off_by_one", "The causal mask hides the diagonal.", several, Steps(diagonal_shift=-1)
    )


def _first_keys(kept: int, scores: Value) -> Value:
    return f.softmax(RIGHT.hide(constant(np.arange(scores.shape[3])) < kept, scores), 3)


def _shared_forward_only(index: int, x: Value, heads: int) -> Value:
    batch, own, *rest = x.shape
    return f.with_gradient(
        _share_heads(x, heads),
        [x],
        lambda g, saved: [g.reshape(batch, own, heads // own, *rest)[:, :, index]],
    )


def _padded_keys(extra: int, scores: Value) -> Value:
    return f.softmax(f.pad(scores, [(0, 0), (0, 0), (0, 0), (0, extra)]), 3)[:, :, :, : scores.shape[3]]


def faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    (_, heads, _, depth), (_, key_heads, keys, _) = inputs["q"].shape, inputs["k"].shape
    varied, scale = "scores of order 1 that vary", attrs.scale or 0.0
    if attrs.causal:
        yield from _causal_faults(attrs, inputs)
    if attrs.causal or "mask" in inputs:
        yield from _mask_faults(attrs, inputs)
    wrong_scales = {
        1.0: "1",
        1 / max(depth, 1): "1/D",
        max(depth, 1) ** -0.5: "1/sqrt(D)",
        scale**2: "applied twice",
        scale * math.log(2): "short of log2 e",
    }
    for wrong, name in wrong_scales.items():
        if not math.isclose(wrong, scale):
            yield Fault(
                "scale_wrong",
                f"The scale is {name} ({wrong:.4g}) instead of {scale:.4g}.",
                varied,
                with_attrs(define, scale=wrong),
            )
    yield _varied(
        "gradient_row_term",
        "The backward pass lacks softmax's row term Σ dO·O.",
        varied,
        Steps(row_term=lambda g, y: 0.0),
    )
    yield _varied(
        "scale_missing_in_gradient",
        "The backward pass leaves the scale out of the gradients of q and k.",
        varied,
        Steps(scaled=lambda scores, scale: differentiated_as(scores * scale, scores)),
    )
    if key_heads < heads:
        for index, name in ((0, "first"), (-1, "last")):
            explanation = f"A shared key head's gradient comes from its {name} query head alone."
            yield _varied(
                "gradient_not_accumulated",
                explanation,
                varied,
                Steps(share_heads=partial(_shared_forward_only, index)),
            )
    if 1 < key_heads < heads:
        explanation = "Query head h uses key head h mod Hkv instead of h // (H/Hkv)."
        yield _varied(
            "head_mapping", explanation, "unlike key heads", Steps(share_heads=partial(_share_heads, axis=1))
        )
    for padded in padded_lengths(keys)[:6]:
        explanation = f"The keys are padded to {padded} with zeros that are not masked."
        yield _varied(
            "padding_not_masked",
            explanation,
            "small scores",
            Steps(softmax=partial(_padded_keys, padded - keys)),
        )
    for kept in sorted({keys - 1, *(keys - keys % block for block in BLOCKS)} - {keys, 0, -1}):
        cause = "last_term_dropped" if kept == keys - 1 else "tail_dropped"
        explanation = f"Only the first {kept} of the {keys} keys are attended to."
        yield _varied(cause, explanation, varied, Steps(softmax=partial(_first_keys, kept)))
    yield from online_faults(define, keys, stale_sum=False)
    yield from online_faults(define, keys)
    yield _varied(
        "wrong_axis",
        "The softmax runs over the queries instead of the keys.",
        varied,
        Steps(softmax=lambda s: f.softmax(s, 2)),
    )
    yield max_not_subtracted(partial(define, steps=Steps(softmax=lambda scores: unshifted(scores, 3))))


OPS = [
    Op(
        "attention",
        "y = softmax(scale·q·kᵀ + mask)·v, with q [B, H, L, D] and k, v [B, Hkv, S, D]. A boolean mask "
        "keeps and a float mask adds. Query head h uses key head h // (H/Hkv). A row with every key masked "
        "gives zeros.",
        define,
        {"q": (1, 1, 3, 2), "k": (1, 1, 3, 2), "v": (1, 1, 3, 2)},
        {"causal": True},
        inputs=(*map(Input, "qkv"), Input("mask", optional=True, kind="mask")),
        attrs=Attrs,
        resolve=resolve,
        faults=faults,
        extent=extent,
        working_set=15,
    )
]
