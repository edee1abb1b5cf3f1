import jax
import jax.numpy as jnp
import numpy as np
import pytest

import opverify
from tests.client.kernels import cause_of

ONE_SHAPE = {"framework": "jax", "shapes": {"x": [3, 5]}, "max_cases": 4}


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_the_dtype_arrives(dtype):
    def tanh(x):
        assert x.dtype == dtype
        return jnp.tanh(x)

    opverify.check(tanh, op="tanh", dtypes=dtype, **ONE_SHAPE)
    assert not jax.config.jax_enable_x64


def test_narrowing_float64_is_found():
    def narrowed(x):
        return jnp.tanh(x.astype("float32")).astype(x.dtype)

    assert cause_of(narrowed, "tanh", dtypes="float64", shrink=False, **ONE_SHAPE) == "narrow_precision"


def test_gradients_are_checked_unless_switched_off():
    def stopped(x):
        return jax.lax.stop_gradient(-x)

    assert cause_of(stopped, "neg", dtypes="float32", shrink=False, **ONE_SHAPE) == "missing_gradient"
    opverify.check(stopped, op="neg", gradients=False, **ONE_SHAPE)


def test_verify_takes_its_arrays():
    x = jnp.asarray(np.linspace(-2, 2, 9), jnp.bfloat16)
    report = opverify.verify(op="exp", inputs={"x": x}, candidates={"jax": {"outputs": {"y": jnp.exp(x)}}})
    assert (report.verdict, report.results["jax"].tensors["outputs.y"].dtype) == ("pass", "bfloat16")
