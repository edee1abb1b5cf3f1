"""Where a maximum is tied, any split of its gradient that sums to the whole is right."""

import importlib
from collections.abc import Mapping

import numpy as np

from opverify.backend import Call
from opverify.judge.target import MAX_Z, Target, widened
from opverify.numerics.plain import MOVES, Plain, as_rows
from opverify.numerics.program import Program
from opverify.ops.evaluation import forward_only, trace
from opverify.tensors.dtypes import Array


class Ties:
    """Groups of input elements that share gradients: they tie for an output, or are linked by such ties."""

    def __init__(self, paths: list[str], groups: Array, undefined: Array) -> None:
        self._paths = paths
        self._groups = groups
        self._open = np.bincount(groups) > 1
        self._undefined = np.bincount(groups, undefined) > 0

    @classmethod
    def find(cls, call: Call) -> "Ties | None":
        """Finds them in an op that is one maximum or minimum over moved copies of its inputs."""
        if not call.grad_outputs or not call.outputs[call.main_output].size:
            return None
        computed = [
            step for step in trace(forward_only(call)).steps if step.args and step.primitive not in MOVES
        ]
        if [step.primitive for step in computed] not in (["max"], ["min"]):
            return None
        [extreme] = computed
        rivals = Program({"rivals": extreme.args[0]})

        def contests(inputs: Mapping[str, Array]) -> Array:
            rows = as_rows(rivals.run(Plain(), inputs)["rivals"], **extreme.params)
            return rows.reshape(-1, rows.shape[-1])

        values = contests(call.inputs)
        best = getattr(values, extreme.primitive)(1, keepdims=True)
        tied = (values == best) | np.isnan(best)
        shared = np.flatnonzero(tied.sum(1) > 1)
        if not shared.size:
            return None
        ends = np.cumsum([x.size for x in call.inputs.values()])
        numbered = {
            name: np.arange(end - x.size, end, dtype=float).reshape(x.shape)
            for (name, x), end in zip(call.inputs.items(), ends, strict=True)
        }
        positions = contests(numbered)[shared]
        contest, rival = np.nonzero(tied[shared] & np.isfinite(positions))
        members = positions[contest, rival].astype(int)
        # Libraries disagree on who wins a NaN, or a tie with the padding.
        unclear = np.isnan(best[shared, 0]) | (tied[shared] & np.isinf(positions)).any(1)
        undefined = np.zeros(ends[-1], bool)
        undefined[members[unclear[contest]]] = True
        groups = _components(members, ends[-1] + contest, ends[-1] + shared.size)[: ends[-1]]
        return cls([f"gradients.{name}" for name in call.inputs], groups, undefined)

    def settle(self, tensors: Mapping[str, Array], targets: Mapping[str, Target]) -> dict[str, Array]:
        """Puts the reference's own split in place of each right one."""
        parts = [targets[path] for path in self._paths]
        missing = [
            np.full(part.value.size, path not in tensors)
            for path, part in zip(self._paths, parts, strict=True)
        ]
        actual = np.concatenate([widened(tensors.get(path, targets[path].value)) for path in self._paths])
        expected = np.concatenate([part.value for part in parts])
        deviation = np.concatenate([part.deviation for part in parts])
        rounding = np.concatenate(
            [
                part.final_rounding(np.abs(widened(tensors.get(path, part.value))))
                for path, part in zip(self._paths, parts, strict=True)
            ]
        )

        def by_group(values: Array) -> Array:
            return np.bincount(self._groups, values, len(self._open))

        # Deviations add up in full, since a kernel may gather in one element what the reference spreads out.
        allowed = 2 * by_group(rounding) + MAX_Z * by_group(deviation)
        allowed += np.bincount(self._groups) * 2.0**-52 * by_group(np.abs(actual))  # these sums round too
        adds_up = np.abs(by_group(actual - expected)) <= allowed
        right = self._undefined | (self._open & (adds_up | (by_group(np.concatenate(missing)) > 0)))
        settled = np.split(
            np.where(right[self._groups], expected, actual),
            np.cumsum([part.value.size for part in parts])[:-1],
        )
        return {
            **tensors,
            **{path: x for path, x in zip(self._paths, settled, strict=True) if path in tensors},
        }


def _components(these: Array, those: Array, nodes: int) -> Array:
    sparse = importlib.import_module("scipy.sparse")  # slow to import, and only ties need it
    links = sparse.coo_array((np.ones(these.size, bool), (these, those)), shape=(nodes, nodes))
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1])
