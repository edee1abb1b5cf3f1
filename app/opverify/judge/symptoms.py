"""Causes that show in a failed tensor itself, whatever the op, and where its errors cluster."""

import itertools
import math
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from opverify.judge.failure import Failure
from opverify.judge.target import widened
from opverify.ops import find, unary
from opverify.ops.checks import channel_axis
from opverify.ops.common_faults import unchanged
from opverify.tensors.dtypes import Array, Shape, is_float

Symptom = tuple[str, str]
"""A cause and its explanation."""


def _non_finite(failure: Failure) -> Iterator[Symptom]:
    actual, expected = widened(failure.actual[failure.wrong]), widened(failure.target.value[failure.wrong])
    if np.isnan(expected).all():
        yield "nan_dropped", "NaN is dropped: where the answer is NaN, the result is not."
    elif np.isinf(expected).all() or (
        failure.target.format and (np.abs(expected) > failure.target.format.largest).all()
    ):
        yield "infinity_lost", "Where the answer is infinite, the result is not."
    elif np.isnan(actual).all() and not all(
        np.isfinite(x).all()
        for name, x in failure.call.inputs.items()
        if is_float(x.dtype) and name != "mask"
    ):
        yield "nan_spread", "NaN spreads from a non-finite input to elements that do not depend on it."


def _unwritten(failure: Failure) -> Iterator[Symptom]:
    actual = widened(failure.actual)
    first = actual[np.argmax(failure.wrong)]
    held = {f"{first:g}": np.isnan(actual) if np.isnan(first) else actual == first}
    if first and not np.isnan(first) and np.count_nonzero(failure.wrong) < 4:
        held.clear()  # a few wrong values are alike by chance
    if (given := unchanged(failure.call, failure.path)) is not None:
        held["the input"] = actual == widened(given.reshape(-1))
    for name, holds in held.items():
        if not holds[failure.wrong].all():
            continue
        for region, shape, axis in _views(failure):
            wrong, same = (
                np.moveaxis(x.reshape(shape), axis, 0).reshape(shape[axis], -1)
                for x in (failure.wrong, holds)
            )
            start = int(np.argmax(wrong.any(1)))
            if start and same[start:].all():
                yield (
                    "tail_unwritten",
                    f"The tail is never written: the last {shape[axis] - start} {region} hold {name}.",
                )


def _views(failure: Failure) -> Iterator[tuple[str, Shape, int]]:
    """Each axis, and then the tensor as it lies in memory."""
    yield from (
        (f"along {axis_name(failure, axis)}", failure.shape, axis) for axis in range(len(failure.shape))
    )
    yield "in memory", (failure.actual.size,), 0


def _scaled(failure: Failure) -> Iterator[Symptom]:
    actual, expected = (
        widened(failure.actual[failure.positions]),
        widened(failure.target.value[failure.positions]),
    )
    usable = np.isfinite(actual * expected) & (expected != 0)
    if np.unique(expected[usable]).size < 2 or not failure.target.format:
        return
    actual, expected, scale = actual[usable], expected[usable], np.abs(expected[usable]).max()
    factor = float(np.sum(actual / scale * (expected / scale)) / np.sum(np.square(expected / scale)))
    if factor and failure.is_explained_by(failure.target.value * factor):
        simple = Fraction(factor).limit_denominator(4096 if abs(factor) < 0.5 else 1)
        shown = str(simple) if math.isclose(simple, factor, rel_tol=failure.roundoff) else f"{factor:.7g}"
        yield (
            "constant_factor",
            f"The result is {shown} times the reference{': its sign is flipped' if shown == '-1' else ''}.",
        )
    elif failure.is_explained_by(failure.target.value + (offset := float(np.mean(actual - expected)))):
        yield "constant_offset", f"The result is off by a constant {offset:+.3g}."


def _moved(failure: Failure) -> Iterator[Symptom]:
    shape, expected = failure.shape, failure.target.value.reshape(failure.shape)
    if expected.size < 4:
        return
    for order in itertools.islice(itertools.permutations(range(len(shape))), 1, 24):
        if failure.is_explained_by(expected.transpose(order).reshape(-1)):
            yield (
                "layout_misread",
                f"The right values are stored in another layout, with the axes in the order {list(order)}.",
            )
            return
    for (region, view, axis), shift in itertools.product(_views(failure), (1, -1)):
        shifted = np.roll(expected.reshape(view), shift, axis).reshape(-1)
        neighbour = f"the value of the element {'before' if shift > 0 else 'after'} them {region}"
        if view[axis] > 1 and failure.is_explained_by(
            np.where(failure.wrong, shifted, failure.target.value),
            exceptions=1 / view[axis] * (failure.wrong.mean() > 0.5),
        ):
            yield (
                "index_off_by_one",
                f"An index is off by one: the wrong elements, which {cluster(failure)}, hold {neighbour}.",
            )
    ranks = np.argsort(widened(failure.actual))
    if np.unique(failure.actual[failure.positions][:64]).size > 8 and failure.wrong.mean() > 0.2:
        rearranged = np.empty_like(failure.target.value)
        rearranged[ranks] = np.sort(failure.target.value)
        if failure.is_explained_by(rearranged) and not np.array_equal(
            ranks, np.argsort(failure.target.value)
        ):
            yield "layout_misread", "The values are right, but in the wrong places."


def _approximated(failure: Failure) -> Iterator[Symptom]:
    """In a function of one element, rounding is ragged, but a wrong formula errs smoothly."""
    call, seen = failure.call, failure.positions
    if find(call.op) not in unary.OPS or not failure.target.format:
        return
    x, first = np.unique(widened(call.first_input.reshape(-1)[seen]), return_index=True)
    seen = seen[first]
    error = widened(failure.actual[seen]) - failure.target.value[seen]
    if failure.target.is_gradient:
        error /= widened(call.grad_outputs["y"].reshape(-1)[seen])
    wrong = failure.wrong[seen]
    signs = np.sign(error[wrong])
    if signs.size >= 8 and np.mean(signs[1:] == signs[:-1]) > 0.85:
        subject = "derivative" if failure.target.is_gradient else "function"
        yield (
            "approximation",
            f"The {subject} is a rough approximation, or another one: its error varies smoothly with x, "
            f"from {x[wrong][0]:.3g} to {x[wrong][-1]:.3g}.",
        )


def _normalised_axes(failure: Failure) -> tuple[int, ...]:
    op, attrs, ndim = failure.call.op, failure.call.attrs, len(failure.shape)
    if op in ("softmax", "log_softmax"):
        return (attrs.axis,)
    if op in ("layer_norm", "rms_norm"):
        return tuple(range(attrs.axis, ndim))
    if op == "batch_norm" and attrs.is_training:
        return tuple(axis for axis in range(ndim) if axis != channel_axis(attrs.data_format, ndim))
    return ()


def _row_factors(failure: Failure) -> Iterator[Symptom]:
    """A wrong sum or statistic scales or shifts all the values that it normalises."""
    axes, inputs = _normalised_axes(failure), failure.call.inputs
    if failure.path != "outputs.y" or math.prod(failure.shape[axis] for axis in axes) < 6:
        return
    per_element = inputs if failure.call.op == "layer_norm" else {}
    scale, offset = (
        widened(per_element.get("scale", np.ones(()))),
        widened(per_element.get("offset", np.zeros(()))),
    )
    expected = failure.target.value.reshape(failure.shape)

    def along(direction: Array, values: Array) -> Array:
        length = np.sum(direction**2, axes, keepdims=True)
        return np.asarray(direction * np.nan_to_num(np.sum(direction * values, axes, keepdims=True) / length))

    shift = np.broadcast_to(scale, failure.shape)
    stretch = expected - offset - along(shift, expected - offset)
    error = widened(failure.actual).reshape(failure.shape) - expected
    if failure.is_explained_by((expected + along(shift, error) + along(stretch, error)).reshape(-1)):
        yield (
            "normaliser_wrong",
            "The sum or statistic that normalises each row is wrong, and all else is right.",
        )


def _masked_rows(failure: Failure) -> Iterator[Symptom]:
    if failure.call.op == "attention" and failure.path == "outputs.y":
        dead = ~failure.target.value.reshape(failure.shape).any(-1, keepdims=True)
        if (dead | ~failure.wrong.reshape(failure.shape)).all():
            yield "masked_row_not_zero", "Rows with every key masked are not zeros; all the others are right."


def _lost_in_time(failure: Failure) -> Iterator[Symptom]:
    if failure.call.op != "rnn" or failure.path != "gradients.x":
        return
    steps = np.asarray(
        failure.wrong.reshape(failure.shape).any((1 if failure.call.attrs.time_major else 0, 2))
    )
    if steps.sum() > 1 and not steps[-1] and "sequence_lengths" not in failure.call.inputs:
        explanation = "The gradient is cut or spoiled as it is carried back through time"
        yield "gradient_not_carried", f"{explanation}: it is right after step {np.flatnonzero(steps)[-1]}."


def exact_symptom(failure: Failure) -> Symptom | None:
    """One that accounts for the wrong values themselves."""
    return _first(failure, _non_finite, _unwritten, _scaled, _moved)


def loose_symptom(failure: Failure) -> Symptom | None:
    """One that only says what kind of step is wrong."""
    return _first(failure, _approximated, _row_factors, _masked_rows, _lost_in_time)


def _first(failure: Failure, *tests: Callable[[Failure], Iterator[Symptom]]) -> Symptom | None:
    return next((symptom for test in tests for symptom in test(failure)), None)


def axis_name(failure: Failure, axis: int) -> str:
    call, ndim = failure.call, len(failure.shape)
    if failure.path not in (f"outputs.{call.main_output}", "gradients.x"):
        return f"axis {axis}"
    if call.op == "rnn" and axis < 2:
        return "the time steps" if (axis == 0) == call.attrs.time_major else "the batch"
    if hasattr(call.attrs, "data_format") and axis == channel_axis(call.attrs.data_format, ndim):
        return "the channels"
    return f"axis {axis}"


def cluster(failure: Failure) -> str:
    """Says where the errors lie, as the end of a sentence."""
    wrong = failure.wrong.reshape(failure.shape)
    places = []
    for axis, length in enumerate(failure.shape):
        hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(length, -1).any(1))
        # So few errors could lie together by chance.
        if len(hit) < length and (len(hit) / length) ** np.count_nonzero(wrong) * length < 0.05:
            places.append(f"{_indices(hit, length)} along {axis_name(failure, axis)}")
    if np.count_nonzero(wrong) == 1:
        return f"lie in one element, at {np.argwhere(wrong)[0].tolist()}"
    return f"lie {' and '.join(places)}" if places else "are spread over the tensor"


def _indices(hit: Array, length: int) -> str:
    steps = set(np.diff(hit).tolist())
    if len(hit) == 1:
        return f"only at index {hit[0]}"
    if steps == {1}:
        return f"from index {hit[0]} on" if hit[-1] == length - 1 else f"at indices {hit[0]} to {hit[-1]}"
    if len(steps) == 1 and len(hit) > 3:
        return f"at one index in every {steps.pop()}, from {hit[0]}"
    return (
        f"at indices {hit.tolist()}"
        if len(hit) <= 6
        else f"at {len(hit)} of {length} indices, from {hit[0]} to {hit[-1]}"
    )
