"""Small NumPy kernels, and a way to see how `check` fails."""

import numpy as np
import pytest

import opverify


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return e / e.sum(axis, keepdims=True)


def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def failure_of(fn, op, **options):
    with pytest.raises(opverify.KernelFailure) as raised:
        opverify.check(fn, op=op, **{"max_failures": 1} | options)
    return raised.value


def cause_of(fn, op, **options):
    return failure_of(fn, op, **options).result.failures[0].cause


def seen_by(wrap, op, **options):
    """The keywords of each call that `check` makes to `wrap(record)`, which declines them all."""
    calls = []

    def record(**given):
        calls.append(given)
        raise NotImplementedError

    with pytest.raises(opverify.Inconclusive):
        opverify.check(wrap(record), op=op, **{"max_cases": 16} | options)
    return calls
