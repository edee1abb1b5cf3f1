"""Tells a kernel's rounding from its bugs, with no tolerance given."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opverify.client.checking import check as check
    from opverify.client.http import Client as Client
    from opverify.client.outcomes import Inconclusive as Inconclusive
    from opverify.client.outcomes import KernelFailure as KernelFailure
    from opverify.client.outcomes import assert_passes as assert_passes
    from opverify.client.services import run as run
    from opverify.client.services import verify as verify
    from opverify.client.transport import ServiceError as ServiceError
    from opverify.errors import InvalidCase as InvalidCase
else:
    # Imported on first use, since pytest imports this package in every project where it is installed.
    _HOMES = {
        "check": "client.checking",
        "Client": "client.http",
        "ServiceError": "client.transport",
        "Inconclusive": "client.outcomes",
        "KernelFailure": "client.outcomes",
        "assert_passes": "client.outcomes",
        "run": "client.services",
        "verify": "client.services",
        "InvalidCase": "errors",
    }
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'opverify' has no attribute {name!r}")
        return getattr(import_module(f"opverify.{_HOMES[name]}"), name)

    def __dir__():
        return [*globals(), *_HOMES]
