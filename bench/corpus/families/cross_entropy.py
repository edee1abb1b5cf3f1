"""Cross entropy from logits."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.corpus.arithmetic import differentiated_as
from bench.corpus.draws import Draw
from bench.corpus.families import softmax
from bench.corpus.records import Attrs, Drawn, Fault, Inputs, Library, Op, Variant, always, sums_in_16_bits


def cross_entropy(a: Attrs, t: Inputs, v: Variant) -> Tensor:
    log_p, kept = softmax.log_probabilities(t.logits, v), t.labels != a.ignore_index
    classes = log_p.shape[1]
    hard = -log_p.gather(1, t.labels.long().clamp(0, classes - 1)[:, None])[:, 0]
    losses, smoothing = hard, 0.0 if v("smoothing_ignored") else a.label_smoothing
    if smoothing:
        others = (
            (-log_p.sum(1) - hard) / (classes - 1) if v("smoothing_over_other_classes") else -log_p.mean(1)
        )
        losses = (1 - smoothing) * hard + smoothing * others
    if v("backward_ignores_smoothing") and smoothing:
        losses = differentiated_as(losses, hard)
    masked = losses if v("ignored_rows_scored") else losses.where(kept, 0.0)
    if v("ignored_rows_get_gradient"):
        masked = differentiated_as(masked, losses)
    if a.reduction == "none":
        return masked
    return masked.sum() / (
        1 if a.reduction == "sum" else len(kept) if v("mean_over_all_rows") else int(kept.sum())
    )


def _draw(d: Draw) -> Drawn:
    rows, classes = (n + 1 for n in d.shape(2, d.pick(0, 1)))
    ignore_index = d.pick(-100, -100, 0)
    labels = d.tensor(d.rng.integers(classes, size=rows), torch.int64)
    labels = labels.masked_fill(d.flags([rows], d.pick(0, 0.1, 0.3)), ignore_index)
    labels[0] = 1
    attrs = {
        "reduction": d.pick("mean", "mean", "sum", "none"),
        "ignore_index": ignore_index,
        "label_smoothing": d.pick(0.0, 0.0, 0.1),
    }
    return attrs, {"logits": d.data([rows, classes]), "labels": labels}


def _pytorch(a: Attrs, t: Inputs) -> Tensor:
    return F.cross_entropy(
        t.logits,
        t.labels,
        ignore_index=a.ignore_index,
        reduction=a.reduction,
        label_smoothing=a.label_smoothing,
    )


OPS = [
    Op(
        "cross_entropy",
        _draw,
        cross_entropy,
        # Its loss over rows is a cascade of sums in the tensors' dtype.
        Library(
            _pytorch,
            breach=sums_in_16_bits("outputs.y", where=lambda case: case.attrs.reduction != "none"),
            stepwise=always,
        ),
        forms=[*softmax.NORMALISER_FORMS, softmax.SAVED_OUTPUT],
        faults=[
            *softmax.NORMALISER_FAULTS,
            softmax.LOG_OF_SOFTMAX,
            Fault("smoothing_ignored", "Label smoothing is ignored."),
            Fault("smoothing_over_other_classes", "Smoothing is spread over C − 1 classes, not C."),
            Fault("backward_ignores_smoothing", "The backward pass ignores label smoothing."),
            Fault("ignored_rows_scored", "Ignored rows add to the loss."),
            Fault("ignored_rows_get_gradient", "Ignored rows get a gradient."),
            Fault("mean_over_all_rows", "The mean counts the ignored rows."),
        ],
    )
]
