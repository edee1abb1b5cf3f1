"""Runs and judges cases. Its methods block, and any number of threads may call them."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

from opverify import ops
from opverify.backend import Call, Result
from opverify.cases import Case
from opverify.errors import InvalidCase, LimitExceeded
from opverify.judge import Absent, Entry, judge
from opverify.judge.report import Report
from opverify.settings import Settings
from opverify.workers.backends import Backends
from opverify.workers.failures import Busy, Died, OutOfMemory, TimedOut, WorkerFailure
from opverify.workers.kernels import Unsupported
from opverify.workers.pool import Pool

T = TypeVar("T")


class Runner:
    """The judge has workers too, so that a heavy case can neither hold the GIL nor take the service down."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.backends = Backends(settings)
        self._judges = Pool("the judge", settings.judge_workers, settings.memory_budget, settings)
        self._warming = threading.Thread(target=self._warm_judge, daemon=True)
        self._warming.start()

    @property
    def ready(self) -> bool:
        return self.backends.probed and not self._warming.is_alive()

    def with_backends_chosen(self, case: Case) -> Case:
        """The case with its default spelt out, and every backend known to be available."""
        names = tuple(self.backends.available()) if case.backends is None else case.backends
        if not names and not case.candidates:
            raise InvalidCase("backends", "leaves nothing to judge. Name a backend, or give a candidate.")
        for name in names:
            self.backends.require(name, "backends")
        return replace(case, backends=names)

    def verify(self, case: Case) -> tuple[Report, dict[str, Result]]:
        """The report, and the result of each backend that gave one."""
        names = self.with_backends_chosen(case).backends or ()
        # One after another: kernels that share cores slow each other severalfold, which spoils their timings.
        entries = {name: self.run(name, case.call, repeat=True) for name in names}
        given = {name: Entry(result) for name, result in case.candidates.items()}
        report = self._in_judge(partial(judge, case.call, entries | given, case.options))
        return report, _results(entries)

    def run(self, name: str, call: Call, *, repeat: bool = False) -> Entry:
        description = self.backends.require(name, "backend")
        try:
            run = self.backends.run(name, call, repeat=repeat)
        except WorkerFailure as failure:
            return Entry(Absent("error", f"The backend {failure}"), description)
        if isinstance(run, Unsupported):
            return Entry(Absent("unsupported", run.reason), description)
        return Entry(run.result, run.backend, run.seconds, run.repeatable)

    def reference(self, call: Call) -> Entry:
        start = time.perf_counter()
        result = self._in_judge(partial(ops.reference, call))
        return Entry(result, seconds=time.perf_counter() - start)

    def close(self) -> None:
        self.backends.close()
        self._judges.close()

    def _in_judge(self, task: Callable[[], T]) -> T:
        try:
            return self._judges.call(task, self._settings.judge_seconds, load=_load_judge)
        except (TimedOut, OutOfMemory) as failure:
            raise LimitExceeded("inputs", f"are too much for the judge, which {failure}") from None
        except Died as failure:
            raise Busy(f"The judge's worker {failure}") from None

    def _warm_judge(self) -> None:
        with contextlib.suppress(Busy):
            self._in_judge(_load_judge)


def _load_judge() -> None:
    """Does nothing: to unpickle it, a worker imports this module and the judge with it."""


def _results(entries: Mapping[str, Entry]) -> dict[str, Result]:
    return {name: entry.result for name, entry in entries.items() if isinstance(entry.result, Result)}
