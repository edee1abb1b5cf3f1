"""What a sweep of backends asks of a runner."""

from typing import Any

from opverify import ops
from opverify.errors import InvalidCase
from opverify.messages.catalogue import OpEntry
from opverify.messages.jobs import SweepRequest
from opverify.sweeps import Trial
from opverify.workers.runner import Runner


def with_backends_chosen(runner: Runner, request: SweepRequest) -> SweepRequest:
    if request.backends is not None:
        return request.changed(backends=list(dict.fromkeys(runner.chosen(request.backends))))
    names = OpEntry.of(ops.find(request.op), runner.backends.available()).backends
    if not names:
        raise InvalidCase("backends", f"has no default: no available backend has {request.op}.")
    return request.changed(backends=names)


def trial_fields(trial: Trial) -> dict[str, Any]:
    call = trial.call
    return {"op": call.op, "attrs": trial.attrs, "inputs": call.inputs, "grad_outputs": call.grad_outputs}


def case_fields(request: SweepRequest, trial: Trial, only: str | None) -> dict[str, Any]:
    """The sweep finds blind spots itself, across its cases."""
    return trial_fields(trial) | {"backends": [only] if only else request.backends, "blind_spots": False}
