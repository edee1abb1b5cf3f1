import subprocess
import sys
from pathlib import Path

TESTS = """
import numpy as np
import opverify

def test_wrong():
    opverify.check(np.abs, op="neg", max_failures=1)

def test_weak():
    opverify.check(lambda x: np.fmax(x, 0), op="relu")
"""


def test_what_pytest_prints():
    Path("test_kernels.py").write_text(TESTS)
    options = "--opverify-seed=5 --opverify-max-cases=1 --opverify-failures-dir=found --junit-xml=out.xml"
    run = subprocess.run([sys.executable, "-m", "pytest", *options.split()], capture_output=True, text=True)
    assert "1 failed, 1 passed" in run.stdout, run.stdout
    for expected in ("opverify.KernelFailure", "smallest case", "worst at", "seed 5", "found/absolute-"):
        assert expected in run.stdout
    assert "checking.py" not in run.stdout
    assert "test_weak: kernel passes" in run.stdout.partition("= opverify =")[2]
    assert "blind spots" in Path("out.xml").read_text()
