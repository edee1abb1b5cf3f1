"""How large a case may be, checked before its memory is spent."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel, ByteSize, Field, PositiveInt

from opverify.errors import InvalidCase, LimitExceeded
from opverify.tensors.dtypes import Spec

MAX_RANK = 32
MAX_TENSORS = 4096


class Limits(BaseModel):
    max_case_bytes: ByteSize = Field(ByteSize(4 << 30), gt=0)
    """A request's body, its tensors once unpacked, and its results, each."""
    max_json_values: PositiveInt = 1 << 25
    """Values written out in JSON, where each costs far more memory than in a case file."""
    max_work: float = Field(1e11, gt=0)
    """Operations that judging may take, as `opverify.ops.cost` counts them."""


def in_units(count: float) -> str:
    return ByteSize(min(count, 1 << 80)).human_readable(separator=" ")


def check_shape(spec: Spec, path: str, limit: int) -> None:
    if len(spec.shape) > MAX_RANK:
        raise InvalidCase(path, f"has {len(spec.shape)} dimensions. Accepted: up to {MAX_RANK}.")
    if any(length < 0 for length in spec.shape):
        raise InvalidCase(path, f"has shape {list(spec.shape)}. Accepted: lengths of 0 or more.")
    # An empty tensor takes no memory, but a kernel may still loop over its other axes.
    size = math.prod(max(length, 1) for length in spec.shape) * spec.dtype.itemsize
    if size > limit:
        raise LimitExceeded(
            path,
            f"shape {list(spec.shape)} of {spec.dtype} spans {in_units(size)}. "
            f"Accepted: up to {in_units(limit)} (OPVERIFY_MAX_CASE_BYTES).",
        )


@dataclass
class Allowance:
    """What one case has used. `reserve` hears of memory before it is taken, and may refuse."""

    limits: Limits = field(default_factory=Limits)
    reserve: Callable[[int], None] = lambda size: None
    unpacked: int = 0

    def unpack(self, spec: Spec, path: str) -> None:
        """Counts a tensor that is about to be made from something smaller."""
        limit = self.limits.max_case_bytes
        check_shape(spec, path, limit)
        size = spec.size * spec.dtype.itemsize
        self.unpacked += size
        if self.unpacked > limit:
            raise LimitExceeded(
                path,
                f"brings the case's tensors to {in_units(self.unpacked)}. "
                f"Accepted: up to {in_units(limit)} (OPVERIFY_MAX_CASE_BYTES).",
            )
        self.reserve(size)
