"""One worker process, watched from the service."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TypeVar, cast

import psutil

from opverify.errors import InvalidCase
from opverify.tensors.limits import in_units
from opverify.workers.channel import Channel, memory_file
from opverify.workers.failures import Died, OutOfMemory, TimedOut, WorkerFailure

T = TypeVar("T")

_WATCH_MILLISECONDS = 25
_STANDARD_ERROR = 2


class Worker:
    """A fresh interpreter, never a fork. After a `WorkerFailure` it is only good for `close`."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._channel = Channel(ours, memory_file(), memory_file())
        descriptors = (lifeline, theirs.fileno(), self._channel.inbox, self._channel.outbox)
        environment = {name: value for name, value in os.environ.items() if name != "OPVERIFY_TOKEN"}
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "opverify.workers.child", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
                pass_fds=descriptors,
                env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        except OSError:
            self._release()
            raise
        finally:
            theirs.close()
            os.close(lifeline)
        self._usage = psutil.Process(self._process.pid)

    def call(self, task: Callable[[], T], seconds: float) -> T:
        """Runs a picklable task there. Raises its `InvalidCase`, or else a `WorkerFailure`."""
        try:
            self._channel.send(task)
            self._wait(seconds)
            answer = self._channel.receive()
        except (EOFError, ConnectionError):
            raise self._death() from None
        self._channel.trim()
        if isinstance(answer, WorkerFailure | InvalidCase):
            raise answer
        return cast(T, answer)

    def resident(self) -> int:
        """Private memory in use. An address-space limit would break JAX and CUDA, which map far more."""
        try:
            usage = self._usage.memory_info()
        except psutil.Error:
            return 0
        return int(usage.rss - getattr(usage, "shared", 0))

    def kill(self) -> None:
        """Ends the worker and whatever it started. Any thread may call this."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process stuck in a driver cannot be killed
            self._process.wait(5)
        self._release()

    def _release(self) -> None:
        self._channel.close()
        os.close(self._lifeline)

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        answers = select.poll()
        answers.register(self._channel.signals, select.POLLIN)
        while not answers.poll(_WATCH_MILLISECONDS):
            if self._process.poll() is not None:  # a child of the worker may be holding the socket open
                raise EOFError
            if self.resident() > self._memory:
                raise OutOfMemory(f"used more than its memory limit of {in_units(self._memory)}.")
            if time.monotonic() > deadline:
                raise TimedOut(f"timed out: it did not finish within its time limit of {seconds:g} s.")

    def _death(self) -> Died:
        try:
            status = self._process.wait(1)
        except subprocess.TimeoutExpired:
            return Died("closed its connection to the service.")
        if status >= 0:
            return Died(f"exited with status {status}.")
        if status == -signal.SIGKILL:
            return Died("was killed by SIGKILL, from outside or because the machine ran out of memory.")
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        verb = (
            "was killed by" if status in (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP) else "crashed with"
        )
        return Died(f"{verb} {name} ({signal.strsignal(-status)}).")
