"""The results of ONNX Runtime and of ONNX's reference evaluator pass, and so does a backend's."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from opverify import ops
from tests.spellings.verifying import assert_both_pass, drawn, verify

OPSET = 22


def run(op, attrs, inputs, outputs, runtime=onnxruntime.InferenceSession):
    """Gives the attributes as they are read back from the node, and the outputs."""
    order = [entry.name if entry.name in inputs else "" for entry in onnx.defs.get_schema(op, OPSET).inputs]
    node = helper.make_node(op, order, outputs, **attrs)
    graph = helper.make_graph(
        [node],
        op,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
    # ONNX Runtime updates running statistics in place.
    results = runtime(model.SerializeToString()).run(None, {name: x.copy() for name, x in inputs.items()})
    pasted = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    return pasted, dict(zip(outputs, results, strict=True))


@pytest.mark.parametrize("op", ["BatchNormalization", "LRN", "LSTM", "GRU"])
def test_names_and_defaults_are_those_of_the_schema(op):
    schema, ours = onnx.defs.get_schema(op, OPSET), ops.find(f"onnx.{op}")
    assert [(x.name, x.option.name == "Optional") for x in schema.inputs] == [
        (x.name, x.optional) for x in ours.inputs
    ]
    assert tuple(y.name for y in schema.outputs) == ours.outputs
    for name, attribute in schema.attributes.items():
        field = ours.attrs.model_fields[name]
        assert field.is_required() == attribute.required
        if attribute.default_value.name:
            default = helper.get_attribute_value(attribute.default_value)
            assert field.default == (
                default.decode() if isinstance(default, bytes) else pytest.approx(default)
            )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "attrs", [{}, {"training_mode": 1}, {"training_mode": 1, "momentum": 0.25, "epsilon": 0.1}]
)
def test_batch_normalization(attrs, dtype):
    inputs = drawn(0, dtype, X=(2, 3, 2, 2), scale=3, B=3, input_mean=3, input_var=3)
    inputs["input_var"] **= 2
    pasted, outputs = run(
        "BatchNormalization", attrs, inputs, ["Y", "running_mean", "running_var"] if attrs else ["Y"]
    )
    assert_both_pass("onnx.BatchNormalization", pasted, inputs, outputs)


@pytest.mark.parametrize(
    ("attrs", "runtime"),
    [
        ({"size": 3}, onnxruntime.InferenceSession),
        ({"size": 5, "alpha": 0.1, "beta": 0.5, "bias": 2.0}, onnxruntime.InferenceSession),
        ({"size": 4, "alpha": 0.1}, ReferenceEvaluator),
    ],
)
def test_lrn(attrs, runtime):
    inputs = {"X": 5 * drawn(X=(2, 7, 2, 3))["X"]}
    pasted, outputs = run("LRN", attrs, inputs, ["Y"], runtime)
    assert_both_pass("onnx.LRN", pasted, inputs, outputs)


def recurrent_case(op, attrs, runtime=onnxruntime.InferenceSession, lengths=None):
    rows, states = (20, "hc") if op == "LSTM" else (15, "h")
    directions, batch_first = 1 + (attrs.get("direction") == "bidirectional"), attrs.get("layout")
    inputs = drawn(
        X=(3, 4, 2) if batch_first else (4, 3, 2),
        W=(directions, rows, 2),
        R=(directions, rows, 5),
        B=(directions, 2 * rows),
        **{f"initial_{s}": (3, directions, 5) if batch_first else (directions, 3, 5) for s in states},
    )
    if lengths:
        inputs["sequence_lens"] = np.array(lengths, np.int32)
    pasted, outputs = run(
        op, {"hidden_size": 5, **attrs}, inputs, ["Y", *(f"Y_{s}" for s in states)], runtime
    )
    return f"onnx.{op}", pasted, inputs, outputs


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "attrs"), [("LSTM", {}), ("GRU", {"linear_before_reset": 1})])
def test_recurrent_ops(op, attrs, direction):
    assert_both_pass(*recurrent_case(op, attrs | {"direction": direction}, lengths=[4, 1, 3]))


@pytest.mark.parametrize(("op", "attrs"), [("LSTM", {}), ("GRU", {"linear_before_reset": 1})])
def test_batch_first(op, attrs):
    assert_both_pass(*recurrent_case(op, attrs | {"layout": 1}, ReferenceEvaluator))


def test_the_default_gru_is_judged_but_not_run():
    attrs = {"direction": "bidirectional", "activations": ["Sigmoid", "Tanh"] * 2}
    report = verify(*recurrent_case("GRU", attrs, lengths=[4, 1, 3]))
    assert [result.verdict for result in report.results.values()] == ["pass", "unsupported"], report.summary
