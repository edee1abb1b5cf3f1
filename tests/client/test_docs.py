import re
import shlex
import shutil

import pytest

from opverify.cli import main
from tests.client.docs import ROOT, run_page


def test_the_examples_of_the_python_page(service):
    assert run_page("docs/python.md", lambda block: "torch" not in block, service.url) == 3


def test_the_examples_of_the_command_line_page(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    shutil.copytree(ROOT / "examples", "examples")
    statuses = []
    for line in re.findall(r"^opverify (.*)", (ROOT / "docs/cli.md").read_text(), re.MULTILINE):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        statuses.append(ended.value.code)
    assert statuses == [0, 1, 0, 0, 0, 0]
