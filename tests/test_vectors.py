"""Case files with results from outside libraries and from public bug reports."""

from importlib.metadata import entry_points

import pytest

from opverify import cases
from opverify.judge import Entry, Options, judge
from opverify.tensors import casefile

QUICK = Options(blind_spots=False)


@pytest.fixture(scope="module")
def files(vectors):
    contents = {
        path.relative_to(vectors): path.read_bytes() for path in sorted(vectors.glob("*/*.safetensors"))
    }
    assert contents
    return [
        (str(name), casefile.read(data)[0]["expect"], cases.from_case_file(data))
        for name, data in contents.items()
    ]


def test_every_file_gets_its_expected_verdict(files):
    surprises = {}
    for name, expected, case in files:
        report = judge(
            case.call, {kernel: Entry(result) for kernel, result in case.candidates.items()}, QUICK
        )
        surprises |= {
            (name, kernel): r.summary for kernel, r in report.results.items() if r.verdict != expected
        }
    assert surprises == {}


@pytest.mark.parametrize("name", ["numpy", "jax", "c"])
def test_our_backends_pass_on_every_files_inputs(files, name):
    backend = entry_points(group="opverify.backends")[name].load()()
    supported = [(file, case.call) for file, _, case in files if backend.supports(case.call) is True]
    reports = {file: judge(call, {name: Entry(backend.run(call))}, QUICK) for file, call in supported}
    assert {file: report.summary for file, report in reports.items() if report.verdict != "pass"} == {}
    assert len(supported) > len(files) * 0.6
