"""Arguments that several commands share."""

import argparse
import sys
from pathlib import Path
from typing import Any


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, as the HTTP API answers")


def add_junit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--junit", "--junit-xml", type=Path, metavar="FILE", help="also write JUnit XML")


def add_fields(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "-F",
        "--field",
        action="append",
        default=[],
        type=_pair,
        metavar="PATH=VALUE",
        help=f"a field, as JSON, a word or @FILE: {example}",
    )


def case_fields(file: str | None, pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """A case from a file, with the changes of `-F`, which mean what they do to curl and the service."""
    from opverify.cases.multipart import fields_of
    from opverify.errors import InvalidCase
    from opverify.tensors.limits import Allowance

    if file is None and not pairs:
        raise InvalidCase("", "Give a case: a file, or its fields, as in -F op=relu -F inputs.x=@x.npy.")
    parts = [("case", f"@{file}")] * (file is not None) + pairs
    return fields_of([(name, content(value)) for name, value in parts], Allowance())


def content(value: str) -> bytearray:
    from opverify.errors import InvalidCase

    if not value.startswith("@"):
        return bytearray(value.encode(errors="surrogateescape"))
    try:
        return bytearray(
            sys.stdin.buffer.read() if value == "@-" else Path(value[1:]).expanduser().read_bytes()
        )
    except OSError as error:
        raise InvalidCase("", f"{value[1:]} cannot be read: {error.strerror}.") from None


def _pair(text: str) -> tuple[str, str]:
    path, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"got {text!r}. Accepted: PATH=VALUE")
    return path, value
