"""Writes frozen_batch_norm.json: a frozen batch norm whose candidate has the training formula's gradient."""

import json
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
x, dy = rng.normal(size=(2, 8, 3)).round(2)
scale, offset, mean, variance = np.array([[1.5, 0.5, 2], [0.1, -0.2, 0.3], [0.2, -0.1, 0.4], [0.8, 1.3, 0.6]])
epsilon = 0.001

inverse_std = 1 / np.sqrt(variance + epsilon)
normalised = (x - mean) * inverse_std
y = scale * normalised + offset
# The fault: frozen statistics do not depend on x, so the two subtracted terms do not belong here.
dx = scale * inverse_std * (dy - dy.mean(axis=0) - normalised * (dy * normalised).mean(axis=0))


def listed(**arrays):
    return {name: array.round(9).tolist() for name, array in arrays.items()}


case = {
    "op": "batch_norm",
    "attrs": {"is_training": False, "epsilon": epsilon},
    "inputs": listed(x=x, scale=scale, offset=offset, mean=mean, variance=variance),
    "grad_outputs": listed(y=dy),
    "backends": ["numpy", "jax", "c"],
    "candidates": {"mine": {"outputs": listed(y=y), "gradients": listed(x=dx)}},
}
fields = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in case.items())
Path(__file__).with_name("frozen_batch_norm.json").write_text(f"{{\n{fields}\n}}\n")
