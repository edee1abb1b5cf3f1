"""Which known faults a sweep's cases would have revealed so far."""

from collections.abc import Collection

import numpy as np
from pydantic import Field

from opverify.judge.blind_spots import blind_spots
from opverify.judge.examiner import Examiner
from opverify.judge.report import BlindSpot, Record
from opverify.judge.suspects import Suspects
from opverify.numerics.precision import Precision
from opverify.ops.common_faults import known_faults


class Coverage(Record):
    """Of one kernel in one dtype, across shapes and attributes."""

    covered: list[str] = Field(default_factory=list)
    open: dict[str, BlindSpot] = Field(default_factory=dict)
    """The causes that applied to some case, but would have passed them all."""

    def add(self, examiner: Examiner, precision: Precision, paths: Collection[str]) -> None:
        """Takes in a case for which the kernel gave the tensors at `paths`. Covered causes cost nothing."""
        call = examiner.call
        causes = {fault.cause for fault in known_faults(call, precision.resolve(call.first_input.dtype))}
        sought = causes - set(self.covered)
        if not any(path.startswith("gradients") for path in paths):
            sought = {cause for cause in sought if "gradient" not in cause}
        if not sought:
            return
        with np.errstate(all="ignore"):
            spots = blind_spots(examiner, precision, paths, covered=causes - sought)
            for spot in spots:
                if spot.cause not in self.open and not _is_exact(
                    examiner.suspects(precision), spot.cause, paths
                ):
                    self.open[spot.cause] = spot
        self.covered += sorted(sought - {spot.cause for spot in spots})
        self.open = {cause: spot for cause, spot in self.open.items() if cause not in self.covered}


def _is_exact(suspects: Suspects, cause: str, paths: Collection[str]) -> bool:
    """A way of spoiling results is no fault where it spoils nothing, as when `abs` is truncated."""
    others = {fault.cause for fault in suspects.faults if fault.cause != cause or not fault.spoil}
    return cause not in others and all(
        np.array_equal(x, suspects.expectation.targets[path].value, equal_nan=True)
        for _, tensors in suspects.results(paths, skip=others)
        for path, x in tensors.items()
    )
