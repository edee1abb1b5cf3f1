"""XNNPACK's reductions, reached through LiteRT's delegate. Forward only."""

from opverify.backend import Backend
from opverify_backends.adapter import require_installed


def backend() -> Backend:
    require_installed("ai_edge_litert", extra="xnnpack")

    from opverify_backends.xnnpack.interpreter import XnnpackBackend

    return XnnpackBackend()
