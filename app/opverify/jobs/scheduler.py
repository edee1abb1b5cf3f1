"""Runs stored sweeps. One case at a time, so that they never hold more than one worker of any kind."""

import logging
import threading
import time
from collections import Counter
from functools import partial
from typing import Any

from opverify import cases
from opverify.errors import InvalidCase
from opverify.jobs import steps
from opverify.judge import Report
from opverify.messages.history import report_links
from opverify.messages.jobs import Job, JobResult, SweepRequest
from opverify.settings import Settings
from opverify.store import Store, StoreError
from opverify.store.jobs import Unfinished
from opverify.tensors.limits import Allowance
from opverify.workers import sweeping
from opverify.workers.budget import Budget, Claim
from opverify.workers.failures import Busy, printable
from opverify.workers.runner import Runner

_TURN_SECONDS = 0.5
"""After this long a job is saved, and the one that has waited longest goes on."""
_ATTEMPTS = 5
_PAUSE_SECONDS = 2

_log = logging.getLogger("uvicorn.error")


class TooManyJobs(Exception):
    pass


class Scheduler:
    def __init__(self, settings: Settings, store: Store, runner: Runner, budget: Budget) -> None:
        self._settings, self._store, self._runner, self._budget = settings, store, runner, budget
        self._setbacks = Counter[str]()
        self._admitting = threading.Lock()
        self._wanted, self._closed = threading.Event(), threading.Event()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, request: SweepRequest) -> Job:
        """Draws the first case, so that what is wrong with a request is said at once."""
        steps.check_budget(request, self._settings.max_sweep_cases)
        request = sweeping.with_backends_chosen(self._runner, request)
        first = self._runner.in_judge(partial(steps.advance, request, None))
        if first.case:
            cases.build(first.case, Allowance(self._settings))
        with self._admitting:
            if self._store.jobs.count_unfinished() >= (limit := self._settings.max_jobs):
                raise TooManyJobs(f"{limit} jobs are unfinished (OPVERIFY_MAX_JOBS). Cancel one, or wait.")
            job = self._store.jobs.add(request, first.progress)
        self._wanted.set()
        return job

    def close(self) -> None:
        """Does not wait: the turn in progress is dropped, and is taken again after the next start."""
        self._closed.set()
        self._wanted.set()

    def _serve(self) -> None:
        while not self._closed.is_set():
            self._wanted.clear()
            try:
                if job := self._store.jobs.longest_waiting():
                    self._attempt(job)
                elif not self._closed.is_set():
                    self._wanted.wait()
            except StoreError as error:
                _log.error("Jobs are held up. %s", error)
                self._closed.wait(_PAUSE_SECONDS)

    def _attempt(self, job: Unfinished) -> None:
        try:
            self._store.jobs.start(job.id)
            self._take_turn(job)
            del self._setbacks[job.id]
        except StoreError:
            raise
        except Exception as error:
            self._setbacks[job.id] += 1
            passing = isinstance(error, Busy | OSError | MemoryError)
            if passing and self._setbacks[job.id] < _ATTEMPTS:
                self._closed.wait(_PAUSE_SECONDS)
            elif not self._closed.is_set():
                _log.error(
                    "The job %s failed: %s", job.id, error, exc_info=not isinstance(error, InvalidCase)
                )
                self._store.jobs.end(job.id, "failed", printable(error))
                del self._setbacks[job.id]

    def _take_turn(self, job: Unfinished) -> None:
        request = SweepRequest.model_validate_json(job.request)
        step = self._runner.in_judge(partial(steps.advance, request, job.state))
        deadline = time.monotonic() + _TURN_SECONDS
        while step.case:
            report = self._verify(step.case)
            step = self._runner.in_judge(partial(steps.advance, request, step.state, report))
            if time.monotonic() > deadline:
                break
        # Closing kills the workers, which must not be recorded as a backend's crash.
        if not self._closed.is_set():
            self._link(job.id, step.result)
            self._store.jobs.save(job.id, step.state if step.case else None, step.progress, step.result)

    def _verify(self, fields: dict[str, Any]) -> Report:
        claim = Claim()
        try:
            case = cases.build(fields, Allowance(self._settings, partial(self._budget.grow, claim)))
            return self._runner.verify(case)[0]
        finally:
            self._budget.release(claim)

    def _link(self, id: str, result: JobResult) -> None:
        """Stores each failure's smallest case and its report. Doing so twice changes nothing."""
        for place, failure in enumerate(result.failures):
            failure.report_url, failure.case_url = report_links(failure.report.id)
            failure.script_url = f"/v1/jobs/{id}/failures/{place}/script"
            if self._store.report_json(failure.report.id) is None:
                fields = self._runner.in_judge(partial(steps.planned_fields, result.spec, failure.plan))
                fields["backends"] = list(failure.report.results)
                self._store.keep(cases.build(fields, Allowance(self._settings)), failure.report)
