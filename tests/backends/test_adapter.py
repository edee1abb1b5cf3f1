"""What the adapters of outside libraries share, and what they say without their library."""

import sys
from importlib.metadata import entry_points

import numpy as np
import pytest

import opverify_backends.tfjs
from opverify.backend import Unavailable, Unsupported
from opverify.numerics.precision import Precision
from opverify.ops import prepare
from opverify_backends import adapter

ONES = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("torch", "torch", "torch"),
        ("torch:cuda", "torch", "torch"),
        ("tensorflow:eigen", "tensorflow", "tensorflow"),
        ("tensorflow:onednn", "tensorflow", "tensorflow"),
        ("tensorflow:xla", "tensorflow", "tensorflow"),
        ("onnxruntime", "onnxruntime", "onnxruntime"),
        ("xnnpack", "ai_edge_litert", "xnnpack"),
    ],
)
def test_a_missing_library_is_named_with_its_command(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(Unavailable, match=rf"pip install '\.\[{extra}\]'"):
        entry_points(group="opverify.backends")[name].load()()


def test_missing_npm_packages_are_named_with_their_command(monkeypatch, tmp_path):
    monkeypatch.setattr(opverify_backends.tfjs, "HOME", tmp_path)
    with pytest.raises(Unavailable, match=r"python -m opverify_backends\.tfjs"):
        opverify_backends.tfjs.backend()


@pytest.mark.parametrize(
    ("attrs", "name"),
    [
        ({}, "VALID"),
        ({"padding": "same"}, "SAME"),
        ({"padding": [[0, 1]]}, "SAME"),
        ({"padding": [[1, 0]]}, None),
        ({"ceil_mode": True}, None),
        ({"ceil_mode": True, "strides": 1}, "VALID"),
    ],
)
def test_padding_is_named_only_where_the_windows_are_the_same(attrs, name):
    call = prepare("max_pool", {"window": 2, **attrs}, {"x": np.ones((1, 5, 1), np.float32)})
    assert adapter.named_padding(call) == name


def test_an_upstream_gradient_is_never_rounded():
    def upstream(value):
        call = prepare("neg", {}, {"x": ONES.astype(np.float16)}, {"y": ONES * value})
        return adapter.upstream_gradients(call, ["y"])

    assert upstream(0.5)["y"].dtype == np.float16
    with pytest.raises(Unsupported):
        upstream(0.1)


@pytest.mark.parametrize(("value", "taken"), [(0, ["y"]), (1, [])])
def test_no_gradients_are_given_past_an_upstream_gradient_that_is_lost(value, taken):
    inputs = {"x": ONES, "scale": ONES[0], "offset": ONES[0]}
    call = prepare("batch_norm", {"is_training": True}, inputs, {"y": ONES, "running_mean": ONES[0] * value})
    assert list(adapter.upstream_gradients(call, ["y"])) == taken


def test_a_result_lists_what_it_lacks_and_is_never_cast():
    call = prepare("neg", {}, {"x": ONES}, {"y": ONES})
    assert adapter.result(call, {"y": -ONES}, {}, Precision()).omitted == ("gradients.x",)
    with pytest.raises(Unsupported, match="float64"):
        adapter.result(call, {"y": -ONES.astype(np.float64)}, {}, Precision())


@pytest.mark.parametrize("value", [128, -129, np.nan])
def test_casts_that_c_leaves_undefined_are_refused(value):
    adapter.require_defined_cast(prepare("cast", {"dtype": "int8"}, {"x": np.float32([127.9, -128.9])}))
    with pytest.raises(Unsupported):
        adapter.require_defined_cast(prepare("cast", {"dtype": "int8"}, {"x": np.float32([value])}))
