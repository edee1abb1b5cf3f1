"""The choices that make a case. They are drawn once and recorded, so that a shrinker can lower them."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from opverify.errors import InvalidCase
from opverify.sweeps import values
from opverify.sweeps.shapes import FORMS, Axes, Dim, allowed_lengths, index_near, shape_of
from opverify.sweeps.spec import Size, SweepSpec, spellings
from opverify.tensors.dtypes import DTYPES, Shape

Option = TypeVar("Option")
Item = TypeVar("Item")
LENGTH = "length of "


@dataclass(frozen=True)
class Operand:
    axes: Axes
    fill: values.Fill = values.hard
    dtype: str | None = None
    """Default: the case's."""


def generator(*keys: int | str) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys])


def for_input(given: Mapping[str, Item], name: str) -> Item | None:
    return next((given[spelling] for spelling in spellings(name) if spelling in given), None)


class Draw:
    """Replays recorded choices. One that was not recorded is the simplest."""

    def __init__(
        self, spec: SweepSpec, dtype: str, form: str, trait: str, recorded: Mapping[str, int]
    ) -> None:
        self.spec, self.dtype, self.form, self.trait = spec, DTYPES[dtype], form, trait
        self.choices: dict[str, int] = {}
        self.attrs: dict[str, Any] = {}
        self._recorded = recorded

    def choose(self, name: str, *options: Option) -> Option:
        """The simplest option comes first, and one that is repeated is drawn more often."""
        distinct = [option for k, option in enumerate(options) if option not in options[:k]]
        if name not in self.choices:
            self.choices[name] = self._index(name, [distinct.index(option) for option in options])
        return distinct[self.choices[name]]

    def unless_shrunk(self, name: str) -> bool:
        """True in every case that is drawn."""
        self.choices[name] = self._index(name, [1])
        return bool(self.choices[name])

    def attr(self, name: str, *options: Any) -> Any:
        """Chooses an attribute, and returns its canonical spelling. An option may depend on the shapes."""
        if name in self.spec.attrs:
            options = tuple(self.spec.attr_options(name))
        elif name in self.spec.default_attrs:
            return self.spec.attr_default(name)
        self.attrs[name] = value = self.choose(name, *options)
        return value if callable(value) else self.spec.parse_attr(name, value)

    def rank(self, name: str, *options: int) -> int:
        pinned = self.spec.shapes.get(name)
        return self.choose(f"rank of {name}", *options) if pinned is None else len(pinned)

    def optional(
        self, name: str, operand: Operand, needed: bool = False, group: str = ""
    ) -> dict[str, Operand]:
        """The input, or nothing. Those of one `group` come and go together."""
        names, allowed = set(spellings(name)), self.spec.optional_inputs
        if names & set(self.spec.required_inputs):
            return {name: operand}
        if allowed is not None and not names & set(allowed):
            return {}
        # The gradients of parameters are the long sums of a tall case.
        if self.form == "tall" and name in ("scale", "offset", "bias"):
            needed = needed or self.unless_shrunk(f"has {name}")
        return {name: operand} if needed or self.choose(f"has {group or name}", False, True, True) else {}

    def shapes(self, operands: Mapping[str, Operand]) -> dict[str, Shape]:
        """Gives each dimension a length that the user's shapes allow."""
        dims = {a.name: a for operand in operands.values() for a in operand.axes if isinstance(a, Dim)}
        limits = self._limits(operands)
        wishes = self._wishes(list(dims.values()), [operand.axes for operand in operands.values()])
        lengths = {}
        for name, dim in dims.items():
            least = 0 if dim.batch and self.form == "empty" else dim.least
            if not (allowed := allowed_lengths(least, limits.get(name, ()))):
                raise InvalidCase(
                    "shapes", f"leave no length for the dimension '{name}' with attributes {self.attrs}."
                )
            recorded = min(self._recorded.get(LENGTH + name, 0), len(allowed) - 1)
            self.choices[LENGTH + name] = index_near(allowed, wishes[name]) if wishes else recorded
            lengths[name] = allowed[self.choices[LENGTH + name]]
        return {name: shape_of(operand.axes, lengths) for name, operand in operands.items()}

    def _limits(self, operands: Mapping[str, Operand]) -> dict[str, list[tuple[int, Size]]]:
        limits: dict[str, list[tuple[int, Size]]] = {}
        for name, operand in operands.items():
            if (sizes := for_input(self.spec.shapes, name)) is None:
                continue
            if len(sizes) != len(operand.axes):
                raise InvalidCase(
                    f"shapes.{name}", f"has {len(sizes)} axes, but {name} needs {len(operand.axes)}."
                )
            for axis, size in zip(operand.axes, sizes, strict=True):
                if isinstance(axis, Dim):
                    limits.setdefault(axis.name, []).append((axis.factor, size))
                elif not size.allows(axis):
                    raise InvalidCase(
                        f"shapes.{name}", f"does not allow an axis of {axis}, which {name} needs."
                    )
        return limits

    def _index(self, name: str, indices: Sequence[int]) -> int:
        return min(self._recorded.get(name, 0), max(indices))

    def _wishes(self, dims: Sequence[Dim], tensors: Sequence[Axes]) -> dict[str, int]:
        return {}


class FreshDraw(Draw):
    """Deals each choice's options like cards, so that a few cases in a row see all of them."""

    def __init__(self, spec: SweepSpec, dtype: str, form: str, trait: str, turn: int, attempt: int) -> None:
        super().__init__(spec, dtype, form, trait, {})
        self._turn, self._keys = turn, (spec.seed, dtype, attempt)

    def _index(self, name: str, indices: Sequence[int]) -> int:
        deal, card = divmod(self._turn, len(indices))
        return int(generator(*self._keys, name, deal).permutation(indices)[card])

    def _wishes(self, dims: Sequence[Dim], tensors: Sequence[Axes]) -> dict[str, int]:
        return FORMS[self.form].wishes(dims, tensors, generator(*self._keys, self._turn))
