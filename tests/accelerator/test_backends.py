"""`jax:gpu` and `torch:cuda` over the whole catalogue."""

import functools

import pytest
import torch

from bench.in_process import verify
from opverify.cases import from_case_file
from opverify.ops import CATALOGUE
from opverify.sweeps import SweepSpec, run_sweep
from tests.accelerator.cases import random_call

CASES_PER_OP = 36

LIBRARY_FAULTS = {
    "jax:gpu": {},
    "torch:cuda": {
        "attention": {"masked_row_not_zero", "mask_value_too_small"},
        "avg_pool": {"padding_misplaced", "index_off_by_one"},
        "cumsum": {"narrow_accumulator", "constant_factor"},  # equal terms make its narrow sums drift
        "group_norm": {"error"},
        **{op: {"intermediate_overflow"} for op in ("lrn", "cross_entropy", "rsqrt", "div", "pow")},
    },
}
"""For each op, the causes that are the library's own fault. docs/findings.md has each."""

each_backend = pytest.mark.parametrize("name", LIBRARY_FAULTS)


@each_backend
@pytest.mark.parametrize("op", CATALOGUE)
def test_inputs_of_the_outside_vectors(name, op, targets, vectors):
    calls = {str(path): from_case_file(path.read_bytes()).call for path in vectors.rglob("*.safetensors")}
    reports = {stem: verify(name, targets[name], call) for stem, call in calls.items() if call.op == op}
    assert reports
    wrong = [
        f"{stem}: {report.summary}"
        for stem, report in reports.items()
        if report.verdict in ("fail", "error")
        and not {found.cause for found in report.results[name].diagnoses}
        & LIBRARY_FAULTS[name].get(op, set())
    ]
    assert not wrong, "\n".join(wrong)
    assert (name, op) == ("torch:cuda", "rope") or any(r.verdict == "pass" for r in reports.values())


@each_backend
@pytest.mark.parametrize("op", CATALOGUE)
def test_a_sweep(name, op, targets):
    spec = SweepSpec(op=op, max_cases=CASES_PER_OP, max_failures=100, shrink=False)
    result = run_sweep(spec, functools.partial(verify, name, targets[name]))
    wrong = [
        f"{failure.cause} in cases {failure.cases}, first on {failure.description}: {failure.report.summary}"
        for failure in result.failures
        if failure.cause not in LIBRARY_FAULTS[name].get(op, ())
    ]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("op", "attrs", "shapes", "kernel"),
    [
        (
            "batch_norm",
            {"is_training": True},
            {"x": (8, 9, 7, 16), "scale": (16,), "offset": (16,)},
            "batch_norm",
        ),
        ("rnn", {"mode": "gru"}, {"x": (5, 3, 4), "weight_ih_l0": (18, 4), "weight_hh_l0": (18, 6)}, "rnn"),
    ],
)
def test_cudnn_really_runs(op, attrs, shapes, kernel, targets):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        report = verify("torch", targets["torch:cuda"], random_call(op, attrs, "float32", shapes))
    assert report.verdict == "pass", report.summary
    names = {event.name.removeprefix("aten::").lstrip("_") for event in profile.events()}
    assert {f"cudnn_{kernel}", f"cudnn_{kernel}_backward"} <= names


def test_backends_leave_most_of_the_card_free(targets):
    call = random_call("matmul", {}, "float32", {"a": (512, 512), "b": (512, 512)})
    for name, target in targets.items():
        assert verify(name, target, call).verdict == "pass"
    free, total = torch.cuda.mem_get_info()
    assert free > total / 2
