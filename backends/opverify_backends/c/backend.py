"""Picks the instruction set and thread count, and hands each call to its op family."""

import importlib
import os
import platform
from collections.abc import Callable
from importlib.metadata import version

import numpy as np

from opverify.backend import Call, Description, Result, Unavailable
from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import Array, Spec, convert, is_float
from opverify_backends.c import batch_norm, layer_norm, lrn, matmul, reduce, rnn, softmax, unary
from opverify_backends.c.blas import Blas
from opverify_backends.c.kernels import Kernels, Tensors, around_channels

FAMILIES: dict[str, Callable[[Kernels, Call], tuple[Tensors, Tensors]]] = {
    "batch_norm": batch_norm.run,
    "lrn": lrn.run,
    **dict.fromkeys(reduce.OPS, reduce.run),
    "rnn": rnn.run,
    "matmul": matmul.run,
    **dict.fromkeys(("softmax", "log_softmax"), softmax.run),
    **dict.fromkeys(("layer_norm", "rms_norm"), layer_norm.run),
    **dict.fromkeys(unary.OPS, unary.run),
}
LARGEST_BLAS_DIMENSION = 2**31 - 1
MOST_LRN_CHANNELS = 2**24


class CBackend:
    """By default, uses the CPU's best instruction set and every core that the process may run on."""

    def __init__(self, instruction_set: str | None = None, threads: int | None = None) -> None:
        try:
            self._native = importlib.import_module("opverify_backends.c._native")
        except ImportError as error:
            raise Unavailable(
                f"the C extension was not built or does not load ({error}). "
                "Install GCC or Clang and Python's headers, then reinstall opverify."
            ) from error
        self.instruction_sets: tuple[str, ...] = self._native.instruction_sets()
        self.instruction_set = instruction_set or self.instruction_sets[0]
        if self.instruction_set not in self.instruction_sets:
            raise Unavailable(f"this CPU runs {', '.join(self.instruction_sets)}, not {instruction_set}.")
        self.threads = threads or _default_threads()
        self._blas = Blas.shared(self._native.use_blas)

    def describe(self) -> Description:
        return Description(
            about="Vectorised, threaded C kernels, written apart from the reference.",
            version=version("opverify"),
            device=f"cpu ({platform.machine()})",
            ops=list(FAMILIES),
            details={
                "instruction_set": self.instruction_set,
                "threads": self.threads,
                "blas": self._blas.name,
            },
        )

    def supports(self, call: Call) -> bool | str:
        if call.op not in FAMILIES:
            return f"there is no C kernel for {call.op}."
        if call.op not in reduce.OPS and not is_float(call.first_input.dtype):
            return f"the C kernel for {call.op} takes floats, not {call.first_input.dtype.name}."
        if call.op == "lrn" and around_channels(call)[1] > MOST_LRN_CHANNELS:
            return f"the C kernel for lrn takes up to {MOST_LRN_CHANNELS} channels."
        if call.op in ("matmul", "rnn"):
            longest = max(max(x.shape, default=0) for x in call.inputs.values())
            if longest > LARGEST_BLAS_DIMENSION:
                return f"the BLAS takes dimensions up to {LARGEST_BLAS_DIMENSION}, not {longest}."
        return True

    def run(self, call: Call) -> Result:
        dtype = call.first_input.dtype
        real = np.dtype(np.float64 if dtype == np.float64 else np.float32)
        kernels = Kernels(self._native.run, self._blas, self.instruction_set, self.threads, real)
        with np.errstate(all="ignore"):
            outputs, gradients = FAMILIES[call.op](kernels, call)
        precision = Precision(compute="float32") if is_float(dtype) and dtype.itemsize < 4 else Precision()
        return Result(
            _finish(kernels, outputs, dict(call.outputs)),
            _finish(kernels, gradients, call.gradients),
            precision,
        )


def _finish(kernels: Kernels, tensors: Tensors, specs: dict[str, Spec]) -> dict[str, Array]:
    """Rounds what is not yet rounded. A gradient that a family leaves out is zero."""
    finished = {}
    for name, (shape, dtype) in specs.items():
        values = tensors.get(name)
        if values is None:
            finished[name] = np.zeros(shape, dtype)
        else:
            finished[name] = (kernels.cast if is_float(dtype) else convert)(values, dtype).reshape(shape)
    return finished


def _default_threads() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
