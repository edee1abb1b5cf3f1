import re
from pathlib import Path

import numpy as np
import pytest

from opverify import ops
from opverify.errors import InvalidCase, LimitExceeded
from tests.ops.samples import make, rnn


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


NORM = {"x": ones(2, 3), "scale": ones(3), "offset": ones(3)}
QUANTIZATION = {"input_scale": 1, "input_zero_point": 0, "output_scale": 1, "output_zero_point": 200}
LSTM = make(*rnn("lstm")).inputs


@pytest.mark.parametrize(
    ("op", "attrs", "inputs", "field", "says"),
    [
        ("batchnorm", {}, NORM, "op", "did you mean 'batch_norm'"),
        ("batch_norm", {}, NORM, "attrs.is_training", "is required"),
        ("batch_norm", {"is_training": True, "epsilom": 1}, NORM, "attrs.epsilom", "did you mean 'epsilon'"),
        ("batch_norm", {"is_training": True, "epsilon": -1}, NORM, "attrs.epsilon", "got -1"),
        ("batch_norm", {"is_training": False}, NORM, "inputs.mean", "is required unless"),
        ("batch_norm", {"is_training": True}, NORM | {"scale": ones(2)}, "inputs.scale", "must have [3]"),
        ("batch_norm", {"is_training": True}, NORM | {"x": ones(3)}, "inputs.x", "rank must be 2 to 5"),
        ("lrn", {"data_format": "HWCN"}, {"x": ones(2, 3)}, "attrs.data_format", "'NHWC' or 'NCHW'"),
        ("lrn", {}, {"x": ones(2, 3, dtype="int32")}, "inputs.x", "is int32. Accepted: float64"),
        ("lrn", {}, {"X": ones(2, 3)}, "inputs.X", "did you mean 'x'"),
        ("reduce", {"kind": "sum", "axes": [1, -1]}, {"x": ones(2, 3)}, "attrs.axes", "twice"),
        ("reduce", {"kind": "sum", "axes": [2]}, {"x": ones(2, 3)}, "attrs.axes", "Accepted: -2 to 1"),
        ("reduce", {"kind": "max"}, {"x": ones(0)}, "inputs.x", "undefined"),
        (
            "reduce",
            {"kind": "sum", "quantization": QUANTIZATION},
            {"x": ones(2)},
            "inputs.x",
            "int8 or uint8",
        ),
        (
            "reduce",
            {"kind": "sum", "quantization": QUANTIZATION},
            {"x": ones(2, dtype="int8")},
            "attrs.quantization.output_zero_point",
            "-128 to 127",
        ),
        ("rnn", {"mode": "lstm", "bidirectional": True}, LSTM, "inputs.weight_ih_l0_reverse", "is required"),
        (
            "rnn",
            {"mode": "lstm"},
            LSTM | {"weight_ih_l0": ones(9, 2)},
            "inputs.weight_ih_l0",
            "must have [12, 2]",
        ),
        (
            "rnn",
            {"mode": "lstm"},
            LSTM | {"sequence_lengths": np.array([1, 5, 2])},
            "inputs.sequence_lengths",
            "holds 5",
        ),
        ("matmul", {}, {"a": ones(2, 3), "b": ones(4, 2)}, "inputs.b", "3 columns"),
        ("add", {}, {"a": ones(2, 3), "b": ones(2)}, "inputs.b", "do not broadcast"),
        ("conv", {}, {"x": ones(1, 2, 3), "w": ones(4, 3, 5)}, "inputs.x", "the window spans 5"),
        ("max_pool", {"window": [2, 2, 2]}, {"x": ones(1, 4, 4, 1)}, "attrs.window", "2 spatial axes"),
        ("cross_entropy", {}, {"logits": ones(1, 3), "labels": np.array([3])}, "inputs.labels", "holds 3"),
        ("reshape", {"shape": [4, -1]}, {"x": ones(2, 3)}, "attrs.shape", "6 elements"),
        ("cast", {"dtype": "flaot16"}, {"x": ones(2)}, "attrs.dtype", "did you mean 'float16'"),
    ],
)
def test_a_refusal_names_the_field_and_what_is_wrong(op, attrs, inputs, field, says):
    with pytest.raises(InvalidCase) as refusal:
        ops.prepare(op, attrs, inputs)
    assert refusal.value.field == field
    assert says in refusal.value.message


def test_other_spellings_resolve_to_one_call():
    x = {"x": ones(1, 2, 4, 4)}
    plain = ops.prepare(
        "avg_pool",
        {"window": [2, 2], "strides": [2, 2], "padding": [[1, 1], [1, 1]], "data_format": "NCHW"},
        x,
    )
    assert (
        ops.prepare(" Avg_Pool", {"window": 2, "padding": 1, "data_format": "ncdhw"}, x).attrs == plain.attrs
    )


def test_an_upstream_gradient_must_fit_its_output():
    with pytest.raises(InvalidCase, match=r"grad_outputs.y: has shape \[3\], but must have \[2\]"):
        ops.prepare("relu", {}, {"x": ones(2)}, {"y": ones(3)})


def test_a_huge_output_is_refused_before_it_is_made():
    with pytest.raises(LimitExceeded):
        ops.prepare("max_pool", {"window": 1, "padding": 2**30}, {"x": ones(1, 1, 1, 1)})


def test_the_cost_counts_work_that_the_tensors_sizes_hide():
    def work(op, attrs, **inputs):
        return ops.cost(ops.prepare(op, attrs, inputs)).work

    long = dict.fromkeys("qkv", ones(1, 1, 10_000, 1))
    assert work("attention", {}, **long) > 10_000**2
    assert (
        work(
            "rnn", {"mode": "rnn_tanh"}, x=ones(10**6, 0, 1), weight_ih_l0=ones(1, 1), weight_hh_l0=ones(1, 1)
        )
        > 1e10
    )


@pytest.mark.parametrize("op", ops.CATALOGUE.values(), ids=ops.CATALOGUE)
def test_each_example_runs(op):
    call = ops.prepare(op.name, *op.example())
    assert {name: y.shape for name, y in ops.reference(call).outputs.items()} == {
        name: spec.shape for name, spec in call.outputs.items()
    }


def test_the_ops_page_lists_every_input_and_attribute():
    rows = re.findall(
        r"^\| (`.*`) \| (`.*`) \|(.*)\|$", (Path(__file__).parents[2] / "docs/ops.md").read_text(), re.M
    )
    names = [[re.findall(r"`([\w{}]+\??)", cell) for cell in row] for row in rows]
    documented = {op: (inputs, attrs) for listed, inputs, attrs in names for op in listed}
    assert documented == {
        op.name: ([given.name + "?" * given.optional for given in op.inputs], list(op.attrs.model_fields))
        for op in ops.CATALOGUE.values()
    }
