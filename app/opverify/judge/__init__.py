"""The judge: it tells rounding from a fault, and names the fault."""

from opverify.judge.case import Absent, Entry, judge
from opverify.judge.options import Options
from opverify.judge.report import Report

__all__ = ["Absent", "Entry", "Options", "Report", "judge"]
