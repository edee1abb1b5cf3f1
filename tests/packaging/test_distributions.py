"""Builds the package as users get it, and runs it away from the checkout on this environment's libraries."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.api.serving import serving

ROOT = Path(__file__).parents[2]


def built(kind, source, **variables):
    program = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    subprocess.run([sys.executable, "-c", program], cwd=source, env=os.environ | variables, check=True)
    return next((source / "dist").iterdir())


def sources(root):
    suffixes = (".py", ".c", ".h", ".typed", ".cjs", ".json")
    files = (path for folder in ("app", "backends") for path in (root / folder).rglob("*"))
    return {path.relative_to(root) for path in files if path.suffix in suffixes}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """An unpacked sdist, built from what the Docker image is built from."""
    context = tmp_path_factory.mktemp("context")
    for pattern in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        for path in ROOT.glob(pattern):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, context / path.name)
    with tarfile.open(built("sdist", context)) as archive:
        archive.extractall(unpacked := tmp_path_factory.mktemp("sdist"), filter="data")
    return next(unpacked.iterdir())


def test_the_sdist_has_every_source_file(sdist):
    assert sources(sdist) == sources(ROOT)


def test_without_a_compiler_the_wheel_serves_all_but_c(sdist, tmp_path):
    with zipfile.ZipFile(built("wheel", sdist, CC="false")) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {
        "opverify",
        "opverify_backends",
    }
    # An editable install's import hook would otherwise supply whatever the wheel lacks.
    hook_off = "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in repr(f)]"
    (site / "sitecustomize.py").write_text(hook_off)
    with serving(tmp_path, PYTHONPATH=site) as service:
        listed = {entry["name"]: entry for entry in service.client.get("/v1/backends").json()["backends"]}
        assert not listed["c"]["available"]
        assert "Install" in listed["c"]["reason"]
        results = service.verify(op="lrn", inputs={"x": [[1, 2, 3]]})["results"]
        assert results["numpy"]["verdict"] == results["jax"]["verdict"] == "pass"


def test_every_dependency_is_pinned_to_a_bare_version():
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", pin) for pin in pins)

    def names(requirements):
        return {re.match(r"[\w.-]+", each)[0].lower().replace("_", "-") for each in requirements}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needed = names([*project["dependencies"], *extras["test"], *extras["dev"]])
    assert needed - names(pins) == {"opverify", "setuptools"}
