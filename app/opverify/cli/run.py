"""Run a case on one backend, or on the float64 reference, and judge nothing."""

import argparse
from pathlib import Path

from opverify.cli import arguments

_VALUES_SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a case file or JSON; - is standard input")
    parser.add_argument("-b", "--backend", metavar="NAME", help="default: the case's, or else reference")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write the tensors as safetensors")
    arguments.add_fields(parser, "-F op=lrn -F attrs.size=3 -F inputs.x=@x.npy")
    arguments.add_json(parser)


def run(options: argparse.Namespace) -> None:
    from opverify.cases import REFERENCE
    from opverify.cli import screen
    from opverify.client import services

    fields = arguments.case_fields(options.file, options.field)
    answer = services.run(**fields | {"backend": options.backend or fields.get("backend") or REFERENCE})
    if options.output:
        with options.output.open("wb") as file:
            file.writelines(answer.as_file())
    if options.json:
        print(answer.model_dump_json())
        return
    rows = []
    for path, x in answer.tensors.items():
        first = [f"{value:.6g}" for value in x.flat[:_VALUES_SHOWN].tolist()]
        rows.append((path, x.dtype, list(x.shape), " ".join(first + ["…"] * (x.size > len(first)))))
    screen.table(("tensor", "dtype", "shape", "values"), rows)
    screen.say(f"\n{answer.backend} took {answer.timing.kernel_seconds * 1000:.3g} ms.")
