"""The op catalogue: one module for each family, with its attributes, shape rule, definition and known faults."""

from opverify.ops.catalogue import CATALOGUE, Cost, cost, find, prepare
from opverify.ops.evaluation import compute, reference
from opverify.ops.op import Fault, Input, Op

__all__ = ["CATALOGUE", "Cost", "Fault", "Input", "Op", "compute", "cost", "find", "prepare", "reference"]
