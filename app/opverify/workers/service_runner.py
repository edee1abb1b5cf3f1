"""The runner of a service, which must outlast whatever it is asked."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from opverify.errors import LimitExceeded
from opverify.settings import Settings
from opverify.workers.backends import Backends
from opverify.workers.failures import Busy, Died, OutOfMemory, TimedOut
from opverify.workers.kernels import import_module
from opverify.workers.pool import Pool
from opverify.workers.runner import Runner

T = TypeVar("T")

_load_judge = partial(import_module, "opverify.judge")


class ServiceRunner(Runner):
    """The judge has workers too, so that a heavy case can neither hold the GIL nor take the service down."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.backends = Backends(settings)
        self.backends.load()
        self._judges = Pool("the judge", settings.judge_workers, settings.memory_budget, settings)
        self._warming = threading.Thread(target=self._warm_judge, daemon=True)
        self._warming.start()

    @property
    def ready(self) -> bool:
        return self.backends.probed and not self._warming.is_alive()

    def in_judge(self, task: Callable[[], T]) -> T:
        try:
            return self._judges.call(task, self._settings.judge_seconds, load=_load_judge)
        except (TimedOut, OutOfMemory) as failure:
            raise LimitExceeded("inputs", f"are too much for the judge, which {failure}") from None
        except Died as failure:
            raise Busy(f"The judge's worker {failure}") from None

    def close(self) -> None:
        self.backends.close()
        self._judges.close()

    def _warm_judge(self) -> None:
        with contextlib.suppress(Busy):
            self.in_judge(_load_judge)
