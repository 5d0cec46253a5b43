"""The settings that fit Driftwell to a cluster. None of them changes an output."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from ...models.errors import DriftwellError

_SHORTEST_TOKEN = 16
Secret = Literal[
    "sasl_password",
    "oauth_client_secret",
    "tls_key_password",
    "dashboard_token",
    "schema_registry_user_info",
    "schema_registry_token",
    "schema_registry_key_password",
]


class Deployment(BaseModel):
    """How to reach Kafka, and how the worker is watched."""

    model_config = ConfigDict(hide_input_in_errors=True)

    # No "@", because errors quote the address and it must not carry a password.
    bootstrap: str = Field(default="127.0.0.1:9092", pattern=r"^[^\s,/;@]+(,[^\s,/;@]+)*$")
    partitions: int = Field(default=12, ge=1)  # of an input topic that has to be created
    replication: int | None = Field(default=None, ge=1)  # of any topic that has to be created
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "lz4"
    # A response is decompressed whole, so this times the compression ratio is what one can take in memory.
    fetch_bytes: int = Field(default=32 * 1024, ge=1024, le=2**26)

    tls: bool | None = None  # see `encrypted`
    tls_ca_file: Path | None = None
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tls_key_password: SecretStr | None = None
    tls_key_password_file: Path | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "SCRAM-SHA-512"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None
    oauth_token_url: str | None = Field(default=None, pattern=r"^https?://[^\s@]+$")
    oauth_client_id: str | None = None
    oauth_client_secret: SecretStr | None = None
    oauth_client_secret_file: Path | None = None
    oauth_scope: str | None = None
    oauth_token_command: str | None = Field(default=None, pattern=r"\S")
    oauth_token_callable: str | None = Field(default=None, pattern=r"^[\w.]+:[\w.]+$")  # MODULE:FUNCTION
    oauth_extensions: dict[str, str] = {}

    http_host: str = Field(default="127.0.0.1", min_length=1)
    http_port: int | None = Field(default=None, ge=1, le=65535)
    dashboard_token: SecretStr | None = None
    dashboard_token_file: Path | None = None
    metrics_keys: list[str] = []  # patterns of the keys that get series of their own
    stall_seconds: float = Field(default=120, gt=0)
    log_format: Literal["text", "json"] = "text"

    @property
    def uses_oauth(self) -> bool:
        return any((self.oauth_token_url, self.oauth_token_command, self.oauth_token_callable))

    @property
    def uses_sasl(self) -> bool:
        return self.uses_oauth or bool(self.sasl_username)

    @property
    def encrypted(self) -> bool:
        """Unless `tls` says otherwise, any credential turns it on, so that no password travels in the clear."""
        return any((self.tls_ca_file, self.tls_cert_file, self.uses_sasl)) if self.tls is None else self.tls

    def secret(self, name: Secret) -> str | None:
        """The setting's value, or what its `_file` holds now."""
        value, file = getattr(self, name), getattr(self, f"{name}_file")
        try:
            return file.read_text().rstrip("\r\n") if file else value.get_secret_value() if value else None
        except OSError, UnicodeDecodeError:
            # Not even the path is quoted: it may be the secret itself, put in the wrong setting.
            raise DriftwellError(f"{name}_file does not name a readable text file") from None

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        for name in "sasl_password", "oauth_client_secret", "tls_key_password", "dashboard_token":
            if getattr(self, name) and getattr(self, f"{name}_file"):
                raise ValueError(f"set {name} or {name}_file, not both")
        if bool(self.sasl_username) != bool(self.secret("sasl_password")):
            raise ValueError("SASL needs both sasl_username and sasl_password (or sasl_password_file)")
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ValueError("mutual TLS needs both tls_cert_file and tls_key_file")
        if self.secret("tls_key_password") and not self.tls_key_file:
            raise ValueError("tls_key_password needs tls_key_file")
        if self.tls is False and (self.tls_ca_file or self.tls_cert_file):
            raise ValueError("tls is false, so the tls_ files would be ignored")
        if (token := self.secret("dashboard_token")) and len(token) < _SHORTEST_TOKEN:
            raise ValueError(f"dashboard_token needs at least {_SHORTEST_TOKEN} characters")
        return self

    @model_validator(mode="after")
    def _check_oauth(self) -> Self:
        sources = sum(map(bool, (self.oauth_token_url, self.oauth_token_command, self.oauth_token_callable)))
        if sources > 1 or (not sources and self.sasl_mechanism == "OAUTHBEARER"):
            raise ValueError("OAUTHBEARER needs one of oauth_token_url, oauth_token_command and oauth_token_callable")
        if sources and self.sasl_username:
            raise ValueError("set sasl_username or the oauth_ settings, not both")
        if len({*map(bool, (self.oauth_token_url, self.oauth_client_id, self.secret("oauth_client_secret")))}) > 1:
            raise ValueError("oauth_token_url, oauth_client_id and oauth_client_secret go together")
        if (self.oauth_token_url or "").startswith("http:") and self.encrypted:
            raise ValueError("oauth_token_url must be https, unless tls is false")
        return self
