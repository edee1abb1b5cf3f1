import ctypes
from pathlib import Path

import numpy as np

from opverify.backend import Call, Description, Result

FLOATS = np.ctypeslib.ndpointer(np.float32, flags="C_CONTIGUOUS")


class Backend:
    def __init__(self) -> None:
        self.silu = np.ctypeslib.load_library("libmine", Path(__file__).parent).silu
        self.silu.argtypes = [FLOATS, FLOATS, ctypes.c_size_t]

    def describe(self) -> Description:
        return Description(about="My C kernels.", version="1.0", device="cpu", ops=["silu"])

    def supports(self, call: Call) -> bool | str:
        return (call.op == "silu" and call.first_input.dtype == np.float32) or "it has float32 silu only"

    def run(self, call: Call) -> Result:
        x = call.inputs["x"]
        y = np.empty_like(x)
        self.silu(x, y, x.size)
        return Result({"y": y}, omitted=("gradients.x",))
