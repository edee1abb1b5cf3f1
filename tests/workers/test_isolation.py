import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import pytest

from opverify.backend import Description
from opverify.settings import Settings
from opverify.workers.backends import Backends
from tests.api.serving import eventually, refusal, serving

PLUGINS = Path(__file__).with_name("plugins")
SUM = {"op": "reduce", "attrs": {"kind": "sum"}, "inputs": {"x": [1, 2, 3]}}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    settings = {"OPVERIFY_BACKEND_MEMORY": "1GiB", "OPVERIFY_BACKEND_WORKERS": 1, "OPVERIFY_MAX_REQUESTS": 4}
    with serving(tmp_path_factory.mktemp("plugins"), PYTHONPATH=PLUGINS, **settings) as running:
        yield running


def result(service, name):
    return service.verify(**SUM, backends=[name])["results"][name]


def hanging(service):
    """Waits for the hanging backend to start, and gives its worker and that worker's child."""
    marker = eventually(lambda: next(service.log.parent.glob("hanging-*"), None))
    marker.unlink()
    return [psutil.Process(int(pid)) for pid in marker.name.split("-")[1:]]


def gone(*processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(lambda: all(map(has_ended, processes)), 20)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("segfault", "error", "SIGSEGV"),
        ("exit", "error", "status 3"),
        ("raises", "error", "PrivateError: no luck"),
        ("greedy", "error", "memory limit of 1.0 GiB"),
        ("rubbish", "error", "not a Result"),
        ("forgetful", "error", "lacks outputs.y"),
        ("omits_all", "error", "omits every tensor"),
        ("declines_late", "unsupported", "no kernel for this dtype"),
        ("scribbler", "error", "crashed"),
        ("wrongshape", "fail", "shape"),
        ("declines", "unsupported", "weekdays"),
        ("noisy", "pass", ""),
    ],
)
def test_a_bad_backend_harms_only_itself(service, name, verdict, words):
    results = service.verify(**SUM, backends=[name, "good"])["results"]
    assert (results[name]["verdict"], results["good"]["verdict"]) == (verdict, "pass")
    assert words in results[name]["summary"]


def test_run_says_why_there_is_no_result(service):
    for name, status, words in [("exit", 424, "status 3"), ("declines", 422, "weekdays")]:
        assert (
            words in refusal(service.client.post("/v1/run", json=SUM | {"backend": name}), status)["detail"]
        )


def test_a_second_run_shows_whether_a_backend_repeats(service):
    assert [result(service, name)["repeatable"] for name in ("good", "flaky")] == [True, False]


@pytest.mark.parametrize(
    ("name", "words"),
    [("crash_on_import", "SIGABRT"), ("missing", "no_such_module"), ("lacking", "Install the")],
)
def test_a_backend_that_cannot_load_is_unavailable(service, name, words):
    listed = {entry["name"]: entry for entry in service.client.get("/v1/backends").json()["backends"]}
    assert not listed[name]["available"]
    assert words in listed[name]["reason"]
    assert words in refusal(service.client.post("/v1/verify", json=SUM | {"backends": [name]}), 422)["detail"]


def test_names_of_one_module_share_a_worker(service):
    first, second = (result(service, name)["backend"]["details"]["pid"] for name in ("good", "flaky"))
    assert first == second != service.process.pid


def test_workers_killed_while_idle_are_replaced_unnoticed(service):
    result(service, "good")
    for worker in psutil.Process(service.process.pid).children():
        worker.kill()
    assert result(service, "good")["verdict"] == "pass"


def test_a_hung_backend_holds_up_no_other_and_its_killing_is_reported(service):
    with ThreadPoolExecutor() as threads:
        stuck = threads.submit(result, service, "hang")
        worker, child = hanging(service)
        assert result(service, "good")["verdict"] == "pass"
        worker.kill()
        assert stuck.result()["verdict"] == "error"
    assert "SIGKILL" in stuck.result()["summary"]
    assert gone(child)


def test_a_hung_backend_cannot_take_every_place(service):
    with ThreadPoolExecutor() as threads:
        case = SUM | {"backends": ["hang"]}
        sent = [threads.submit(service.client.post, "/v1/verify", json=case) for _ in range(3)]
        turned_away = eventually(lambda: next((each for each in sent if each.done()), None)).result()
        assert result(service, "good")["verdict"] == "pass"
        for _ in range(2):
            hanging(service)[0].kill()
    refusal(turned_away, 503)
    assert int(turned_away.headers["retry-after"]) > 0


def test_time_limit(tmp_path):
    with serving(tmp_path, ready=False, PYTHONPATH=PLUGINS, OPVERIFY_BACKEND_SECONDS=0.5) as service:
        hung = result(service, "hang")
        assert hung["verdict"] == "error"
        assert "time limit of 0.5 s" in hung["summary"]
        assert not psutil.pid_exists(int(next(tmp_path.glob("hanging-*")).name.split("-")[1]))


def test_a_hang_on_import_disables_only_that_plug_in(tmp_path, monkeypatch):
    (tmp_path / "sleepy.py").write_text("import time; time.sleep(600)")
    (metadata := tmp_path / "sleepy-1.dist-info").mkdir()
    (metadata / "entry_points.txt").write_text("[opverify.backends]\nsleepy = sleepy:Backend")
    monkeypatch.syspath_prepend(tmp_path)
    with closing(Backends(Settings())) as backends:
        assert isinstance(backends.require("numpy", "backend"), Description)
        assert not backends.probed
    with closing(Backends(Settings(start_seconds=0.5))) as backends:
        assert "timed out" in backends.statuses()["sleepy"]
    assert "sleepy" not in sys.modules


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_outlives_the_service(tmp_path, ending):
    with ThreadPoolExecutor() as threads, serving(tmp_path, ready=False, PYTHONPATH=PLUGINS) as service:
        threads.submit(httpx.post, f"{service.url}/v1/run", json=SUM | {"backend": "hang"}, trust_env=False)
        worker, child = hanging(service)
        family = psutil.Process(service.process.pid).children(recursive=True)
        assert {worker, child} < set(family)
        assert not [file for file in worker.open_files() if file.path.startswith("/dev/shm")]
        os.kill(service.process.pid, ending)
        assert gone(*family)


def test_a_backend_may_omit_tensors_on_purpose(service):
    report = service.verify(**SUM, gradients=True, backends=["forward_only"])["results"]["forward_only"]
    assert (report["verdict"], report["omitted"]) == ("pass", ["gradients.x"])


def test_disabled_backends_are_not_listed():
    disabled = f"JAX, c,{Settings().disabled_backends}"
    with closing(Backends(Settings(disabled_backends=disabled))) as backends:
        assert list(backends.statuses()) == ["numpy"]
