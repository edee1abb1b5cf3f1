"""Scaled dot-product attention, plain and in blocks."""

import math

import jax
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as, with_gradients
from bench.corpus.draws import Draw
from bench.corpus.families import parts, softmax
from bench.corpus.records import Attrs, Case, Drawn, Fault, Form, Inputs, Library, Op, Variant, always


def _bias(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    """What the mask and causality add to the scores."""
    queries, keys = t.q.shape[2], t.k.shape[2]
    bias, hidden = t.q.new_zeros(queries, keys), v.amount if v("finite_mask_value") else -math.inf
    if t.mask is not None and not (v("mask_ignored_when_causal") and a.causal):
        if t.mask.is_floating_point():
            bias = bias + (t.mask * a.scale if v("mask_added_before_scale") else t.mask)
        else:
            bias = bias.where(~t.mask if v("mask_inverted") else t.mask, hidden)
    if a.causal:
        diagonal = keys - queries if (a.causal_align == "bottom_right") != v("causal_alignment") else 0
        diagonal += v.amount if v("causal_off_by_one") else 0
        bias = bias.where(
            torch.ones(queries, keys, dtype=torch.bool, device=bias.device).tril(diagonal), hidden
        )
    return bias


def _flash(q: Tensor, k: Tensor, values: Tensor, bias: Tensor, scale: float, v: Variant) -> Tensor:
    """Online softmax over blocks of keys. The backward pass recomputes probabilities from the log-sum-exp."""
    with torch.no_grad():
        scores = q @ k.mT * scale + bias
        peak = torch.full_like(scores[..., :1], torch.finfo(q.dtype).min)
        total, y, block = 0.0, 0.0, max(8, k.shape[2] // 8)
        for s, value in zip(scores.split(block, -1), values.split(block, -2), strict=True):
            new_peak = peak.maximum(s.amax(-1, keepdim=True))
            p, shrink = (s - new_peak).exp(), (peak - new_peak).exp()
            y = (y if v("flash_output_not_rescaled") else y * shrink) + v.stored(p) @ value
            peak, total = new_peak, total * shrink + p.sum(-1, keepdim=True)
        total = total.masked_fill(total == 0, 1)
        y, log_sum = y / total, peak + total.log()

    def backward(dy: Tensor) -> list[Tensor]:
        p = (scores - log_sum).exp()
        ds = p * (dy @ values.mT - (dy * v.stored(y)).sum(-1, keepdim=True))
        rounded = v.stored(ds) if v("flash_rounded_score_gradient") else ds
        return [rounded @ k * scale, rounded.mT @ q * scale, v.stored(p).mT @ dy, ds.sum_to_size(bias.shape)]

    return with_gradients(y, [q, k, values, bias], backward)


def attention(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    share = t.q.shape[1] // t.k.shape[1]

    def per_query_head(x: Tensor) -> Tensor:
        copies = x[:, :, None].expand(-1, -1, share, -1, -1)
        if v("shared_heads_not_summed"):
            copies = torch.cat([copies[:, :, :1], copies[:, :, 1:].detach()], 2)
        return (copies.transpose(1, 2) if v("key_heads_tiled") else copies).flatten(1, 2)

    k, values, bias = per_query_head(t.k), per_query_head(t.v), _bias(a, t, v)
    scale = a.scale**v.amount if v("scale_wrong_power") else a.scale
    if v("flash", "flash_rounded_score_gradient", "flash_output_not_rescaled"):
        return _flash(t.q, k, values, bias, scale, v)
    scores = (t.q * scale) @ k.mT if v("scaled_queries") else t.q @ k.mT * scale
    if v("backward_misses_scale"):
        scores = differentiated_as(scores, t.q @ k.mT)
    if v("masked_row_nan"):
        return softmax.probabilities(scores + bias, v) @ values
    empty = (bias == -math.inf).all(-1, keepdim=True)
    return softmax.probabilities((scores + bias).masked_fill(empty, 0), v).masked_fill(empty, 0) @ values


def _draw(d: Draw) -> Drawn:
    batch, key_heads, share, depth = (
        d.integer(1, 2),
        d.integer(1, 2),
        d.pick(1, 1, 2, 4),
        d.pick(8, 16, 32, 64),
    )
    queries = d.integer(1, 32)
    keys = d.pick(queries + 1, max(queries, 2), d.integer(2, 64))
    if d.size == "large":
        batch, key_heads, share, depth, queries, keys = 2, 2, 2, 64, d.pick(200, 256), d.pick(256, 300)
    elif d.size == "long":
        batch, share, queries, keys = 1, 1, d.integer(1, 4), d.integer(1000, 4096)
    heads = key_heads * share
    mask_shape = d.pick([queries, keys], [batch, 1, 1, keys], [batch, heads, queries, keys])
    mask = d.pick(None, None, None, d.flags(mask_shape, 0.7), d.flags(mask_shape, 0.7), d.normal(mask_shape))
    if mask is not None and mask.dtype == torch.bool and mask_shape[-2] > 1 and d.chance(0.4):
        mask[..., -1, :] = False
    attrs = {
        "scale": d.pick(1, 1, 1, 0.5, 2) / math.sqrt(depth),
        "causal": d.chance(0.5),
        "causal_align": d.pick("top_left", "bottom_right"),
    }
    shapes = {"q": [batch, heads, queries, depth]} | dict.fromkeys("kv", (batch, key_heads, keys, depth))
    # With large scores in both q and k, every row is one-hot and rounding alone chooses the key.
    tame = d.pick("", "q", "qk", "k")
    return attrs, {n: d.normal(s) if n in tame else d.data(s) for n, s in shapes.items()} | {"mask": mask}


def _pytorch(a: Attrs, t: Inputs) -> Tensor:
    is_plain = t.mask is None and (not a.causal or a.causal_align == "top_left")
    return F.scaled_dot_product_attention(
        t.q,
        t.k,
        t.v,
        None if is_plain else _bias(a, t, Variant()),
        is_causal=is_plain and a.causal,
        scale=a.scale,
        enable_gqa=t.q.shape[1] != t.k.shape[1],
    )


def _jax(a: Attrs, t: Inputs) -> jax.Array:
    q, k, v = (x.swapaxes(1, 2) for x in (t.q, t.k, t.v))
    return jax.nn.dot_product_attention(q, k, v, scale=a.scale, is_causal=a.causal).swapaxes(1, 2)


def _jax_applies(case: Case) -> bool:
    # JAX's float16 dot-product preset is not implemented on the CPU.
    is_plain = "mask" not in case.inputs and (not case.attrs.causal or case.attrs.causal_align == "top_left")
    return is_plain and case.dtype != torch.float16


OPS = [
    Op(
        "attention",
        _draw,
        attention,
        # Its fused kernels round the scores' gradient, and shared heads' gradients before they are summed.
        Library(_pytorch, stepwise=always),
        Library(_jax, _jax_applies),
        [
            Form("flash"),
            Form(
                "flash_rounded_score_gradient",
                lambda case: case.is_half and bool(case.grad_outputs),
                stepwise=True,
            ),
            Form("scaled_queries", also_eager=True),
            Form("exp2"),
        ],
        [
            parts.SHORT_LOG2E,
            *(f for f in softmax.NORMALISER_FAULTS if f.name.startswith(("maximum", "padding", "backward"))),
            Fault("causal_alignment", "The causal mask is aligned to the other corner."),
            Fault("causal_off_by_one", "The causal mask's diagonal is off by one.", (1, -1)),
            Fault("mask_inverted", "A boolean mask hides the keys that it should keep."),
            Fault("mask_ignored_when_causal", "The mask is ignored when attention is causal."),
            Fault("mask_added_before_scale", "A float mask is scaled along with the scores."),
            Fault(
                "finite_mask_value", "Masked scores get a finite penalty, so masked keys leak.", (-1e4, -10.0)
            ),
            Fault("masked_row_nan", "A row with every key masked gives NaN."),
            Fault("key_heads_tiled", "Query head h uses key head h mod Hkv."),
            Fault("shared_heads_not_summed", "A shared key head's gradient comes from one query head alone."),
            Fault("scale_wrong_power", "The scale is left out (power 0) or applied twice (power 2).", (0, 2)),
            Fault("backward_misses_scale", "The gradients of q and k leave out the scale."),
            Fault(
                "flash_output_not_rescaled",
                "The running output is not rescaled when the maximum rises.",
                form="flash",
            ),
        ],
        cases=105,
        products=True,
    )
]
