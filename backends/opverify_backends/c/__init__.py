"""The `c` backend: vectorised, threaded kernels with gradients written out, in `src/`."""

from opverify_backends.c.backend import CBackend

__all__ = ["CBackend"]
