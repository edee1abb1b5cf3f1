"""The service's answers, worked out in this process. Backends still run in workers, and nothing is stored."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opverify import cases
from opverify.client.fields import CaseFile, gather
from opverify.errors import parse
from opverify.messages.answers import RunAnswer, VerifyAnswer
from opverify.messages.catalogue import BackendEntry, BackendList
from opverify.workers.runner import Runner

if TYPE_CHECKING:
    from opverify.messages.jobs import JobResult
    from opverify.sweeps import Progress


class Local:
    """Its methods are as in `Client`."""

    def __init__(self) -> None:
        self._runner = Runner()

    def verify(self, file: CaseFile | None = None, /, **fields: Any) -> VerifyAnswer:
        case = cases.build(gather(file, fields))
        return VerifyAnswer.of(case, *self._runner.verify(case))

    def run(self, file: CaseFile | None = None, /, **fields: Any) -> RunAnswer:
        return self._runner.answer(cases.build(gather(file, fields)))

    def backends(self) -> list[BackendEntry]:
        return BackendList.of(self._runner.backends.statuses()).backends

    def sweep(self, on_progress: "Callable[[Progress], None] | None" = None, **fields: Any) -> "JobResult":
        from opverify.messages.jobs import JobResult, SweepRequest
        from opverify.sweeps import Sweep
        from opverify.workers import sweeping

        request = sweeping.with_backends_chosen(self._runner, parse(SweepRequest, fields))
        sweep = Sweep(request.spec)
        while (trial := sweep.next()) is not None:
            case = cases.build(sweeping.case_fields(request, trial, sweep.only_kernel))
            sweep.record(self._runner.verify(case)[0])
            if on_progress:
                on_progress(sweep.progress)
        return JobResult.of(sweep.result())
