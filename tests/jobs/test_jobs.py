import os
import signal
from pathlib import Path

import pytest

import opverify
from opverify.errors import LimitExceeded
from tests.api.serving import WITHOUT_FRAMEWORKS, eventually, refusal, serving
from tests.api.test_calls import RIGHT

PLUGINS = {
    "PYTHONPATH": Path(__file__).with_name("plugins"),
    "OPVERIFY_DISABLED_BACKENDS": "jax,c," + WITHOUT_FRAMEWORKS["OPVERIFY_DISABLED_BACKENDS"],
}
SOFTMAX = {"op": "softmax", "dtypes": ["float32"], "gradients": False}
HELD = SOFTMAX | {"backends": ["gated"]}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("jobs"), OPVERIFY_MAX_JOBS=2, **PLUGINS) as running:
        yield running


@pytest.fixture
def client(service):
    with opverify.Client(service.url, retries=0) as opened:
        yield opened


def test_the_contract(service):
    accepted = service.client.post(
        "/v1/sweeps", json=SOFTMAX | {"backends": ["numpy"], "max_cases": 4, "seed": 1}
    )
    assert accepted.status_code == 202
    assert accepted.headers["location"] == f"/v1/jobs/{accepted.json()['id']}"
    eventually(lambda: service.client.get(accepted.headers["location"]).json()["status"] == "done")
    job = service.client.get(accepted.headers["location"]).json()
    assert (job["progress"]["cases_run"], job["result"]["verdict"], job["error"]) == (4, "pass", None)


def test_failures_are_grouped_and_linked(client, service):
    request = SOFTMAX | {"backends": ["numpy", "naive"], "max_failures": 1}
    job = client.wait(client.start_sweep(**request).id)
    assert {name: it.verdict for name, it in job.result.kernels.items()} == {"numpy": "pass", "naive": "fail"}
    [failure] = job.result.failures
    assert service.client.get(failure.report_url).json()["id"] == failure.report.id
    replayed = client.verify(service.client.get(failure.case_url).content)
    assert replayed.results["naive"].diagnoses[0].cause == failure.cause
    assert service.client.get(failure.script_url).text == client.script(job.id, 0)
    refusal(service.client.get(f"/v1/jobs/{job.id}/failures/1/script"), 404)
    assert client.jobs(status="done", limit=1).jobs[0].verdict == "fail"


def test_jobs_take_turns_leave_room_for_requests_and_can_be_cancelled(client, service):
    (gate := service.log.with_name("slow")).touch()
    first, second = (client.start_sweep(**HELD) for _ in range(2))
    assert "OPVERIFY_MAX_JOBS" in refusal(full := service.client.post("/v1/sweeps", json=HELD), 429)["detail"]
    assert int(full.headers["retry-after"]) > 0
    eventually(lambda: all(client.job(job.id).progress.cases_run for job in (first, second)))
    assert service.verify(**RIGHT)["verdict"] == "pass"
    assert (client.job(first.id).status, client.job(first.id).result) == ("running", None)
    with pytest.raises(TimeoutError):
        client.wait(first.id, timeout=0)

    cancelled = client.cancel(first.id)
    assert (cancelled.status, cancelled.result.stopped, cancelled.verdict) == (
        "cancelled",
        "unfinished",
        "inconclusive",
    )
    gate.unlink()
    assert client.wait(second.id).verdict == "pass"
    assert client.job(first.id) == cancelled
    assert client.cancel(second.id).status == "done"


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"op": "sofmax"}, "op"),
        ({"backends": ["absent"]}, "backends"),
        ({"max_case": 3}, "max_case"),
        ({"attrs": {"axis": "last"}}, "attrs.axis"),
        ({"dtypes": ["int8"]}, None),
    ],
)
def test_a_bad_request_is_refused_at_once(service, change, field):
    problem = refusal(service.client.post("/v1/sweeps", json=SOFTMAX | change), 422)
    assert field in (None, problem["field"])


def test_limits(client, service):
    with pytest.raises(LimitExceeded, match="OPVERIFY_MAX_SWEEP_CASES"):
        client.start_sweep(**SOFTMAX, max_cases=10_001)
    with pytest.raises(LimitExceeded, match="shapes"):
        client.start_sweep(**SOFTMAX, shapes={"x": [2**20, 2**20]})
    refusal(service.client.get("/v1/jobs/absent"), 404)


def test_a_job_resumes_after_each_restart(tmp_path, client):
    (gate := tmp_path / "slow").touch()
    id, saved = None, 0
    for ending in (signal.SIGKILL, signal.SIGTERM):
        with serving(tmp_path, ready=False, **PLUGINS) as doomed, opverify.Client(doomed.url) as there:
            id = id or there.start_sweep(**HELD).id
            saved = progress_past(saved, there, id)
            os.kill(doomed.process.pid, ending)
    gate.unlink()
    (calls := tmp_path / "calls").unlink()
    with serving(tmp_path, ready=False, **PLUGINS) as last, opverify.Client(last.url) as there:
        resumed = there.wait(id).result
    assert resumed == client.sweep(**HELD)
    assert 0 < len(calls.read_text()) <= 2 * (resumed.cases_run - saved)  # each case is run twice


def progress_past(count, client, id):
    eventually(lambda: client.job(id).progress.cases_run > count)
    return client.job(id).progress.cases_run
