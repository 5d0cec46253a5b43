"""Who may see users' data over HTTP: keys, labels and rejects."""

import contextlib
import hmac
import ipaddress
from base64 import b64decode

from aiohttp import web

from ..settings import Deployment


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Access:
    """It goes by where the worker listens, not by who asks: behind a proxy, everyone seems to be local."""

    def __init__(self, settings: Deployment) -> None:
        self._token = settings.secret("dashboard_token")
        self._local = is_loopback(settings.http_host)

    def check(self, request: web.Request) -> None:
        """Raises the response that refuses it."""
        if self._token:
            if not hmac.compare_digest(_presented(request), self._token.encode(errors="surrogateescape")):
                challenge = {"WWW-Authenticate": 'Basic realm="Driftwell", charset="UTF-8"'}
                raise web.HTTPUnauthorized(
                    headers=challenge, text="Give dashboard_token as the password, with any name."
                )
        elif not self._local:
            raise web.HTTPForbidden(
                text="This worker listens beyond loopback, so this needs the setting dashboard_token."
            )
        elif not is_loopback(_host(request)):  # another site can point its own name at 127.0.0.1
            raise web.HTTPForbidden(text="Without dashboard_token, this is served only as localhost or 127.0.0.1.")
        if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and request.path != "/":
            raise web.HTTPForbidden(text="Other sites may link to the dashboard, but not load its parts.")


def _host(request: web.Request) -> str | None:
    with contextlib.suppress(ValueError):
        return request.url.host


def _presented(request: web.Request) -> bytes:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    with contextlib.suppress(ValueError):
        match scheme.lower():
            case "bearer":
                return credentials.encode()
            case "basic":
                return b64decode(credentials).partition(b":")[2]
    return b""
