"""TensorFlow with Eigen's kernels."""

from functools import partial

from opverify_backends.tensorflow import load

backend = partial(load, "Eigen")
