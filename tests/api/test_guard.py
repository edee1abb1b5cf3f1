import re
import select
import socket
import subprocess
import sys

import pytest

from tests.api.serving import environment, refusal, serving
from tests.api.test_calls import RIGHT


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example", "Origin": "http://other.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.other.example"},
        {"Host": "localhost:80@other.example"},
    ],
    ids=str,
)
def test_another_sites_page_is_refused(service, headers):
    refusal(service.client.post("/v1/verify", json=RIGHT, headers=headers), 403)


def test_our_own_pages_and_links_to_us_are_served(service):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    for headers in ({"Origin": service.url}, {"Host": "LocalHost:9"}, {"Host": "[::1]:9"}, link):
        assert service.client.get("/v1/reports", headers=headers).status_code == 200
    refusal(service.client.get("/v1/reports", headers=link | {"Sec-Fetch-Dest": "script"}), 403)


def test_docs_load_nothing_from_elsewhere(service):
    page = service.client.get("/docs").text
    assert "//" not in page
    files = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(files) >= 2
    assert all(service.client.get(file).status_code == 200 for file in files)


def test_a_token_guards_all_but_health_and_docs(tmp_path):
    with serving(tmp_path, ready=False, OPVERIFY_TOKEN="secret\n") as service:
        for given in (b"", b"Bearer", b"Bearer secre", b"Basic secret", b"Bearer \xff"):
            answer = service.client.get("/v1/reports", headers={"Authorization": given})
            refusal(answer, 401)
            assert answer.headers["www-authenticate"] == "Bearer"
        headers = {"Authorization": "bearer secret", "Host": "verify.example"}
        assert service.client.get("/v1/reports", headers=headers).status_code == 200
        assert all(service.client.get(path).status_code == 200 for path in ("/healthz", "/docs"))
        assert "secret" not in service.log.read_text()


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        (["--host", "0.0.0.0"], {}, "OPVERIFY_TOKEN"),
        ([], {"OPVERIFY_HOST": "::", "OPVERIFY_TOKEN": ""}, "OPVERIFY_TOKEN"),
        ([], {"OPVERIFY_TOKEN": " "}, "OPVERIFY_TOKEN"),
        ([], {"OPVERIFY_MEMORY_BUDGET": "lots"}, "OPVERIFY_MEMORY_BUDGET is 'lots'"),
        (["--port", "http"], {}, "--port is 'http'"),
        ([], {}, "store is unavailable"),
    ],
)
def test_a_bad_start_is_explained_in_a_line(tmp_path, arguments, variables, words):
    (unusable := tmp_path / "file").touch()  # so that nothing listens even if a check is lost
    command = [sys.executable, "-m", "opverify", "serve", "--data-dir", unusable, *arguments]
    ended = subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1
    assert words in ended.stderr
    assert len(ended.stderr.splitlines()) == 1


def test_opentelemetry_variables_are_not_followed(tmp_path):
    """Were they followed, the service would export to the collector, or fail to start for want of the SDK."""
    with socket.create_server(("127.0.0.1", 0)) as collector:
        variables = {
            "FASTAPI_OTEL_AUTO_CONFIGURE": "true",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.getsockname()[1]}",
            "OTEL_PYTHON_TRACER_PROVIDER": "absent",
        }
        with serving(tmp_path, ready=False, **variables) as service:
            assert service.client.get("/v1/reports").status_code == 200
        assert select.select([collector], [], [], 0)[0] == []
    assert "telemetry" not in service.log.read_text().lower()
