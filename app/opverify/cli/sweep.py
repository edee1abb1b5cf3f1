"""Run backends, or your own function, on generated hard cases, and shrink those that fail."""

import argparse
import contextlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from opverify.cli import arguments, junit
from opverify.cli.exits import OF_VERDICT, Exit

if TYPE_CHECKING:
    from opverify.judge.report import Verdict
    from opverify.sweeps import Progress, SweepResult

_COUNTS: tuple["Verdict", ...] = ("pass", "fail", "error", "inconclusive", "unsupported")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", metavar="OP")
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument(
        "-b", "--backends", action="append", metavar="NAMES", help="default: all that have it"
    )
    subject.add_argument(
        "-k", "--kernel", metavar="FILE:NAME", help="your function, in a .py file or a module"
    )
    parser.add_argument("--framework", help="of --kernel: numpy (the default), torch, triton or jax")
    parser.add_argument("--dtypes", action="append", metavar="NAMES", help="such as float32,bfloat16")
    parser.add_argument("--max-cases", type=int, metavar="N")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument(
        "--failures-dir", type=Path, default=".opverify", metavar="DIR", help="default: .opverify"
    )
    arguments.add_fields(parser, "-F attrs.axis=-1 -F 'shapes.x=[null, 768]' -F gradients=false")
    arguments.add_json(parser)
    arguments.add_junit(parser)


def run(options: argparse.Namespace) -> Exit:
    from opverify.cli import screen

    with screen.progress_bar() as on_progress:
        result, text = (_of_function if options.kernel else _of_backends)(options, on_progress)
    if options.json:
        print(result.model_dump_json())
    else:
        screen.say(text + "\n")
        rows = [(name, it.verdict, *map(it.counts.get, _COUNTS)) for name, it in result.kernels.items()]
        screen.table(("kernel", "verdict", *_COUNTS), rows, _COUNTS)
    if options.junit:
        outcomes = [
            junit.Outcome(result.spec.op, name, it.verdict, result.summary, text)
            for name, it in result.kernels.items()
        ]
        junit.write(options.junit, outcomes)
    return OF_VERDICT[result.verdict]


def _of_backends(
    options: argparse.Namespace, on_progress: Callable[["Progress"], None]
) -> tuple["SweepResult", str]:
    from opverify import sweeps
    from opverify.client import explain, reproducers, services

    result = services.current().sweep(on_progress, **_fields(options))
    places = [
        {
            **reproducers.save(options.failures_dir, result.spec, it, sweeps.case_file(result.spec, it)),
            "report": it.report_url,
        }
        for it in result.failures
    ]
    return result, explain.sweep_text(result, places)


def _of_function(
    options: argparse.Namespace, on_progress: Callable[["Progress"], None]
) -> tuple["SweepResult", str]:
    from opverify.client import checking, explain, outcomes

    fields = _fields(options)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the kernel prints must not spoil --json
            if "backward" in fields:
                fields["backward"] = _function(fields["backward"])
            kernel = _function(options.kernel)
            result = checking.check(
                kernel, failures_dir=options.failures_dir, on_progress=on_progress, **fields
            )
    except (outcomes.KernelFailure, outcomes.Inconclusive) as failure:
        return cast("SweepResult", failure.result), str(failure)
    except SystemExit as ended:  # its status must not be taken for a verdict
        raise RuntimeError(f"{options.kernel} ended the program before the sweep was done.") from ended
    return result, explain.sweep_text(result)


def _fields(options: argparse.Namespace) -> dict[str, Any]:
    from opverify.cases import multipart, paths
    from opverify.tensors.limits import Allowance

    fields: dict[str, Any] = {}
    for name in ("op", "framework", "max_cases", "seed", "backends", "dtypes"):
        if (value := getattr(options, name)) is not None:
            fields[name] = ",".join(value).replace(",", " ").split() if isinstance(value, list) else value
    for path, value in options.field:
        paths.place(fields, path, multipart.value_of(arguments.content(value), path, Allowance()))
    return fields


def _function(target: str) -> Any:
    from opverify.errors import InvalidCase

    place, _, name = target.rpartition(":")
    try:
        if not place:
            raise ImportError("Accepted: FILE.py:NAME or MODULE:NAME")
        return attrgetter(name)(_file(place) if place.endswith(".py") else _module(place))
    except (ImportError, AttributeError) as error:
        raise InvalidCase("kernel", f"{target!r} cannot be loaded. {error}.") from None


def _module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))  # Python would remember where "." first was
    return importlib.import_module(name)


def _file(place: str) -> ModuleType:
    """This very file, run once, even where another module has its name."""
    file = Path(place).expanduser().resolve()
    name = file.stem.replace(".", "_")
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(file):
            return sys.modules[name]
        name += "_"
    loader = SourceFileLoader(name, str(file))
    if not file.is_file() or (spec := importlib.util.spec_from_loader(name, loader)) is None:
        raise ImportError("There is no such file")
    sys.path.insert(0, str(file.parent))
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
