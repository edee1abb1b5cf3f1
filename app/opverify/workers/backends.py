"""The installed backends, as the service sees them: by name, and without importing any."""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from opverify.backend import Call, Description
from opverify.cases import REFERENCE
from opverify.errors import InvalidCase, unknown_name
from opverify.settings import Settings
from opverify.workers import kernels
from opverify.workers.failures import WorkerFailure
from opverify.workers.pool import Pool

T = TypeVar("T")


class Backends:
    """Names that share a module share its workers. Each is probed in the background, once needed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        found = sorted(entry_points(group=kernels.GROUP), key=lambda entry: entry.name)
        hidden = {REFERENCE, *settings.disabled_backends.lower().replace(",", " ").split()}
        self._entries = {
            name: entry
            for entry in found
            if not {name := entry.name.lower(), name.partition(":")[0]} & hidden
        }
        self._probes: dict[str, Future[Description | str]] = {name: Future() for name in self._entries}
        self._unprobed: dict[str, list[EntryPoint]] = defaultdict(list)
        for entry in self._entries.values():
            self._unprobed[_module(entry)].append(entry)
        self._pools = {
            module: Pool(module, settings.backend_workers, settings.backend_memory, settings)
            for module in self._unprobed
        }

    def load(self, *names: str) -> None:
        """Starts to probe these backends, or else all."""
        for name in names or self._entries:
            module = _module(self._entries[name])
            if entries := self._unprobed.pop(module, None):
                threading.Thread(target=self._probe, args=(module, entries), daemon=True).start()

    @property
    def probed(self) -> bool:
        return all(probe.done() for probe in self._probes.values())

    def statuses(self) -> dict[str, Description | str]:
        """Each backend's description, or the reason why it is unavailable."""
        self.load()
        return {name: probe.result() for name, probe in self._probes.items()}

    def available(self) -> dict[str, Description]:
        return {name: status for name, status in self.statuses().items() if isinstance(status, Description)}

    def require(self, name: str, field: str) -> Description:
        if name not in self._probes:
            known = [*self._probes, REFERENCE] if field == "backend" else self._probes
            raise InvalidCase(field, unknown_name(name, known, "backend"))
        self.load(name)
        status = self._probes[name].result()
        if isinstance(status, str):
            raise InvalidCase(field, f"{name!r} is unavailable here. {status}")
        return status

    def run(self, name: str, call: Call, *, repeat: bool) -> kernels.Run | kernels.Unsupported:
        entry = self._entries[name]
        return self._pools[_module(entry)].call(
            partial(kernels.run, entry.value, call, repeat),
            self._settings.backend_seconds,
            load=partial(kernels.describe, entry.value),
        )

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _probe(self, module: str, entries: list[EntryPoint]) -> None:
        pool, seconds = self._pools[module], self._settings.start_seconds
        load = partial(kernels.import_module, module)
        # An import that hangs is tried once, not once for each of the module's names.
        broken = _attempt(partial(pool.call, load, seconds, load=load))
        for entry in entries:
            probe = partial(pool.call, partial(kernels.describe, entry.value), seconds, load=load)
            self._probes[entry.name.lower()].set_result(broken or _attempt(probe))


def _module(entry: EntryPoint) -> str:
    return entry.value.partition(":")[0].strip()


def _attempt(step: Callable[[], T]) -> T | str:
    try:
        return step()
    except WorkerFailure as failure:
        return f"While loading, it {failure}"
    except Exception as error:  # whatever it was, requests are waiting to hear of it
        return f"It could not be started: {error}"
