"""Causes that show in a failed tensor itself, whatever the op, and where its errors cluster."""

import itertools
import math
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from opverify.judge.failure import Failure
from opverify.judge.target import widened
from opverify.ops.checks import channel_axis
from opverify.ops.common_faults import unchanged
from opverify.tensors.dtypes import Array, is_float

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
        np.isfinite(x).all() for x in failure.call.inputs.values() if is_float(x.dtype)
    ):
        yield "nan_spread", "NaN spreads from a non-finite input to elements that do not depend on it."


def _unwritten(failure: Failure) -> Iterator[Symptom]:
    positions = np.flatnonzero(failure.wrong)
    values, given = widened(failure.actual[positions]), unchanged(failure.call, failure.path)
    if given is not None and np.array_equal(values, widened(given.reshape(-1)[positions])):
        held = "the input"
    elif np.isnan(values).all() or ((values == values[0]).all() and (values[0] == 0 or positions.size > 3)):
        held = f"{values[0]:g}"
    else:
        return
    same = (
        widened(failure.actual) == widened(given.reshape(-1))
        if held == "the input"
        else np.isclose(widened(failure.actual), values[0], 0, 0, equal_nan=True)
    )  # type: ignore[union-attr]
    views = [(same, failure.wrong, "the last {} elements")]
    views += [
        (
            np.moveaxis(same.reshape(failure.shape), axis, 0),
            np.moveaxis(failure.wrong.reshape(failure.shape), axis, 0),
            f"the last {{}} along {axis_name(failure, axis)}",
        )
        for axis in range(len(failure.shape))
    ]
    for holds, wrong, region in views:
        start = int(np.argmax(wrong.reshape(len(wrong), -1).any(1)))
        if start and holds[start:].all():
            yield (
                "tail_unwritten",
                f"The tail is never written: {region.format(len(wrong) - start)} hold {held}.",
            )
            return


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
        shown = str(simple) if math.isclose(simple, factor, rel_tol=failure.roundoff) else f"{factor:.6g}"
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
    for axis, shift in itertools.product(range(len(shape)), (1, -1)):
        if shape[axis] > 2 and failure.is_explained_by(np.roll(expected, shift, axis).reshape(-1)):
            yield (
                "index_off_by_one",
                f"The right values are shifted by {shift:+} along {axis_name(failure, axis)}.",
            )
            return
    order = np.argsort(widened(failure.actual))
    if np.unique(failure.actual[failure.positions][:64]).size > 8 and failure.wrong.mean() > 0.2:
        rearranged = np.empty_like(failure.target.value)
        rearranged[order] = np.sort(failure.target.value)
        if failure.is_explained_by(rearranged) and not np.array_equal(
            order, np.argsort(failure.target.value)
        ):
            yield "layout_misread", "The values are right, but in the wrong places."


SYMPTOMS: tuple[Callable[[Failure], Iterator[Symptom]], ...] = (_non_finite, _unwritten, _scaled, _moved)


def symptoms(failure: Failure) -> Iterator[Symptom]:
    return itertools.chain.from_iterable(symptom(failure) for symptom in SYMPTOMS)


def axis_name(failure: Failure, axis: int) -> str:
    call, ndim = failure.call, len(failure.shape)
    if failure.path not in ("outputs.y", "gradients.x"):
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
