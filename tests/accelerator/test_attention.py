"""Fused attention rounds unlike the plain formula, and is right all the same."""

import pytest
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.in_process import verify
from tests.accelerator.cases import random_call

KERNELS = [
    (kernel, dtype)
    for kernel in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION")
    for dtype in ("float16", "bfloat16")
] + [("EFFICIENT_ATTENTION", "float32")]


@pytest.mark.parametrize(("kernel", "dtype"), KERNELS)
@pytest.mark.parametrize("shape", [(2, 2, 128, 64), (1, 2, 333, 128)])
@pytest.mark.parametrize("attrs", [{}, {"causal": True}, {"scale": 0.5}], ids=["plain", "causal", "peaked"])
def test_no_false_alarm(kernel, dtype, shape, attrs, targets):
    call = random_call("attention", attrs, dtype, dict.fromkeys("qkv", shape))
    with sdpa_kernel(getattr(SDPBackend, kernel)):  # PyTorch raises an error rather than use another
        report = verify(kernel, targets["torch:cuda"], call)
    assert report.verdict == "pass", report.summary
    assert not report.results[kernel].omitted
