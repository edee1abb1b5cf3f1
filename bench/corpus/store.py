"""The corpus on disk: one file for each case, with all of its results."""

from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from bench.corpus.records import Case, Tensors
from opverify.backend import Call, Result
from opverify.tensors.dtypes import DTYPES, Array, dtype_name

CACHE = Path(__file__).parents[1] / ".cache"
_INTEGERS = {1: "int8", 2: "int16", 4: "int32", 8: "int64"}


@dataclass(frozen=True)
class Labelled:
    """One kernel's result on one case."""

    kernel: str
    label: Literal["right", "faulty", "unscored"]
    may_declare: bool
    """Whether the kernel may declare `compute: float32`."""
    fault: str | None
    why: str | None
    """The fault's true cause, or the reason for being unscored."""
    error_ratio: float
    """Its RMS error over the fused kernel's, in the tensor where that is largest."""
    tolerances: dict[str, bool]
    """Whether each of the usual tolerance rules passes it."""
    tensors: Tensors

    @property
    def result(self) -> Result:
        groups: dict[str, dict[str, Array]] = {"outputs": {}, "gradients": {}}
        for path, x in self.tensors.items():
            group, _, name = path.partition(".")
            groups[group][name] = to_numpy(x)
        return Result(groups["outputs"], groups["gradients"])


@dataclass(frozen=True)
class Sample:
    case: Case
    distribution: str
    size: str
    results: list[Labelled]


def to_numpy(x: Tensor) -> Array:
    """Goes by way of integers, since PyTorch gives NumPy neither bfloat16 nor float8."""
    bits = x.contiguous().view(getattr(torch, _INTEGERS[x.itemsize]))
    return bits.numpy().view(DTYPES[dtype_name(x.dtype)])


def to_torch(x: Any) -> Tensor:
    values = np.array(x)
    return torch.from_numpy(values.view(_INTEGERS[values.itemsize])).view(getattr(torch, values.dtype.name))


def to_call(case: Case) -> Call:
    # Imported here so that building the corpus loads none of the product's ops.
    from opverify.ops import prepare

    attrs = {k: vars(v) if isinstance(v, SimpleNamespace) else v for k, v in vars(case.attrs).items()}
    inputs, upstream = ({k: to_numpy(x) for k, x in xs.items()} for xs in (case.inputs, case.grad_outputs))
    return prepare(case.op, {k: v for k, v in attrs.items() if v is not None}, inputs, upstream or None)


def from_call(call: Call) -> Case:
    """Lets the corpus's kernels run on a call from anywhere else."""
    inputs, upstream = ({k: to_torch(x) for k, x in xs.items()} for xs in (call.inputs, call.grad_outputs))
    return Case(call.op, call.attrs, inputs, upstream)


def save(sample: Sample, path: Path) -> None:
    partial = path.with_suffix(".partial")
    torch.save(asdict(sample), partial)
    partial.replace(path)


def load(path: Path | str) -> Sample:
    with torch.serialization.safe_globals([SimpleNamespace]):
        fields = torch.load(path)
    results = [Labelled(**result) for result in fields["results"]]
    return Sample(Case(**fields["case"]), fields["distribution"], fields["size"], results)


def load_case(path: Path | str) -> tuple[Call, dict[str, Result]]:
    """One cached case as the judge takes it, for debugging."""
    sample = load(path)
    return to_call(sample.case), {labelled.kernel: labelled.result for labelled in sample.results}
