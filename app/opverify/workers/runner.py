"""Runs and judges cases. Its methods block, and any number of threads may call them."""

import atexit
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from opverify import ops
from opverify.backend import Call, Result
from opverify.cases import REFERENCE, Case
from opverify.errors import InvalidCase
from opverify.judge import Absent, Entry, judge
from opverify.judge.report import Report
from opverify.messages.answers import RunAnswer
from opverify.workers.failures import BackendFailed, WorkerFailure
from opverify.workers.kernels import Unsupported

if TYPE_CHECKING:
    from opverify.workers.backends import Backends

T = TypeVar("T")


class Runner:
    """Backends run in workers, and the judge in this process."""

    @cached_property
    def backends(self) -> "Backends":
        # Imported here, since judging candidates alone should start quickly.
        from opverify.settings import Settings
        from opverify.workers.backends import Backends

        atexit.register((backends := Backends(Settings())).close)
        return backends

    def with_backends_chosen(self, case: Case) -> Case:
        """The case with its default spelt out, and every backend known to be available."""
        if case.backend is not None:
            raise InvalidCase("backend", f'is for /v1/run. Here, use "backends": ["{case.backend}"].')
        names = self.chosen(case.backends)
        if not names and not case.candidates:
            raise InvalidCase("backends", "leaves nothing to judge. Name a backend, or give a candidate.")
        return replace(case, backends=names)

    def chosen(self, names: Sequence[str] | None) -> tuple[str, ...]:
        """These backends, which must be available, or for None all that are."""
        for name in names or ():
            self.backends.require(name, "backends")
        return tuple(self.backends.available() if names is None else names)

    def verify(self, case: Case) -> tuple[Report, dict[str, Result]]:
        """The report, and the result of each backend that gave one."""
        names = self.with_backends_chosen(case).backends or ()
        # One after another: kernels that share cores slow each other severalfold, which spoils their timings.
        entries = {name: self._run(name, case.call, repeat=True) for name in names}
        given = {name: Entry(result) for name, result in case.candidates.items()}
        report = self.in_judge(partial(judge, case.call, entries | given, case.options))
        return report, _results(entries)

    def answer(self, case: Case) -> RunAnswer:
        """The result of the case's `backend`, unjudged."""
        if (name := case.backend) is None:
            accepted = ", ".join([*self.backends.available(), REFERENCE])
            raise InvalidCase("backend", f"is required by /v1/run, but was not given. Accepted: {accepted}.")
        start = time.perf_counter()
        entry = self._reference(case.call) if name == REFERENCE else self._run(name, case.call, repeat=False)
        if isinstance(absent := entry.result, Absent):
            if absent.verdict == "unsupported":
                raise InvalidCase("backend", f"{name!r} cannot run this case. {absent.reason}")
            raise BackendFailed(f"{name}: {absent.reason}")
        return RunAnswer.of(case, entry, time.perf_counter() - start)

    def in_judge(self, task: Callable[[], T]) -> T:
        """Does numeric work that is not a backend's."""
        return task()

    def _run(self, name: str, call: Call, *, repeat: bool) -> Entry:
        description = self.backends.require(name, "backend")
        try:
            run = self.backends.run(name, call, repeat=repeat)
        except WorkerFailure as failure:
            return Entry(Absent("error", f"The backend {failure}"), description)
        if isinstance(run, Unsupported):
            return Entry(Absent("unsupported", run.reason), description)
        return Entry(run.result, run.backend, run.seconds, run.repeatable)

    def _reference(self, call: Call) -> Entry:
        start = time.perf_counter()
        result = self.in_judge(partial(ops.reference, call))
        return Entry(result, seconds=time.perf_counter() - start)


def _results(entries: Mapping[str, Entry]) -> dict[str, Result]:
    return {name: entry.result for name, entry in entries.items() if isinstance(entry.result, Result)}
