import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FILES = [ROOT / "examples/backend" / name for name in ("silu.c", "my_kernels.py", "pyproject.toml")]
PAGE = (ROOT / "docs/third-party-backends.md").read_text()


def test_the_page_shows_the_whole_package_in_under_50_lines():
    assert all(f"\n{file.read_text()}```" in PAGE for file in FILES)
    assert sum(len(file.read_text().splitlines()) for file in FILES) < 50


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_once_installed_it_passes_the_sweep_on_the_page(tmp_path):
    package, site = shutil.copytree(FILES[0].parent, tmp_path / "package"), tmp_path / "site"
    install = ["pip", "install", "--no-index", "--no-build-isolation", "--target", site, package]
    subprocess.run([sys.executable, "-m", *install], check=True)
    sweep = shlex.split(re.search(r"^opverify sweep .*", PAGE, re.MULTILINE)[0])
    variables = os.environ | {"PYTHONPATH": str(site)}
    printed = subprocess.check_output([sys.executable, "-m", *sweep], cwd=tmp_path, env=variables, text=True)
    assert "mine pass" in " ".join(printed.split())
