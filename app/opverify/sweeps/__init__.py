"""Sweeps: cases that expose faults, and the shrinking of those that do."""

from opverify.sweeps.results import Failure, Plan, SweepResult
from opverify.sweeps.spec import SweepSpec

__all__ = ["Failure", "Plan", "SweepResult", "SweepSpec"]
