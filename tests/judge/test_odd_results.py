"""Whatever a kernel returns on whatever inputs, the judge answers, and the right answer does not fail."""

import numpy as np
import pytest

from opverify import ops
from opverify.backend import Result
from opverify.judge import Entry, Options, Report, judge
from opverify.numerics.plain import Plain
from opverify.sweeps import SweepSpec, generate
from opverify.tensors.dtypes import DTYPES, convert

SPOILERS = [
    lambda x, random: np.full(x.shape, random.choice([np.nan, np.inf, 0, 1e300])),
    lambda x, random: convert(random.normal(size=x.shape) * 100, DTYPES[random.choice(list(DTYPES))]),
    lambda x, random: convert(x.astype(float) * (1 + random.normal(size=x.shape) / 300), x.dtype),
    lambda x, random: np.where(random.random(x.shape) < 0.1, np.zeros_like(x), x),
    lambda x, random: x.reshape(-1)[1:],
]


def judge_odd_results(op, number):
    random = np.random.default_rng([number, *op.encode()])
    dtype = random.choice(["float64", "float32", "float16", "bfloat16"])
    call = generate(SweepSpec(op=op, dtypes=[dtype], seed=number), int(random.integers(60))).call
    right, spoil = ops.compute(call, Plain()), SPOILERS[number % len(SPOILERS)]
    with np.errstate(all="ignore"):
        odd = Result(
            *(
                {name: np.asarray(spoil(x, random)) for name, x in group.items()}
                for group in (right.outputs, right.gradients)
            )
        )
    options = random.choice(
        [Options(), Options(tolerance={"ulp": 2}), Options(baseline="right")], p=[0.6, 0.2, 0.2]
    )
    report = judge(call, {"odd": Entry(odd), "right": Entry(right)}, options)
    assert report.results["right"].verdict != "fail", report.summary
    assert Report.model_validate_json(report.model_dump_json()).verdict == report.verdict


@pytest.mark.parametrize("op", ops.CATALOGUE)
def test_odd_results_get_a_report(op):
    for number in range(len(SPOILERS)):
        judge_odd_results(op, number)
