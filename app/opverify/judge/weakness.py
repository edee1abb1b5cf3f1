"""Why a result that did not fail may still prove nothing."""

from collections.abc import Mapping

import numpy as np

from opverify.judge.expectation import Expectation
from opverify.judge.target import Comparison, Target, rms, sample, widened
from opverify.ops.common_faults import unchanged
from opverify.tensors.dtypes import Array

CHAOTIC_SHARE = 0.05


def weakness(comparison: Comparison, expectation: Expectation) -> str | None:
    """What is wrong with these inputs, as the end of a sentence."""
    call = expectation.call
    targets = {path: comparison.targets[path] for path in comparison.tensors}
    zeros = {path: np.broadcast_to(0.0, target.value.shape) for path, target in targets.items()}
    if _would_pass(zeros, targets):
        return "zeros would pass too"
    idle = {path: given.reshape(-1) for path in targets if (given := unchanged(call, path)) is not None}
    if idle and _would_pass(zeros | idle, targets):
        return "the input, returned unchanged, would pass too"
    main = f"outputs.{call.main_output}"
    if main in targets and _is_swamped(comparison.tensors[main], targets[main]):
        return f"rounding may be, and here is, as large as {main} itself"
    if expectation.program.has_feedback:
        output = comparison.targets[main]
        diverged = np.count_nonzero(np.isinf(output.deviation)) > CHAOTIC_SHARE * output.value.size
        return f"the loop amplifies rounding until it swamps {main}" if diverged else None
    return None


def _would_pass(stand_in: Mapping[str, Array], targets: Mapping[str, Target]) -> bool:
    """Whether it passes without being the exact answer. A sample settles nearly every case."""
    pairs = [(stand_in[path], target) for path, target in targets.items()]
    return (
        all(target[sample(x.size)].score(x[sample(x.size)]).passes for x, target in pairs)
        and all(target.score(x).passes for x, target in pairs)
        and not all(np.array_equal(widened(x), target.value, equal_nan=True) for x, target in pairs)
    )


def _is_swamped(actual: Array, target: Target) -> bool:
    if target.rule or target.is_gradient or actual.size == 1:
        return False  # a gradient or a lone sum may well cancel to nothing
    seen = sample(actual.size)
    seen = seen[np.isfinite(target.deviation[seen])]
    return 0 < rms(widened(target.value[seen])) < 2 * rms(target[seen].excess(actual[seen]))
