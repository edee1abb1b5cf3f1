import json
import re
import socket
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.api.serving import refusal, serving
from tests.api.test_calls import RIGHT, SUM

MEBIBYTE = 2**20


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    settings = {
        "OPVERIFY_MAX_CASE_BYTES": "8MiB",
        "OPVERIFY_MEMORY_BUDGET": "400MiB",
        "OPVERIFY_MAX_REQUESTS": 2,
        "OPVERIFY_STALL_SECONDS": 2,
    }
    with serving(tmp_path_factory.mktemp("limits"), ready=False, **settings) as running:
        yield running


@contextmanager
def unfinished_post(service, length):
    with socket.create_connection(("127.0.0.1", service.client.base_url.port), timeout=60) as connection:
        head = f"POST /v1/run HTTP/1.1\nHost: localhost\nExpect: 100-continue\nContent-Length: {length}\n\n"
        connection.sendall(head.replace("\n", "\r\n").encode())
        yield connection


@pytest.mark.parametrize("frame", [bytes, lambda body: iter([body])], ids=["declared", "chunked"])
def test_the_size_limit_from_both_sides(service, frame):
    body = json.dumps(RIGHT).encode().ljust(8 * MEBIBYTE)
    assert service.client.post("/v1/verify", content=frame(body)).json()["verdict"] == "pass"
    assert "8.0 MiB" in refusal(service.client.post("/v1/verify", content=frame(body + b" ")), 413)["detail"]


def test_a_declared_size_is_refused_before_the_body_is_sent(service):
    with unfinished_post(service, 10**15) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_case_past_the_memory_budget_is_refused(service):
    x = {"shape": [MEBIBYTE - 64, 1], "random": {}}
    candidates = {str(number): {"outputs": {"y": [0]}} for number in range(64)}
    case = SUM | {"inputs": {"x": x}, "gradients": True, "candidates": candidates}
    answer = service.client.post("/v1/verify", json=case)
    assert "OPVERIFY_MEMORY_BUDGET" in refusal(answer, 413)["detail"]


def test_a_full_house_is_told_to_retry_and_stalled_bodies_give_way(service):
    with unfinished_post(service, 10) as first, unfinished_post(service, 10) as second:
        for connection in (first, second):
            assert connection.recv(100).startswith(b"HTTP/1.1 100")
        refusal(answer := service.client.post("/v1/run"), 429)
        assert int(answer.headers["retry-after"]) > 0
        assert service.client.get("/healthz").status_code == 200
        for connection in (first, second):
            assert connection.recv(100).startswith(b"HTTP/1.1 408")
    assert service.verify(**RIGHT)["verdict"] == "pass"


def test_a_compressed_body_is_refused(service):
    refusal(service.client.post("/v1/verify", content=b"\x1f\x8b", headers={"Content-Encoding": "gzip"}), 415)


@pytest.mark.skipif(not psutil.LINUX, reason="reads the peak memory from /proc")
def test_a_large_json_body_is_not_parsed_in_the_service_itself(service):
    process = psutil.Process(service.process.pid)
    before = process.memory_info().rss
    lists = b'{"op": "neg", "backend": "numpy", "inputs": {"x": [' + b"[]," * 1_500_000 + b"1]}}"
    assert "ragged" in refusal(service.client.post("/v1/run", content=lists), 422)["detail"]
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
    assert peak - before < 60 * MEBIBYTE  # the lists alone take 100
