import numpy as np
import pytest
import torch
from torch.nn import functional

import opverify
from tests.client.conftest import in_process_and_in_a_folder_of_its_own  # noqa: F401
from tests.client.docs import run_page
from tests.client.kernels import cause_of, failure_of

TORCH = {"framework": "torch", "dtypes": [torch.float32], "max_cases": 8}


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t):
        ctx.save_for_backward(y := t.exp())
        return y

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.saved_tensors[0]


@pytest.mark.parametrize(
    ("fn", "op"),
    [(torch.nn.GELU(), "gelu"), (torch.tanh, "tanh"), (functional.silu, "silu"), (Exp.apply, "exp")],
)
def test_modules_builtins_and_functions(fn, op):
    with torch.no_grad():
        opverify.check(fn, op=op, **TORCH)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e5m2, torch.float64, torch.int8])
def test_bits_are_kept(dtype):
    def flipped(x):
        assert x.dtype == dtype
        return x.t()

    opverify.check(flipped, op="transpose", shapes={"x": [None, None]}, **TORCH | {"dtypes": [dtype]})


def test_an_lstm_that_returns_nested_or_fewer_outputs():
    def lstm(x, **weights):
        module = torch.nn.LSTM(x.shape[2], weights["weight_hh_l0"].shape[1], bias=False)
        return torch.func.functional_call(module, weights, x)

    options = TORCH | {"op": "rnn", "attrs": {"mode": "lstm"}, "optional_inputs": [], "max_cases": 3}
    opverify.check(lstm, **options)
    opverify.check(lambda x, **weights: lstm(x, **weights)[0], **options)


@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm_may_update_its_statistics_and_need_not_differentiate_them(is_training):
    def batch_norm(x, scale, offset, mean, variance):
        return functional.batch_norm(x, mean, variance, scale, offset, is_training)

    attrs = {"is_training": is_training, "data_format": "NCHW"}
    opverify.check(batch_norm, op="batch_norm", attrs=attrs, **TORCH | {"max_cases": 2})


@pytest.mark.parametrize(
    ("fn", "op", "cause"),
    [
        (lambda x: x.relu_(), "relu", "mutated_input"),
        (lambda x: x.detach().exp(), "exp", "missing_gradient"),
        (lambda a, b: a * b.detach(), "mul", "missing_gradient"),
        (lambda x: x.view(-1).exp().view(x.shape), "exp", "refuses_strided_inputs"),
        (lambda x: -x.as_strided([x.numel()], [1]).view(x.shape), "neg", "non_contiguous_inputs"),
    ],
)
def test_misconduct(fn, op, cause):
    assert cause_of(fn, op, **TORCH) == cause


def test_a_backward_pass_that_ignores_the_strides_of_its_upstream_gradient():
    class Neg(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return -x

        @staticmethod
        def backward(ctx, dy):
            return -dy.as_strided([dy.numel()], [1]).view(dy.shape)

    assert cause_of(Neg.apply, "neg", **TORCH) == "non_contiguous_inputs"


def test_a_backward_pass_that_raises_is_told_apart():
    class Broken(Exp):
        @staticmethod
        def backward(ctx, dy):
            raise RuntimeError("not yet")

    assert "gradients=False" in str(failure_of(Broken.apply, "exp", **TORCH))


def test_an_absent_device_is_refused():
    with pytest.raises(opverify.InvalidCase, match="device"):
        opverify.check(torch.tanh, op="tanh", device="nowhere", **TORCH)


def test_verify_takes_tensors_as_they_come():
    x = torch.from_numpy(np.linspace(-2, 2, 12).reshape(3, 4)).bfloat16().t().requires_grad_()
    y = x.exp()
    y.backward(dy := torch.ones(()).bfloat16().expand(4, 3))
    mine = {"outputs": {"y": y}, "gradients": {"x": x.grad}}
    report = opverify.verify(op="exp", inputs={"x": x}, grad_outputs={"y": dy}, candidates={"mine": mine})
    assert (report.verdict, report.results["mine"].tensors["gradients.x"].dtype) == ("pass", "bfloat16")


def test_the_examples_of_the_python_page():
    assert run_page("docs/python.md", lambda block: "torch" in block) == 1


def test_the_example_of_the_readme():
    assert run_page("README.md", lambda block: True) == 1
