import numpy as np

from opverify import ops
from opverify.backend import Result
from opverify.judge import Entry, Options, judge
from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import DTYPES, convert


def normal(*shape, dtype="float32", seed=0, mean=0.0, spread=1.0):
    return np.random.default_rng(seed).normal(mean, spread, shape).astype(DTYPES[dtype])


def wide(x):
    return x.astype(np.float64)


def rounded(call, y=None, precision=None, **gradients):
    """A result from values of any precision, rounded once."""
    outputs = {} if y is None else {"y": convert(np.asarray(y), call.outputs["y"].dtype)}
    gradients = {name: convert(np.asarray(g), call.inputs[name].dtype) for name, g in gradients.items()}
    return Result(outputs, gradients, Precision(**precision or {}))


def truth(call):
    return ops.reference(call).outputs["y"]


def examined(call, result, **options):
    return judge(call, {"mine": Entry(result)}, Options(**{"blind_spots": False} | options)).results["mine"]


def verdict(call, y=None, precision=None, **gradients):
    return examined(call, rounded(call, y, precision, **gradients)).verdict


def cause(call, y=None, precision=None, **gradients):
    report = examined(call, rounded(call, y, precision, **gradients))
    assert report.verdict == "fail", report.summary
    return report.diagnoses[0].cause
