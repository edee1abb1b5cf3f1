"""XNNPACK's own results pass under its spellings. LiteRT reaches neither the clamp nor the squares."""

import numpy as np
import pytest

from opverify_backends import xnnpack
from tests.spellings.verifying import assert_both_pass, drawn

QUANTIZATION = {"input_scale": 0.5, "input_zero_point": 3, "output_scale": 0.7, "output_zero_point": -2}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("xnn.static_reduce", {"reduce_operator": "xnn_reduce_mean", "reduction_axes": [0, 2]}),
        ("xnn.global_average_pooling", {"flags": "XNN_FLAG_KEEP_DIMS"}),
        ("xnn.global_sum_pooling", {"pooling_dims": 1}),
    ],
)
def test_reductions(op, attrs, dtype):
    inputs = {"input": (20 * drawn(input=(2, 3, 5, 7))["input"]).astype(dtype)}
    quantization = {"quantization": QUANTIZATION} if dtype is np.int8 else {}
    assert_both_pass(op, attrs | quantization, inputs, backend=xnnpack.backend())
