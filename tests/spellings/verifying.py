"""Verifies a spelled case in this process, as the service would."""

import numpy as np

from opverify import ops
from opverify.cases import Case
from opverify.judge import Absent, Entry, judge
from opverify_backends.numpy import NumpyBackend


def drawn(seed=0, dtype=np.float32, **shapes):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}


def reference(op, attrs, inputs, grad_outputs=None):
    return ops.reference(Case.of(op=op, attrs=attrs, inputs=inputs, grad_outputs=grad_outputs).call)


def verify(op, attrs, inputs, outputs=None, gradients=None, *, backend=None, blind_spots=False, **fields):
    """Judges the tensors as the candidate `mine`, beside a backend."""
    candidates = (
        {"mine": {"outputs": outputs or {}, "gradients": gradients or {}}} if outputs or gradients else {}
    )
    case = Case.of(
        op=op, attrs=attrs, inputs=inputs, candidates=candidates, blind_spots=blind_spots, **fields
    )
    backend = ops.Translating(backend or NumpyBackend())
    supported = backend.supports(case.call)
    ran = Entry(backend.run(case.call) if supported is True else Absent("unsupported", supported))
    entries = {name: Entry(result) for name, result in case.candidates.items()} | {"backend": ran}
    return judge(case.call, entries, case.options)


def assert_both_pass(*case, **fields):
    report = verify(*case, **fields)
    assert {result.verdict for result in report.results.values()} == {"pass"}, report.summary
    return report


def rounded(tensors, dtype=np.float32):
    return {name: np.asarray(x).astype(dtype) for name, x in tensors.items()}
