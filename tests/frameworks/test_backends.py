"""Each adapter, through its worker. The reference is the witness that it means what the catalogue means."""

import numpy as np
import pytest

from opverify.cases import Case, from_case_file
from opverify.ops import CATALOGUE

TORCH, ORT, XNN, TFJS = "torch", "onnxruntime", "xnnpack", "tfjs-wasm"
TF = EIGEN, ONEDNN, XLA = "tensorflow:eigen", "tensorflow:onednn", "tensorflow:xla"
ALL = (TORCH, *TF, ORT, XNN, TFJS)
BIG = (TORCH, *TF, ORT)
GENERAL = (*BIG, TFJS)

NCHW = {"data_format": "NCHW"}
QUANTIZED = {"input_scale": 0.5, "input_zero_point": 3, "output_scale": 0.25, "output_zero_point": 7}
NORMALISED = {"x": (2, 3, 5, 4), "scale": (4,), "offset": (4,)}
STATISTICS = {"mean": (4,), "variance": np.float32([0.5, 1, 2, 3])}
BYTES = np.arange(-30, 30, dtype=np.int8).reshape(2, 3, 5, 2)
QKV = {"q": (2, 4, 3, 8), "k": (2, 2, 5, 8), "v": (2, 2, 5, 6)}


def weights(gates, features, suffixes):
    shapes = {"weight_ih": (gates * 3, features), "weight_hh": (gates * 3, 3), "bias_hh": (gates * 3,)}
    return {name + suffix: shape for name, shape in shapes.items() for suffix in suffixes}


def recurrent(mode, gates):
    attrs = {"mode": mode, "bidirectional": True, "time_major": False}
    inputs = {"x": (3, 4, 2), "h0": (2, 3, 3), "sequence_lengths": np.array([2, 3, 1])}
    return "rnn", attrs, inputs | weights(gates, 2, ["_l0", "_l0_reverse"]), (TORCH, ORT)


CASES = [
    ("batch_norm", {"is_training": False}, NORMALISED | STATISTICS, GENERAL),
    ("batch_norm", {"is_training": False, **NCHW}, NORMALISED | STATISTICS | {"x": (3, 4, 5)}, GENERAL),
    ("batch_norm", {"is_training": True, "exponential_avg_factor": 0.25}, NORMALISED | STATISTICS, BIG),
    (
        "batch_norm",
        {"is_training": True, "activation": "relu"},
        NORMALISED | {"side_input": (2, 3, 5, 4)},
        (XLA,),
    ),
    ("lrn", {"size": 3, "alpha": 0.5, **NCHW}, {"x": (2, 7, 3)}, GENERAL),
    ("lrn", {"size": 4, "alpha": 0.5}, {"x": (2, 7)}, (TORCH,)),
    ("reduce", {"kind": "max", "axes": [0, 2], "keepdims": True}, {"x": (2, 3, 5)}, ALL),
    ("reduce", {"kind": "sum", "axes": [1], "quantization": QUANTIZED}, {"x": BYTES // 4}, (XNN,)),
    ("reduce", {"kind": "max", "quantization": QUANTIZED}, {"x": BYTES}, ()),
    ("reduce", {"kind": "sum", "axes": [1]}, {"x": BYTES}, (TORCH, *TF)),
    ("global_avg_pool", {"quantization": QUANTIZED}, {"x": BYTES}, (ORT, XNN)),
    ("global_sum_pool", NCHW, {"x": (2, 3, 5, 4)}, ALL),
    recurrent("lstm", 4),
    recurrent("gru", 3),
    recurrent("rnn_relu", 1),
    ("rnn", {"mode": "gru", "num_layers": 2}, {"x": (4, 2, 3), **weights(3, 3, ["_l0", "_l1"])}, (TORCH,)),
    ("matmul", {"transpose_b": True}, {"a": (2, 3, 5), "b": (2, 4, 5)}, GENERAL),
    ("matmul", {"transpose_a": True}, {"a": (5, 3), "b": (5, 4), "bias": (4,)}, BIG),
    ("conv", {"padding": "same", "strides": 2}, {"x": (2, 6, 5, 3), "w": (4, 3, 3, 2)}, GENERAL),
    ("conv", {"padding": [[2, 1]], "groups": 2}, {"x": (2, 7, 4), "w": (6, 2, 3), "bias": (6,)}, BIG),
    ("avg_pool", {"window": [3], "padding": 1, "count_include_pad": True}, {"x": (2, 7, 3)}, (TORCH, ORT)),
    ("max_pool", {"window": [2, 2], "ceil_mode": True}, {"x": (2, 5, 5, 3)}, (TORCH, ORT)),
    ("softmax", {"axis": 0}, {"x": (3, 5)}, BIG),
    ("layer_norm", {"axis": 1}, {"x": (2, 3, 5), "offset": (3, 5)}, (TORCH, ORT)),
    ("group_norm", {"groups": 2}, NORMALISED, (TORCH, ORT)),
    ("attention", {"causal": True, "causal_align": "bottom_right"}, QKV, (TORCH, ORT)),
    ("attention", {"causal": True, "scale": 0.5}, QKV | {"mask": (3, 5)}, (TORCH, ORT)),
    ("rope", {"interleaved": True}, {"x": (2, 2, 3, 4), "cos": (3, 2), "sin": (3, 2)}, (ORT,)),
    ("cross_entropy", {"reduction": "none"}, {"logits": (2, 5), "labels": np.array([4, 0])}, BIG),
    ("cross_entropy", {"label_smoothing": 0.1}, {"logits": (2, 5), "labels": np.array([4, -100])}, (TORCH,)),
    ("sub", {}, {"a": (2, 3), "b": np.float16([1, 2, 3])}, ()),
]
"""An op, its attributes, its inputs' shapes or values, and the backends that have it."""


def results(runner, op, attrs, inputs, backends, dtype="float32"):
    random = np.random.default_rng(0)
    arrays = {
        name: random.normal(size=given).astype(dtype) if isinstance(given, tuple) else given
        for name, given in inputs.items()
    }
    gradients = next(iter(arrays.values())).dtype.kind not in "iu"
    case = Case.of(
        op=op, attrs=attrs, inputs=arrays, gradients=gradients, backends=backends, blind_spots=False
    )
    return runner.verify(case)[0].results


@pytest.mark.parametrize(("op", "attrs", "inputs", "having"), CASES, ids=[case[0] for case in CASES])
def test_a_backend_passes_or_says_why_not(runner, op, attrs, inputs, having):
    for name, result in results(runner, op, attrs, inputs, ALL).items():
        assert result.verdict == ("pass" if name in having else "unsupported"), f"{name} {result.summary}"


@pytest.mark.parametrize("name", ALL)
def test_it_runs_the_example_of_each_op_that_it_lists(runner, name):
    refused = set()
    # The examples broadcast, which is a finding for these two.
    broken = ("maximum", "minimum") if name == TFJS else ()
    for op in (op for op in runner.backends.require(name, "backend").ops if op not in broken):
        result = results(runner, op, *CATALOGUE[op].example(), [name])[name]
        assert result.verdict in ("pass", "unsupported"), f"{op} {result.summary}"
        refused |= {op} if result.verdict == "unsupported" else set()
    assert refused <= {"batch_norm", "cross_entropy", "matmul", "conv"}


@pytest.mark.parametrize("name", ALL)
def test_on_the_outside_vectors_only_the_findings_fail(runner, vectors, name):
    findings = {
        TORCH: (),
        ORT: ("reduce",),
        XNN: ("reduce",),
        XLA: ("batch_norm", "lrn", "cumsum", "reduce"),
        TFJS: ("avg_pool", "max_pool", "reduce", "log1p", "cumsum", "matmul", "minimum", "maximum"),
    }.get(name, ("lrn", "cumsum", "reduce"))
    verdicts = []
    for path in sorted(vectors.rglob("*.safetensors")):
        call = from_case_file(path.read_bytes()).call
        tensors = {"inputs": call.inputs, "grad_outputs": call.grad_outputs}
        case = Case.of(
            op=call.op, attrs=call.attrs.model_dump(), **tensors, backends=[name], blind_spots=False
        )
        report, _ = runner.verify(case)
        assert report.verdict not in ("fail", "error") or call.op in findings, (
            f"{path.name}: {report.summary}"
        )
        verdicts.append(report.verdict)
    assert verdicts.count("pass") >= 20


def test_tensors_that_a_library_does_not_give_are_listed(runner):
    found = results(runner, "batch_norm", {"is_training": False}, NORMALISED | STATISTICS, GENERAL)
    statistics = ["gradients.mean", "gradients.variance"]
    assert {name: result.omitted for name, result in found.items()} == {
        **dict.fromkeys((TORCH, *TF), statistics),
        ORT: ["gradients.x", "gradients.scale", "gradients.offset", *statistics],
        TFJS: [],
    }


def test_each_tensorflow_says_whose_kernels_ran(runner):
    def libraries(op, attrs, inputs):
        return [
            result.backend.details["library"] for result in results(runner, op, attrs, inputs, TF).values()
        ]

    assert libraries("batch_norm", {"is_training": True}, NORMALISED) == ["Eigen", "oneDNN", "XLA"]
    assert libraries("exp", {}, {"x": (3,)}) == ["Eigen", "Eigen", "XLA"]


def test_xnnpack_refuses_what_litert_would_run_itself(runner):
    result = results(runner, "reduce", {"kind": "sum", "axes": []}, {"x": (3,)}, [XNN])[XNN]
    assert (result.verdict, "not XNNPACK's" in result.summary) == ("unsupported", True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2"])
def test_narrow_floats_arrive_and_return_bit_for_bit(runner, dtype):
    for name, result in results(runner, "transpose", {}, {"x": (3, 5)}, [TORCH, ORT], dtype).items():
        assert (result.verdict, result.tensors["outputs.y"].max_abs_error) == ("pass", 0), name
