"""Fetches a schema and its references, with the registry's failures told apart from a record's."""

import re
import time
import uuid
from typing import Any, NamedTuple
from urllib.parse import quote

from ...models.errors import InvalidInputError
from ..settings import Settings
from .encryption import EncryptionRules, parse_encryption_rules
from .registry_http import RegistryAwayError, RegistrySession, Response

_MAX_ID = 2**31 - 1
_SERIALIZED = {"format": "serialized"}  # a Protobuf schema as a file descriptor in Base64, and not as source text
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")
_CONTEXT_PREFIX = re.compile(r":\.[^:]*:")  # of a qualified subject, such as :.shop:orders-value
_REQUEST_ERROR_STATUSES = {400, 404, 422}
_ACCESS_CHECK_SECONDS = 5.0  # for which a successful check of the login's permissions is valid


class Schema(NamedTuple):
    """A schema's text, and those that it refers to by name, each after its own references."""

    format: str
    text: str
    references: dict[str, str]
    encryption: EncryptionRules | None = None

    @property
    def is_serialized(self) -> bool:
        """Whether the texts are Protobuf file descriptors in Base64."""
        return all(map(_BASE64.fullmatch, [self.text, *self.references.values()]))


class Registry:
    """Raises `InvalidInputError` for a schema that does not exist, and `RegistryAwayError` for any other failure."""

    def __init__(self, settings: Settings) -> None:
        self._session = RegistrySession(settings)
        self._logins = settings.registry_logins
        self._next_access_check = 0.0

    def schema(self, identifier: int | uuid.UUID, subject: str | None = None, serialized: bool = False) -> Schema:
        """An id is unique only within a context, which the registry finds by `subject`.

        With `serialized`, a Protobuf schema comes as file descriptors if the registry can give them.
        """
        description = f"schema {identifier}"
        query = {}
        if isinstance(identifier, uuid.UUID):
            path = f"/schemas/guids/{identifier}"
        elif identifier > _MAX_ID:
            raise InvalidInputError(f"the schema registry has no {description}")
        else:
            path = f"/schemas/ids/{identifier}"
            query = {"subject": subject} if subject else {}
        try:
            schema = self._fetch_schema(path, query, description)
        except InvalidInputError:
            self._check_access(subject)
            raise
        schema_format = schema.get("schemaType") or "AVRO"
        encryption = parse_encryption_rules(schema)
        references: dict[str, str] = {}
        if schema.get("references") and (schema_format != "JSON" or encryption):
            context_prefix = self._fetch_context_prefix(schema, path, query)
            self._fetch_references(schema, context_prefix, _SERIALIZED if serialized else {}, references)
        # Karapace ignores the format for a reference, and then answers HTTP 500 for the schema that has it.
        if serialized and all(map(_BASE64.fullmatch, references.values())):
            schema = self._fetch_schema(path, query | _SERIALIZED, description)
        return Schema(schema_format, schema["schema"], references, encryption)

    def _fetch_context_prefix(self, schema: dict[str, Any], path: str, query: dict[str, str]) -> str:
        """The prefix of subjects in the context of the schema at `path`. It is empty for the default context."""
        if schema.get("subject"):
            return _get_context_prefix(schema["subject"])
        if path.startswith("/schemas/guids/"):
            entries = self._fetch_list(f"{path}/ids", {})
            return _get_context_prefix(f":{entries[0]['context']}:") if entries else ""
        entries = self._fetch_list(f"{path}/versions", query | {"deleted": "true"})
        return _get_context_prefix(entries[0]["subject"]) if entries else ""

    def _fetch_references(
        self, schema: dict[str, Any], context_prefix: str, query: dict[str, str], texts: dict[str, str]
    ) -> None:
        """Add the texts of the schemas that `schema` refers to, directly or not, to `texts`."""
        for reference in schema.get("references") or []:
            if reference["name"] in texts:
                continue
            subject = reference["subject"]
            if not _CONTEXT_PREFIX.match(subject):
                subject = context_prefix + subject
            version = reference["version"]
            path = f"/subjects/{quote(subject, safe='')}/versions/{version}"
            description = f"version {version} of {subject} (a reference of the record's schema)"
            referenced = self._fetch_schema(path, query | {"deleted": "true"}, description)
            self._fetch_references(referenced, _get_context_prefix(subject), query, texts)
            texts[reference["name"]] = referenced["schema"]

    def _fetch_schema(self, path: str, query: dict[str, str], description: str) -> dict[str, Any]:
        response = self._session.send_request(path, query)
        if response.has_schema:
            return response.body
        if response.is_not_found or (response.status in _REQUEST_ERROR_STATUSES and self._is_registry()):
            qualifier = " that this login may read" if self._logins else ""
            raise InvalidInputError(f"the schema registry has no {description}{qualifier}")
        raise self._create_error(response)

    def _fetch_list(self, path: str, query: dict[str, str]) -> list[Any] | None:
        """None if the registry lacks this resource, or does not let the login list it."""
        response = self._session.send_request(path, query)
        if response.is_retriable or response.status == 401:
            raise self._create_error(response)
        return response.document if response.status == 200 and isinstance(response.document, list) else None

    def _check_access(self, subject: str | None) -> None:
        """Karapace reports a forbidden schema as not found, so that response is void if the login can read nothing."""
        if not self._logins or time.monotonic() < self._next_access_check:
            return
        if self._fetch_list("/subjects", {"deleted": "true"}) == []:
            raise RegistryAwayError(
                f"the schema registry shows no subject to the login in {self._logins[0]}; "
                f"give it permission to read the record's subject, such as {subject or 'TOPIC-value'}"
            ) from None
        self._next_access_check = time.monotonic() + _ACCESS_CHECK_SECONDS

    def _is_registry(self) -> bool:
        """A registry that knows no GUIDs gives the same plain 404 as a wrong address does, but only it can say this."""
        response = self._session.send_request(f"/schemas/ids/{_MAX_ID}", {})
        return response.has_schema or response.is_not_found

    def _create_error(self, response: Response) -> RegistryAwayError:
        """It does not quote the response, which may contain a secret."""
        setting = self._logins[0] if self._logins else "schema_registry_user_info"
        hint = f"; check {setting}" if response.status in (401, 403) else ""
        return RegistryAwayError(f"the schema registry answers with HTTP status {response.status} and no schema{hint}")


def _get_context_prefix(subject: str) -> str:
    match = _CONTEXT_PREFIX.match(subject)
    return match[0] if match and match[0] != ":.:" else ""
