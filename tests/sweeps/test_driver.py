import numpy as np
import pytest

from opverify.judge import Absent
from opverify.ops import CATALOGUE
from opverify.sweeps import Sweep, SweepResult, SweepSpec, SweepState, build, generate, run_sweep, suite_size
from tests.sweeps.kernels import one_pass_layer_norm, right, runner, unwritten_tail, with_y

EXP = SweepSpec(op="exp", dtypes=["float32"])


@pytest.mark.parametrize("op", CATALOGUE)
def test_a_right_kernel_passes(op):
    spec = SweepSpec(op=op, dtypes=["float16"], max_cases=12 if op == "rnn" else 33)
    assert run_sweep(spec, runner(mine=right)).verdict == "pass"


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("reduce", "int8"), ("global_sum_pool", "uint8"), ("add", "int64"), ("transpose", "bool")],
)
def test_integers_are_swept(op, dtype):
    assert run_sweep(SweepSpec(op=op, dtypes=[dtype], max_cases=33), runner(mine=right)).verdict == "pass"


def test_it_stops_once_every_kind_is_tried_and_no_blind_spot_is_left():
    result = run_sweep(EXP, runner(mine=right))
    assert (result.stopped, result.cases_run, result.blind_spots) == ("covered", suite_size(EXP), [])


def test_it_goes_on_to_its_budget_for_a_blind_spot_and_names_it():
    spec = SweepSpec(op="relu", dtypes=["float32"], non_finite=False, max_cases=50)
    result = run_sweep(spec, runner(mine=right))
    assert (result.verdict, result.stopped, result.cases_run) == ("pass", "budget", 50)
    assert [(spot.cause, spot.dtype) for spot in result.blind_spots] == [("nan_dropped", "float32")]
    assert "nan_dropped" in result.summary


def test_a_fault_that_changes_no_result_is_no_blind_spot():
    assert run_sweep(SweepSpec(op="abs", dtypes=["float16"]), runner(mine=right)).stopped == "covered"


def test_a_fault_that_normal_inputs_hide_is_found_and_shrunk():
    spec = SweepSpec(op="layer_norm", dtypes=["float32"], optional_inputs=[], gradients=False, empty=False)
    run = runner(mine=one_pass_layer_norm)
    assert run(generate(spec, 0).call).verdict == "pass"
    result = run_sweep(spec, run)
    failure = next(failure for failure in result.failures if failure.cause == "one_pass_variance")
    assert result.verdict == "fail"
    assert failure.elements <= 64
    assert run(build(spec, failure.plan).call).summary == failure.report.summary


def test_failures_are_grouped_by_kernel_and_shrunk_to_what_the_fault_needs():
    result = run_sweep(EXP.changed(max_failures=1), runner(good=right, bad=unwritten_tail))
    (failure,) = result.failures
    assert {name: tally.verdict for name, tally in result.kernels.items()} == {"good": "pass", "bad": "fail"}
    assert failure.kernel == "bad"
    assert len(failure.cases) > 1
    call = build(result.spec, failure.plan).call
    assert call.inputs["x"].ndim == 1
    assert 17 <= call.inputs["x"].size <= 33
    assert not call.grad_outputs


def test_shrinking_keeps_to_the_spec():
    spec = SweepSpec(op="exp", shapes={"x": [3, {"min": 20}]}, max_failures=1)
    result = run_sweep(spec, runner(bad=unwritten_tail))
    rows, columns = build(spec, result.failures[0].plan).call.inputs["x"].shape
    assert (result.stopped, rows) == ("failures", 3)
    assert 20 <= columns <= 24


def test_a_kernel_that_raises_is_an_error_and_is_shrunk_to_the_same_error():
    def kernel(call):
        if (size := call.first_input.size) == 1:
            raise ValueError("scalars are not handled")
        if size > 8:
            raise ValueError(f"index {size} is out of bounds")
        return right(call)

    result = run_sweep(EXP.changed(max_failures=1), runner(mine=kernel))
    (failure,) = result.failures
    assert (result.verdict, failure.cause) == ("error", "error")
    assert 8 < failure.elements <= 12
    assert "out of bounds" in failure.report.summary


def narrowly_wrong(call):
    """One element is just beyond what rounding explains."""
    element = runner(mine=right)(call).results["mine"].tensors["outputs.y"].worst[0]

    def change(y):
        y[tuple(element.index)] = element.expected + 2 * element.allowed_error
        return y

    return with_y(call, change)


def test_a_marginal_failure_counts_only_if_fresh_seeds_repeat_it():
    spec = EXP.changed(max_cases=3, shrink=False, max_failures=1)
    unlucky = generate(spec, 0).call.first_input

    def once(call):
        return (narrowly_wrong if np.array_equal(call.first_input, unlucky) else right)(call)

    result = run_sweep(spec, runner(mine=once))
    assert (result.verdict, result.kernels["mine"].counts) == ("pass", {"inconclusive": 1, "pass": 2})
    assert "did not confirm" in result.inconclusive[0].summary
    assert run_sweep(spec, runner(mine=narrowly_wrong)).verdict == "fail"


def test_a_sweep_that_shows_nothing_is_no_pass():
    refused = run_sweep(EXP, runner(mine=lambda call: Absent("unsupported", "No exp here.")))
    assert (refused.verdict, len(refused.unsupported)) == ("unsupported", 1)
    weak = SweepSpec(
        op="lrn",
        dtypes=["bfloat16"],
        attrs={"alpha": 1e-6},
        default_attrs=["bias"],
        values={"x": [0.5, 1]},
        max_cases=8,
    )
    result = run_sweep(weak, runner(mine=right))
    assert (result.verdict, len(result.inconclusive)) == ("inconclusive", 8)


def test_a_cancelled_sweep_is_no_pass():
    sweep = Sweep(EXP)
    sweep.step(runner(mine=right))
    assert (sweep.result().verdict, sweep.result().stopped) == ("inconclusive", "unfinished")


def test_a_sweep_that_is_stored_and_resumed_after_every_step_ends_the_same():
    spec, run = EXP.changed(max_cases=12, max_failures=2), runner(good=right, bad=unwritten_tail)
    stored, activities = SweepState().model_dump_json(), set()
    while (sweep := Sweep(spec, SweepState.model_validate_json(stored))).step(run):
        stored = sweep.state.model_dump_json()
        activities.add(sweep.progress.activity)

    def comparable(result):
        result = SweepResult.model_validate_json(result.model_dump_json())
        return result.model_dump_json(exclude={"failures": {"__all__": {"report": {"id", "created_at"}}}})

    assert comparable(sweep.result()) == comparable(run_sweep(spec, run))
    assert activities >= {"sweeping", "shrinking"}


def test_a_kernel_may_be_missing_from_some_reports():
    def run(call):
        return runner(good=right, **({"bad": unwritten_tail} if call.grad_outputs else {}))(call)

    (failure,) = run_sweep(EXP.changed(max_failures=1), run).failures
    assert build(EXP, failure.plan).call.grad_outputs
