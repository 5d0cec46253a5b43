"""HTTP requests to the schema registry: TLS, credentials, and failover between its addresses.

Confluent's client accepts no TLS context, so this one uses `requests`.
"""

import re
from typing import Any, NamedTuple

import orjson
import requests
from requests.auth import HTTPBasicAuth

from ...models.errors import DriftwellError
from ..kafka.oauth import token_source
from ..settings import Settings
from ..tls import create_http_session, create_tls_context, find_certificate_error, load_client_certificate

_TIMEOUT = 2.0  # seconds
_NOT_FOUND_CODES = {40401, 40402, 40403}  # a subject, a version and a schema
_RETRIABLE_STATUSES = {408, 429, 500, 502, 503, 504}
_TOKEN = re.compile(r"[!-~]+")  # http.client quotes an invalid header value in its error


class RegistryAwayError(DriftwellError):
    """A schema cannot be used yet, because of the registry or the settings. The record is not at fault and waits."""


class Response(NamedTuple):
    status: int
    document: Any  # None unless the body is JSON

    @property
    def body(self) -> dict[str, Any]:
        return self.document if isinstance(self.document, dict) else {}

    @property
    def has_schema(self) -> bool:
        return self.status == 200 and bool(self.body.get("schema"))

    @property
    def is_not_found(self) -> bool:
        return self.body.get("error_code") in _NOT_FOUND_CODES

    @property
    def is_retriable(self) -> bool:
        return self.status in _RETRIABLE_STATUSES


class RegistrySession:
    """Raises `RegistryAwayError` if a request gets no response."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._urls = [url.rstrip("/") for url in (settings.schema_registry or "").split(",")]
        ca_file = settings.schema_registry_ca_file
        context = create_tls_context(settings, "schema_registry_ca_file" if ca_file else "tls_ca_file")
        load_client_certificate(context, settings, "schema_registry")
        self._verify = str(ca_file) if ca_file else True
        self._session = create_http_session(context)
        if user_info := settings.registry_user_info():
            user, password = user_info.encode().split(b":", 1)
            self._session.auth = HTTPBasicAuth(user, password)
        elif settings.registry_logins and "schema_registry_user_info" not in settings.registry_logins:
            self._session.auth = self._add_bearer_token
        if settings.schema_registry_logical_cluster:
            self._session.headers["target-sr-cluster"] = settings.schema_registry_logical_cluster
        if settings.schema_registry_identity_pool:
            self._session.headers["Confluent-Identity-Pool-Id"] = settings.schema_registry_identity_pool

    def send_request(self, path: str, query: dict[str, str]) -> Response:
        """The response of the first address that is available, or else that of the last."""
        for url in self._urls[:-1]:
            try:
                response = self._send_to(url + path, query)
            except RegistryAwayError:
                continue
            if not response.is_retriable:
                return response
        return self._send_to(self._urls[-1] + path, query)

    def _add_bearer_token(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        settings = self._settings
        try:
            if settings.schema_registry_oauth:
                token, _ = token_source(settings).current()
            else:
                token = settings.secret("schema_registry_token") or ""
        except DriftwellError as error:
            raise RegistryAwayError(f"there is no token for the schema registry: {error}") from None
        if not _TOKEN.fullmatch(token):
            raise RegistryAwayError(f"{settings.registry_logins[0]} must give one token of printable ASCII characters")
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    def _send_to(self, url: str, query: dict[str, str]) -> Response:
        try:
            response = self._session.get(
                url, params=query, timeout=_TIMEOUT, verify=self._verify, allow_redirects=False
            )
        except requests.RequestException as error:
            if reason := find_certificate_error(error):
                message = f"the schema registry's certificate is refused: {reason}; check schema_registry_ca_file"
                raise RegistryAwayError(message) from None
            is_tls_error = isinstance(error, requests.exceptions.SSLError)
            hint = "; if it requires mutual TLS, check schema_registry_cert_file" if is_tls_error else ""
            raise RegistryAwayError(f"the schema registry does not answer ({type(error).__name__}){hint}") from None
        try:
            return Response(response.status_code, orjson.loads(response.content))
        except orjson.JSONDecodeError:
            return Response(response.status_code, None)
