"""Small kernels to sweep, and the function that runs and judges them."""

import dataclasses

import numpy as np

from opverify.backend import Result
from opverify.judge import Absent, Entry, Options, judge
from opverify_backends.numpy import NumpyBackend

right = NumpyBackend().run


def runner(**kernels):
    def entry(kernel, call):
        try:
            return Entry(kernel(call))
        except ValueError as error:
            return Entry(Absent("error", str(error)))

    return lambda call: judge(
        call, {name: entry(kernel, call) for name, kernel in kernels.items()}, Options(blind_spots=False)
    )


def with_y(call, change):
    result = right(call)
    y = result.outputs["y"]
    return dataclasses.replace(result, outputs={**result.outputs, "y": change(y.copy()).astype(y.dtype)})


def unwritten_tail(call):
    """Writes whole vectors of 16 only, once a row has one."""

    def change(y):
        if y.shape[-1] > 16:
            y[..., y.shape[-1] // 16 * 16 :] = 0
        return y

    return with_y(call, change)


def one_pass_layer_norm(call):
    x = call.inputs["x"].astype(np.float32)
    axes = tuple(range(call.attrs.axis, x.ndim))
    with np.errstate(all="ignore"):
        mean = x.mean(axes, keepdims=True)
        y = (x - mean) / np.sqrt((x * x).mean(axes, keepdims=True) - mean * mean + call.attrs.epsilon)
    return Result({"y": y.astype(call.first_input.dtype)})
