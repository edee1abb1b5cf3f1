"""Decodes a request's body. Parsing JSON holds the GIL, so a large body is parsed in a worker."""

from functools import partial

import numpy as np

from opverify import cases
from opverify.tensors import casefile, text
from opverify.tensors.dtypes import Array
from opverify.tensors.limits import Allowance, Limits
from opverify.workers.runner import Runner

MAX_PARSED_HERE = 1 << 20


def decode(body: memoryview, content_type: str, allowance: Allowance, runner: Runner) -> cases.Case:
    if len(body) <= MAX_PARSED_HERE or casefile.matches(body):
        return cases.decode(body, content_type, allowance)
    is_form = content_type.strip().lower().startswith("multipart/")
    reserved = 0 if is_form else text.admit(body, "body", allowance)
    limits = Limits(**{name: getattr(allowance.limits, name) for name in Limits.model_fields})  # no token
    case, needed = runner.in_judge(partial(_decoded, np.frombuffer(body, np.uint8), content_type, limits))
    allowance.reserve(max(needed - reserved, 0))
    return case


def _decoded(body: Array, content_type: str, limits: Limits) -> tuple[cases.Case, int]:
    """The case, and the memory that it would have reserved."""
    sizes: list[int] = []
    return cases.decode(body.data, content_type, Allowance(limits, sizes.append)), sum(sizes)
