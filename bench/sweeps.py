"""Measures default sweeps on the kernels of the accuracy corpus: `python -m bench.sweeps --help`."""

import argparse
import json
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from bench.corpus import build, store
from bench.corpus.common_faults import PRECISION, STORAGE, CommonFault
from bench.corpus.families import OPS
from bench.corpus.kernels import Kernel, faulty_kernel, from_formula, right_kernels
from bench.corpus.labels import Labeller
from bench.corpus.records import Case, Op, Tensors, Variant
from opverify.backend import Call, Result
from opverify.judge import Absent, Entry, Options, Report, judge
from opverify.numerics.precision import Precision
from opverify.sweeps import SweepResult, SweepSpec, run_sweep
from opverify.tensors.dtypes import dtype_name
from opverify_backends.numpy import NumpyBackend

FLOATS = ("float32", "float16", "bfloat16")
SMALL = 64
NOT_RUN = Absent("unsupported", "The corpus has no such kernel for this case.")


def corpus_faults(op: Op, folder: Path) -> list[tuple[str, str]]:
    """Each kernel and dtype that the corpus labels faulty on some case of its own."""
    listing = folder / f"{op.name}-faulty.json"
    if not listing.exists():
        samples = (store.load(build.cached(slot, folder)) for slot in build.slots(0) if slot.op == op.name)
        found = {
            (r.kernel, dtype_name(s.case.dtype)) for s in samples for r in s.results if r.label == "faulty"
        }
        listing.write_text(json.dumps(sorted(found)))
    return [tuple(entry) for entry in json.loads(listing.read_text())]


@cache
def planted(op_name: str) -> dict[str, Kernel]:
    op = OPS[op_name]
    kernels = (
        faulty_kernel(op, source, amount, eager)
        for source in (*op.faults, *PRECISION, *STORAGE)
        for amount in (source.fault if isinstance(source, CommonFault) else source).amounts
        for eager in (False, True)
    )
    return {kernel.name: kernel for kernel in kernels}


def as_result(tensors: Tensors) -> Result:
    return store.Labelled("", "right", True, None, None, 0.0, {}, tensors).result


def attempted(run: Callable[[], Tensors | None]) -> Result | Absent:
    """The corpus's kernels do not take every shape. A crash is neither a catch nor a false alarm."""
    try:
        tensors = run()
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError, TypeError, AttributeError):
        return NOT_RUN
    return NOT_RUN if tensors is None else as_result(tensors)


def has_formula(call: Call) -> bool:
    """The corpus quantises sums and means only."""
    return not (call.op == "reduce" and call.attrs.quantization and call.attrs.kind in ("max", "min"))


def judged(call: Call, results: dict[str, Result | Absent]) -> Report:
    return judge(call, {name: Entry(result) for name, result in results.items()}, Options(blind_spots=False))


def sweep_faulty(op: Op, name: str, spec: SweepSpec) -> SweepResult:
    """A failure is a catch only if the same kernel without the fault does not fail that case."""

    def run(call: Call) -> Report:
        case = store.from_call(call)
        if kernel := planted(op.name).get(name):
            mended = kernel.mended or from_formula(op, "", Variant(), eager=kernel.stepwise).run
        else:  # a form or library that breaks the precision rules on some inputs
            kernel = next((each for each in right_kernels(op, case) if each.name == name), None)
            mended = from_formula(op, "", Variant()).run
        result = attempted(lambda: kernel.run(case) if kernel and has_formula(call) else None)
        if isinstance(result, Result) and not kernel.stepwise:
            result = replace(result, precision=spec.precision)
        report = judged(call, {name: result})
        if (
            report.verdict == "fail"
            and judged(call, {name: attempted(lambda: mended(case))}).verdict == "fail"
        ):
            return judged(call, {name: NOT_RUN})
        return report

    return run_sweep(spec, run)


def sweep_right(op: Op, spec: SweepSpec, chosen: Callable[[str], bool], excused: set[str]) -> SweepResult:
    """Where the corpus does not label a failed result right, it is set aside and its kernel `excused`."""

    def within_its_precision(kernel: Kernel, case: Case) -> Tensors | None:
        labelled = Labeller(op, case).label(kernel)
        return labelled.tensors if labelled and labelled.label == "right" else None

    def run(call: Call) -> Report:
        case = store.from_call(call)
        kernels = {k.name: k for k in right_kernels(op, case) if chosen(k.name) and has_formula(call)}
        results = {name: attempted(lambda k=kernel: k.run(case)) for name, kernel in kernels.items()}
        report = judged(call, results)
        failed = [name for name, result in report.results.items() if result.verdict == "fail"]
        for name in failed:
            results[name] = attempted(lambda k=kernels[name]: within_its_precision(k, case))
        if failed:
            report = judged(call, results)
            excused.update(name for name in failed if report.results[name].verdict != "fail")
        return report

    return run_sweep(spec, run)


def is_chosen(arguments: argparse.Namespace, op: Op, dtype: str, kernel: str) -> bool:
    if kernel == "jax" and not arguments.jax:
        return False
    key = f"{op.name} {kernel} {dtype}"
    return (
        bool(re.search(arguments.only, key))
        and random.Random(f"{arguments.seed} {key}").random() < arguments.sample
    )


def measure_faulty(ops: list[Op], arguments: argparse.Namespace) -> Iterator[str]:
    total, caught, small = Counter(), Counter(), Counter()
    for op in ops:
        for name, dtype in corpus_faults(op, arguments.corpus):
            if not is_chosen(arguments, op, dtype, name):
                continue
            key = f"{op.name} {name} {dtype}"
            spec = SweepSpec(op=op.name, dtypes=[dtype], seed=arguments.seed, max_failures=1)
            result = sweep_faulty(op, name, spec)
            total[dtype] += 1
            if not result.failures:
                declared = spec.changed(precision=Precision(compute="float32"), shrink=False)
                verdict = sweep_faulty(op, name, declared).verdict
                yield f"missed: {key} (with compute float32 declared: {verdict})"
                continue
            caught[dtype] += 1
            small[dtype] += (failure := result.failures[0]).elements <= SMALL
            if failure.elements > SMALL:
                yield f"large: {key} as {failure.cause}: {failure.description}"
    for dtype, count in total.items():
        yield f"{dtype}: caught {caught[dtype]} of {count}; {small[dtype]} shrank to at most {SMALL} elements"


def measure_right(ops: list[Op], arguments: argparse.Namespace) -> Iterator[str]:
    total = failed = set_aside = 0
    for op in ops:
        for dtype in dict.fromkeys([*FLOATS, *(dtype for _, dtype in corpus_faults(op, arguments.corpus))]):
            excused: set[str] = set()
            spec = SweepSpec(op=op.name, dtypes=[dtype], seed=arguments.seed, max_failures=1)
            result = sweep_right(op, spec, partial(is_chosen, arguments, op, dtype), excused)
            total += sum(tally.verdict != "unsupported" for tally in result.kernels.values())
            failed, set_aside = failed + len(result.failures), set_aside + len(excused)
            for failure in result.failures:
                case = f"case {failure.cases[0]} ({failure.label}): {failure.description}"
                yield f"false alarm: {op.name} {failure.kernel} {failure.cause}, {case}"
            if excused:
                yield f"outside their precision or range: {op.name} {dtype} {' '.join(sorted(excused))}"
    yield f"right kernels failed in {failed} of {total} sweeps; {set_aside} had cases set aside"


def measure_time(ops: list[Op], arguments: argparse.Namespace) -> Iterator[str]:
    backend = NumpyBackend()
    for op in ops:
        start = time.process_time()
        spec = SweepSpec(op=op.name, seed=arguments.seed)
        result = run_sweep(spec, lambda call: judged(call, {"numpy": backend.run(call)}))
        left = " ".join(f"{spot.cause}/{spot.dtype}" for spot in result.blind_spots) or "none"
        seconds = time.process_time() - start
        yield f"{op.name}: {seconds:.1f} s, {result.cases_run} cases, {result.verdict}; blind spots: {left}"


MEASURES = {"faulty": measure_faulty, "right": measure_right, "time": measure_time}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--ops", nargs="+", choices=OPS, default=list(OPS), metavar="OP")
    parser.add_argument("--sample", type=float, default=1.0, help="the share of kernels to sweep")
    parser.add_argument("--only", default="", help="a pattern for 'op kernel dtype'")
    parser.add_argument("--seed", type=int, default=0, help="of the sweeps and of the sample")
    parser.add_argument("--jax", action="store_true", help="also JAX's kernels, which compile each shape")
    parser.add_argument("--corpus", type=Path, default=build.folder(0, "cpu"), help="its cached cases")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for measure in arguments.measure:
            for line in MEASURES[measure]([OPS[name] for name in arguments.ops], arguments):
                print(line, flush=True)


if __name__ == "__main__":
    main()
