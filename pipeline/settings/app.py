"""All the settings of one app. Flags come first, then DRIFTWELL_* variables, then a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, model_validator
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from ...models.errors import DriftwellError
from ..engine.policy import Policy
from .deployment import Deployment

_PREFIX = "DRIFTWELL_"
_KAFKA_NAME = r"^[A-Za-z0-9._-]{1,200}$"
TABLES = ("models", "memory", "windows")
OUTPUTS = ("predictions", "events", "rejects")


class Settings(BaseSettings, Policy, Deployment):  # type: ignore
    """The engine's policy, the deployment, and the app's names, topics and checkpoint intervals."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_nested_delimiter="__", extra="forbid")

    app: str = Field(default="driftwell", pattern=_KAFKA_NAME)
    examples_topic: str | None = Field(default=None, pattern=_KAFKA_NAME)
    predictions_topic: str | None = Field(default=None, pattern=_KAFKA_NAME)
    events_topic: str | None = Field(default=None, pattern=_KAFKA_NAME)
    rejects_topic: str | None = Field(default=None, pattern=_KAFKA_NAME)
    start_at: Literal["earliest", "latest"] = "earliest"  # for a new app
    # No "@", so that the address cannot carry a password into a log.
    schema_registry: str | None = Field(default=None, pattern=r"^https?://[^\s,@]+(,https?://[^\s,@]+)*$")
    schema_registry_user_info: SecretStr | None = None  # USER:PASSWORD
    schema_registry_user_info_file: Path | None = None
    schema_registry_token: SecretStr | None = None  # a bearer token
    schema_registry_token_file: Path | None = None
    schema_registry_oauth: bool = False  # the bearer token comes from the oauth_ settings
    schema_registry_logical_cluster: str | None = Field(default=None, pattern=_KAFKA_NAME)
    schema_registry_identity_pool: str | None = Field(default=None, pattern=r"^[A-Za-z0-9._,-]+$")
    schema_registry_ca_file: Path | None = None
    schema_registry_cert_file: Path | None = None
    schema_registry_key_file: Path | None = None
    schema_registry_key_password: SecretStr | None = None
    schema_registry_key_password_file: Path | None = None
    protobuf_descriptor_file: Path | None = None
    protobuf_message: str | None = None
    copy_headers: list[str] = ["*"]  # patterns of the input's headers that predictions and rejects get
    threads: int | None = Field(default=None, ge=1)  # that learn; by default one for each core, and at least two
    live_model_bytes: int = Field(default=2**30, ge=0)
    checkpoint_work_seconds: float = Field(default=4, gt=0)
    checkpoint_seconds: float = Field(default=60, gt=0)
    session_timeout_seconds: float = Field(default=8, ge=6, le=30)

    @model_validator(mode="after")
    def _check_registry(self) -> Self:
        if (user_info := self.registry_user_info()) is not None and ":" not in user_info:
            raise ValueError("schema_registry_user_info must be USER:PASSWORD")
        if (self.avro or user_info) and not self.schema_registry:
            raise ValueError("Avro needs schema_registry, the registry's address")
        if self.protobuf_message and not self.protobuf_descriptor_file:
            raise ValueError("protobuf_message needs protobuf_descriptor_file")
        return self

    @model_validator(mode="after")
    def _check_registry_credentials(self) -> Self:
        for name in "schema_registry_user_info", "schema_registry_token", "schema_registry_key_password":
            if getattr(self, name) and getattr(self, f"{name}_file"):
                raise ValueError(f"set {name} or {name}_file, not both")
        if len(self.registry_logins) > 1:
            raise ValueError(f"set only one of {' and '.join(self.registry_logins)}")
        if self.schema_registry_oauth and not self.uses_oauth:
            raise ValueError(
                "schema_registry_oauth needs one of oauth_token_url, oauth_token_command and oauth_token_callable"
            )
        if self.schema_registry_oauth and self.encrypted and "http://" in (self.schema_registry or ""):
            raise ValueError("with schema_registry_oauth, schema_registry must be https, unless tls is false")
        if bool(self.schema_registry_cert_file) != bool(self.schema_registry_key_file):
            raise ValueError("mutual TLS needs both schema_registry_cert_file and schema_registry_key_file")
        if self.secret("schema_registry_key_password") and not self.schema_registry_key_file:
            raise ValueError("schema_registry_key_password needs schema_registry_key_file")
        if not self.schema_registry and (self.registry_logins or self.schema_registry_cert_file):
            name = [*self.registry_logins, "schema_registry_cert_file"][0]
            raise ValueError(f"{name} needs schema_registry, the registry's address")
        return self

    @property
    def registry_logins(self) -> list[str]:
        """The names of the settings that give the registry an `Authorization` header. At most one is valid."""
        names = "schema_registry_user_info", "schema_registry_token", "schema_registry_oauth"
        return [name for name in names if getattr(self, name) or getattr(self, f"{name}_file", None)]

    def registry_user_info(self) -> str | None:
        return self.secret("schema_registry_user_info")  # type: ignore

    @property
    def policy(self) -> Policy:
        return Policy(**self.model_dump(include=Policy.model_fields.keys() - {"avro"}), avro=self.has_schemas)

    @property
    def has_schemas(self) -> bool:
        """Whether values may have another format than JSON."""
        return bool(self.schema_registry or self.protobuf_descriptor_file)

    def topic(self, role: str) -> str:
        """The topic for `examples`, or for one of OUTPUTS."""
        return getattr(self, f"{role}_topic") or f"{self.app}.{role}"

    def changelog(self, table: str) -> str:
        return f"{self.app}-{table}-changelog"


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given."""
    for variable in os.environ:
        name = variable.removeprefix(_PREFIX).split("__")[0].lower()
        if variable.startswith(_PREFIX) and name not in {*Settings.model_fields, "config"}:
            raise DriftwellError(f"unknown setting {variable}")
    try:
        file = InitSettingsSource(Settings, _read_file(config) if config else {})
        given = {name: value for name, value in flags.items() if value is not None}
        settings = _with_last_source(file)(**given)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DriftwellError(f"{config}: {error}") from error
    except SettingsError as error:
        raise DriftwellError(str(error)) from error
    except ValidationError as error:
        raise DriftwellError(_first_problem(error)) from error
    if settings.topic("examples") in map(settings.topic, OUTPUTS):
        raise DriftwellError(f"{settings.topic('examples')} cannot be both the input and an output")
    return settings


def _read_file(config: Path) -> dict[str, Any]:
    """Saved models and a descriptor file are looked for beside the file."""
    values = tomllib.loads(config.read_text("utf-8-sig"))
    if isinstance(descriptors := values.get("protobuf_descriptor_file"), str):
        values["protobuf_descriptor_file"] = config.parent / descriptors
    for route in routes if isinstance(routes := values.get("routes"), list) else []:
        if isinstance(route, dict) and isinstance(route.get("start_from"), str):
            route["start_from"] = str(config.parent / route["start_from"])
    return values


def _with_last_source(file: PydanticBaseSettingsSource) -> type[Settings]:
    class WithFile(Settings):
        @classmethod
        def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[PydanticBaseSettingsSource, ...]:  # type: ignore
            return sources["init_settings"], sources["env_settings"], file

    return WithFile


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown setting {name}"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{name}: {message}" if name else message
