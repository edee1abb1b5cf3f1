"""A sweep's numeric work, which is done in the judge's workers. They keep nothing between steps."""

import json
from typing import Any, NamedTuple

from opverify import sweeps
from opverify.errors import LimitExceeded
from opverify.judge import Report
from opverify.messages.jobs import JobResult, SweepRequest
from opverify.sweeps import Plan, Progress, Sweep, SweepSpec, SweepState
from opverify.tensors import casefile
from opverify.workers import sweeping


class Step(NamedTuple):
    state: str
    progress: Progress
    result: JobResult
    """What has been found so far."""
    case: dict[str, Any] | None
    """The fields of the next case to verify, or None at the end."""


def advance(request: SweepRequest, state: str | None, report: Report | None = None) -> Step:
    """Records the report on the case that `state` was waiting for, and draws the next."""
    sweep = Sweep(request.spec, None if state is None else SweepState.model_validate_json(state))
    if report is not None:
        sweep.record(report)
    trial = sweep.next()
    case = sweeping.case_fields(request, trial, sweep.only_kernel) if trial else None
    return Step(sweep.state.model_dump_json(), sweep.progress, JobResult.of(sweep.result()), case)


def planned_fields(spec: SweepSpec, plan: Plan) -> dict[str, Any]:
    return sweeping.trial_fields(sweeps.build(spec, plan))


def suite_size(spec: SweepSpec) -> int:
    Sweep(spec)  # refuses a spec that allows no case
    return spec.max_cases or sweeps.suite_size(spec)


def suite_case(spec: SweepSpec, number: int) -> bytes:
    """A case file, whose further metadata spares a reader from knowing the op's defaults and shape rule."""
    trial = sweeps.generate(spec, number)
    call = trial.call
    expected = {path: {"dtype": it.dtype.name, "shape": it.shape} for path, it in call.specs.items()}
    metadata = {
        "request": json.dumps({"op": call.op, "attrs": trial.attrs}),
        "attrs": call.attrs.model_dump_json(),
        "results": json.dumps(expected),
        "label": trial.label,
    }
    tensors = {f"inputs.{name}": x for name, x in call.inputs.items()}
    return casefile.write(
        metadata, tensors | {f"grad_outputs.{name}": g for name, g in call.grad_outputs.items()}
    )


def check_budget(spec: SweepSpec, limit: int) -> None:
    if spec.max_cases and spec.max_cases > limit:
        raise LimitExceeded(
            "max_cases", f"got {spec.max_cases}. Accepted: up to {limit} (OPVERIFY_MAX_SWEEP_CASES)."
        )
