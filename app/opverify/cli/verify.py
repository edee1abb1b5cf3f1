"""Judge cases: the candidates that they hold, or backends."""

import argparse
from typing import TYPE_CHECKING

from opverify.cli import arguments, junit
from opverify.cli.exits import OF_VERDICT, Exit, complain, worst

if TYPE_CHECKING:
    from opverify.messages.answers import StoredReport

_NUMBERS = ("max error", "max ulp", "mismatches")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="a case file or JSON; - is standard input")
    parser.add_argument(
        "-b", "--backends", action="append", default=[], metavar="NAMES", help="such as numpy,jax"
    )
    arguments.add_fields(parser, "-F op=lrn -F attrs.size=3 -F inputs.x=@x.npy")
    arguments.add_json(parser)
    arguments.add_junit(parser)


def run(options: argparse.Namespace) -> Exit:
    from opverify.client import explain, services

    pairs = options.field + [("backends", names) for names in options.backends]
    statuses, outcomes = [], []
    for file in options.files or [None]:
        try:
            report = services.verify(**arguments.case_fields(file, pairs))
        except Exception as error:
            if (status := complain(error, file or "")) is None:
                raise
            statuses.append(status)
            outcomes.append(junit.Outcome(file or "case", "case", "error", str(error)))
            continue
        statuses.append(OF_VERDICT[report.verdict])
        outcomes += [
            junit.Outcome(
                file or report.op, name, it.verdict, f"{name} {it.summary}", explain.result_text(it)
            )
            for name, it in report.results.items()
        ]
        if options.json:
            print(report.model_dump_json())
        else:
            _show(report, f"{file}: " if len(options.files) > 1 else "")
    if options.junit:
        junit.write(options.junit, outcomes)
    return worst(statuses)


def _show(report: "StoredReport", heading: str) -> None:
    from opverify.cli import screen
    from opverify.client import explain

    if heading and report.verdict == "pass":
        screen.say(heading + report.summary)
        return
    screen.say(heading + explain.report_text(report) + "\n")
    rows: list[tuple[object, ...]] = []
    for name, result in report.results.items():
        rows += [
            (name, path, it.verdict, it.max_abs_error, it.max_ulp, it.mismatches)
            for path, it in result.tensors.items()
        ] or [(name, None, result.verdict)]
    screen.table(("kernel", "tensor", "verdict", *_NUMBERS), rows, _NUMBERS)
    if heading:
        screen.say()
