"""Confluent's framing: a byte, a schema's id or GUID, and then the payload. The first two may be in a header.

Before a Protobuf payload there is also the index of its message among those of the schema.
"""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from operator import itemgetter
from typing import Any

import numpy as np

from ...models.core.arrays import Array
from ...models.errors import DriftwellError, InvalidInputError
from ..engine.batches import factorize, group_rows
from ..engine.decode import JSON, Format, Payloads, Value
from ..engine.decode.formats import Framing
from ..engine.decode.leaves import Leaves
from ..kafka.clients import Header
from ..settings import Settings
from . import json_schema
from .registry import Registry, Schema
from .registry_http import RegistryAwayError

SCHEMA_HEADER = "__value_schema_id"
TOPIC_HEADER = "driftwell.topic"  # the topic from which `forward` read a record, which gives its schema's subject
_TOPIC_NAME = re.compile(rb"[A-Za-z0-9._-]{1,249}")
_MAX_CACHED_SCHEMAS = 10_000
_MAX_CAUSE_LENGTH = 300
_PREFIX_LENGTHS = {b"\x00": 5, b"\x01": 17}
_MOST_INDEX_BYTES = 12
_NOT_A_SCHEMA = b"\x00\xff\xff\xff\xff"  # stands in for a header that names none
Formats = Callable[[tuple[int, ...]], Format]  # a schema's, by the index of a message
SchemaKey = tuple[str, bytes]  # a topic, and the prefix that names a schema
SchemaErrors = dict[SchemaKey, str]


class _NotCachedError(Exception):
    pass


class ValueDecoder:
    """Finds each value's format. With neither a registry nor a descriptor file all are JSON. Any thread may use it."""

    def __init__(self, settings: Settings) -> None:
        self._registry = Registry(settings) if settings.schema_registry else None
        self._input_topic = settings.topic("examples")
        self._routes = settings.routes_with_default
        self._unframed = JSON
        if file := settings.protobuf_descriptor_file:
            self._unframed = _module("protobuf").from_descriptor_file(file, settings.protobuf_message, self._routes)
        self._schemas: dict[SchemaKey, Format | Formats] = {}

    def decode(
        self,
        values: Sequence[bytes | None],
        headers: Mapping[int, list[Header]],
        topic: str | None = None,
        schema_errors: SchemaErrors | None = None,
    ) -> Sequence[Value]:
        """Raises `RegistryAwayError` if a schema cannot be had just now. `topic` is by default the app's input.

        Pass the same `schema_errors` to each retry of a batch, so that it does not request an unknown schema again.
        They are not valid for a later batch, as the schema may have been registered since.
        """
        return self._decode(values, headers, topic or self._input_topic, {} if schema_errors is None else schema_errors)

    def decode_cached(
        self, values: Sequence[bytes | None], headers: Mapping[int, list[Header]]
    ) -> Sequence[Value] | None:
        """As `decode`, but None where it would have to ask the registry, or would raise `RegistryAwayError`."""
        try:
            return self._decode(values, headers, self._input_topic, None)
        except _NotCachedError, RegistryAwayError:
            return None

    def _decode(
        self, values: Sequence[Any], headers: Mapping[int, list[Header]], topic: str, errors: SchemaErrors | None
    ) -> Sequence[Value]:
        """With `errors` as None, it makes no request."""
        if self._registry is None and self._unframed is JSON:
            return values
        values = list(values)
        rows_by_topic_header: dict[bytes | None, list[int]] = defaultdict(list)
        for row, row_headers in headers.items():
            headers_by_name = dict(row_headers)
            if TOPIC_HEADER in headers_by_name:
                rows_by_topic_header[headers_by_name[TOPIC_HEADER]].append(row)
            if (prefix := headers_by_name.get(SCHEMA_HEADER)) and values[row] is not None:
                is_whole = len(prefix) >= _PREFIX_LENGTHS.get(prefix[:1], len(prefix) + 1)
                values[row] = (prefix if is_whole else _NOT_A_SCHEMA) + values[row]
        raw = [value or b"" for value in values] if None in values else values
        framings, framing_of = list[Framing](), np.zeros(len(values), np.int64)

        def assign(rows: Array, length: int, topic: str) -> None:
            """Group rows by their first bytes, and then by more of them for as long as a framing needs more."""
            chosen = raw if len(rows) == len(raw) else map(raw.__getitem__, rows.tolist())
            heads, head_of = factorize([*map(itemgetter(slice(length)), chosen)])
            for head, places in group_rows(np.arange(len(rows)), head_of, heads).items():
                found = self._framing(head or b"", topic, errors)
                if isinstance(found, int) and len(head or b"") == length:
                    assign(rows[places], found, topic)
                    continue
                if isinstance(found, int):
                    found = InvalidInputError("the value is not JSON, and too short to name a schema")
                framings.extend([] if found in framings[-8:] else [found])
                framing_of[rows[places]] = len(framings) - 1 - framings[:-9:-1].index(found)

        head_length = 5 if self._unframed is JSON else 1
        has_default_topic = np.ones(len(values), bool)
        for header, rows in rows_by_topic_header.items():
            if header and _TOPIC_NAME.fullmatch(header):
                has_default_topic[rows] = False
                assign(np.sort(rows), head_length, header.decode())
        if has_default_topic.any():
            assign(np.flatnonzero(has_default_topic), head_length, topic)
        return Payloads(values, framings, framing_of)

    def _framing(self, head: bytes, topic: str, errors: SchemaErrors | None) -> Framing | int:
        """The framing of the values that begin like this, or how many of their bytes it takes to tell."""
        if not (length := _PREFIX_LENGTHS.get(head[:1])):
            return (
                JSON if head.startswith(b"{") else self._unframed
            ), 0  # no Protobuf message begins with any of these
        if len(head) < length:
            return length
        try:
            key = topic, head[:length]
            schema = self._schemas.get(key) or self._load_schema(key, errors)
            if not callable(schema):
                return schema, length
            if (index := _message_index(head[length:])) is not None:
                return schema(index), len(head)
            if len(head) == length + _MOST_INDEX_BYTES:
                raise InvalidInputError("the value is not valid Protobuf: it names no message of its schema")
            return len(head) + 1
        except InvalidInputError as error:
            return InvalidInputError(str(error))

    def _load_schema(self, key: SchemaKey, errors: SchemaErrors | None) -> Format | Formats:
        if self._registry is None:
            return lambda _: self._unframed
        if errors is None:
            raise _NotCachedError
        if key in errors:
            raise InvalidInputError(errors[key])
        try:
            schema = self._fetch_schema(self._registry, *key)
        except InvalidInputError as error:
            errors[key] = str(error)
            raise
        if len(self._schemas) >= _MAX_CACHED_SCHEMAS:
            self._schemas.clear()
        self._schemas[key] = schema
        return schema

    def _fetch_schema(self, registry: Registry, topic: str, prefix: bytes) -> Format | Formats:
        if prefix == _NOT_A_SCHEMA:
            raise InvalidInputError(f"neither the value nor a header {SCHEMA_HEADER} names a schema")
        identifier = uuid.UUID(bytes=prefix[1:]) if prefix[0] else int.from_bytes(prefix[1:])
        subject = f"{topic}-value"
        schema = registry.schema(identifier, subject)
        try:
            return self._create_format(identifier, schema)
        except InvalidInputError:
            if schema.format == "PROTOBUF":
                # Confluent's parser accepts some source text that protoc refuses, and gives its own descriptors.
                # They are not the first choice, because Karapace's can be wrong.
                with suppress(InvalidInputError):
                    return self._create_format(identifier, registry.schema(identifier, subject, serialized=True))
            raise

    def _create_format(self, identifier: int | uuid.UUID, schema: Schema) -> Format | Formats:
        try:
            match schema.format:
                case "JSON":
                    return json_schema.from_registry(schema)
                case "AVRO":
                    return _module("avro").from_registry(schema)
                case "PROTOBUF":
                    return _module("protobuf").from_registry(schema, self._routes)
        except DriftwellError:
            raise
        except Exception as error:  # a library can end in any error at all for a schema that it does not take
            cause = f"{type(error).__name__}: {error}"[:_MAX_CAUSE_LENGTH]
            raise InvalidInputError(f"schema {identifier} cannot be read: {cause}") from error
        raise InvalidInputError(f"schema {identifier} has the format {schema.format}, which Driftwell does not read")


def find_topic_header(value: bytes | None, headers: list[Header], topic: bytes) -> Header | None:
    """The header that lets a record of `topic` find its schema from another topic. Only a schema id needs one."""
    headers_by_name = dict(headers)
    prefix = headers_by_name.get(SCHEMA_HEADER) or value or b""
    return (TOPIC_HEADER, headers_by_name.get(TOPIC_HEADER) or topic) if prefix.startswith(b"\0") else None


def warm_up_formats() -> None:
    """Compile or load the scanners of the formats whose extras are installed."""
    for name in "avro", "protobuf":
        with suppress(DriftwellError):
            no_rows = np.zeros(0, np.int64)
            _module(name).sample_format().scan(Leaves.empty(bytearray(1), no_rows, no_rows, 0))


def _module(name: str) -> Any:
    try:
        return import_module(f".{name}", __package__)
    except ImportError as error:
        raise DriftwellError(f"the input needs the {name} extra: pip install 'driftwell[{name}]'") from error


def _message_index(data: bytes) -> tuple[int, ...] | None:
    """A count and that many zigzag varints, or a lone 0 for the first message. None unless all are there."""
    numbers, value, shift = [], 0, 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(value >> 1)
            value = shift = 0
    return (tuple(numbers[1:]) or (0,)) if numbers and len(numbers) > numbers[0] else None
