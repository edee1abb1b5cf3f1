"""The same calls in process and through the service, and the client's own conduct."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import ml_dtypes
import numpy as np
import pytest

import opverify
from opverify.client import transport
from opverify.errors import LimitExceeded
from tests.api.serving import serving

X = np.random.default_rng(0).normal(size=(4, 6)).astype(ml_dtypes.bfloat16)
NEG = {"op": "neg", "inputs": {"x": X}}


@pytest.fixture(params=["in process", "service"])
def either(request, monkeypatch):
    if request.param == "service":
        monkeypatch.setenv("OPVERIFY_URL", request.getfixturevalue("service").url)


@pytest.mark.usefixtures("either")
class TestEitherWay:
    def test_candidates(self):
        candidates = {"right.v2": {"outputs": {"y": -X}}, "wrong": {"outputs": {"y": X.tolist()}}}
        report = opverify.verify(**NEG, candidates=candidates)
        assert {name: it.verdict for name, it in report.results.items()} == {
            "right.v2": "pass",
            "wrong": "fail",
        }
        with pytest.raises(opverify.KernelFailure, match="worst at"):
            opverify.assert_passes(report)

    def test_a_backend_with_its_tensors(self):
        report = opverify.verify(**NEG, backends=["numpy"], gradients=True, return_tensors=True)
        opverify.assert_passes(report)
        assert report.results["numpy"].gradients["x"].tobytes() == (-report.grad_outputs["y"]).tobytes()

    def test_run_keeps_bits_and_takes_any_strides(self):
        y = opverify.run(op="neg", inputs={"x": X.T}, backend="numpy").outputs["y"]
        assert (y.dtype, y.tobytes()) == (X.dtype, (-X.T).tobytes())

    def test_attributes_from_numpy(self):
        case = {"op": "reduce", "attrs": {"kind": "sum", "axes": np.array([1])}, "inputs": {"x": [[1, 2]]}}
        assert opverify.run(**case, backend="reference").outputs["y"].tolist() == [3]
        cast = opverify.run(op="cast", attrs={"dtype": np.int8}, inputs={"x": [1.5]}, backend="reference")
        assert cast.outputs["y"].dtype == np.int8

    def test_refusals(self):
        with pytest.raises(opverify.InvalidCase, match=r"^attrs\.axsi: unknown name 'axsi'") as raised:
            opverify.verify(op="softmax", attrs={"axsi": 0}, inputs={"x": X})
        assert raised.value.field == "attrs.axsi"
        with pytest.raises(LimitExceeded):
            opverify.run(op="neg", inputs={"x": {"shape": [2**40], "random": {}}}, backend="reference")


def test_the_catalogue_and_the_history(service):
    with opverify.Client(service.url.removeprefix("http://") + "/") as client:
        assert client.ready()
        assert client.op("lrn") in client.ops()
        assert "numpy" in [backend.name for backend in client.backends() if backend.available]
        report = client.verify(**NEG, candidates={"mine": {"outputs": {"y": X}}})
        assert report.url == client.report(report.id).url == f"{service.url}/v1/reports/{report.id}"
        assert client.reports(op="neg", verdict="fail", limit=1).reports[0].id == report.id
        assert client.verify(client.case_file(report.id)).summary == report.summary
        with pytest.raises(opverify.InvalidCase, match=r"unknown op 'lrn\?a=1'"):
            client.op("lrn?a=1")
        with pytest.raises(opverify.ServiceError, match="no report") as raised:
            client.report("absent")
        assert raised.value.status == 404


def test_the_token(tmp_path, monkeypatch):
    with serving(tmp_path, ready=False, OPVERIFY_TOKEN="secret") as guarded:
        with pytest.raises(opverify.ServiceError, match="Set OPVERIFY_TOKEN"):
            opverify.Client(guarded.url).reports()
        monkeypatch.setenv("OPVERIFY_TOKEN", "secret\n")
        assert opverify.Client(guarded.url).reports().reports == []


@contextmanager
def answering(*answers):
    """A server with a status and a Retry-After for each request in turn. Yields its URL and the bodies."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            status, retry_after = answers[len(bodies) - 1]
            self.send_response(status)
            self.send_header("Retry-After", retry_after)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(transport.time, "sleep", taken.append)
    return taken


def test_retries_honour_retry_after_and_send_the_whole_body_again(pauses):
    answers = [(429, "7"), (503, "Thu, 01 Jan 2015 00:00:00 GMT"), (503, "soon"), (500, "1")]
    with answering(*answers) as (url, bodies), pytest.raises(opverify.ServiceError, match="500"):
        opverify.Client(url).verify(**NEG)
    assert pauses == [7, 0, 1]
    assert bodies == [bodies[0]] * 4
    assert X.tobytes() in bodies[0]


@pytest.mark.parametrize(("retry_after", "requests"), [("1", 3), ("3600", 1)])
def test_retries_end(pauses, retry_after, requests):
    with (
        answering(*[(503, retry_after)] * 9) as (url, bodies),
        pytest.raises(opverify.ServiceError, match="503"),
    ):
        opverify.Client(url, retries=2).verify(**NEG)
    assert len(bodies) == requests


def test_a_silent_service_times_out_and_an_absent_one_is_retried(pauses):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        client = opverify.Client(f"127.0.0.1:{listener.getsockname()[1]}", timeout=0.1, retries=2)
        with pytest.raises(opverify.ServiceError, match="ConnectError"):
            client.verify(**NEG)
        listener.listen()
        with pytest.raises(opverify.ServiceError, match="ReadTimeout"):
            client.verify(**NEG)
    assert pauses == [0.25, 0.5]
