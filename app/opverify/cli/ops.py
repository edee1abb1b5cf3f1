"""List the ops, or describe one."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from opverify.cli import arguments

if TYPE_CHECKING:
    from opverify.messages.catalogue import OpEntry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", nargs="?", metavar="OP")
    arguments.add_json(parser)


def run(options: argparse.Namespace) -> None:
    from opverify import ops
    from opverify.cli import screen
    from opverify.client import services
    from opverify.messages.catalogue import OpEntry, OpList

    # In process, to say which backends have an op would mean loading every one.
    client = services.remote()
    unknown = set() if client else {"backends"}
    if options.op:
        entry = client.op(options.op) if client else OpEntry.of(ops.find(options.op), {})
        if options.json:
            print(entry.model_dump_json(exclude=unknown))
        else:
            _describe(entry)
        return
    listed = OpList(ops=client.ops()) if client else OpList.of({})
    if options.json:
        print(listed.model_dump_json(exclude={"ops": {"__all__": unknown}}))
    else:
        rows = [(op.name, _inputs(op), ", ".join(op.attrs_schema["properties"])) for op in listed.ops]
        screen.table(("op", "inputs", "attributes"), rows)


def _describe(op: "OpEntry") -> None:
    from opverify.cli import screen

    screen.say(f"{op.name}({_inputs(op)}) → {', '.join(op.outputs)}\n\n{op.formula}\n")
    rows = [
        (name, _default(name, op), _accepted(schema), schema.get("description"))
        for name, schema in op.attrs_schema["properties"].items()
    ]
    if rows:
        screen.table(("attribute", "default", "accepted", "meaning"), rows)
    if op.backends:
        screen.say(f"\nBackends: {', '.join(op.backends)}")


def _inputs(op: "OpEntry") -> str:
    return ", ".join(entry.name + "?" * entry.optional for entry in op.inputs)


def _default(name: str, op: "OpEntry") -> str:
    required = name in op.attrs_schema.get("required", ())
    return "required" if required else json.dumps(op.attrs_schema["properties"][name].get("default"))


def _accepted(schema: dict[str, Any]) -> str:
    choices = schema.get("enum") or map(_accepted, schema.get("anyOf", ()))
    return ", ".join(map(str, choices)) or str(schema.get("type", "object"))
