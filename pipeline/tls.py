"""The TLS context of every connection that Python makes: to Kafka, the schema registry and the token endpoint."""

import ssl
from pathlib import Path
from typing import Any, Literal

import requests
from requests.adapters import HTTPAdapter

from ..models.errors import DriftwellError
from .settings import Deployment


def create_tls_context(settings: Deployment, ca_setting: str = "tls_ca_file") -> ssl.SSLContext:
    """A context that verifies a server's certificate and name as librdkafka does.

    It trusts the file in the setting `ca_setting`, or the system's authorities if that is unset.
    """
    ca_file: Path | None = getattr(settings, ca_setting)
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        # The path is not quoted, because it might be a key's text in the wrong setting.
        raise DriftwellError(f"{ca_setting} does not name a PEM certificate: {error.strerror}") from error
    # Strimzi's authorities, and those from a plain `openssl req -x509`, lack extensions that this flag requires.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def load_client_certificate(
    context: ssl.SSLContext, settings: Deployment, prefix: Literal["tls", "schema_registry"]
) -> None:
    """Add the certificate in the setting `PREFIX_cert_file`, if that is set. No error quotes a path."""
    if cert_file := getattr(settings, f"{prefix}_cert_file"):
        # Without a password, OpenSSL would wait for one from the terminal.
        password = settings.secret("tls_key_password" if prefix == "tls" else "schema_registry_key_password") or ""
        try:
            context.load_cert_chain(cert_file, getattr(settings, f"{prefix}_key_file"), password)
        except OSError as error:
            raise DriftwellError(
                f"{prefix}_cert_file and {prefix}_key_file do not name a PEM certificate and its key, or "
                f"{prefix}_key_password is wrong: {error.strerror}"
            ) from error


class _ContextAdapter(HTTPAdapter):
    """Makes `requests` use one context. `requests` adds the authorities of a call's `verify` argument to it."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__()
        self._context = context

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host_parameters, pool_parameters = super().build_connection_pool_key_attributes(request, verify, cert)
        return host_parameters, {**pool_parameters, "ssl_context": self._context}


def create_http_session(context: ssl.SSLContext) -> requests.Session:
    session = requests.Session()
    session.mount("https://", _ContextAdapter(context))
    return session


def find_certificate_error(error: BaseException | None) -> str | None:
    """OpenSSL's reason for refusing a server's certificate, if that caused `error`."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error.verify_message if error else None
