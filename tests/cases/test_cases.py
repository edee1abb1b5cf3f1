import json
import subprocess
import sys

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opverify import cases
from opverify.cases import Case
from opverify.errors import InvalidCase, LimitExceeded
from opverify.tensors import casefile
from opverify.tensors.limits import Allowance, Limits
from tests.tensors.test_npy import saved

X = np.float32([[1, 2, 3], [4, 5, 6]])
Y = np.float32([6, 15])
ATTRS = {"kind": "sum", "axes": [1]}
SUM = {"op": "reduce", "attrs": ATTRS, "inputs": {"x": X.tolist()}}
WHOLE = SUM | {"candidates": {"torch-2.1": {"outputs": {"y": Y.tolist()}, "precision": {"compute": "fp32"}}}}
TENSORS = {"inputs.x": X, "candidates.torch-2.1.outputs.y": Y}
WITHOUT_TENSORS = {
    "op": "reduce",
    "attrs": ATTRS,
    "candidates": {"torch-2.1": {"precision": {"compute": "f32"}}},
}


def form(*parts):
    files = [(name, ("file" if isinstance(part, bytes) else None, part)) for name, part in parts]
    request = httpx.Request("POST", "http://localhost", files=files)
    return request.read(), request.headers["content-type"]


def case_file(request=WITHOUT_TENSORS, tensors=TENSORS):
    return casefile.write({"request": json.dumps(request), "format": "pt"}, tensors)


def as_file(case):
    return b"".join(cases.to_case_file(case))


HEAD = [("op", "reduce"), ("attrs", json.dumps(ATTRS)), ("candidates.torch-2.1.precision.compute", "fp32")]
ENCODINGS = {
    "json": (json.dumps(WHOLE).encode(), "application/json"),
    "curl -d": (json.dumps(WHOLE).encode(), "application/x-www-form-urlencoded"),
    "byte-order mark": (json.dumps(WHOLE).encode("utf-8-sig"), ""),
    "utf-16": (json.dumps(WHOLE).encode("utf-16"), ""),
    "nulls": (json.dumps(WHOLE | {"grad_outputs": None, "backends": None}).encode(), ""),
    "case file": (case_file(), "application/x-safetensors"),
    "case file without a type": (case_file(), ""),
    "npy parts": form(*HEAD, *((name, saved(np.save, x)) for name, x in TENSORS.items())),
    "json parts": form(*HEAD, *((name, json.dumps(x.tolist())) for name, x in TENSORS.items())),
    "one-tensor archives": form(*HEAD, *((name, saved(np.savez, x)) for name, x in TENSORS.items())),
    "group archives": form(
        *HEAD,
        ("inputs", saved(np.savez_compressed, x=X)),
        ("candidates.torch-2.1.outputs", casefile.write({}, {"y": Y})),
    ),
    "namesakes": form(*HEAD, *((name, saved(np.savez, x=X, y=Y)) for name in TENSORS)),
    "an archive of paths": form(*HEAD, ("tensors", saved(np.savez, **TENSORS))),
    "a request part": form(("request", json.dumps(WITHOUT_TENSORS)), ("file", casefile.write({}, TENSORS))),
    "a case file with changes": form(
        ("attrs.kind", "sum"), ("case", case_file(WITHOUT_TENSORS | {"attrs": ATTRS | {"kind": "max"}}))
    ),
}


@pytest.mark.parametrize(("body", "content_type"), ENCODINGS.values(), ids=ENCODINGS)
def test_every_encoding_gives_the_same_case(body, content_type):
    case = cases.decode(body, content_type)
    assert (case.call.op, case.call.attrs.kind, case.call.attrs.axes, case.backends) == (
        "reduce",
        "sum",
        (1,),
        (),
    )
    np.testing.assert_array_equal(case.call.inputs["x"], X, strict=True)
    np.testing.assert_array_equal(case.candidates["torch-2.1"].outputs["y"], Y, strict=True)
    assert case.candidates["torch-2.1"].precision.compute == "float32"


@pytest.mark.parametrize(
    "parts", [["numpy", "jax:cpu"], ["NumPy, JAX:cpu"], ['["numpy", "jax:cpu", "numpy"]']]
)
def test_backends_in_a_form(parts):
    body = form(("case", json.dumps(SUM)), *(("backends", part) for part in parts))
    assert cases.decode(*body).backends == ("numpy", "jax:cpu")


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        ((b"", ""), "body", "empty"),
        ((b"[1]", ""), "body", "a JSON object"),
        ((b'{"op": "lrn",}', ""), "body", "line 1 column"),
        ((b'{"op": "lrn", "op": "rnn"}', ""), "body", "twice"),
        ((b"[" * 10**6, ""), "body", "deeply"),
        ((b'{"op": "\xff"}', ""), "body", "UTF-8"),
        ((case_file()[:-1], ""), "candidates.torch-2.1.outputs.y", "truncated"),
        ((case_file({}), ""), "op", "metadata"),
        ((case_file(tensors={"x": X}), ""), "x", "inputs.NAME"),
        ((case_file(SUM), ""), "inputs.x", "twice"),
        ((b"x", "multipart/form-data"), "Content-Type", "boundary"),
        ((ENCODINGS["npy parts"][0][:-20], ENCODINGS["npy parts"][1]), "body", "truncated"),
        (form(*HEAD, ("x", saved(np.save, X))), "x", "inputs.x"),
        (form(*HEAD, ("inputs.x", "x.npy")), "inputs.x", "=@FILE"),
        (form(*HEAD, ("inputs.x", saved(np.savez, a=X, b=X))), "inputs.x", "single tensor"),
        (form(*HEAD, ("op", "lrn")), "op", "twice"),
        (form(("attrs", "{size: 5}")), "attrs", "not valid JSON"),
        (form(("atrs", "{}")), "atrs", "did you mean 'attrs'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_explained(body, field, words):
    with pytest.raises(InvalidCase, match=words) as refusal:
        cases.decode(*body)
    assert refusal.value.field == field


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"backnds": []}, "backnds", "did you mean 'backends'"),
        ({"candidates": {"a": {}}}, "candidates.a", "empty"),
        ({"candidates": {"a": {"y": Y}}}, "candidates.a.y", "outputs"),
        ({"candidates": {"a": {"outputs": {"out": Y}}}}, "candidates.a.outputs.out", "Accepted: y"),
        ({"candidates": {"a": {"gradients": {"x": X}}}}, "candidates.a.gradients", "grad_outputs"),
        ({"candidates": {"c": {"outputs": {"y": Y}}}, "backends": ["c"]}, "candidates.c", "another name"),
        ({"grad_outputs": {"dy": Y}}, "grad_outputs.dy", "did you mean 'y'"),
        ({"grad_outputs": {"y": X}}, "grad_outputs.y", "shape"),
        ({"inputs": {"x": X.astype(np.int8)}, "gradients": True}, "gradients", "floating-point"),
    ],
)
def test_a_bad_field_is_explained(fields, field, words):
    with pytest.raises(InvalidCase, match=words) as refusal:
        Case.of(**SUM | fields)
    assert refusal.value.field == field


@pytest.mark.parametrize(("dtype", "read_as"), [("f8", "f8"), ("f4", "f4"), ("f2", "f4"), ("i1", "i1")])
def test_a_bare_result_follows_the_expected_dtype(dtype, read_as):
    case = Case.of(**WHOLE | {"inputs": {"x": X.astype(dtype)}})
    assert case.candidates["torch-2.1"].outputs["y"].dtype == read_as


def test_the_drawn_upstream_gradient_is_seeded_and_unlike_the_input():
    def call(**more):
        x = {"shape": [50, 3], "random": {"seed": 0}}
        inputs = {"x": x, "scale": X[0], "offset": X[1]}
        return Case.of(
            op="batch_norm", attrs={"is_training": True}, inputs=inputs, gradients=True, **more
        ).call

    drawn = call().grad_outputs
    assert list(drawn) == ["y"]
    np.testing.assert_array_equal(drawn["y"], call().grad_outputs["y"])
    for other in (call(seed=1).grad_outputs["y"], call().inputs["x"]):
        assert abs(np.corrcoef(drawn["y"].ravel(), other.ravel())[0, 1]) < 0.3


def test_a_case_file_holds_the_whole_case():
    more = {"gradients": True, "backends": ["numpy"], "tolerance": {"ulp": 2}, "baseline": "numpy"}
    case = Case.of(**WHOLE | more | {"attrs": {"kind": "sum", "axes": (np.int64(1),)}})
    again = cases.from_case_file(as_file(case))
    assert (again.options, again.backends, again.call.attrs) == (case.options, case.backends, case.call.attrs)
    np.testing.assert_array_equal(again.call.grad_outputs["y"], case.call.grad_outputs["y"])
    assert as_file(again) == as_file(case)


@pytest.mark.parametrize(
    ("limit", "variable"),
    [
        ({"max_case_bytes": 23}, "MAX_CASE_BYTES"),
        ({"max_work": 1}, "MAX_WORK"),
        ({"max_json_values": 9}, "JSON"),
    ],
)
def test_limits_name_their_setting(limit, variable):
    with pytest.raises(LimitExceeded, match=variable):
        cases.from_json(json.dumps(SUM).encode(), Allowance(Limits(**limit)))


def test_too_much_work_is_refused_before_anything_is_drawn(monkeypatch):
    monkeypatch.delattr("opverify.tensors.random.Random.fill")
    x, weight = ({"shape": shape, "random": {}} for shape in ([10**4, 8, 4096], [4096, 4096]))
    with pytest.raises(LimitExceeded, match="MAX_WORK"):
        Case.of(
            op="rnn",
            attrs={"mode": "rnn_tanh"},
            inputs={"x": x, "weight_ih_l0": weight, "weight_hh_l0": weight},
        )


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["x", "y", "data", "shape", "dtype", "random", "outputs"]), inner)
    ),
    max_leaves=8,
)


@given(
    st.sampled_from([*cases.CaseRequest.model_fields, "inputs.x", "candidates.a.outputs.y", "attrs.axes"]),
    JUNK,
)
def test_junk_in_any_field_is_accepted_or_refused(name, junk):
    body = form(("case", json.dumps(SUM)), (name, json.dumps(junk)))
    try:
        case = cases.decode(*body, Allowance(Limits(max_case_bytes=10**6)))
    except InvalidCase:
        return
    assert cases.from_case_file(as_file(case)).call.outputs == case.call.outputs


def test_case_files_written_by_other_libraries_are_read_and_rewritten(vectors):
    files = sorted(vectors.rglob("*.safetensors"))
    assert files
    for file in files:
        _, tensors = casefile.read(content := file.read_bytes())
        _, rewritten = casefile.read(as_file(cases.decode(content)))
        assert {path: x.tobytes() for path, x in rewritten.items()} == {
            path: x.tobytes() for path, x in tensors.items()
        }, file.name


@pytest.mark.parametrize(("body", "hinted"), [(b"\xc0\x02", True), (b"case.json", True), (b'{"op": ', False)])
def test_a_file_that_curl_spoilt_is_explained(body, hinted):
    with pytest.raises(InvalidCase) as refusal:
        cases.decode(memoryview(body), "application/x-www-form-urlencoded")
    assert ("--data-binary @FILE" in refusal.value.message) == hinted


def test_the_end_of_truncated_json_is_not_quoted():
    with pytest.raises(InvalidCase, match="at its end"):
        cases.decode(b'{"op": ')


def test_cases_need_no_server():
    program = (
        "import sys, opverify.cases; sys.exit(bool({'fastapi', 'sqlalchemy', 'jax'} & set(sys.modules)))"
    )
    assert subprocess.call([sys.executable, "-c", program]) == 0


def test_null_in_a_candidate_is_a_field_left_out():
    mine = {"outputs": {"y": [-1]}, "gradients": None, "precision": None}
    assert Case.of(op="neg", inputs={"x": [1]}, candidates={"mine": mine}).candidates["mine"].gradients == {}
