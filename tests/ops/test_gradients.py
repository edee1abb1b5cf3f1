import dataclasses

import numpy as np
import pytest

from opverify import ops
from opverify.numerics.plain import Plain
from opverify.ops.evaluation import evaluate, feed, trace
from tests.ops.samples import IDS, SAMPLES, make, rnn


def test_every_op_has_a_sample():
    assert set(IDS) == set(ops.CATALOGUE)


@pytest.mark.parametrize("sample", SAMPLES, ids=IDS)
def test_each_gradient_matches_a_central_difference(sample):
    call = make(*sample, "float64")
    gradients = ops.reference(call).gradients

    def loss(name, x):
        outputs = ops.reference(dataclasses.replace(call, inputs={**call.inputs, name: x})).outputs
        return sum(np.sum(outputs[output] * g) for output, g in call.grad_outputs.items())

    assert gradients.keys() == call.gradients.keys()
    for name, gradient in gradients.items():
        x, step = call.inputs[name], 1e-6 * np.random.default_rng(2).normal(size=gradient.shape)
        difference = (loss(name, x + step) - loss(name, x - step)) / 2
        assert np.sum(gradient * step) == pytest.approx(difference, rel=1e-6, abs=1e-13), name


@pytest.mark.parametrize("sample", SAMPLES, ids=IDS)
def test_saving_tensors_changes_no_value(sample):
    call = make(*sample, "float64")
    saving = trace(call, saves=True).run(Plain(), feed(call))
    for path, tensor in evaluate(call, Plain()).items():
        np.testing.assert_array_equal(saving[path][0], tensor)


def test_a_loops_gradient_grows_in_proportion_to_its_length():
    def elements(steps):
        return sum(
            step.size for step in trace(make(*rnn("lstm", steps=steps))).steps if step.primitive != "slice"
        )

    assert elements(200) < 10.1 * elements(20)
