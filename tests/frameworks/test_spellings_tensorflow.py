"""The results of TensorFlow's raw ops pass under its spellings, and so does a backend's."""

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from opverify import ops
from tests.spellings.verifying import assert_both_pass, drawn, verify


def run(op, attrs, inputs):
    results = getattr(tf.raw_ops, op)(**inputs, **attrs)
    names = [output.name for output in op_def_registry.get(op).output_arg]
    return {name: y.numpy() for name, y in zip(names, tf.nest.flatten(results), strict=True)}


@pytest.mark.parametrize("op", [name for name in ops.SPELLINGS if name.startswith("tf.")])
def test_names_and_defaults_are_those_of_the_op_definition(op):
    definition, ours = op_def_registry.get(op.removeprefix("tf.")), ops.find(op)
    assert [x.name for x in definition.input_arg] == [x.name for x in ours.inputs]
    assert tuple(y.name for y in definition.output_arg) == ours.outputs
    for attribute in definition.attr:
        default = ours.attrs.model_fields[attribute.name].default
        if default is not None:  # the others follow from the inputs
            theirs = getattr(attribute.default_value, attribute.default_value.WhichOneof("value"))
            assert default == (theirs.decode() if isinstance(theirs, bytes) else pytest.approx(theirs))


def batch_norm_inputs(shape, channels, dtype=np.float32):
    inputs = drawn(1, dtype, x=shape) | drawn(
        scale=channels, offset=channels, mean=channels, variance=channels
    )
    return inputs | {"x": inputs["x"] + dtype(2), "variance": inputs["variance"] ** 2}


@pytest.mark.parametrize(
    ("version", "attrs", "shape", "dtype"),
    [
        ("", {}, (2, 3, 2, 4), np.float32),
        ("", {"is_training": False}, (2, 3, 2, 4), np.float32),
        ("V2", {"exponential_avg_factor": 0.1}, (2, 3, 2, 4), np.float16),
        ("V3", {"data_format": "NCHW", "epsilon": 0.01}, (2, 4, 3, 2), ml_dtypes.bfloat16),
        ("V3", {"data_format": "NDHWC", "exponential_avg_factor": 0.7}, (2, 2, 3, 2, 4), np.float32),
        ("V3", {"is_training": False}, (2, 3, 2, 4), np.float16),
        ("V3", {}, (1, 1, 1, 4), np.float32),
    ],
)
def test_batch_norm_and_its_gradient(version, attrs, shape, dtype):
    inputs, training = batch_norm_inputs(shape, 4, dtype), attrs.get("is_training", True)
    if training and "exponential_avg_factor" not in attrs:
        inputs |= dict.fromkeys(("mean", "variance"), np.empty(0, np.float32))
    outputs = run(f"FusedBatchNorm{version}", attrs, inputs)
    assert_both_pass(f"tf.FusedBatchNorm{version}", attrs | {"T": tf.as_dtype(dtype)}, inputs, outputs)

    attrs = {name: value for name, value in attrs.items() if name != "exponential_avg_factor"}
    saved = {name: y for name, y in outputs.items() if name.startswith("reserve")}
    if not training:
        saved |= {"reserve_space_1": inputs["mean"], "reserve_space_2": inputs["variance"]}
    inputs = drawn(2, dtype, y_backprop=shape) | {"x": inputs["x"], "scale": inputs["scale"]} | saved
    op = f"FusedBatchNormGrad{version}"
    assert_both_pass(f"tf.{op}", attrs, inputs, run(op, attrs, inputs))


def test_the_fused_side_input_and_relu():
    inputs = batch_norm_inputs((2, 3, 2, 4), 4) | drawn(3, side_input=(2, 3, 2, 4))
    attrs = {"num_side_inputs": 1, "activation_mode": "Relu", "is_training": False}

    # The op has no Python wrapper, and on a CPU only XLA runs it.
    @tf.function(jit_compile=True)
    def fused(*tensors):
        graph, one = tf.compat.v1.get_default_graph(), tf.compat.v1.AttrValue
        typed = {"num_side_inputs": one(i=1), "activation_mode": one(s=b"Relu"), "is_training": one(b=False)}
        typed |= dict.fromkeys("TU", one(type=tf.float32.as_datatype_enum))
        return graph.create_op(
            "_FusedBatchNormEx", list(tensors), [tf.float32] * 6, name="fused", attrs=typed
        ).outputs[0]

    assert_both_pass("tf._FusedBatchNormEx", attrs, inputs, {"y": fused(*inputs.values()).numpy()})


@pytest.mark.parametrize("attrs", [{}, {"depth_radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.75}])
def test_lrn_and_its_gradient(attrs):
    given = drawn(input=(2, 2, 3, 13), input_grads=(2, 2, 3, 13))
    outputs = run("LRN", attrs, {"input": given["input"]})
    assert_both_pass("tf.LRN", attrs, {"input": given["input"]}, outputs)
    inputs = {
        "input_grads": given["input_grads"],
        "input_image": given["input"],
        "output_image": outputs["output"],
    }
    assert_both_pass("tf.LRNGrad", attrs, inputs, run("LRNGrad", attrs, inputs))


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("LRNGrad", dict.fromkeys(("input_grads", "input_image", "output_image"), (2, 2, 3, 13))),
        (
            "FusedBatchNormGradV2",
            dict.fromkeys(("y_backprop", "x"), (2, 3, 2, 4))
            | dict.fromkeys(("scale", "reserve_space_1", "reserve_space_2"), 4),
        ),
    ],
)
def test_saved_values_that_have_nothing_to_do_with_the_input(op, shapes):
    inputs = {name: np.abs(x) for name, x in drawn(**shapes).items()}
    report = verify(f"tf.{op}", {}, inputs, run(op, {}, inputs))
    assert [result.verdict for result in report.results.values()] == ["pass", "unsupported"], report.summary
