"""The op catalogue: a module for each family, with its attributes, shape rule, definition and faults."""

from opverify.ops.catalogue import CATALOGUE, SPELLINGS, Cost, cost, find, prepare
from opverify.ops.evaluation import compute, reference
from opverify.ops.op import Fault, Input, Op
from opverify.ops.spellings.translating import Translating

__all__ = [
    "CATALOGUE",
    "SPELLINGS",
    "Cost",
    "Fault",
    "Input",
    "Op",
    "Translating",
    "compute",
    "cost",
    "find",
    "prepare",
    "reference",
]
