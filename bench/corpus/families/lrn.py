"""Local response normalisation."""

import jax
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.corpus.arithmetic import with_gradient
from bench.corpus.draws import Draw
from bench.corpus.families import parts
from bench.corpus.records import Attrs, Drawn, Fault, Form, Inputs, Library, Op, Variant, always


def _window_sum(x: Tensor, before: int, after: int, v: Variant) -> Tensor:
    channels = x.shape[-1]
    if v("window_wraps", "edge_repeated"):
        index = torch.arange(-before, channels + after)
        padded = x[..., index % channels if v("window_wraps") else index.clamp(0, channels - 1)]
    else:
        padded = F.pad(x, (before, after))
    return padded.unfold(-1, before + after + 1, 1).sum(-1)


def lrn(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    x = parts.read_image(a, t.x, v).movedim(1, -1)
    before, after = (a.size - 1) // 2, a.size // 2
    if v("size_as_radius"):
        before = after = a.size
    elif v("even_window_mirrored"):
        before, after = after, before
    elif v("window_short"):
        after = max(after - 1, 0)
    alpha = a.alpha / a.size if v("alpha_over_size") else a.alpha
    beta = 0.75 if v("beta_hard_coded") else a.beta
    squares = x * x
    if v("squares_overflow_float16"):
        squares = parts.overflow_float16(squares)
    base = (1.0 if v("bias_hard_coded") else a.bias) + alpha * _window_sum(squares, before, after, v)
    if v("backward_misses_window_term"):
        base = base.detach()
    y = x * torch.exp(-beta * base.log()) if v("exp_log") else x / base**beta
    if v("closed_form_backward", "backward_window_not_mirrored"):
        saved = v.stored(y)
        reach = (after, before) if v("closed_form_backward") else (before, after)
        y = with_gradient(
            y,
            x,
            lambda dy: dy * base**-beta - 2 * alpha * beta * x * _window_sum(dy * saved / base, *reach, v),
        )
    return parts.write_image(a, y.movedim(-1, 1), v)


def _draw(d: Draw) -> Drawn:
    shape = d.shape(d.pick(3, 4, 4), long_axis=1)
    shape[1] += 3
    data_format, x = parts.draw_image(d, shape)
    attrs = {
        "size": d.pick(2, 3, 4, 5, 5, 6, 9),
        "bias": d.pick(1.0, 1.0, 2.0, 0.5),
        "alpha": d.pick(1e-4, 1e-2, 0.1, 1.0),
        "beta": d.pick(0.75, 0.75, 0.5, 1.0),
        "data_format": data_format,
    }
    return attrs, {"x": x}


def _pytorch(a: Attrs, t: Inputs) -> Tensor:
    """PyTorch divides alpha by the size, and puts the odd cell of an even window before the centre."""
    x = parts.channels_first(a, t.x).flip(1).contiguous()
    return parts.in_format(a, F.local_response_norm(x, a.size, a.alpha * a.size, a.beta, a.bias).flip(1))


def _jax(a: Attrs, t: Inputs) -> jax.Array:
    x = parts.channels_first(a, t.x)
    window = (1, a.size, *[1] * (x.ndim - 2))
    sums = jax.lax.reduce_window((x * x).astype("float32"), 0.0, jax.lax.add, window, [1] * x.ndim, "SAME")
    return parts.in_format(a, x / (a.bias + a.alpha * sums.astype(x.dtype)) ** a.beta)


OPS = [
    Op(
        "lrn",
        _draw,
        lrn,
        # On the CPU its 3-D pooling has no 16-bit kernel.
        Library(_pytorch, lambda case: case.first.ndim == 3 or not case.is_half, stepwise=always),
        Library(_jax),
        [Form("exp_log"), Form("closed_form_backward", lambda case: bool(case.grad_outputs))],
        [
            parts.FORMAT_MISREAD,
            Fault("alpha_over_size", "Alpha is divided by the window's size."),
            Fault("size_as_radius", "The size is taken as the window's radius."),
            Fault("even_window_mirrored", "An even window's odd cell lies before the centre."),
            Fault("window_short", "The window ends one channel early."),
            Fault("window_wraps", "The window wraps around the channel axis."),
            Fault("edge_repeated", "The window repeats the edge channel instead of being clipped."),
            Fault("beta_hard_coded", "The fast path for beta = 0.75 is taken for any beta."),
            Fault("bias_hard_coded", "The bias is always 1."),
            Fault("squares_overflow_float16", "Squares are held in float16, where they overflow."),
            Fault("backward_misses_window_term", "The backward pass treats the denominator as a constant."),
            Fault(
                "backward_window_not_mirrored",
                "The backward pass does not mirror an even window.",
                form="closed_form_backward",
            ),
        ],
        cases=90,
    )
]
