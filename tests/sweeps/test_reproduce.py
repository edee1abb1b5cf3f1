import re
import subprocess
import sys
from pathlib import Path

import pytest

from opverify.cases import from_case_file
from opverify.sweeps import SweepSpec, build, case_file, run_sweep, script
from tests.sweeps.kernels import right, runner, unwritten_tail, with_y

PLACE = 'raise NotImplementedError("Call your kernel here.")'


def found(kernel=unwritten_tail, name="mine", **fields):
    spec = SweepSpec(**{"op": "tanh", "dtypes": ["bfloat16"], "max_failures": 1, **fields})
    return spec, run_sweep(spec, runner(**{name: kernel})).failures[0]


def defined(text):
    names = {"__name__": "reproduction"}
    exec(text, names)
    return names


def same_bits(left, right):
    def bits(group):
        return {name: (x.dtype, x.shape, x.tobytes()) for name, x in group.items()}

    return bits(left) == bits(right)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"dtypes": ["float64"]},
        {"dtypes": ["float8_e5m2"]},
        {"op": "neg", "dtypes": ["int64"]},
        {"shapes": {"x": [40, 50]}, "shrink": False},
        {
            "op": "relu",
            "kernel": lambda call: with_y(call, lambda y: y.view("u2").clip(0, 0x7F00).view(y.dtype)),
        },
    ],
)
def test_the_script_and_the_case_file_hold_the_exact_bits(fields):
    spec, failure = found(**fields)
    call, names = build(spec, failure.plan).call, defined(script(spec, failure))
    filed = from_case_file(case_file(spec, failure)).call
    assert filed.attrs == call.attrs
    for group in ("inputs", "grad_outputs"):
        assert same_bits(names[group], getattr(call, group))
        assert same_bits(getattr(filed, group), getattr(call, group))


@pytest.mark.parametrize(("written", "status"), [("np.arange(y.size) < 16", 1), ("True", 0)])
def test_the_script_fails_until_the_kernel_is_mended(tmp_path, written, status):
    text = script(*found())
    body = f'y = np.tanh(inputs["x"]); return {{"outputs.y": np.where({written}, y, 0)}}'
    path = tmp_path / "reproduce.py"
    path.write_text(text.replace(PLACE, body))
    done = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, "")
    assert ("outputs.y[16] is 0.0" in done.stdout) == bool(status)
    assert "import opverify" not in text
    assert len(text.splitlines()) < 70


def test_a_users_text_stays_text():
    text = '""" {inputs} \\ \'\n1/0 # \x00'

    def kernel(call):
        if call.first_input.size:
            raise ValueError(text)
        return right(call)

    assert defined(script(*found(kernel, name=text)))["FOUND"].count("{inputs}") == 2


def test_the_examples_of_the_docs_run():
    page = (Path(__file__).parents[2] / "docs" / "sweeps.md").read_text()
    names = defined("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert names["result"].failures[0].cause == "max_not_subtracted"
