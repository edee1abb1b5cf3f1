"""Where cases are judged: in this process, or by the service that OPVERIFY_URL names."""

import os
from functools import cache
from typing import TYPE_CHECKING, Any

from opverify.client.fields import CaseFile
from opverify.messages.answers import RunAnswer, VerifyAnswer

if TYPE_CHECKING:
    from opverify.client.http import Client
    from opverify.client.local import Local


def current() -> "Client | Local":
    return remote() or _local()


def remote() -> "Client | None":
    url = os.environ.get("OPVERIFY_URL", "").strip()
    return _client(url, os.environ.get("OPVERIFY_TOKEN")) if url else None


@cache
def _client(url: str, token: str | None) -> "Client":
    from opverify.client.http import Client

    return Client(url, token=token)


@cache
def _local() -> "Local":
    from opverify.client.local import Local

    return Local()


def verify(file: CaseFile | None = None, /, **fields: Any) -> VerifyAnswer:
    """Judges a case, given as a file or by its fields: `op`, `attrs`, `inputs`, `candidates` and so on.

    Tensors may be NumPy's, PyTorch's or JAX's. Every verdict is returned; only an invalid case raises.
    """
    return current().verify(file, **fields)


def run(file: CaseFile | None = None, /, **fields: Any) -> RunAnswer:
    """The result of a case on its `backend`, or on the float64 `"reference"`, as NumPy arrays."""
    return current().run(file, **fields)
