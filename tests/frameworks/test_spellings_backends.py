"""The frameworks' backends run each other's spellings."""

import pytest

from opverify import ops
from tests.api.serving import serving

BACKENDS = ["torch", "onnxruntime", "tensorflow:xla"]


@pytest.fixture(scope="module")
def with_frameworks(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("service"), ready=False, OPVERIFY_DISABLED_BACKENDS="") as running:
        yield running


@pytest.mark.parametrize("op", ops.SPELLINGS.values(), ids=ops.SPELLINGS)
def test_each_example_passes_wherever_it_runs(op, with_frameworks):
    attrs, inputs = op.example()
    inputs = {name: x.tolist() for name, x in inputs.items()}
    report = with_frameworks.verify(
        op=op.name, attrs=attrs, inputs=inputs, backends=BACKENDS, gradients=not op.backward
    )
    assert report["verdict"] == "pass", report["summary"]
