"""The `opverify` command. Each subcommand is a module, and imports what it needs only when it runs."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version

from opverify.cli import openapi, serve

COMMANDS = {"serve": serve, "openapi": openapi}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("opverify", description="Tells a kernel's rounding from its bugs.")
    parser.add_argument("--version", action="version", version=f"opverify {version('opverify')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    options.run(options)
