"""What a worker does with a backend. Only opverify's own types go back, whatever the plug-in returns."""

import functools
import importlib
import reprlib
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint

import numpy as np

from opverify.backend import Backend, Call, Description, Result, Unavailable
from opverify.backend import Unsupported as Refusal
from opverify.errors import InvalidCase
from opverify.numerics.precision import Precision
from opverify.ops import Translating
from opverify.tensors import raw
from opverify.tensors.dtypes import Array, Spec
from opverify.workers.failures import printable

GROUP = "opverify.backends"


@dataclass(frozen=True)
class Run:
    result: Result
    backend: Description
    seconds: float
    repeatable: bool | None = None


@dataclass(frozen=True)
class Unsupported:
    reason: str


class BadResult(Exception):
    """The backend returned something other than what the call asks for."""


def import_module(name: str) -> None:
    importlib.import_module(name)


@functools.cache
def _backend(target: str) -> Backend:
    return Translating(EntryPoint("", target, GROUP).load()())


def describe(target: str) -> Description | str:
    """Makes the backend, once. Gives its description, or the reason why it is unavailable."""
    try:
        return Description.model_validate_json(_backend(target).describe().model_dump_json())
    except Unavailable as lack:
        return printable(lack)
    except Exception as error:
        return f"It could not be loaded: {type(error).__name__}: {printable(error)}"


def run(target: str, call: Call, repeat: bool) -> Run | Unsupported:
    try:
        return _run(target, call, repeat)
    except Refusal as refusal:
        return Unsupported(printable(refusal))
    except InvalidCase as error:  # the case has been validated, so this is the backend's failure
        raise ValueError(str(error)) from error


def _run(target: str, call: Call, repeat: bool) -> Run | Unsupported:
    backend = _backend(target)
    supported = backend.supports(call)
    if isinstance(supported, str) or not supported:
        return Unsupported(printable(supported or f"It does not support this use of {call.op}."))
    result, seconds = _timed(backend, call, copy=repeat)
    repeatable = None
    if repeat:
        again, warm_seconds = _timed(backend, call, copy=False)
        repeatable = all(_same_bits(x, again.tensors[path]) for path, x in result.tensors.items())
        seconds = min(seconds, warm_seconds)
    if isinstance(description := describe(target), str):
        raise BadResult(description)
    return Run(result, description, seconds, repeatable)


def _timed(backend: Backend, call: Call, copy: bool) -> tuple[Result, float]:
    """`copy` guards against a backend that writes its next result into the same buffers."""
    start = time.perf_counter()
    result = backend.run(call)
    if not isinstance(result, Result):
        raise BadResult(f"run returned {reprlib.repr(result)}, not a Result.")
    outputs = _checked(result.outputs, call.outputs, "outputs", result.omitted)
    gradients = _checked(result.gradients, call.gradients, "gradients", result.omitted)
    if not outputs and not gradients:
        raise BadResult("the result omits every tensor.")
    seconds = time.perf_counter() - start
    if copy:
        outputs, gradients = ({name: x.copy() for name, x in group.items()} for group in (outputs, gradients))
    return Result(outputs, gradients, Precision.model_validate(result.precision.model_dump())), seconds


def _checked(
    given: Mapping[str, Array], specs: Mapping[str, Spec], group: str, omitted: Collection[str]
) -> dict[str, Array]:
    """A wrong shape or dtype passes here: that is a wrong answer, for the judge to describe."""
    wanted = [name for name in specs if f"{group}.{name}" not in omitted]
    for name in wanted:
        if name not in given:
            raise BadResult(f"the result lacks {group}.{name}.")
        if not hasattr(given[name], "__array__"):
            raise BadResult(f"{group}.{name} is {reprlib.repr(given[name])}, not an array.")
    return {name: raw.plain(given[name], f"{group}.{name}") for name in wanted}


def _same_bits(first: Array, second: Array) -> bool:
    bits = f"u{first.itemsize}"
    return first.dtype == second.dtype and bool(np.array_equal(first.view(bits), second.view(bits)))
