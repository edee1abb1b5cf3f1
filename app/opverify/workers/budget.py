"""The memory that requests in progress may hold between them."""

import threading
from dataclasses import dataclass, field

from opverify.errors import LimitExceeded
from opverify.tensors.limits import in_units
from opverify.workers.failures import Busy


@dataclass(eq=False)
class Claim:
    """One request's share, which grows as more of its case becomes known."""

    held: int = 0
    wanted: int = 0


@dataclass
class Budget:
    total: int
    patience: float
    """Seconds that a request waits for others to finish."""
    _free: int = field(init=False)
    _waiting: set[Claim] = field(default_factory=set)
    _changed: threading.Condition = field(default_factory=threading.Condition)

    def __post_init__(self) -> None:
        self._free = self.total

    def grow(self, claim: Claim, size: int) -> None:
        """Waits until `size` more bytes fit. Small requests go past a large one that is waiting."""
        if claim.held + size > self.total:
            raise LimitExceeded(
                "",
                f"The case needs about {in_units(claim.held + size)} of memory. "
                f"Accepted: up to {in_units(self.total)} (OPVERIFY_MEMORY_BUDGET).",
            )
        with self._changed:
            claim.wanted = size
            self._waiting.add(claim)
            if size > self._free:
                self._changed.notify_all()
                self._changed.wait_for(lambda: size <= self._free or self._must_yield(claim), self.patience)
            self._waiting.remove(claim)
            if size > self._free:
                raise Busy("Other requests are using the memory that this case needs.")
            self._free -= size
            claim.held += size

    def release(self, claim: Claim) -> None:
        with self._changed:
            self._free += claim.held
            claim.held = 0
            self._changed.notify_all()

    def _must_yield(self, claim: Claim) -> bool:
        """Where all who hold memory are waiting for more than is free, the one who has least gives up."""
        holders = [other for other in self._waiting if other.held]
        all_waiting = self._free + sum(other.held for other in holders) == self.total
        stuck = all_waiting and all(other.wanted > self._free for other in holders)
        return stuck and claim is min(holders, key=lambda other: other.held, default=None)
