import json

import numpy as np
import pytest

from opverify import ops
from opverify.backend import Result
from opverify.errors import InvalidCase
from opverify.judge import Absent, Entry, Options, Report, judge
from tests.judge.judging import examined, normal, rounded, truth
from tests.ops.samples import make

NEGATE = ops.prepare("neg", {}, {"x": np.float32([[1, 2], [4, 8]])})
RIGHT, WRONG = (Entry(rounded(NEGATE, y)) for y in ([[-1.0, -2], [-4, -8]], [[-1.0, -2.5], [-4, -9]]))
CRASHED, UNSUPPORTED = Entry(Absent("error", "it crashed")), Entry(Absent("unsupported", "no such op"))


def test_each_figure_of_a_tensor():
    tensor = examined(NEGATE, WRONG.result).tensors["outputs.y"]
    assert (tensor.mismatches, tensor.max_abs_error, tensor.max_rel_error, tensor.max_ulp) == (
        2,
        1.0,
        0.25,
        2**21,
    )
    assert tensor.rms_error == pytest.approx((1.25 / 4) ** 0.5)
    assert tensor.correct_bits == 3.0
    assert [(e.index, e.actual, e.expected) for e in tensor.worst] == [([1, 1], -9, -8), ([0, 1], -2.5, -2)]


def test_the_worst_elements_are_found_in_every_block_of_a_large_tensor():
    call = ops.prepare("neg", {}, {"x": normal(300, 400)})
    y = truth(call)
    y[0, 1] += 1
    y[299, 399] += 2
    assert [e.index for e in examined(call, rounded(call, y)).tensors["outputs.y"].worst] == [
        [299, 399],
        [0, 1],
    ]


def test_non_finite_values_are_counted_and_travel_as_strict_json():
    call = ops.prepare("neg", {}, {"x": np.float32([np.nan, np.inf, np.inf, 1, 2])})
    report = judge(call, {"mine": Entry(rounded(call, [np.nan, -np.inf, np.inf, np.nan, -2]))})
    counts = report.results["mine"].tensors["outputs.y"].non_finite
    assert counts.model_dump() == {
        "expected_nan": 1,
        "actual_nan": 2,
        "expected_inf": 2,
        "actual_inf": 2,
        "mismatches": 2,
    }
    text = report.model_dump_json()
    json.loads(text, parse_constant=pytest.fail)
    assert Report.model_validate_json(text).model_dump_json() == text


@pytest.mark.parametrize(
    ("entries", "verdict"),
    [
        ([RIGHT, WRONG, CRASHED], "fail"),
        ([RIGHT, CRASHED, UNSUPPORTED], "error"),
        ([RIGHT, UNSUPPORTED], "pass"),
        ([UNSUPPORTED], "unsupported"),
    ],
)
def test_the_reports_verdict_is_the_worst(entries, verdict):
    assert judge(NEGATE, dict(zip("abc", entries, strict=False))).verdict == verdict


def test_every_pair_is_compared():
    pairs = judge(NEGATE, {"a": RIGHT, "b": WRONG, "c": RIGHT, "d": CRASHED}).pairs
    assert [(p.a, p.b, p.max_abs_diff, p.differing) for p in pairs] == [
        ("a", "b", 1, 2),
        ("a", "c", 0, 0),
        ("b", "c", 1, 2),
    ]


def test_a_wrong_shape_fails_and_says_so():
    report = judge(NEGATE, {"mine": Entry(Result({"y": np.ones(4, "f")})), "right": RIGHT})
    assert (
        report.summary
        == "mine fails at outputs.y: outputs.y has shape [4], but must have [2, 2]; right passes."
    )


def test_the_summary_names_what_was_left_out():
    call = make("rms_norm", {}, {"x": (2, 8), "scale": (8,)})
    summary = judge(call, {"mine": Entry(rounded(call, truth(call)))}).summary
    assert summary == "mine passes; mine left out gradients.x and gradients.scale."


def test_a_wider_dtype_is_judged_as_the_ops_own():
    call = make("exp", {}, {"x": (64,)}, "bfloat16", gradients=False)
    report = examined(call, Result({"y": rounded(call, truth(call)).outputs["y"].astype("f")}))
    assert (report.verdict, report.notes) == (
        "pass",
        ["outputs.y is float32, and was judged as the bfloat16 that the op returns."],
    )


@pytest.mark.parametrize("name", ["atol", "rtol"])
def test_the_passing_tolerance_is_the_smallest_that_passes(name):
    least = getattr(examined(NEGATE, WRONG.result).tensors["outputs.y"].passing_tolerance, name)
    verdicts = [
        examined(NEGATE, WRONG.result, tolerance={name: least * factor}).verdict for factor in (1, 0.999)
    ]
    assert verdicts == ["pass", "fail"]


def test_a_ulp_rule_replaces_the_envelope():
    result = rounded(NEGATE, truth(NEGATE) * (1 + 3 * 2.0**-23))
    assert [examined(NEGATE, result, tolerance={"ulp": ulp}).verdict for ulp in (3, 2)] == ["pass", "fail"]


def test_no_tolerance_excuses_a_nan():
    assert (
        examined(NEGATE, rounded(NEGATE, [[np.nan, -2], [-4, -8]]), tolerance={"atol": 1}).verdict == "fail"
    )


def test_a_baseline_replaces_the_reference():
    report = judge(NEGATE, {"old": WRONG, "same": WRONG, "new": RIGHT}, Options(baseline="old"))
    assert {name: result.verdict for name, result in report.results.items()} == {
        "old": "pass",
        "same": "pass",
        "new": "fail",
    }
    assert report.results["old"].notes[0].startswith("Against the float64 reference, this baseline fails")
    with pytest.raises(InvalidCase, match="did you mean 'old'"):
        judge(NEGATE, {"old": WRONG}, Options(baseline="odl"))


def test_a_result_is_judged_the_same_every_time_whatever_stands_beside_it():
    x = np.full((3, 4096), 0.1, np.float32)
    call = ops.prepare("reduce", {"kind": "sum", "axes": 1}, {"x": x})
    drifted, wrong = (Entry(rounded(call, y)) for y in (np.cumsum(x, 1)[:, -1], np.ones(3)))
    alone = judge(call, {"mine": drifted}, Options(blind_spots=False))
    assert (
        judge(call, {"wrong": wrong, "mine": drifted}, Options(blind_spots=True)).results["mine"]
        == alone.results["mine"]
    )
