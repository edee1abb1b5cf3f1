"""Reports and sweeps in plain text, for a failed test and for the terminal."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from opverify.judge.report import ResultReport, TensorReport
from opverify.messages.answers import StoredReport

if TYPE_CHECKING:
    from opverify.sweeps import Failure, SweepResult

_WIDTH = 104
_LABEL = 15
_TENSORS_SHOWN = 3
_ELEMENTS_SHOWN = 3
_REMARKS_SHOWN = 3

Row = tuple[str, str]
Places = Mapping[str, str | None]
"""Where to find more, by label."""


def report_text(report: StoredReport) -> str:
    blocks = [report.summary]
    for name, result in report.results.items():
        if text := result_text(result):
            blocks.append(f"{name}: {result.verdict}\n{text}")
    spots = ", ".join(spot.cause for spot in report.blind_spots) if report.verdict != "fail" else ""
    return _joined(*blocks, _laid_out([("blind spots", spots)], {"report": report.url}))


def result_text(result: ResultReport) -> str:
    causes = [] if result.verdict == "pass" else _cause_rows(result)
    return _laid_out([*causes, *_element_rows(result), *(("note", note) for note in result.notes)])


def sweep_text(result: "SweepResult", places: Sequence[Places] = ()) -> str:
    """`places` has an entry for each failure."""
    failures = [failure_text(result, *pair) for pair in zip(result.failures, places, strict=True)]
    return _joined(result.summary, *failures, caveats_text(result))


def failure_text(sweep: "SweepResult", failure: "Failure", places: Places) -> str:
    count = len(failure.cases)
    heading = (
        f"{failure.kernel}: {failure.cause}, in {count} {'case' if count == 1 else 'cases'} "
        f"of {', '.join(failure.dtypes)}"
    )
    result = failure.report.results[failure.kernel]
    rows = [
        *_cause_rows(result),
        ("smallest case", failure.description),
        ("found with", f"{failure.label} (seed {sweep.spec.seed}, case {failure.cases[0]})"),
        *_element_rows(result),
    ]
    return f"{heading}\n{_laid_out(rows, places)}"


def caveats_text(result: "SweepResult") -> str:
    rows = []
    if result.verdict in ("inconclusive", "unsupported"):
        rows += [("inconclusive", f"{it.label}: {it.summary}") for it in result.inconclusive[:_REMARKS_SHOWN]]
    rows += [("skipped", f"{it.kernel} {it.summary}") for it in result.unsupported[:_REMARKS_SHOWN]]
    if result.blind_spots and not result.failures:
        spots = ", ".join(f"{spot.cause} ({spot.dtype})" for spot in result.blind_spots)
        rows.append(("blind spots", spots))
    return _laid_out(rows)


def _cause_rows(result: ResultReport) -> Iterator[Row]:
    if not result.diagnoses:
        yield "cause", result.summary[0].upper() + result.summary[1:]
    for place, diagnosis in enumerate(result.diagnoses):
        yield "also" if place else "cause", f"{diagnosis.explanation} [{diagnosis.cause}]"
        if not place or diagnosis.evidence != result.diagnoses[place - 1].evidence:
            yield "", diagnosis.evidence


def _element_rows(result: ResultReport) -> Iterator[Row]:
    failed = [(path, tensor) for path, tensor in result.tensors.items() if tensor.verdict == "fail"]
    for path, tensor in failed[:_TENSORS_SHOWN]:
        yield path, tensor.reason or ""
        if tensor.worst:
            yield "", _worst(tensor)
    if rest := [path for path, _ in failed[_TENSORS_SHOWN:]]:
        yield "also wrong", ", ".join(rest)
    if failed and (right := [path for path, tensor in result.tensors.items() if tensor.verdict == "pass"]):
        yield "right", ", ".join(right)


def _worst(tensor: TensorReport) -> str:
    def number(value: float, digits: int) -> str:
        return str(value) if isinstance(value, int) else f"{value:.{digits}g}"

    digits = {"float64": 17, "float32": 9}.get(tensor.dtype, 5)
    table = [("worst at", "actual", "expected", "error", "allowed")] + [
        (
            str(element.index),
            *(number(value, digits) for value in (element.actual, element.expected)),
            *(number(value, 3) for value in (element.abs_error, element.allowed_error)),
        )
        for element in tensor.worst[:_ELEMENTS_SHOWN]
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table
    )


def _laid_out(rows: Iterable[Row], places: Places | None = None) -> str:
    """Prose is wrapped. Tables, paths and links are left whole."""
    wrapper = textwrap.TextWrapper(_WIDTH - _LABEL, break_long_words=False, break_on_hyphens=False)
    wrapped = [(label, text if "\n" in text else wrapper.fill(text)) for label, text in rows if text]
    wrapped += [(label, place) for label, place in (places or {}).items() if place]
    width = max([_LABEL, *(len(label) + 2 for label, _ in wrapped)])
    return "\n".join(
        f"  {'' if number else label:{width}}{line}"
        for label, text in wrapped
        for number, line in enumerate(text.splitlines())
    )


def _joined(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))
