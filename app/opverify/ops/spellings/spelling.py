"""The record that describes a spelling, and the `Op` that follows from it."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from opverify.errors import InvalidCase, StrictModel, parse
from opverify.numerics.graph import Value
from opverify.ops.op import Define, Extent, Fault, Input, Inputs, Op, Outputs
from opverify.ops.spellings.recorder import Recorder, Use, blanks, placeholders, sources
from opverify.tensors.dtypes import Array, Shape, Spec

Values = dict[str, Value]
Kernel = Callable[..., Values]
"""`kernel(attrs, **inputs)` is the catalogue's op: its definition, a fault of it, or a backend.
An input that is None is left out."""
Translate = Callable[..., Values]
"""`translate(attrs, kernel=kernel, **inputs)` gives the spelling's outputs, in the framework's order."""


@dataclass(frozen=True)
class Spelling:
    """Its mapping is stated once, in `translate`. Shapes, gradients, faults and backends' calls follow."""

    name: str
    formula: str
    base: Op
    translate: Translate
    attrs: type[StrictModel]
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    example_shapes: Mapping[str, Shape | Array]
    example_attrs: Mapping[str, Any] | None = None
    inputs_for: Callable[[Any], Iterable[Input]] | None = None
    check: Callable[[Any, Inputs], object] = lambda attrs, inputs: None
    """Raises for what the framework refuses, and for shapes that `translate` could not take apart."""
    faults: Callable[[Any, Inputs, list[Fault]], Iterable[Fault]] = lambda attrs, inputs, inherited: inherited
    """Edits the base's faults, and adds its own. Each one's `define` is a `Translate`."""
    words: Mapping[str, str] = field(default_factory=dict)
    """The framework's words for the catalogue's, in messages. Those for tensors are worked out."""
    opaque: Callable[[Any], Collection[str]] = lambda attrs: ()
    backward: bool = False
    unsupported: Callable[[Any, Inputs], str | None] = lambda attrs, inputs: None
    """Why no backend can run this use of it, where that is so."""

    @cached_property
    def op(self) -> Op:
        return Op(
            self.name,
            self.formula,
            partial(self.translate, kernel=self._kernel(self.base.define)),
            self.example_shapes,
            self.example_attrs,
            inputs=self.inputs,
            outputs=self.outputs,
            attrs=self.attrs,
            resolve=self._resolve,
            faults=self._faults,
            inputs_for=self.inputs_for,
            extent=self._extent,
            latitude=self._latitude,
            spells=self.base.name,
            backward=self.backward,
            opaque=self.opaque,
        )

    def _kernel(self, define: Define) -> Kernel:
        def kernel(attrs: Mapping[str, Any], /, **given: Value | None) -> Values:
            inputs = {name: x for name, x in given.items() if x is not None}
            resolved, _ = self.base.resolve(parse(self.base.attrs, attrs), blanks(inputs))
            outputs = define(resolved, **inputs)
            return outputs if isinstance(outputs, dict) else {"y": outputs}

        return kernel

    def _rehearse(self, attrs: Any, inputs: Inputs) -> tuple[Use, Values]:
        """The first use of the base, and the spelling's outputs."""
        recorder = Recorder(self.base, inputs)
        try:
            outputs = self.translate(attrs, kernel=recorder, **placeholders(inputs))
        except InvalidCase as error:
            words = {**(_input_words(recorder.uses[-1]) if recorder.uses else {}), **self.words}
            group, _, name = error.field.partition(".")
            raise type(error)(
                f"{group}.{words.get(name, name)}", self._reword(error.message, words)
            ) from None
        return recorder.uses[0], outputs

    def _reword(self, text: str, words: Mapping[str, str]) -> str:
        # Names such as `mean` and `scale` are plain English too, and stay.
        names = {
            old: new for old, new in words.items() if old in self.words or not re.fullmatch(r"[a-z]{2,}", old)
        }
        return re.sub(r"(?<= )\w+(?=[ ,]|\.?$)", lambda word: names.get(word[0], word[0]), text)

    def _resolve(self, attrs: Any, inputs: Inputs) -> tuple[Any, Outputs]:
        self.check(attrs, inputs)
        outputs = self._rehearse(attrs, inputs)[1]
        return attrs, {name: Spec(y.shape, sources(y)[-1].dtype) for name, y in outputs.items()}

    def _extent(self, attrs: Any, inputs: Inputs, outputs: Outputs) -> Extent:
        use = self._rehearse(attrs, inputs)[0]
        return self.base.extent(use.attrs, use.blanks, use.outputs)

    def _latitude(self, attrs: Any, inputs: Inputs) -> float:
        use = self._rehearse(attrs, inputs)[0]
        return self.base.latitude(use.attrs, use.blanks)

    def _faults(self, attrs: Any, inputs: Inputs) -> Iterator[Fault]:
        use, outputs = self._rehearse(attrs, inputs)
        words = {"y": "output" if self.backward else next(iter(outputs)), **_input_words(use), **self.words}
        inherited = [
            dataclasses.replace(
                fault,
                explanation=self._reword(fault.explanation, words),
                revealed_by=self._reword(fault.revealed_by, words),
                define=fault.define and partial(self._translate_with, fault.define),
            )
            for fault in self.base.faults(use.attrs, use.blanks)
        ]
        right = self._kernel(self.base.define)
        for fault in self.faults(attrs, inputs, inherited):
            yield dataclasses.replace(fault, define=fault.define and partial(fault.define, kernel=right))

    def _translate_with(self, define: Define, attrs: Any, /, kernel: Kernel, **inputs: Value) -> Values:
        return self.translate(attrs, kernel=self._kernel(define), **inputs)


def _input_words(use: Use) -> dict[str, str]:
    return {name: found[-1].params["name"] for name, x in use.inputs.items() if (found := sources(x))}


def required(*names: str) -> tuple[Input, ...]:
    return tuple(map(Input, names))


def optional(*names: str) -> tuple[Input, ...]:
    return tuple(Input(name, optional=True) for name in names)


def dropping(faults: Iterable[Fault], *causes: str) -> list[Fault]:
    """Without those whose cause starts with one of `causes`."""
    return [fault for fault in faults if not fault.cause.startswith(causes)]


def renaming(faults: Iterable[Fault], cause: str, new_cause: str, explanation: str) -> list[Fault]:
    """For a fault that means something else under the framework's convention."""
    return [
        dataclasses.replace(fault, cause=new_cause, explanation=explanation)
        if fault.cause == cause
        else fault
        for fault in faults
    ]
