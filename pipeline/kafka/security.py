"""TLS and SASL, from the one set of settings, in the form that each of the two Kafka clients takes."""

import ssl
from typing import Any

from ..settings import Deployment
from ..tls import create_tls_context, load_client_certificate
from .oauth import token_source


def librdkafka_security(settings: Deployment) -> dict[str, Any]:
    properties = {
        "security.protocol": _protocol(settings),
        "ssl.ca.location": settings.tls_ca_file,
        "ssl.certificate.location": settings.tls_cert_file,
        "ssl.key.location": settings.tls_key_file,
        "ssl.key.password": settings.secret("tls_key_password"),
        "sasl.mechanism": settings.uses_sasl and _mechanism(settings),
        "sasl.username": settings.sasl_username,
        "sasl.password": settings.secret("sasl_password"),
    }
    callback = {"oauth_cb": token_source(settings).for_librdkafka} if settings.uses_oauth else {}
    return {name: str(value) for name, value in properties.items() if value} | callback


def aiokafka_security(settings: Deployment) -> dict[str, Any]:
    return {
        "security_protocol": _protocol(settings),
        "ssl_context": tls_context(settings),
        "sasl_mechanism": _mechanism(settings),
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.secret("sasl_password"),
        "sasl_oauth_token_provider": token_source(settings) if settings.uses_oauth else None,
    }


def _mechanism(settings: Deployment) -> str:
    return "OAUTHBEARER" if settings.uses_oauth else settings.sasl_mechanism


def _protocol(settings: Deployment) -> str:
    return (("SASL_PLAINTEXT", "SASL_SSL") if settings.uses_sasl else ("PLAINTEXT", "SSL"))[settings.encrypted]


def tls_context(settings: Deployment) -> ssl.SSLContext | None:
    """The TLS context for aiokafka. No error quotes a path, which might be a key's text in the wrong setting."""
    if not settings.encrypted:
        return None
    context = create_tls_context(settings)
    load_client_certificate(context, settings, "tls")
    return context
