"""The search for a smaller case that fails in the same way.

A case is simpler when one of its plan's choices is lower. The search tries each choice from the bottom up
and keeps whatever still fails. It is a record rather than a loop, so that a job can be stored between runs.
"""

from collections.abc import Iterator

from pydantic import Field

from opverify.errors import InvalidCase
from opverify.judge.report import Record
from opverify.sweeps.draw import LENGTH
from opverify.sweeps.results import Plan
from opverify.sweeps.spec import SweepSpec
from opverify.sweeps.trials import Trial, build

SMALL = 64
FEW_PASSES, MANY_PASSES = 2, 6
"""A small case may miss a fault by chance, so each pass draws fresh values. A `SMALL` case gets few."""
LADDER = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, *(2**k for k in range(6, 31)))
"""The positions that are tried among a dimension's lengths. Those start at 1, so 16 stands for 17."""


class Search(Record):
    runs_left: int
    passes: int = 0
    tried: list[str] = Field(default_factory=list)
    """The moves of this pass that are done with."""

    def candidate(self, spec: SweepSpec, best: Trial) -> tuple[str, Trial] | None:
        """The next move and the case that it leads to. Asking again gives the same until it is `done`."""
        while self.runs_left and self.passes < (FEW_PASSES if best.elements <= SMALL else MANY_PASSES):
            for move, plan in _simpler(best.plan):
                if move in self.tried:
                    continue
                try:
                    trial = build(spec, plan.model_copy(update={"redraw": plan.redraw + self.passes}))
                except InvalidCase:
                    trial = best
                if trial is not best and trial.elements <= max(best.elements, 1):
                    return move, trial
                self.tried.append(move)
            self.passes, self.tried = self.passes + 1, []
        return None

    def done(self, move: str) -> None:
        self.tried.append(move)
        self.runs_left -= 1


def _simpler(plan: Plan) -> Iterator[tuple[str, Plan]]:
    """Lengths come first, to make later runs cheap. The longest often holds the fault, so it waits."""
    lengths = sorted((name for name in plan.choices if name.startswith(LENGTH)), key=plan.choices.__getitem__)
    for name in [*lengths, *(name for name in plan.choices if name not in lengths)]:
        for index in LADDER if name in lengths else LADDER[:5]:
            if index < plan.choices[name]:
                yield f"{name}={index}", plan.model_copy(update={"choices": plan.choices | {name: index}})
    if plan.trait != "normal":
        yield "normal values", plan.model_copy(update={"trait": "normal"})
