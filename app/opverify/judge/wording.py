"""The sentences of a report."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opverify.judge.report import Diagnosis, ResultReport, TensorReport, Verdict
from opverify.judge.target import MAX_Z, Score, Target
from opverify.tensors.dtypes import Array


def listed(names: Sequence[str], most: int = 4) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def failed_test(score: Score, target: Target) -> str:
    if score.max_z <= MAX_Z:
        return f"On the whole its error is {score.rms_z:.1f} times the most that rounding gives."
    count = np.count_nonzero(score.z > MAX_Z)
    limit = "the given tolerance allows" if target.rule else "rounding explains"
    return f"{count} of its {score.z.size} elements {'is' if count == 1 else 'are'} further off than {limit}."


def failure_summary(paths: Sequence[str], diagnoses: Sequence[Diagnosis]) -> str:
    first, *others = diagnoses
    word, rest = first.explanation.removesuffix(".").split(" ", 1)
    if others and first.cause != "wrong_shape":
        rest += f" (or, alike on these inputs: {', '.join(d.cause.replace('_', ' ') for d in others)})"
    return f"fails at {listed(paths)}: {word.lower() if word.istitle() else word} {rest}."


def notes(path: str, report: TensorReport, actual: Array, target: Target) -> Iterator[str]:
    if report.dtype != target.dtype.name:
        yield f"{path} is {report.dtype}, and was judged as the {target.dtype} that the op returns."
    if report.unjudged:
        yield (
            f"{report.unjudged} elements of {path} were not judged: "
            "a right kernel could give anything there, as after an overflow."
        )
    if target.format and target.latitude and not actual.all():
        zeroed = np.abs(target.value[actual == 0]) / target.format.smallest_normal
        if flushed := np.count_nonzero((zeroed < 1) & (zeroed > target.format.roundoff)):
            yield f"{flushed} subnormal elements of {path} were flushed to zero, which is accepted."


def case_summary(verdict: Verdict, reports: Mapping[str, ResultReport], baseline: str | None) -> str:
    def named(wanted: Verdict) -> list[str]:
        return [name for name, report in reports.items() if report.verdict == wanted]

    if not reports:
        return "No backend is available, and there is no candidate."
    clauses = []
    if verdict != "pass":
        first, *others = named(verdict)
        clauses.append(f"{first} {reports[first].summary.rstrip('.')}")
        if others:
            clauses.append(f"the verdict is also {verdict} for {listed(others)}")
    if passed := named("pass"):
        against = f" against {baseline}" if baseline else ""
        clauses.append(f"{listed(passed)} {'passes' if len(passed) == 1 else 'pass'}{against}")
    clauses += [f"{name} left out {listed(r.omitted, most=12)}" for name, r in reports.items() if r.omitted]
    return "; ".join(clauses) + "."
