"""Backends see only the catalogue's calls, and the service takes a spelling wherever it takes an op."""

import dataclasses
import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from opverify import cases, ops
from opverify.backend import Unsupported
from opverify_backends.numpy import NumpyBackend
from tests.api.test_docs import needs_curl, run_examples
from tests.spellings.verifying import assert_both_pass, verify


class Watched(NumpyBackend):
    def __init__(self, change=lambda result: result):
        self.seen, self._change = [], change

    def run(self, call):
        self.seen.append(call)
        return self._change(super().run(call))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op", ops.SPELLINGS.values(), ids=ops.SPELLINGS)
def test_each_example_runs_as_its_catalogue_op(op, dtype):
    (attrs, inputs), backend = op.example(), Watched()
    inputs = {name: x.astype(dtype) for name, x in inputs.items()}
    case = cases.Case.of(op=op.name, attrs=attrs, inputs=inputs, gradients=not op.backward)
    report = assert_both_pass(op.name, attrs, inputs, backend=backend, grad_outputs=case.call.grad_outputs)
    assert {
        path: tensor.dtype for path, tensor in report.results["backend"].tensors.items()
    } == dict.fromkeys(case.call.specs, np.dtype(dtype).name)
    assert {(call.op, type(call.attrs)) for call in backend.seen} == {(op.spells, ops.find(op.spells).attrs)}


def test_a_backend_s_fault_is_reported_in_the_spelling_s_names():
    def without_bias_gradient(result):
        return dataclasses.replace(
            result, gradients=result.gradients | {"offset": 0 * result.gradients["offset"]}
        )

    op = "tf.FusedBatchNormGradV3"
    report = verify(op, *ops.find(op).example(), backend=Watched(without_bias_gradient))
    assert report.summary.startswith("backend fails at outputs.offset_backprop:")


def test_what_a_backend_omits_is_omitted():
    def forward_only(result):
        omitted = tuple(f"gradients.{name}" for name in result.gradients)
        return dataclasses.replace(result, gradients={}, omitted=omitted)

    report = verify(
        "tf.LRN",
        *ops.find("tf.LRN").example(),
        backend=Watched(forward_only),
        grad_outputs={"output": np.ones((1, 1, 2, 7))},
    )
    assert (report.verdict, report.results["backend"].omitted) == ("pass", ["gradients.input"])
    with pytest.raises(Unsupported, match="needs gradients of lrn"):
        verify("tf.LRNGrad", *ops.find("tf.LRNGrad").example(), backend=Watched(forward_only))


def test_a_case_file_replays_pasted_attributes_and_drops_opaque_tensors():
    attrs, inputs = ops.find("tf.CudnnRNNV3").example()
    opaque = {"reserve_space": np.full(5, np.nan), "output_c": 0.0}
    case = cases.Case.of(
        op="tf.raw_ops.CudnnRNNV3",
        attrs=attrs | {"direction": b"unidirectional", "T": "DT_FLOAT", "seed": 87654321, "dropout": 0.5},
        inputs=inputs | {"input_c": 0.0},
        candidates={"mine": {"outputs": opaque | {"output_h": [[[0, 0]]]}}},
    )
    again = cases.from_case_file(b"".join(cases.to_case_file(case)))
    assert (again.call.op, again.call.attrs) == ("tf.CudnnRNNV3", case.call.attrs)
    assert (list(again.call.inputs), list(again.candidates["mine"].outputs)) == (list(inputs), ["output_h"])


def test_the_service_lists_runs_and_verifies_a_spelling(service):
    entry = service.client.get("/v1/ops/torch.nn.GRU").json()
    assert (entry["name"], entry["spells"]) == ("torch.GRU", "rnn")
    assert entry["backends"] == service.client.get("/v1/ops/rnn").json()["backends"]
    report = service.verify(**entry["example"], gradients=True, store_case=True)
    assert {name: result["verdict"] for name, result in report["results"].items()} == dict.fromkeys(
        entry["backends"], "pass"
    )
    replayed = service.client.post(
        "/v1/verify", content=service.client.get(report["case_url"]).content
    ).json()
    assert (replayed["op"], replayed["summary"]) == ("torch.GRU", report["summary"])
    for backend in ("reference", "numpy"):
        ran = service.client.post("/v1/run", json=entry["example"] | {"backend": backend}).json()
        assert list(ran["outputs"]) == ["output", "h_n"]


@needs_curl
def test_the_example_of_the_page(service, tmp_path):
    [report] = map(json.loads, run_examples(service, tmp_path, "docs/spellings.md"))
    page = (Path(__file__).parents[2] / "docs/spellings.md").read_text()
    assert report["results"]["mine"]["summary"] in " ".join(page.split())
    assert set(ops.SPELLINGS) <= set(re.findall(r"`([\w.]+)`", page))
