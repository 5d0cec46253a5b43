"""JSON Schema. The payload is JSON that its producer has validated, so the schema matters only for encrypted fields."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import orjson

from ...models.errors import InvalidInputError
from ..engine.decode import JSON, Format
from ..engine.decode.leaves import GAVE_UP, Leaves
from .encryption import INLINE_TAGS, EncryptionRules
from .registry import Schema

Subschema = tuple[Any, str]  # with the name of its document, which is empty for the record's own schema


class _PartlyEncryptedJson:
    """JSON without its encrypted fields. It has no scanner."""

    constants = b""
    spare_leaves = 0

    def __init__(self, schema: Schema, encryption: EncryptionRules) -> None:
        self._encryption = encryption
        self._documents = {name: orjson.loads(text) for name, text in (schema.references | {"": schema.text}).items()}

    def read(self, payload: bytes) -> Any:
        message = JSON.read(payload)
        try:
            self._remove_encrypted_fields(message, self._expand_schemas([(self._documents[""], "")]), "$")
        except RecursionError:
            raise InvalidInputError("the value is nested too deeply") from None
        return message

    def scan(self, leaves: Leaves) -> None:
        leaves.firsts[:] = GAVE_UP

    def _remove_encrypted_fields(self, value: Any, schemas: list[Subschema], path: str) -> None:
        if type(value) is list:
            item_schemas = self._expand_schemas([(schema.get("items"), document) for schema, document in schemas])
            for item in value:
                self._remove_encrypted_fields(item, item_schemas, path)
        elif type(value) is dict:
            for name in list(value):
                declarations = [(schema.get("properties", {}).get(name), document) for schema, document in schemas]
                field_schemas = self._expand_schemas(declarations)
                tags = [tag for schema, _ in field_schemas for tag in schema.get(INLINE_TAGS, [])]
                if self._encryption.covers_field(f"{path}.{name}", tags):
                    del value[name]
                else:
                    self._remove_encrypted_fields(value[name], field_schemas, f"{path}.{name}")

    def _expand_schemas(self, schemas: list[Subschema]) -> list[Subschema]:
        """These schemas, and all that they combine or refer to."""
        expanded: dict[int, Subschema] = {}
        pending = list(schemas)
        while pending:
            schema, document = pending.pop()
            if type(schema) is dict and id(schema) not in expanded:
                expanded[id(schema)] = schema, document
                pending.extend(self._find_subschemas(schema, document))
        return list(expanded.values())

    def _find_subschemas(self, schema: dict[str, Any], document: str) -> Iterator[Subschema]:
        for keyword in "allOf", "anyOf", "oneOf":
            for branch in schema.get(keyword, []):
                yield branch, document
        if reference := schema.get("$ref"):
            name, _, pointer = reference.partition("#")
            try:
                target = self._documents[name or document]
                for token in unquote(pointer).split("/")[1:]:
                    target = target[int(token) if type(target) is list else token.replace("~1", "/").replace("~0", "~")]
            except LookupError, TypeError, ValueError:
                raise InvalidInputError(f"the schema has encrypted fields, and $ref {reference} is not found") from None
            yield target, name or document


def from_registry(schema: Schema) -> Format:
    return _PartlyEncryptedJson(schema, schema.encryption) if schema.encryption else JSON
