"""Draws the corpus from a seed. Each case has a seed of its own, so any part can be built alone."""

import hashlib
import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from bench.corpus import store
from bench.corpus.common_faults import PRECISION, STORAGE, CommonFault
from bench.corpus.draws import DISTRIBUTIONS, DTYPES, Draw
from bench.corpus.evaluate import round_once, run_formula
from bench.corpus.families import OPS
from bench.corpus.kernels import Kernel, faulty_kernel, right_kernels
from bench.corpus.labels import Labeller
from bench.corpus.records import Case, Fault, Op, Variant
from bench.corpus.store import Labelled, Sample

LARGE_SHARE = 0.025
JAX_SHARE = 0.2
EAGER_FAULT_SHARE = 0.15


@dataclass(frozen=True)
class Slot:
    """Names one case of the corpus."""

    seed: int
    op: str
    index: int

    @property
    def dtype(self) -> str:
        return list(DTYPES)[self.index % len(DTYPES)]


def slots(seed: int) -> list[Slot]:
    return [Slot(seed, op.name, index) for op in OPS.values() for index in range(op.cases)]


def folder(seed: int, device: str) -> Path:
    """Named after the corpus's source too, so that a stale cache is never read."""
    sources = sorted(path for path in Path(__file__).parent.rglob("*.py") if path.name != "causes.py")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    return store.CACHE / f"corpus-{digest}-seed{seed}-{device}"


def cached(slot: Slot, directory: Path, device: str = "cpu") -> Path:
    path = directory / f"{slot.op}-{slot.index:03}.pt"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        store.save(build(slot, device), path)
    return path


def draw_case(slot: Slot) -> tuple[Case, Draw]:
    op = OPS[slot.op]
    rng = np.random.default_rng([slot.seed, zlib.crc32(slot.op.encode()), slot.index])
    distribution = rng.choice(list(DISTRIBUTIONS), p=list(DISTRIBUTIONS.values()))
    size = rng.choice(
        ["large", "long", "small"], p=[LARGE_SHARE, op.long_share, 1 - LARGE_SHARE - op.long_share]
    )
    draw = Draw(rng, DTYPES[slot.dtype], str(distribution), str(size))
    attrs, inputs = op.draw(draw)
    case = Case(
        op.name, SimpleNamespace(**attrs), {k: x.contiguous() for k, x in inputs.items() if x is not None}
    )
    if draw.has_nan or not case.dtype.is_floating_point or draw.chance(0.1):
        return case, draw
    outputs = round_once(op, case, run_formula(op, case, Variant()))
    fill = draw.pick(*[rng.standard_normal] * 8, rng.random, np.ones)
    upstream = {
        path.removeprefix("outputs."): draw.tensor(fill(tuple(y.shape)), y.dtype)
        for path, y in outputs.items()
        if y.itemsize > 1 and (path == "outputs.y" or draw.chance(0.3))
    }
    return replace(case, grad_outputs=upstream), draw


def build(slot: Slot, device: str = "cpu") -> Sample:
    op = OPS[slot.op]
    case, draw = draw_case(slot)
    labeller = Labeller(op, case)
    # JAX compiles each shape anew, and our own summation orders are slow over many time steps.
    skipped = set() if draw.chance(JAX_SHARE) else {"jax"}
    if op.name == "rnn" and draw.size != "small":
        skipped |= {"sequential", "blocked"}
    results = [
        _label_if_it_runs(labeller, k) for k in right_kernels(op, case, device) if k.name not in skipped
    ]
    results += _counted(
        op, labeller, draw, op.faults, wanted=2 + len(op.faults) // 12 if draw.size == "small" else 1
    )
    for common, probability in ((PRECISION, 0.9 if op.products else 0.4), (STORAGE, 0.6)):
        applicable = [fault for fault in common if fault.applies(op, case)]
        results += _counted(op, labeller, draw, applicable, wanted=int(draw.chance(probability)))
    return Sample(case, draw.distribution, draw.size, [result for result in results if result])


def _label_if_it_runs(labeller: Labeller, kernel: Kernel) -> Labelled | None:
    """A library may lack a kernel for some device, dtype or shape."""
    try:
        return labeller.label(kernel)
    except RuntimeError as error:
        if kernel.name not in ("pytorch", "jax"):
            raise
        warnings.warn(f"{kernel.name} cannot run a {labeller.case.op} case: {error}", stacklevel=1)
        return None


def _counted(
    op: Op, labeller: Labeller, draw: Draw, sources: Sequence[Fault | CommonFault], wanted: int
) -> Iterator[Labelled]:
    """Tries faults in random order until `wanted` of them count."""
    tries = len(sources) if draw.size == "small" else 3
    may_be_eager = labeller.case.is_half and labeller.eager_in_range and draw.size == "small"
    for source in (sources[i] for i in draw.rng.permutation(len(sources))[:tries]):
        if not wanted:
            return
        amounts = (source.fault if isinstance(source, CommonFault) else source).amounts
        eager = may_be_eager and draw.chance(EAGER_FAULT_SHARE)
        if result := labeller.label_faulty(faulty_kernel(op, source, draw.pick(*amounts), eager)):
            wanted -= 1
            yield result
