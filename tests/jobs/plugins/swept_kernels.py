import time
from pathlib import Path

import numpy as np

from opverify.backend import Result
from opverify_backends.numpy import NumpyBackend


class Naive(NumpyBackend):
    """A softmax that does not subtract the maximum."""

    def run(self, call):
        with np.errstate(all="ignore"):
            e = np.exp(call.inputs["x"])
            return Result({"y": e / e.sum(call.attrs.axis, keepdims=True)})


class Gated(NumpyBackend):
    """Right, but slow while the service's folder has a file named `slow`. It tallies its calls."""

    def run(self, call):
        with Path("calls").open("a") as tally:
            tally.write("x")
        if Path("slow").exists():
            time.sleep(0.3)
        return super().run(call)
