import numpy as np
import pytest

from opverify import ops
from opverify.backend import Result
from opverify.judge import Entry, Options, judge
from opverify.judge.examiner import Examiner
from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import convert
from tests.judge.judging import cause, examined, normal, rounded, truth, wide
from tests.ops.samples import IDS, SAMPLES, make


@pytest.mark.parametrize("sample", SAMPLES, ids=IDS)
def test_a_known_fault_is_a_blind_spot_only_if_it_passes_and_is_named_if_it_fails(sample):
    call = make(*sample)
    examiner = Examiner(call)
    suspects = examiner.suspects(Precision())
    explanations = [fault.explanation for fault in suspects.faults]
    assert len(set(explanations)) == len(explanations), "programs and results are cached by explanation"
    right = rounded(call, truth(call), **ops.reference(call).gradients)
    right = Result({**ops.reference(call).outputs}, right.gradients)
    blind = {
        spot.cause for spot in judge(call, {"right": Entry(right)}, Options(blind_spots=True)).blind_spots
    }
    seen = set()
    with np.errstate(all="ignore"):
        for fault, flat in suspects.results(call.specs, skip=seen):
            tensors = {
                path: convert(x, call.specs[path].dtype).reshape(call.specs[path].shape)
                for path, x in flat.items()
            }
            groups = (
                {name: tensors[f"{group}.{name}"] for name in getattr(call, group)}
                for group in ("outputs", "gradients")
            )
            report = examiner.examine(Result(*groups))
            if report.verdict == "fail":
                seen.add(fault.cause)
                assert report.diagnoses[0].cause != "unknown", fault.explanation
    assert seen
    assert seen.isdisjoint(blind)
    assert seen | blind >= {fault.cause for fault in suspects.faults if not fault.unstable}


def test_the_training_formula_in_a_frozen_backward_pass():
    call = make(
        "batch_norm",
        {"is_training": False},
        {"x": (16, 3), **dict.fromkeys(("scale", "offset", "mean", "variance"), (3,))},
    )
    x, scale, _, mean, variance = map(wide, call.inputs.values())
    dy, r = wide(call.grad_outputs["y"]), 1 / np.sqrt(variance + 1e-5)
    normalised = (x - mean) * r
    dx = scale * r * (dy - dy.mean(0) - normalised * (dy * normalised).mean(0))
    assert cause(call, truth(call), x=dx) == "training_gradient_when_frozen"


def test_a_forward_convention_in_the_backward_pass_alone_is_called_that():
    call, other = (make("gelu", {"approximate": form}, {"x": (64,)}) for form in ("none", "tanh"))
    report = examined(call, rounded(call, truth(call), **ops.reference(other).gradients))
    assert report.summary.endswith(
        "tanh approximation instead of the exact erf form, in the backward pass only."
    )


def spoiled(change):
    call = make("lrn", {"alpha": 0.3}, {"x": (6, 5, 11)}, gradients=False)
    y = truth(call)
    changed = change(y)
    return examined(call, rounded(call, y if changed is None else changed.reshape(y.shape))).diagnoses[0]


def assign(index, values):
    return lambda y: y.__setitem__(index, values(y))


@pytest.mark.parametrize(
    ("change", "expected", "says"),
    [
        (np.zeros_like, "zeros", "all zeros"),
        (np.negative, "constant_factor", "its sign is flipped"),
        (lambda y: y / 3, "constant_factor", "is 1/3 times"),
        (lambda y: y + 0.25, "constant_offset", "+0.25"),
        (assign(np.s_[..., 8:], lambda y: 0), "tail_unwritten", "the last 3 along the channels hold 0"),
        (assign(np.s_[4:], lambda y: np.nan), "tail_unwritten", "the last 2 along axis 0 hold nan"),
        (lambda y: y.transpose(2, 0, 1), "layout_misread", "[2, 0, 1]"),
        (assign(np.s_[:, -1], lambda y: y[:, -2]), "index_off_by_one", "only at index 4 along axis 1"),
        (assign(np.s_[..., 2], lambda y: np.sin(y[..., 2])), "unknown", "only at index 2 along the channels"),
        (
            assign(np.s_[3:], lambda y: np.sin(y[3:])),
            "unknown",
            "from index 3 on along axis 0, and it is good to",
        ),
    ],
)
def test_symptoms_need_no_known_fault(change, expected, says):
    diagnosis = spoiled(change)
    assert diagnosis.cause == expected
    assert says in diagnosis.explanation
    assert "elements of outputs.y are off" in diagnosis.evidence


def test_a_smooth_error_in_a_function_is_an_approximation():
    call = ops.prepare("exp", {}, {"x": (x := normal(200, spread=0.3))})
    assert cause(call, 1 + x + x**2 / 2 + x**3 / 6) == "approximation"


def blind_spots(call, **options):
    report = judge(call, {"mine": Entry(rounded(call, truth(call)))}, Options(**options))
    return report, {spot.cause: spot.revealed_by for spot in report.blind_spots}


def test_a_blind_spot_says_what_would_reveal_it_and_that_input_does():
    _, spots = blind_spots(ops.prepare("layer_norm", {}, {"x": normal(4, 16, dtype="bfloat16")}))
    assert spots["epsilon_omitted"] == "inputs whose variance is near epsilon"
    assert spots["gradient_missing_mean_term"].startswith("gradients, on ")
    _, spots = blind_spots(
        ops.prepare("layer_norm", {}, {"x": normal(4, 16, dtype="bfloat16", spread=0.003)})
    )
    assert "epsilon_omitted" not in spots


def test_blind_spots_are_found_unasked_only_in_small_cases():
    small, large = (ops.prepare("relu", {}, {"x": normal(size)}) for size in (100, 100_000))
    asked = [(small, {}), (small, {"blind_spots": False}), (large, {}), (large, {"blind_spots": True})]
    assert [blind_spots(call, **options)[0].blind_spots_checked for call, options in asked] == [
        True,
        False,
        False,
        True,
    ]


def test_an_infinity_in_float16_is_put_down_to_overflow_before_any_other_fault():
    call = ops.prepare("global_avg_pool", {}, {"x": normal(2, 100, 3, dtype="float16", mean=1000)})
    assert cause(call, np.full((2, 3), np.inf)) == "intermediate_overflow"
    call = ops.prepare("log", {}, {"x": np.float16([1e-5, 1])}, {"y": np.float16([0.01, 1])})
    assert cause(call, x=[np.inf, 1]) == "intermediate_overflow"


def test_any_values_in_a_fully_masked_row_are_called_that():
    shapes = {**dict.fromkeys("qkv", (1, 2, 4, 8)), "mask": np.tri(4, k=-1, dtype=bool)}
    call = make("attention", {}, shapes, gradients=False)
    y = truth(call)
    y[:, :, 0] = normal(2, 8, seed=7)
    assert cause(call, y) == "masked_row_not_zero"
