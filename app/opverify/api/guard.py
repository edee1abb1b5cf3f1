"""Who may call: the holder of the token, or without one only this machine, and never another site's page."""

import hmac
import ipaddress
import re
from dataclasses import dataclass

from fastapi import Response
from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from opverify.api.problems import problem

_PUBLIC = re.compile(r"/(healthz|readyz|openapi\.json|docs|docs/static/[\w.-]+)")
_HOST = re.compile(r"(?:\[(?P<v6>[^]]*)\]|(?P<name>[^:]*))(?::\d*)?")


def is_public(path: str) -> bool:
    return _PUBLIC.fullmatch(path) is not None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


@dataclass
class Guard:
    app: ASGIApp
    token: SecretStr | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if _is_cross_site(scope["method"], headers):
            return problem(403, "Requests made by another site's page are refused.", "Origin")
        if self.token is None:
            # A page can point its own name at 127.0.0.1, and is then same-origin; but it cannot forge Host.
            host = _HOST.fullmatch(headers.get("host", "localhost"))
            if not host or not is_loopback(host["v6"] or host["name"] or ""):
                detail = "Use localhost or 127.0.0.1. To serve under other names, set OPVERIFY_TOKEN."
                return problem(403, f"Host: got {headers['host']!r}. {detail}", "Host")
        elif not is_public(scope["path"]) and not _bears(headers, self.token):
            detail = "Send the service's OPVERIFY_TOKEN in the header `Authorization: Bearer TOKEN`."
            return problem(401, detail, "Authorization", {"WWW-Authenticate": "Bearer"})
        return None


def _is_cross_site(method: str, headers: Headers) -> bool:
    site = headers.get("sec-fetch-site")
    if site in ("same-origin", "none"):
        return False
    if site is not None:  # following a link is harmless: the page that has it cannot read the answer
        return method != "GET" or headers.get("sec-fetch-dest") != "document"
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()


def _bears(headers: Headers, token: SecretStr) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    expected = token.get_secret_value().encode()
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), expected)
