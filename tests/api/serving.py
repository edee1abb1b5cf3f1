"""Starts the real service for a test."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

WITHOUT_FRAMEWORKS = {"OPVERIFY_DISABLED_BACKENDS": "torch,tensorflow,onnxruntime,xnnpack,tfjs-wasm"}
"""So that a test does the same whichever of them are installed."""


@dataclass
class Service:
    process: subprocess.Popen
    url: str
    client: httpx.Client
    log: Path

    def verify(self, **case):
        answer = self.client.post("/v1/verify", json=case)
        assert answer.status_code == 200, answer.text
        return answer.json()


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return outcome


def environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPVERIFY_")}
    return inherited | WITHOUT_FRAMEWORKS | {name: str(value) for name, value in settings.items()}


@contextmanager
def serving(folder, *, ready=True, python=sys.executable, **variables):
    log = folder / "service.log"
    command = [python, "-m", "opverify", "serve", "--port", "0", "--data-dir", folder / "data"]
    with log.open("w") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=file, cwd=folder, env=environment(**variables)
        )

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"http://127\.0\.0\.1:\d+", log.read_text())

    try:
        url = eventually(address)[0]
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
            if ready:
                eventually(lambda: client.get("/readyz").status_code == 200)
            yield Service(process, url, client, log)
    finally:
        process.terminate()
        process.wait(30)


def refusal(answer, status):
    """Checks that an answer is a problem of that status, and gives its body."""
    assert answer.status_code == status, answer.text
    assert answer.headers["content-type"] == "application/problem+json"
    assert answer.json()["status"] == status
    return answer.json()
