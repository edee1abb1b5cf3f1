import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opverify
from opverify.client.layouts import lay_out
from tests.client.kernels import cause_of, failure_of, naive_softmax, softmax

FEW = {"max_cases": 6}


def place(label, message):
    return re.search(rf"^  {label} +(\S+)$", str(message), re.MULTILINE)[1]


def test_a_right_kernel_passes_and_leaves_no_file():
    result = opverify.check(softmax, op="softmax")
    assert (result.verdict, result.stopped) == ("pass", "covered")
    assert not list(Path().iterdir())


def test_a_failure_says_what_where_and_how_to_replay():
    failure = failure_of(naive_softmax, "softmax", seed=7)
    assert isinstance(failure, AssertionError)
    [found] = failure.result.failures
    assert found.elements <= 64
    for expected in (found.cause, found.description, "seed 7", "worst at", "allowed"):
        assert expected in str(failure)
    replayed = opverify.verify(place("case file", failure))
    assert replayed.results["naive_softmax"].diagnoses[0].cause == found.cause
    compile(Path(place("script", failure)).read_text(), "script", "exec")


def test_the_service_gives_the_same_result_and_a_link(service, monkeypatch):
    def gist(failure):
        [found] = failure.result.failures
        return failure.result.summary, found.plan, found.report.results["naive_softmax"].model_dump_json()

    here = failure_of(naive_softmax, "softmax")
    monkeypatch.setenv("OPVERIFY_URL", service.url)
    there = failure_of(naive_softmax, "softmax")
    assert gist(there) == gist(here)
    assert service.client.get(place("report", there)).json()["verdict"] == "fail"


def test_an_unreachable_service_is_no_assertion(monkeypatch):
    monkeypatch.setenv("OPVERIFY_URL", "ftp://127.0.0.1")
    with pytest.raises(opverify.ServiceError):
        opverify.check(softmax, op="softmax")


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float64"])
def test_bits_are_kept(dtype):
    def negated(x):
        assert x.dtype.name == dtype
        return -x

    opverify.check(negated, op="neg", dtypes=[dtype], **FEW)


def test_a_kernel_that_ignores_strides():
    def relu(x):
        return np.maximum(x.ravel("K"), 0).reshape(x.shape)

    assert cause_of(relu, "relu") == "non_contiguous_inputs"
    opverify.check(relu, op="relu", contiguous=True, **FEW)


def test_a_kernel_that_refuses_strides():
    def relu(x, refusal=ValueError):
        if not x.flags.c_contiguous:
            raise refusal
        return np.maximum(x, 0)

    assert cause_of(relu, "relu") == "refuses_strided_inputs"
    opverify.check(lambda x: relu(x, NotImplementedError), op="relu", **FEW)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "sliced"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
def test_a_layout_keeps_the_values(layout, shape):
    x = np.arange(np.prod(shape)).reshape(shape).astype(ml_dtypes.bfloat16)
    view = lay_out(x, layout).view
    assert (view.shape, view.tobytes()) == (shape, x.tobytes())
    assert view.flags.c_contiguous == (layout == "contiguous" or x.size <= 1)


def test_a_mutated_input():
    def in_place(x):
        return np.negative(x, out=x)

    assert cause_of(in_place, "neg") == "mutated_input"
    opverify.check(in_place, op="neg", mutates=["x"], **FEW)


def test_a_reused_output_buffer_hides_nothing():
    buffers = {}

    def wrong_when_contiguous(x):
        y = buffers.setdefault(x.shape, np.empty(x.shape, x.dtype))
        y[...] = x if x.flags.c_contiguous else -x
        return y

    assert failure_of(wrong_when_contiguous, "neg").result.failures[0].cases[0] == 0


def test_an_exception_is_shrunk_and_chained():
    def picky(x):
        if x.size > 3:
            raise IndexError("too many")
        return -x

    failure = failure_of(picky, "neg")
    assert isinstance(failure.__cause__, IndexError)
    assert (failure.result.verdict, failure.result.failures[0].elements) == ("error", 4)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x: None, "returned no tensor"),
        (lambda x: "done", "which is no tensor"),
        (lambda x: {"out": -x}, "unknown output 'out'"),
        (lambda x: -x[..., None], "wrong_shape"),
        (lambda x: x.neg(), 'framework="torch"'),
    ],
)
def test_what_is_no_result_is_explained(kernel, words):
    assert words in " ".join(str(failure_of(kernel, "neg")).split())


@pytest.mark.parametrize("wrap", [lambda y: (y, "saved"), lambda y: [y], lambda y: {"y": y, "saved": 1}])
def test_tuples_and_dicts(wrap):
    opverify.check(lambda x: wrap(-x), op="neg", **FEW)


def test_inconclusive_does_not_pass():
    with pytest.raises(opverify.Inconclusive, match="would pass too"):
        opverify.check(np.tanh, op="tanh", values={"x": [1e-6, 2e-6]}, dtypes="bfloat16", empty=False, **FEW)


def test_precision_is_granted_only_where_declared():
    def in_half(x):
        return np.tanh(x).astype(np.float16).astype(np.float32)

    assert 'precision={"compute"' in str(failure_of(in_half, "tanh"))
    opverify.check(in_half, op="tanh", precision={"compute": "float16"}, **FEW)


@pytest.mark.parametrize(
    "backward",
    [
        lambda a, b, grad_y: (grad_y * b, grad_y * a),
        lambda a, b, dy: {"da": dy * b, "db": dy * a},
        lambda a, b, grad_outputs: {"a": grad_outputs["y"] * b, "b": grad_outputs["y"] * a},
    ],
)
def test_a_backward_function(backward):
    opverify.check(np.multiply, op="mul", backward=backward, shapes={"a": [3, 5], "b": [3, 5]}, **FEW)


def test_a_wrong_and_a_missing_gradient():
    opverify.check(np.tanh, op="tanh", backward=lambda y, dy: dy * (1 - y * y), **FEW)
    wrong = failure_of(np.tanh, "tanh", backward=lambda y, dy: dy * (1 - y))
    assert wrong.result.failures[0].report.results["tanh"].tensors["gradients.x"].verdict == "fail"

    half = {"backward": lambda b, dy: (dy * b, None), "shapes": {"a": [4], "b": [4]}}
    assert cause_of(np.multiply, "mul", **half) == "missing_gradient"
    opverify.check(np.multiply, op="mul", gradients=["a"], **half, **FEW)


def test_an_unwritable_folder_does_not_hide_the_failure():
    Path("taken").touch()
    assert "not written" in str(failure_of(np.abs, "neg", failures_dir="taken/here"))


def test_importing_loads_nothing_heavy():
    heavy = {"numpy", "torch", "jax", "fastapi", "sqlalchemy"}

    def loaded(statement):
        code = f"import sys, opverify; {statement}; print(*sys.modules)"
        return list(heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split()))

    assert loaded("import opverify.client.pytest_plugin") == []
    assert loaded("[getattr(opverify, name) for name in opverify.__all__]") == ["numpy"]
