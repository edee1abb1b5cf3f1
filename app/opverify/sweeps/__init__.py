"""Sweeps: cases that expose faults, and the shrinking of those that do."""

from opverify.sweeps.driver import Progress, Sweep, run_sweep
from opverify.sweeps.reproduce import case_file, script
from opverify.sweeps.results import Failure, Plan, SweepResult
from opverify.sweeps.spec import SweepSpec
from opverify.sweeps.state import SweepState
from opverify.sweeps.trials import Trial, build, generate, suite_size

__all__ = [
    "Failure",
    "Plan",
    "Progress",
    "Sweep",
    "SweepResult",
    "SweepSpec",
    "SweepState",
    "Trial",
    "build",
    "case_file",
    "generate",
    "run_sweep",
    "script",
    "suite_size",
]
