"""A layer norm written in Triton passes, and fails with the commonest slip in such kernels."""

import pytest
import torch
import triton
import triton.language as tl

from opverify.backend import Result
from opverify.judge import Entry, judge
from opverify.numerics.precision import Precision
from opverify_backends.torch.tensors import to_array, to_tensor
from tests.accelerator.cases import random_call


@triton.jit
def normalise_row(x, scale, offset, y, width, epsilon, BLOCK: tl.constexpr, MASK_TAIL: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    cells = tl.program_id(0) * width + columns
    row = tl.load(x + cells, mask=inside, other=0.0).to(tl.float32)
    centred = row - tl.sum(row, axis=0) / width
    if MASK_TAIL:
        centred = tl.where(inside, centred, 0.0)
    unit = centred * tl.rsqrt(tl.sum(centred * centred, axis=0) / width + epsilon)
    gain = tl.load(scale + columns, mask=inside).to(tl.float32)
    shift = tl.load(offset + columns, mask=inside).to(tl.float32)
    tl.store(y + cells, unit * gain + shift, mask=inside)


def judged(dtype, width, device, mask_tail):
    shapes = {"x": (64, width), "scale": (width,), "offset": (width,)}
    call = random_call("layer_norm", {}, dtype, shapes, gradients=False)
    x, scale, offset = (to_tensor(given, device) for given in call.inputs.values())
    y, block = torch.empty_like(x), triton.next_power_of_2(width)
    normalise_row[(len(x),)](x, scale, offset, y, width, call.attrs.epsilon, BLOCK=block, MASK_TAIL=mask_tail)
    return judge(call, {"triton": Entry(Result({"y": to_array(y)}, precision=Precision(compute="float32")))})


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("width", [33, 1024, 5000])
def test_no_false_alarm(dtype, width, device):
    report = judged(dtype, width, device, mask_tail=True)
    assert report.verdict == "pass", report.summary


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_padding_that_leaks_into_the_variance_fails(dtype, device):
    assert judged(dtype, 33, device, mask_tail=False).verdict == "fail"
