"""A failure in the forms that a user takes away: a case file, and a script that stands alone."""

import base64
import textwrap
import zlib
from collections.abc import Mapping

import numpy as np

from opverify.cases import Case, to_case_file
from opverify.judge.examiner import Examiner
from opverify.sweeps.results import Failure, has_wrong_elements
from opverify.sweeps.spec import SweepSpec
from opverify.sweeps.trials import build
from opverify.tensors import raw
from opverify.tensors.dtypes import Array

LISTED_ELEMENTS = 256
"""Larger tensors are written as packed bytes."""

SCRIPT = '''\
"""Reproduces a failure that opverify found. Put your kernel into `kernel`, and run this file."""

{imports}
import ml_dtypes  # noqa: F401  (gives NumPy bfloat16 and float8)
import numpy as np
from numpy import inf, nan  # noqa: F401

FOUND = {found}


def kernel(inputs, attrs, grad_outputs):
    """Return the tensors of `expected` by the same names, as NumPy arrays."""
    raise NotImplementedError("Call your kernel here.")

{unpack}
attrs = {attrs}
inputs = {inputs}
grad_outputs = {grad_outputs}
# The float64 reference, and how far from it rounding can take each element.
expected = {expected}
allowed = {allowed}
dtypes = {dtypes}

if __name__ == "__main__":
    wrong = 0
    results = kernel(inputs, attrs, grad_outputs)
    for name, right in expected.items():
        actual = np.asarray(results[name]).astype(right.dtype)
        assert actual.shape == right.shape, f"{{name}} has shape {{actual.shape}}, not {{right.shape}}"
        with np.errstate(all="ignore"):
            rounded = right.astype(dtypes[name]).astype(right.dtype)
            same = (actual == rounded) | (np.isnan(actual) & np.isnan(right)) | np.isinf(allowed[name])
            error = np.abs(actual.astype(float) - right)
        for index in map(tuple, np.argwhere(~same & ~(error <= allowed[name])).tolist()):
            wrong += 1
            print(f"{{name}}{{list(index)}} is {{actual[index]}}, but should be {{right[index]}}")
    print(f"{{wrong}} elements are further off than rounding explains.")
{caveat}    raise SystemExit(wrong > 0)
'''
CAVEAT = """\
    print("The failure did not show in single elements, so only opverify can tell whether it is mended.")
"""
UNPACK = """
def unpack(text, dtype, shape):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(shape).copy()

"""


def case_file(spec: SweepSpec, failure: Failure) -> bytes:
    """The shrunk case, without the kernel's result."""
    trial = build(spec, failure.plan)
    case = Case.of(
        op=spec.op, attrs=trial.attrs, inputs=trial.call.inputs, grad_outputs=trial.call.grad_outputs
    )
    return b"".join(to_case_file(case))


def script(spec: SweepSpec, failure: Failure) -> str:
    """Python that needs only NumPy and ml_dtypes. Every name and message in it is a string literal."""
    call, result = build(spec, failure.plan).call, failure.report.results[failure.kernel]
    failed = [
        path for path in call.specs if path in result.tensors and result.tensors[path].verdict == "fail"
    ]
    with np.errstate(all="ignore"):
        targets = Examiner(call).suspects(result.precision or spec.precision).expectation.measured.targets
        expected = {
            path: targets[path].value.reshape(call.specs[path].shape) for path in failed or call.specs
        }
        allowed = {path: _allowed(targets[path].allowed(), x) for path, x in expected.items()}
    groups = {
        "inputs": call.inputs,
        "grad_outputs": call.grad_outputs,
        "expected": expected,
        "allowed": allowed,
    }
    packed = any(x.size > LISTED_ELEMENTS for group in groups.values() for x in group.values())
    found = f"{spec.op}, seed {spec.seed}, case {failure.plan.number}: {failure.kernel} {result.summary}"
    return SCRIPT.format(
        imports="import base64\nimport zlib\n" * packed,
        unpack=UNPACK * packed,
        found="(\n" + "".join(f"    {line + ' '!r}\n" for line in textwrap.wrap(found, 100)) + ")",
        caveat=CAVEAT * (failure.verdict == "fail" and not has_wrong_elements(result)),
        attrs=repr(call.attrs.model_dump(mode="json")),
        dtypes=repr({path: call.specs[path].dtype.name for path in expected}),
        **{name: _tensors(group) for name, group in groups.items()},
    )


def _allowed(bounds: Array, like: Array) -> Array:
    """To three digits, which is all that a reader needs."""
    short = [float(f"{bound * 1.005:.3g}") for bound in np.broadcast_to(bounds, like.size).tolist()]
    return np.array(short).reshape(like.shape)


def _tensors(group: Mapping[str, Array]) -> str:
    return (
        "{\n" + "".join(f"    {name!r}: {_tensor(x)},\n" for name, x in group.items()) + "}"
        if group
        else "{}"
    )


def _tensor(x: Array) -> str:
    """A float64 holds every narrower value exactly, and so does its repr."""
    if x.size > LISTED_ELEMENTS:
        text = base64.b64encode(zlib.compress(raw.to_bytes(x))).decode()
        return f"unpack({text!r}, {x.dtype.name!r}, {x.shape})"
    flat = (x if x.dtype.kind in "iub" else x.astype(np.float64)).reshape(-1).tolist()
    listed = textwrap.fill(repr(flat), 100, subsequent_indent=" " * 8, break_on_hyphens=False)
    return f"np.array({listed}, {x.dtype.name!r}).reshape({x.shape})"
