"""The `opverify` command. Each subcommand is a module, and imports what it needs only when it runs."""

import argparse
import io
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from opverify.cli import backends, demo, openapi, ops, run, serve, sweep, verify
from opverify.cli.exits import LEGEND, Exit, complain

COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (verify, run, sweep, ops, backends, demo, serve, openapi)
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    parser = argparse.ArgumentParser(
        "opverify",
        description="Tells a kernel's rounding from its bugs. "
        "It works in this process, or through the service that OPVERIFY_URL names.",
        epilog=LEGEND,
    )
    parser.add_argument("--version", action="version", version=f"opverify {version('opverify')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(int(_status(options)))


def _status(options: argparse.Namespace) -> Exit:
    """No accident may end with status 1, which means a wrong kernel."""
    try:
        status = options.run(options) or Exit.PASS
        sys.stdout.flush()
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would complain
        return Exit.BROKEN
    except Exception as error:
        if (status := complain(error)) is None:
            traceback.print_exc()
            return Exit.BROKEN
    return Exit(status)
