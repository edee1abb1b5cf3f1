import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from opverify import ops
from opverify.tensors import casefile
from tests.api.serving import refusal, serving

ROOT = Path(__file__).parents[2]
SUM = {"op": "reduce", "attrs": {"kind": "sum", "axes": [1]}, "inputs": {"x": [[1, 2, 3], [4, 5, 6]]}}
RIGHT = SUM | {"candidates": {"mine": {"outputs": {"y": [6, 15]}}}}
WRONG = SUM | {"candidates": {"mine": {"outputs": {"y": [6, "NaN"]}}}}


def strict(answer):
    assert answer.status_code == 200, answer.text
    return json.loads(answer.text, parse_constant=pytest.fail)


@pytest.mark.parametrize("backend", ["reference", "numpy", "jax", "c"])
def test_run(service, backend):
    case = SUM | {"backend": backend, "grad_outputs": {"y": [1, "Infinity"]}}
    answer = strict(service.client.post("/v1/run", json=case))
    dtype = "float64" if backend == "reference" else "float32"
    assert answer["outputs"] == {"y": {"dtype": dtype, "shape": [2], "data": [6, 15]}}
    assert answer["gradients"]["x"]["data"] == [1] * 3 + ["Infinity"] * 3
    assert answer["backend"] == backend
    assert 0 < answer["timing"]["kernel_seconds"] <= answer["timing"]["total_seconds"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_case_file_in_and_out(service, chunked):
    x = np.random.default_rng(0).normal(size=(2, 700_000)).astype(np.float32)
    request = {"op": "reduce", "attrs": {"kind": "max", "axes": [0]}, "backend": "numpy", "gradients": True}
    pieces = casefile.pieces({"request": json.dumps(request)}, {"inputs.x": x})
    content = map(bytes, pieces) if chunked else b"".join(pieces)
    answer = service.client.post("/v1/run", content=content, headers={"Accept": casefile.MEDIA_TYPE})
    metadata, tensors = casefile.read(answer.content)
    np.testing.assert_array_equal(tensors["outputs.y"], x.max(axis=0))
    np.testing.assert_array_equal(tensors["gradients.x"].sum(axis=0), tensors["grad_outputs.y"])
    assert json.loads(metadata["answer"])["backend"] == "numpy"


def test_backends_default_to_all_available_or_none(service):
    listed = strict(service.client.get("/v1/backends"))["backends"]
    available = {entry["name"] for entry in listed if entry["available"]}
    assert set(service.verify(**SUM)["results"]) == available >= {"numpy", "jax", "c"}
    assert set(service.verify(**RIGHT)["results"]) == {"mine"}
    assert all(entry["device"] if entry["available"] else entry["reason"] for entry in listed)


def test_returned_tensors_pass_as_a_candidate(service):
    first = service.verify(**SUM, backends=["numpy"], gradients=True, return_tensors=True)
    tensors = {group: first["results"]["numpy"][group] for group in ("outputs", "gradients")}
    second = service.verify(**SUM, grad_outputs=first["grad_outputs"], candidates={"again": tensors})
    assert second["verdict"] == "pass"
    assert set(second["results"]["again"]["tensors"]) == {"outputs.y", "gradients.x"}


def test_a_failure_is_stored_and_replays(service):
    report = strict(service.client.post("/v1/verify", json=WRONG))
    assert report["verdict"] == "fail"
    assert strict(service.client.get(f"/v1/reports/{report['id']}")) == report
    replay = strict(service.client.post("/v1/verify", content=service.client.get(report["case_url"]).content))
    assert replay["results"] == report["results"]


def test_a_passing_case_is_kept_only_on_request(service):
    plain, kept = service.verify(**RIGHT), service.verify(**RIGHT, store_case=True)
    assert "store_case" in refusal(service.client.get(f"/v1/reports/{plain['id']}/case"), 404)["detail"]
    assert service.client.get(kept["case_url"]).headers["content-type"] == casefile.MEDIA_TYPE
    first = service.client.get("/v1/reports", params={"limit": 1}).json()
    second = service.client.get("/v1/reports", params={"limit": 1, "cursor": first["next_cursor"]}).json()
    rows = first["reports"] + second["reports"]
    assert [(row["id"], row["has_case"]) for row in rows] == [(kept["id"], True), (plain["id"], False)]


def test_an_answered_report_survives_a_kill(tmp_path):
    with serving(tmp_path, ready=False) as service:
        report = service.verify(**WRONG)
        service.process.kill()
    with serving(tmp_path, ready=False) as service:
        assert service.client.get(f"/v1/reports/{report['id']}").json() == report
        assert service.client.get(report["case_url"]).status_code == 200


def test_a_burst_is_queued_and_each_gets_its_own_answer(service):
    def total(number):
        report = service.verify(
            **SUM | {"inputs": {"x": [[number, 1]]}}, backends=["numpy"], return_tensors=True
        )
        return report["results"]["numpy"]["outputs"]["y"]["data"]

    with ThreadPoolExecutor(64) as threads:
        assert list(threads.map(total, range(64))) == [[number + 1] for number in range(64)]


def test_every_example_of_the_catalogue_passes(service):
    listed = strict(service.client.get("/v1/ops"))["ops"]
    assert [entry["name"] for entry in listed] == [*ops.CATALOGUE, *ops.SPELLINGS]
    assert strict(service.client.get(f"/v1/ops/{listed[0]['name']}")) == listed[0]
    for entry in listed:
        assert "numpy" in entry["backends"]
        assert service.verify(**entry["example"], backends=["numpy"])["verdict"] == "pass", entry["name"]


def test_the_openapi_document_is_current_and_its_examples_run(service):
    document = strict(service.client.get("/openapi.json"))
    assert document == json.loads((ROOT / "openapi/openapi.json").read_text()), "run make openapi"
    for path in ("/v1/run", "/v1/verify"):
        examples = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["examples"]
        assert examples
        for example in examples.values():
            assert strict(service.client.post(path, json=example["value"])).get("verdict", "pass") == "pass"


@pytest.mark.parametrize(
    ("path", "case", "status", "field", "words"),
    [
        ("/v1/verify", SUM | {"op": "reduec"}, 422, "op", "did you mean 'reduce'"),
        ("/v1/verify", SUM | {"backends": ["nunpy"]}, 422, "backends", "did you mean 'numpy'"),
        ("/v1/verify", SUM | {"backends": []}, 422, "backends", "nothing to judge"),
        ("/v1/verify", SUM | {"backend": "numpy"}, 422, "backend", "backends"),
        ("/v1/verify", RIGHT | {"baseline": "yours"}, 422, "baseline", "mine"),
        ("/v1/verify", SUM | {"\ud800": 1}, 422, "body", "surrogate"),
        ("/v1/verify?backends=c", SUM, 422, "backends", "query string"),
        (
            "/v1/verify",
            SUM | {"inputs": {"x": {"shape": [10**6] * 2, "random": {}}}},
            413,
            "inputs.x",
            "4.0 GiB",
        ),
        ("/v1/run", SUM, 422, "backend", "reference"),
        ("/v1/run", SUM | {"backend": "refrence"}, 422, "backend", "did you mean 'reference'"),
        ("/v1/reports", SUM, 405, None, "POST /v1/reports"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else None,
)
def test_refused_posts(service, path, case, status, field, words):
    problem = refusal(service.client.post(path, content=json.dumps(case)), status)
    assert problem["field"] == field
    assert words in problem["detail"]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/nowhere", 404, "/docs"),
        ("/docs/static/absent.js", 404, "absent.js"),
        ("/v1/ops/lrm", 404, "did you mean 'lrn'"),
        ("/v1/reports/0", 404, "no report '0'"),
        ("/v1/reports/0/case", 404, "no report '0'"),
        ("/v1/reports?limit=0", 422, "limit: got '0'"),
        ("/v1/reports?limt=5", 422, "did you mean 'limit'"),
        ("/v1/verify", 405, "GET /v1/verify"),
    ],
)
def test_refused_gets(service, path, status, words):
    assert words in refusal(service.client.get(path), status)["detail"]
