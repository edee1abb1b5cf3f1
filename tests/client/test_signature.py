from functools import partial

import numpy as np
import pytest

import opverify
from tests.client.kernels import seen_by, softmax


def test_inputs_that_it_lacks_are_never_drawn_and_those_it_requires_always():
    calls = seen_by(lambda record: lambda x, scale: record(scale=scale), "layer_norm")
    assert all(isinstance(call["scale"], np.ndarray) for call in calls)


def test_an_input_with_a_default_is_sometimes_drawn():
    calls = seen_by(lambda record: lambda x, offset=None: record(offset=offset), "layer_norm")
    assert {call["offset"] is None for call in calls} == {True, False}


def test_named_attributes_vary_and_pinned_ones_arrive_as_written():
    calls = seen_by(
        lambda record: lambda x, axis, epsilon: record(axis=axis, epsilon=epsilon),
        "layer_norm",
        attrs={"axis": -1},
    )
    assert {call["axis"] for call in calls} == {-1}
    assert len({call["epsilon"] for call in calls}) > 1


def test_choices_arrive_as_written():
    attrs = {"kind": "sum", "axes": {"one_of": [(0,), (-1,)]}}
    calls = seen_by(lambda record: lambda x, axes: record(axes=axes), "reduce", attrs=attrs)
    assert {call["axes"] for call in calls} == {(0,), (-1,)}


def test_an_attribute_that_it_cannot_take_stays_at_its_default():
    opverify.check(lambda x: softmax(x, -1), op="softmax", max_cases=12)


def test_partial_pins_an_attribute():
    assert opverify.check(partial(softmax, axis=0), op="softmax", max_cases=6).spec.attrs == {"axis": 0}


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (lambda record: lambda x, **kwargs: record(**kwargs), {"scale", "axis", "epsilon"}),
        (lambda record: lambda x, **attrs: record(**attrs), {"axis", "epsilon"}),
        (lambda record: lambda **inputs: record(**inputs), {"x", "scale"}),
        (lambda record: lambda x, **_: record(**_), set()),
    ],
)
def test_what_double_star_takes(wrap, expected):
    assert set().union(*seen_by(wrap, "rms_norm")) == expected


def test_an_rnn_takes_its_weights_by_double_star():
    calls = seen_by(lambda record: lambda x, **weights: record(**weights), "rnn", attrs={"mode": "gru"})
    assert set().union(*calls) == {"weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"}


@pytest.mark.parametrize(
    ("fn", "options", "words"),
    [
        (lambda x, weight: x, {"op": "rms_norm"}, "requires 'weight'.* called 'scale'"),
        (lambda a: a, {"op": "matmul"}, "cannot take 'b'"),
        (lambda x: x, {"op": "reduce"}, "attrs.kind: is required"),
        (
            lambda x, weight_ih_l0, weight_hh_l0: x,
            {"op": "rnn", "attrs": {"mode": "gru", "num_layers": 2}},
            "_l1",
        ),
        (lambda x: x, {"op": "sofmax"}, "did you mean 'softmax'"),
        (lambda x: x, {"op": "neg", "framework": "troch"}, "did you mean 'torch'"),
        (lambda x: x, {"op": "neg", "dtype": "float32"}, "did you mean 'dtypes'"),
        (lambda x: x, {"op": "neg", "gradients": True}, "NumPy has none"),
        (lambda x: x, {"op": "neg", "backward": lambda g: g}, "backward: .* requires 'g'"),
        (lambda x: x, {"op": "neg", "mutates": "y"}, "unknown input 'y'"),
        (None, {"op": "neg"}, "cannot be called"),
    ],
)
def test_what_cannot_fit_is_refused_and_is_no_assertion(fn, options, words):
    with pytest.raises(opverify.InvalidCase, match=words):
        opverify.check(fn, **options)


def test_an_optional_parameter_under_another_name_is_pointed_out():
    with pytest.warns(UserWarning, match="'weight'.* called 'scale'"):
        seen_by(lambda record: lambda x, weight=None: record(), "rms_norm", max_cases=1)
