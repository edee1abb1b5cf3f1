"""The ops' own definitions, evaluated by NumPy in the working precision."""

import dataclasses

import numpy as np

from opverify import ops
from opverify.backend import Call, Description, Result
from opverify.numerics.plain import Plain
from opverify.numerics.precision import Precision


class NumpyBackend:
    def describe(self) -> Description:
        return Description(
            about="The reference's own definitions, evaluated in float32 (float64 for float64) and rounded "
            "once. It shows what plain rounding does, but is no independent witness.",
            version=np.__version__,
            device="cpu",
            ops=list(ops.CATALOGUE),
        )

    def supports(self, call: Call) -> bool | str:
        return True

    def run(self, call: Call) -> Result:
        first = call.first_input.dtype
        # Only float64 holds every 32-bit integer, which a cast may be given.
        working = "float64" if first == np.float64 or first.kind in "iu" else "float32"
        result = ops.compute(call, Plain(working))
        return dataclasses.replace(result, precision=Precision.model_validate({"compute": working}))
