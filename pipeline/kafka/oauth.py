"""OAUTHBEARER tokens for both Kafka clients: from a token endpoint, a command or a Python callable."""

import asyncio
import base64
import pkgutil
import shlex
import subprocess
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote_plus

import orjson
from aiokafka.abc import AbstractTokenProvider
from requests.auth import HTTPBasicAuth

from ...models.errors import DriftwellError
from ..settings import Deployment
from ..tls import create_http_session, create_tls_context, find_certificate_error

_TIMEOUT = 8.0  # seconds; librdkafka waits ten for its first token
_ASSUMED_LIFETIME = 300.0  # seconds, for a token that states none
_MILLISECONDS_FROM = 1e11  # an expiry beyond this cannot be in seconds


class TokenError(DriftwellError):
    """No token could be had. The message never quotes what its source said, which may hold a secret."""


class TokenSource(AbstractTokenProvider):
    """The current token of one login, renewed when half its lifetime has passed."""

    def __init__(self, settings: Deployment) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._token, self._expiry, self._renew_at = "", 0.0, 0.0

    def current(self) -> tuple[str, float]:
        """The token, and its expiry in seconds since 1970."""
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._token, self._expiry = self._fetch()
                    self._renew_at = (now + self._expiry) / 2
                except TokenError:
                    if now >= self._expiry:
                        raise
            return self._token, self._expiry

    def for_librdkafka(self, _: object) -> tuple[str, float, str, dict[str, str]]:
        try:
            token, expiry = self.current()
        except TokenError:
            # An exception would surface in whichever call polls. A refused login is reported like any other.
            token, expiry = "unavailable", time.time() + 2
        return token, expiry, "driftwell", self.extensions()

    async def token(self) -> str:  # type: ignore
        return (await asyncio.to_thread(self.for_librdkafka, None))[0]

    def extensions(self) -> dict[str, str]:
        return self._settings.oauth_extensions

    def _fetch(self) -> tuple[str, float]:
        settings = self._settings
        if settings.oauth_token_url:
            token, expiry = _from_endpoint(settings, settings.oauth_token_url)
        elif settings.oauth_token_command:
            token, expiry = _from_command(settings.oauth_token_command), None
        else:
            token, expiry = _from_callable(settings.oauth_token_callable or "")
        if not isinstance(token, str) or len(token.split()) != 1:
            raise TokenError("the source of the OAuth token did not give a token alone")
        if (expiry := expiry or _jwt_expiry(token) or time.time() + _ASSUMED_LIFETIME) <= time.time():
            raise TokenError("the source of the OAuth token gave one that has expired")
        return token, expiry


_SOURCES: dict[str, TokenSource] = {}


def token_source(settings: Deployment) -> TokenSource:
    """The source that all of a process's clients with this login share."""
    login = [value for name, value in settings if name.startswith("oauth_")], settings.secret("oauth_client_secret")
    return _SOURCES.setdefault(repr(login), TokenSource(settings))


def _from_endpoint(settings: Deployment, url: str) -> tuple[Any, float | None]:
    """The client credentials grant of RFC 6749.

    Section 2.3.1 requires form-encoded credentials. Some endpoints do not decode them, and get the raw ones next.
    """
    client_id = settings.oauth_client_id or ""
    client_secret = settings.secret("oauth_client_secret") or ""
    raw_login = HTTPBasicAuth(client_id.encode(), client_secret.encode())
    encoded_login = HTTPBasicAuth(quote_plus(client_id).encode(), quote_plus(client_secret).encode())
    form = {"grant_type": "client_credentials", "scope": settings.oauth_scope}
    try:
        with create_http_session(create_tls_context(settings)) as session:
            post_form = partial(session.post, url, form, timeout=_TIMEOUT, allow_redirects=False)
            response = post_form(auth=encoded_login)
            if response.status_code in (400, 401) and raw_login != encoded_login:
                response = post_form(auth=raw_login)
        if response.status_code != 200:
            raise TokenError(f"oauth_token_url answers with HTTP status {response.status_code}")
        answer = response.json()
        return answer["access_token"], time.time() + float(answer["expires_in"]) if "expires_in" in answer else None
    except TokenError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        if reason := find_certificate_error(error):
            raise TokenError(f"the certificate of oauth_token_url is refused: {reason}; check tls_ca_file") from None
        raise TokenError(f"oauth_token_url gives no token ({type(error).__name__})") from None


def _from_command(command: str) -> str:
    try:
        done = subprocess.run(shlex.split(command), stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise TokenError(f"oauth_token_command cannot be run ({type(error).__name__})") from None
    if done.returncode:
        raise TokenError(f"oauth_token_command ended with status {done.returncode}")
    return done.stdout.decode(errors="replace").strip()


def _from_callable(name: str) -> tuple[Any, float | None]:
    """It returns a token, or a token and its expiry, which MSK's signer gives in milliseconds."""
    try:
        answer = pkgutil.resolve_name(name)()
        token, expiry = (answer, 0) if isinstance(answer, str) else answer
        return token, expiry / 1000 if expiry > _MILLISECONDS_FROM else expiry
    except Exception as error:
        raise TokenError(f"oauth_token_callable failed ({type(error).__name__})") from None


def _jwt_expiry(token: str) -> float | None:
    with suppress(ValueError, LookupError, TypeError):
        return float(orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
