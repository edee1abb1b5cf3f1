import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opverify
from opverify.settings import Settings

ROOT = Path(__file__).parents[2]
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


def run_examples(service, folder, page):
    """Runs a page's shell blocks that call the service, in order, and gives what each printed."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    scripts = [block.replace("http://127.0.0.1:8000", service.url) for block in blocks if "curl " in block]
    return [subprocess.check_output(["sh", "-ec", script], cwd=folder, env=variables) for script in scripts]


@needs_curl
def test_the_examples_of_the_api_page(service, tmp_path):
    frozen, *others = map(json.loads, run_examples(service, tmp_path, "docs/api.md"))
    verdicts = {name: result["verdict"] for name, result in frozen["results"].items()}
    assert verdicts == {"numpy": "pass", "jax": "pass", "c": "pass", "mine": "fail"}
    tensors = frozen["results"]["mine"]["tensors"]
    assert {path: tensor["verdict"] for path, tensor in tensors.items()} == {
        "outputs.y": "pass",
        "gradients.x": "fail",
    }
    *verified, ran, job = others
    assert opverify.Client(service.url).wait(job["id"]).verdict == "pass"
    assert [report["verdict"] for report in verified] == ["pass"] * 3
    assert ran["outputs"]["y"]["data"] == [6, 15]


@needs_curl
def test_the_curl_line_of_the_readme(service, tmp_path):
    [report] = map(json.loads, run_examples(service, tmp_path, "README.md"))
    [quoted] = re.findall(r"```text\n(.*)\n```", (ROOT / "README.md").read_text())
    assert report["summary"].startswith(quoted)
    assert "numpy, jax and c pass" in report["summary"]


def test_the_example_is_what_its_script_writes(tmp_path):
    subprocess.check_call(
        [sys.executable, shutil.copy(ROOT / "examples/make_frozen_batch_norm.py", tmp_path)]
    )
    name = "frozen_batch_norm.json"
    assert (tmp_path / name).read_text() == (ROOT / "examples" / name).read_text()


def test_every_setting_is_documented():
    documented = set(
        re.findall(r"^\| `OPVERIFY_(\w+)`", (ROOT / "docs/service.md").read_text(), re.MULTILINE)
    )
    assert documented == {name.upper() for name in Settings.model_fields}
