"""List the backends, with each one's device or the reason why it is unavailable."""

import argparse

from opverify.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_json(parser)


def run(options: argparse.Namespace) -> None:
    from opverify.cli import screen
    from opverify.client import services
    from opverify.messages.catalogue import BackendList

    backends = services.current().backends()
    if options.json:
        print(BackendList(backends=backends).model_dump_json())
        return
    rows = [
        (it.name, "yes" if it.available else "no", it.version, len(it.ops) or None, it.device or it.reason)
        for it in backends
    ]
    screen.table(("backend", "available", "version", "ops", "device, or what it lacks"), rows, ["ops"])
