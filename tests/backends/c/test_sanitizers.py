"""Runs this folder's other tests on a copy of the extension built with AddressSanitizer and UBSan."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
SANITIZE = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
DRIVER = """
import importlib.util, sys, pytest
spec = importlib.util.spec_from_file_location("opverify_backends.c._native", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
sys.exit(pytest.main(sys.argv[2:]))
"""


def run(*command, **environment):
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert done.returncode == 0, output[-6000:]
    return output.strip()


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs GCC on Linux")
def test_the_kernels_pass_under_sanitizers(tmp_path):
    build = ["setup.py", "build_ext", "--build-lib", tmp_path, "--build-temp", tmp_path / "objects"]
    log = run(sys.executable, *build, CC="gcc", CFLAGS=f"-Og -g1 {SANITIZE}", LDFLAGS=SANITIZE)
    built = list(tmp_path.rglob("_native*.so"))
    assert built, log
    assert b"__asan_report" in built[0].read_bytes()
    # The sanitizer wraps C++'s throw, which NumPy and SciPy use, and so needs that library from the start.
    preload = " ".join(run("gcc", f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so"))
    options = [HERE, f"--ignore={__file__}", f"--confcutdir={HERE}", "-q", "-x", "-s", "-pno:cacheprovider"]
    # Hard values take the same paths through memory as typical ones, and judging them all again is slow.
    selection = "not outside_vectors and (not hard_inputs or (nan and float32))"
    run(
        *(sys.executable, "-c", DRIVER, built[0], *options, "-k", selection),
        LD_PRELOAD=preload,
        ASAN_OPTIONS="detect_leaks=0",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
