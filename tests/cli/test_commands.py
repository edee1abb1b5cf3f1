import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from opverify.cli import main
from opverify.tensors import casefile
from tests.api.serving import environment
from tests.api.test_calls import RIGHT, SUM, WRONG
from tests.client.conftest import in_process_and_in_a_folder_of_its_own  # noqa: F401
from tests.workers.test_isolation import PLUGINS

WEAK = {
    "op": "tanh",
    "inputs": {"x": {"dtype": "bfloat16", "data": [1e-4, 2e-4]}},
    "candidates": {"mine": {"outputs": {"y": {"dtype": "bfloat16", "data": [1e-4, 2e-4]}}}},
}


@pytest.fixture
def opverify(capsys, monkeypatch):
    """Runs the command, and gives its status, output and complaints."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture(params=["in process", "service"])
def either(request, monkeypatch):
    if request.param == "service":
        monkeypatch.setenv("OPVERIFY_URL", request.getfixturevalue("service").url)


def saved(case, name="case.json"):
    Path(name).write_text(json.dumps(case))
    return name


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize(("case", "status"), [(RIGHT, 0), (WRONG, 1), (RIGHT | {"op": "nope"}, 2), (WEAK, 4)])
def test_exit_statuses(opverify, case, status):
    code, out, complaints = opverify("verify", saved(case))
    assert code == status
    assert ("outputs.y" in out, bool(complaints)) == (status != 2, status == 2)


def test_a_broken_run_is_not_a_wrong_kernel(opverify, monkeypatch):
    command = [sys.executable, "-m", "opverify", "verify", saved(SUM), "--backends", "segfault"]
    assert subprocess.run(command, env=environment(PYTHONPATH=PLUGINS), capture_output=True).returncode == 3
    monkeypatch.setenv("OPVERIFY_URL", "ftp://127.0.0.1")
    assert opverify("verify", saved(RIGHT))[0] == 3


def test_several_files_as_json_lines_and_junit(opverify):
    files = [saved(RIGHT, "right.json"), "absent.json", saved(WRONG, "wrong.json"), saved(WEAK, "weak.json")]
    code, out, complaints = opverify("verify", *files, "--json", "--junit", "out/junit.xml")
    assert code == 1
    assert [json.loads(line)["verdict"] for line in out.splitlines()] == ["pass", "fail", "inconclusive"]
    assert "absent.json cannot be read" in complaints
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert [[child.tag for child in case] for case in suite] == [[], ["error"], ["failure"], ["failure"]]
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["4", "2", "1"]


def test_names_stay_text(opverify):
    name = "[/bold] <a> :smile:"
    file = saved(WRONG | {"candidates": {name: WRONG["candidates"]["mine"]}}, "\x1b[2J.json")
    code, out, _ = opverify("verify", file, file, "--junit", "junit.xml")
    assert (code, "\x1b" in out) == (1, False)
    assert any(line.startswith(name) and "outputs.y" in line for line in out.splitlines()[-3:])
    assert ElementTree.parse("junit.xml").find(".//testcase").get("name") == name


@pytest.mark.usefixtures("either")
def test_run_from_fields(opverify):
    np.save("x.npy", np.array([[1, 2], [3, 4]], np.float32))
    fields = ["-Fop=reduce", "-Fattrs.kind=sum", "-Fattrs.axes=[0]", "-Finputs.x=@x.npy"]
    code, out, _ = opverify("run", *fields, "--backend", "numpy", "--output", "y.safetensors")
    assert (code, "4 6" in out) == (0, True)
    assert casefile.read(Path("y.safetensors").read_bytes())[1]["outputs.y"].tolist() == [4, 6]
    assert json.loads(opverify("run", *fields, "--json")[1])["outputs"]["y"]["dtype"] == "float64"


@pytest.mark.usefixtures("either")
def test_ops(opverify):
    assert "layer_norm" in opverify("ops")[1]
    assert "NHWC" in opverify("ops", "lrn")[1]
    assert json.loads(opverify("ops", "lrn", "--json")[1]) in json.loads(opverify("ops", "--json")[1])["ops"]
    assert opverify("ops", "lnr")[0] == 2


def test_backends(opverify, service, monkeypatch):
    monkeypatch.setenv("OPVERIFY_URL", service.url)
    assert json.loads(opverify("backends", "--json")[1]) == service.client.get("/v1/backends").json()
    assert ["numpy", "yes"] in [line.split()[:2] for line in opverify("backends")[1].splitlines()]


@pytest.mark.usefixtures("either")
def test_a_sweep_of_a_backend(opverify):
    arguments = "sweep softmax -b numpy --dtypes fp32,bf16 --max-cases 4 -F attrs.axis=0 --json --junit j.xml"
    code, out, _ = opverify(*arguments.split())
    result = json.loads(out)
    assert (code, result["cases_run"], result["spec"]["attrs"]) == (0, 4, {"axis": 0})
    assert ElementTree.parse("j.xml").find(".//testcase").get("name") == "numpy"


def test_a_sweep_of_a_function(opverify):
    Path("my_kernels.py").write_text("def neg(x):\n    print('noise')\n    return abs(x)")
    code, out, _ = opverify("sweep", "neg", "--kernel", "my_kernels.py:neg", "--json")
    assert (code, json.loads(out)["verdict"]) == (1, "fail")
    assert "smallest case" in opverify("sweep", "neg", "--kernel", "my_kernels:neg")[1]
    assert opverify("sweep", "neg", "--kernel", "my_kernels.py:absent")[0] == 2


def test_a_module_is_sought_in_the_present_folder(opverify, monkeypatch, tmp_path):
    for name in ("kernels_here", "kernels_there"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Path(f"{name}.py").write_text("def neg(x): return -x")
        assert opverify("sweep", "neg", "--kernel", f"{name}:neg", "--max-cases", 2)[0] == 0


@pytest.mark.parametrize("file", ["numpy.py", "kernels.v2.py"])
def test_the_file_that_is_named_is_the_one_swept(opverify, file):
    command = ("sweep", "neg", "--kernel", f"{file}:negative", "--max-cases", 2)
    code, _, complaints = opverify(*command)
    assert (code, "no such file" in complaints) == (2, True)
    Path(file).write_text("def negative(x): return x")
    assert opverify(*command)[0] == 1


def test_forward_and_backward_share_their_file(opverify):
    Path("paired.py").write_text("print('loaded')\ndef neg(x): return -x\ndef back(dy): return -dy")
    code, _, printed = opverify(
        "sweep", "neg", "-kpaired.py:neg", "-Fbackward=paired.py:back", "--max-cases=2"
    )
    assert (code, printed.count("loaded")) == (0, 1)


@pytest.mark.parametrize("source", ["raise SystemExit(0)", "def neg(x): raise SystemExit(1)"])
def test_a_kernel_that_exits_is_a_broken_run(opverify, source):
    Path("leaving.py").write_text(source)
    code, _, complaints = opverify("sweep", "neg", "--kernel", "leaving.py:neg")
    assert (code, "ended the program" in complaints) == (3, True)


def test_the_demo(opverify, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    code, out, _ = opverify("demo")
    assert code == 0
    for expected in ("\nTrue\n", "epsilon_outside_sqrt", "mended_layer_norm passes"):
        assert expected in out


def test_verifying_a_candidate_imports_only_what_it_needs():
    command = [sys.executable, "-X", "importtime", "-m", "opverify", "verify", saved(RIGHT), "--json"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    heavy = {
        "jax",
        "torch",
        "fastapi",
        "sqlalchemy",
        "httpx",
        "rich",
        "scipy",
        "pydantic_settings",
        "opverify.sweeps",
    }
    assert not heavy & set(imports)
