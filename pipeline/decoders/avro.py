"""Avro. Decimals become numbers, times seconds, dates days since 1970, UUIDs text, and bytes Base64 text."""

import base64
import uuid
from io import BytesIO
from typing import Any

import fastavro
import orjson
from fastavro import _read_py
from fastavro.read import LOGICAL_READERS

from ...models.errors import InvalidInputError
from ..engine.decode import Format
from ..engine.decode.leaves import Leaves
from .avro_scanner import Program, scan_avro
from .encryption import INLINE_TAGS, EncryptionRules, log_encrypted_fields
from .registry import Schema

_OURS = "driftwell."  # before a logical type's name, so that fastavro's own readers stay as they are for others
_DECIMAL, _BASE64 = f"{_OURS}decimal", f"{_OURS}base64"
_BIG_DECIMAL = f"{_OURS}big-decimal"
_UUID = f"{_OURS}uuid"
_ENCRYPTED = f"{_OURS}encrypted"
_MAX_SCALE = 1000
_WRAPPER = "DriftwellTopLevelValue"  # it has no namespace, which the names within it would inherit
_PER_SECOND = {
    f"{_OURS}{name}-{unit}": per_second
    for name in ("time", "timestamp", "local-timestamp")
    for unit, per_second in {"millis": 10**3, "micros": 10**6, "nanos": 10**9}.items()
}


def _decimal(data: bytes, schema: dict[str, Any], _: object) -> int | float:
    unscaled, scale = int.from_bytes(data, signed=True), min(schema.get("scale", 0), _MAX_SCALE)
    return unscaled if not scale and -(2**63) <= unscaled < 2**64 else unscaled / 10**scale


def _read_big_decimal(data: bytes, *_: object) -> int | float:
    """The bytes hold the unscaled value as Avro bytes, and then the scale as an Avro int."""
    stream = BytesIO(data)
    unscaled = int.from_bytes(fastavro.schemaless_reader(stream, "bytes"), signed=True)  # type: ignore
    scale: int = fastavro.schemaless_reader(stream, "int")  # type: ignore
    if scale > 0:
        return unscaled / 10 ** min(scale, _MAX_SCALE)
    integer = unscaled * 10 ** min(-scale, _MAX_SCALE)
    return integer if -(2**63) <= integer < 2**64 else float(integer)


def _seconds(count: int, schema: dict[str, Any], _: object) -> float:
    return float(count) / _PER_SECOND[schema["logicalType"]]


# fastavro would make datetimes, which cannot hold every timestamp. A type with no reader stays as it is stored.
_READERS: dict[str, Any] = {
    **{f"{kind}-{_DECIMAL}": _decimal for kind in ("bytes", "fixed")},
    **{f"{kind}-{_BASE64}": lambda data, *_: base64.b64encode(data).decode() for kind in ("bytes", "fixed")},
    **{f"{kind}-{name}": _seconds for kind in ("int", "long") for name in _PER_SECOND},
    f"bytes-{_BIG_DECIMAL}": _read_big_decimal,
    f"fixed-{_UUID}": lambda data, *_: str(uuid.UUID(bytes=data)),
    f"bytes-{_ENCRYPTED}": lambda *_: None,
}
LOGICAL_READERS.update(_READERS)
_read_py.LOGICAL_READERS.update(_READERS)  # type: ignore


class Avro:
    """The format of one Avro schema."""

    def __init__(self, schema: Schema) -> None:
        named: dict[str, Any] = {}
        definitions = [_with_our_types(orjson.loads(text)) for text in [*schema.references.values(), schema.text]]
        if schema.encryption:
            log_encrypted_fields(_mark_encrypted_fields(definitions, schema.encryption))
        *references, root = definitions
        for reference in references:
            fastavro.parse_schema(reference, named)
        # fastavro attaches the named types only to a record. A record of one field has that field's encoding.
        self._is_wrapped = not (isinstance(root, dict) and root["type"] == "record")
        if self._is_wrapped:
            root = {"type": "record", "name": _WRAPPER, "fields": [{"name": "value", "type": root}]}
        self._schema = fastavro.parse_schema(root, named)
        # The compiled reader would overflow the stack on a deep value, where Python's raises an error.
        self._library: Any = _read_py if _is_recursive(self._schema, named, ()) else fastavro
        self._program = Program(self._schema, named, _PER_SECOND, _DECIMAL, _ENCRYPTED)
        self.constants, self.spare_leaves = self._program.constants, min(len(self._program.instructions), 2000)

    def read(self, payload: bytes) -> Any:
        try:
            message = self._library.schemaless_reader(BytesIO(payload), self._schema)
            return message["value"] if self._is_wrapped else message
        except Exception as error:  # damaged bytes can end in any error at all
            raise InvalidInputError(f"the value is not valid Avro ({type(error).__name__})") from None

    def scan(self, leaves: Leaves) -> None:
        scan_avro(self._program.instructions, leaves)


def from_registry(schema: Schema) -> Format:
    return Avro(schema)


def sample_format() -> Format:
    return Avro(Schema("AVRO", '"null"', {}))


def _with_our_types(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(_with_our_types, schema)]
    if not isinstance(schema, dict):
        return {"type": schema, "logicalType": _BASE64} if schema == "bytes" else schema
    if schema["type"] in ("bytes", "fixed"):
        return schema | {"logicalType": _choose_binary_type(schema)}
    inner = {part: _with_our_types(schema[part]) for part in ("items", "values") if part in schema}
    if "fields" in schema:
        inner["fields"] = [field | {"type": _with_our_types(field["type"])} for field in schema["fields"]]
    return schema | inner | ({"logicalType": f"{_OURS}{schema['logicalType']}"} if "logicalType" in schema else {})


def _choose_binary_type(schema: dict[str, Any]) -> str:
    """The logical type with which to read `bytes` or `fixed`."""
    match schema:
        case {"logicalType": "decimal"}:
            return _DECIMAL
        case {"logicalType": "big-decimal", "type": "bytes"}:
            return _BIG_DECIMAL
        case {"logicalType": "uuid", "type": "fixed", "size": 16}:
            return _UUID
    return _BASE64


def _mark_encrypted_fields(schema: Any, encryption: EncryptionRules, namespace: str = "") -> list[str]:
    """Change the types of the encrypted fields in place, so that they read as null. Returns their full names."""
    if isinstance(schema, list):
        return [name for part in schema for name in _mark_encrypted_fields(part, encryption, namespace)]
    if not isinstance(schema, dict):
        return []
    if "fields" not in schema:
        return _mark_encrypted_fields(schema.get("items") or schema.get("values"), encryption, namespace)
    record_name = schema["name"]
    if "." not in record_name:
        record_name = f"{schema.get('namespace', namespace) or ''}.{record_name}".removeprefix(".")
    full_names = []
    for field in schema["fields"]:
        full_name = f"{record_name}.{field['name']}"
        if encryption.covers_field(full_name, field.get(INLINE_TAGS, [])):
            encrypted_type = _convert_to_encrypted(field["type"])
            if encrypted_type != field["type"]:
                full_names.append(full_name)
                field["type"] = encrypted_type
        full_names += _mark_encrypted_fields(field["type"], encryption, record_name.rpartition(".")[0])
    return full_names


def _convert_to_encrypted(schema: Any) -> Any:
    """Only strings and bytes are encrypted, also in a union, an array or a map."""
    if isinstance(schema, list):
        return [*map(_convert_to_encrypted, schema)]
    if (schema["type"] if isinstance(schema, dict) else schema) in ("string", "bytes"):
        return {"type": "bytes", "logicalType": _ENCRYPTED}
    if isinstance(schema, dict):
        return schema | {part: _convert_to_encrypted(schema[part]) for part in ("items", "values") if part in schema}
    return schema


def _is_recursive(schema: Any, named: dict[str, Any], enclosing: tuple[str, ...]) -> bool:
    """Whether a record can hold its own kind. It also refuses a schema under which a few bytes are endless."""
    if isinstance(schema, str):
        return schema in enclosing or (schema in named and _is_recursive(named[schema], named, enclosing))
    if isinstance(schema, dict):
        if schema["type"] == "array" and _takes_no_bytes(schema["items"], named):
            raise InvalidInputError("the record's schema has an array of empty items, whose length has no bound")
        enclosing += (schema["name"],) if "fields" in schema else ()
        fields = [field["type"] for field in schema.get("fields", [])]
        schema = fields + [schema[part] for part in ("items", "values") if part in schema]
    return sum(_is_recursive(part, named, enclosing) for part in schema) > 0  # not `any`: every part is checked


def _takes_no_bytes(schema: Any, named: dict[str, Any]) -> bool:
    schema = named.get(schema, schema) if isinstance(schema, str) else schema
    if isinstance(schema, dict) and "fields" in schema:
        return all(_takes_no_bytes(field["type"], named) for field in schema["fields"])
    return schema == "null" or (isinstance(schema, dict) and (schema["type"] == "null" or schema.get("size") == 0))
