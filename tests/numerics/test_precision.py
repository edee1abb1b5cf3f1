import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opverify.numerics.precision import FORMATS, Precision
from opverify.tensors.dtypes import DTYPES, FLOATS


@pytest.mark.parametrize("name", FLOATS)
@given(st.floats(-400, 400, width=32))
def test_rounding_matches_the_dtype(name, value):
    values = np.array([value, value * 2.0**-12], np.float32)
    assert (
        FORMATS[name].round(values.astype(float)).tolist()
        == values.astype(FLOATS[name]).astype(float).tolist()
    )


@pytest.mark.parametrize(
    ("dtype", "compute", "accumulate", "flushes"),
    [
        ("float64", "float64", "float64", True),
        ("float32", "float32", "float32", True),
        ("float16", "float16", "float32", False),
        ("bfloat16", "bfloat16", "float32", True),
        ("float8_e4m3fn", "bfloat16", "float32", False),
    ],
)
def test_the_defaults_follow_the_first_input(dtype, compute, accumulate, flushes):
    declared = Precision().resolve(DTYPES[dtype]).declared()
    assert declared == Precision(compute=compute, accumulate=accumulate, flush_subnormals=flushes)


def test_formats_take_their_other_spellings():
    assert Precision(compute="FP32", operands="TensorFloat32") == Precision(
        compute="float32", operands="tf32"
    )
