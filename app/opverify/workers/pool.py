"""A few workers of one kind, started on demand and replaced when they fail."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from opverify.errors import InvalidCase
from opverify.settings import Settings
from opverify.workers.failures import Busy, Died, TimedOut
from opverify.workers.process import Worker

T = TypeVar("T")


class Pool:
    def __init__(self, name: str, size: int, memory: int, settings: Settings) -> None:
        self._name, self._memory, self._settings = name, memory, settings
        self._turns = threading.Semaphore(size)
        # Half of the service's requests at most, so that one hung backend leaves room for the others.
        self._places = threading.Semaphore(max(size, settings.max_requests // 2))
        self._lock = threading.Lock()
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._closed = False

    def call(self, task: Callable[[], T], seconds: float, *, load: Callable[[], object]) -> T:
        """Waits for a worker and runs `task` there, after `load`, which has its own time limit."""
        with self._turn():
            worker, sound = self._loaded_worker(load), False
            try:
                answer = worker.call(task, seconds)
                sound = True
            except InvalidCase:
                sound = True
                raise
            finally:
                # Even a mere exception retires it: after one, a GPU's context may be unusable.
                self._give_back(worker, keep=sound and worker.resident() < self._memory / 2)
            return answer

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
            for worker in self._busy:
                worker.kill()
        for worker in idle:
            worker.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if not self._places.acquire(blocking=False):
            raise Busy(f"Too many requests are waiting for {self._name}.")
        try:
            if not self._turns.acquire(timeout=self._settings.queue_seconds):
                raise Busy(f"No worker for {self._name} came free in {self._settings.queue_seconds:g} s.")
            try:
                yield
            finally:
                self._turns.release()
        finally:
            self._places.release()

    def _loaded_worker(self, load: Callable[[], object]) -> Worker:
        while True:
            with self._lock:
                if self._closed:
                    raise Busy("The service is shutting down.")
                reused = bool(self._idle)
                # The last one used has the warmest compile cache.
                worker = self._idle.pop() if reused else Worker(self._memory)
                self._busy.add(worker)
            try:
                worker.call(load, self._settings.start_seconds)
            except BaseException as failure:
                self._give_back(worker, keep=False)
                # A worker that was killed while idle is no fault of this request's.
                if not (reused and isinstance(failure, Died | TimedOut)):
                    raise
            else:
                return worker

    def _give_back(self, worker: Worker, keep: bool) -> None:
        with self._lock:
            self._busy.remove(worker)
            if keep and not self._closed:
                self._idle.append(worker)
                return
        worker.close()
