"""Runs calls with one of TensorFlow's kernel libraries, and checks that it was that one."""

import contextlib
import functools

import cachetools
import numpy as np
import tensorflow as tf

from opverify.backend import Call, Description, Result, Unavailable, Unsupported
from opverify.numerics.precision import Precision
from opverify_backends import adapter
from opverify_backends.tensorflow.kernels import KERNELS, OWN_DTYPE, check_values, forward
from opverify_backends.tensorflow.program import Arrays, Program

CACHED_PROGRAMS = 8
_PREFIXES = {"XLA": "Xla", "oneDNN": "_Mkl"}
_REFUSALS = (TypeError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError, tf.errors.UnimplementedError)


class TensorFlowBackend:
    def __init__(self, library: str) -> None:
        tf.get_logger().setLevel("ERROR")
        self._library = library
        self._programs: cachetools.LRUCache[object, Program] = cachetools.LRUCache(CACHED_PROGRAMS)
        self._last_run: dict[str, str] = {}
        square = {"x": np.eye(64, dtype=np.float32)}
        probe = Program(lambda x: {"y": x @ x}, square, {}, xla=library == "XLA")
        probe.run(square, {})
        if (found := _library_of(probe)) != library:
            raise Unavailable(f"This TensorFlow was asked for {library}'s kernels, but runs {found}'s.")

    def describe(self) -> Description:
        fallback = ", and by Eigen where oneDNN has no kernel" if self._library == "oneDNN" else ""
        return Description(
            about=f"TensorFlow's raw ops and their gradients, run by {self._library}{fallback}.",
            version=tf.__version__,
            device="cpu",
            ops=list(KERNELS),
            details=dict(self._last_run),
        )

    def supports(self, call: Call) -> bool | str:
        if call.op == "rnn":
            return "TensorFlow's CudnnRNN ops have no kernels for the CPU"
        return adapter.has_op(call, KERNELS, "TensorFlow")

    def run(self, call: Call) -> Result:
        adapter.require_one_float_dtype(call, but=OWN_DTYPE.get(call.op, ()))
        check_values(call)
        if call.op == "batch_norm" and self._library != "XLA":  # the others register a stub for the fused op
            adapter.require_plain_batch_norm(call)
        if upstream := adapter.upstream_gradients(call, ["y"]):
            with contextlib.suppress(Unsupported):  # it may lack only the backward kernel
                return self._run(call, upstream)
        return self._run(call, {})

    def _run(self, call: Call, upstream: Arrays) -> Result:
        key = (
            call.op,
            call.attrs,
            bool(upstream),
            *((name, x.shape, x.dtype) for name, x in call.inputs.items()),
        )
        try:
            if key not in self._programs:
                xla = self._library == "XLA"
                self._programs[key] = Program(functools.partial(forward, call), call.inputs, upstream, xla)
            program = self._programs[key]
            outputs, gradients = program.run(call.inputs, upstream)
        except (*_REFUSALS, tf.errors.InternalError) as error:
            if isinstance(error, tf.errors.InternalError) and "support" not in _gist(error):
                raise
            raise Unsupported(f"TensorFlow refuses it: {_gist(error)}") from error
        found = _library_of(program)
        if found != self._library and (self._library, found) != ("oneDNN", "Eigen"):
            raise RuntimeError(f"TensorFlow ran {found}'s kernels, not {self._library}'s")
        self._last_run = {"library": found, "kernels": " ".join(sorted(program.kernels))}
        return adapter.result(call, outputs, gradients, Precision())


def _library_of(program: Program) -> str:
    for library, prefix in _PREFIXES.items():
        if any(kernel.startswith(prefix) for kernel in program.kernels):
            return library
    return "Eigen"


def _gist(error: Exception) -> str:
    """The message of the runtime, without the stack trace that Python wraps round it."""
    return str(error.__context__ or error).strip().splitlines()[0][:300]
