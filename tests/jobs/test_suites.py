import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import opverify
from opverify.tensors import casefile
from tests.api.serving import refusal

EXAMPLE = Path(__file__).parents[2] / "examples/suite"


@pytest.mark.skipif(not (shutil.which("cc") and shutil.which("curl")), reason="needs cc and curl")
@pytest.mark.parametrize(("flags", "verdict"), [([], "pass"), (["-DNAIVE"], "fail")])
def test_a_c_program_and_curl(service, tmp_path, flags, verdict):
    program = tmp_path / "softmax"
    subprocess.check_call(["cc", "-Wall", "-Werror", *flags, EXAMPLE / "softmax.c", "-o", program, "-lm"])
    command = ["sh", EXAMPLE / "check.sh", service.url, program]
    suite = json.loads(subprocess.check_output(command, env=os.environ | {"no_proxy": "*"}))
    assert (suite["verdict"], suite["missing"]) == (verdict, [])
    for finding in suite["failures"]:
        replayed = opverify.verify(service.client.get(finding["case_url"]).content)
        assert replayed.results["result"].diagnoses[0].cause == finding["cause"]


def test_results_arrive_in_any_order_and_the_last_counts(service):
    client = opverify.Client(service.url)
    suite = client.create_suite(op="neg", dtypes=["bfloat16"], max_cases=2)

    def post(number, sign):
        metadata, tensors = casefile.read(client.suite_case(suite.id, number))
        assert set(json.loads(metadata["results"])) == {"outputs.y", "gradients.x"}
        y, dx = (tensors[path] if sign > 0 else -tensors[path] for path in ("inputs.x", "grad_outputs.y"))
        client.post_result(suite.id, number, {"y": y}, {"x": dx})
        now = client.suite(suite.id)
        return now.verdict, now.missing, [finding.cases for finding in now.failures]

    assert post(1, -1) == ("inconclusive", [0], [])
    assert post(0, +1) == ("fail", [], [[0]])
    assert post(0, -1) == ("pass", [], [])


def test_refusals(service):
    url = service.client.post("/v1/suites", json={"op": "neg", "max_cases": 1}).headers["location"]
    refusal(service.client.get("/v1/suites/absent"), 404)
    for number in (-1, 1):
        refusal(service.client.get(f"{url}/cases/{number}"), 404)
    the_case_itself = service.client.get(f"{url}/cases/0").content
    assert (
        "outputs.NAME"
        in refusal(service.client.put(f"{url}/results/0", content=the_case_itself), 422)["detail"]
    )
    refusal(service.client.put(f"{url}/results/0", json={}), 422)
    assert service.client.put(f"{url}/results/0", json={"outputs": {"y": [[1]]}}).json()["verdict"] == "fail"
