"""Which known faults a sweep's cases would have revealed so far."""

from collections.abc import Collection

import numpy as np

from opverify.judge.blind_spots import blind_spots
from opverify.judge.examiner import Examiner
from opverify.judge.report import BlindSpot, Record
from opverify.numerics.precision import Precision
from opverify.ops.common_faults import known_faults


class Coverage(Record):
    """Of one kernel in one dtype, across shapes and attributes."""

    covered: list[str] = []
    open: dict[str, BlindSpot] = {}
    """The causes that applied to some case, but would have passed them all."""

    def add(self, examiner: Examiner, precision: Precision, paths: Collection[str]) -> None:
        """Takes in a case for which the kernel gave the tensors at `paths`. Covered causes cost nothing."""
        call, has_gradients = examiner.call, any(path.startswith("gradients") for path in paths)
        faults = [
            fault
            for fault in known_faults(call, precision.resolve(call.first_input.dtype))
            if fault.cause not in self.covered and (has_gradients or "gradient" not in fault.cause)
        ]
        if not faults:
            return
        with np.errstate(all="ignore"):
            examiner.suspects(precision).faults = faults
            blind = {spot.cause: spot for spot in blind_spots(examiner, precision, paths)}
        self.covered += sorted({fault.cause for fault in faults} - blind.keys())
        self.open = {cause: spot for cause, spot in (blind | self.open).items() if cause not in self.covered}
