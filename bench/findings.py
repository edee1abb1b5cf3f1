"""Sweeps the installed backends, and prints every way in which one fails.

python -m bench.findings                                  every backend, op and dtype
python -m bench.findings onnxruntime --ops lrn reduce     some of them
python -m bench.findings torch --save failures            with a case file and a script for each failure
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from opverify import ops
from opverify.cases import Case
from opverify.sweeps import Failure, Sweep, SweepResult, SweepSpec, case_file, script
from opverify.workers.runner import Runner
from opverify.workers.sweeping import trial_fields

DTYPES = ("float32", "float16", "bfloat16")


def sweep(runner: Runner, backend: str, op: str, **settings: object) -> SweepResult:
    """It goes on past any number of failures, since one fault may hide another."""
    steps = Sweep(SweepSpec.model_validate({"op": op, "max_failures": 100, **settings}))
    while trial := steps.next():
        report, _ = runner.verify(Case.of(**trial_fields(trial), backends=[backend], blind_spots=False))
        steps.record(report)
    return steps.result()


def _subjects(runner: Runner, backends: Sequence[str], wanted: Sequence[str]) -> Iterator[tuple[str, str]]:
    for backend in runner.chosen(backends or None):
        offered = runner.backends.require(backend, "backends").ops
        yield from ((backend, op) for op in wanted if op in offered)


def _save(folder: Path, spec: SweepSpec, failure: Failure) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    stem = f"{failure.kernel.replace(':', '_')}-{spec.op}-{failure.cause}"
    (folder / f"{stem}.safetensors").write_bytes(case_file(spec, failure))
    (folder / f"{stem}.py").write_text(script(spec, failure))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("backends", nargs="*", help="default: all that are available")
    parser.add_argument("--ops", nargs="+", default=list(ops.CATALOGUE))
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--max-cases", type=int, help="for each backend and op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shrink", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--unsupported", action="store_true", help="also print why cases were refused")
    parser.add_argument("--save", type=Path, metavar="FOLDER")
    given = parser.parse_args()
    settings = {name: getattr(given, name) for name in ("dtypes", "max_cases", "seed", "shrink")}
    total: Counter[str] = Counter()
    with closing((runner := Runner()).backends):
        for backend, op in _subjects(runner, given.backends, given.ops):
            result = sweep(runner, backend, op, **settings)
            counts = result.kernels[backend].counts
            total.update(counts)
            print(backend, op, *(f"{verdict}={n}" for verdict, n in counts.items() if n), flush=True)
            for failure in result.failures:
                print(f"  {failure.cause}, cases {failure.cases}: {failure.description}")
                print(f"    {failure.report.results[backend].summary}")
                if given.save:
                    _save(given.save, result.spec, failure)
            for remark in result.unsupported if given.unsupported else ():
                print(f"  {remark.summary}")
    print("In all:", *(f"{verdict}={n}" for verdict, n in total.items()))


if __name__ == "__main__":
    main()
