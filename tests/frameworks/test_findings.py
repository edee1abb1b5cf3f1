import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench.findings import sweep
from opverify_backends.tfjs import HOME

PAGE = (Path(__file__).parents[2] / "docs/findings.md").read_text()
SECTIONS = {section.split()[0]: section for section in PAGE.split("\n## ")[1:] if "→" in section}


@pytest.mark.parametrize("library", SECTIONS)
def test_the_reproducers_print_what_the_page_says(library):
    section = SECTIONS[library]
    assert all("→" in finding for finding in section.split("\n### ")[1:])
    script = "".join(re.findall(r"```\w+\n(.*?)```", section, re.DOTALL))
    command = [sys.executable, "-c", script]
    if "```js" in section:
        command = ["node", "-e", f"(async () => {{\n{script}}})()"]
    variables = os.environ | {"NODE_PATH": str(HOME / "node_modules"), "OPVERIFY_DISABLED_BACKENDS": ""}
    printed = subprocess.check_output(command, env=variables, text=True)
    assert printed.splitlines() == re.findall(r"→ (.*)", script)


@pytest.mark.parametrize(
    ("backend", "op", "cause", "dtype"),
    [
        ("tensorflow:xla", "batch_norm", "one_pass_variance", "float32"),
        ("tensorflow:eigen", "global_avg_pool", "intermediate_overflow", "float16"),
        ("tensorflow:eigen", "lrn", "intermediate_overflow", "float16"),
        ("onnxruntime", "lrn", "sliding_sum", "float32"),
        ("onnxruntime", "reduce", "nan_dropped", "float32"),
    ],
)
def test_a_sweep_that_is_told_only_the_op_finds_it(runner, backend, op, cause, dtype):
    failures = sweep(runner, backend, op, shrink=False).failures
    found = [(failure.cause, each) for failure in failures for each in failure.dtypes]
    assert (cause, dtype) in found


def test_a_sweep_finds_the_parameter_gradients_of_pytorchs_layer_norm(runner):
    """Its diagnosis depends on how many threads share the sum."""
    failures = sweep(runner, "torch", "layer_norm", dtypes="bfloat16", shrink=False).failures
    tensors = [item for failure in failures for item in failure.report.results["torch"].tensors.items()]
    failed = {path for path, tensor in tensors if tensor.verdict == "fail"}
    assert failed
    assert failed <= {"gradients.scale", "gradients.offset"}
