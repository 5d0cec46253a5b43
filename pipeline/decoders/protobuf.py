"""Protobuf, with a schema from a registry or from a descriptor file.

A field that is not set is left out, unless it is a number or a boolean with no presence, which is then zero or false.
"""

import base64
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, json_format, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from ...models.errors import DriftwellError, InvalidInputError
from ..engine.decode import Format
from ..engine.decode.leaves import Leaves
from ..engine.routes import Route
from .protobuf_encryption import hide_encrypted_fields
from .protobuf_scanner import MONEY_TYPE, TIMES, WRAPPERS, Program, is_unspecified, scan_protobuf
from .protoc import ROOT_FILE_NAME, compile_schema, load_built_in_file
from .registry import Schema
from .registry_http import RegistryAwayError

_JSON_LIKE = {f"google.protobuf.{name}" for name in ("Struct", "Value", "ListValue")}
_DECIMAL = "confluent.type.Decimal"
_TEXT_DECIMAL = "google.type.Decimal"
_DECIMAL_TEXT = re.compile(r"[-+]?([0-9]++\.?[0-9]*+|\.[0-9]++)([eE][-+]?[0-9]++)?")
_INTEGER_TEXT = re.compile(r"[-+]?[0-9]{1,19}")


class Protobuf:
    """The format of one message type."""

    def __init__(self, descriptor: Any, routes: Sequence[Route] = ()) -> None:
        for route in routes:
            _check_label_field(descriptor, route)
        self._class = message_factory.GetMessageClass(descriptor)
        self._program = Program(descriptor, opaque={*_JSON_LIKE, _DECIMAL, _TEXT_DECIMAL})
        self.constants, self.spare_leaves = self._program.constants, len(self._program.fields)

    def read(self, payload: bytes) -> Any:
        try:
            return _message(self._class.FromString(payload))
        except (DecodeError, json_format.Error, ValueError, ArithmeticError) as error:
            raise InvalidInputError(f"the value is not a valid Protobuf {self._class.DESCRIPTOR.full_name}") from error

    def scan(self, leaves: Leaves) -> None:
        scan_protobuf(self._program.fields, self._program.symbols, self._program.scratch(), leaves)


def from_registry(schema: Schema, routes: Sequence[Route] = ()) -> Callable[[tuple[int, ...]], Format]:
    """The schema's formats, by the index of a message. Its texts are source text, or file descriptors in Base64."""
    files = _parse_descriptors(schema) if schema.is_serialized else compile_schema(schema)
    if schema.encryption:
        hide_encrypted_fields(files, schema.encryption)
    pool = DescriptorPool()
    for file in files:
        _add_file(pool, file)
    file = files[-1]
    files_by_name = {file.name: file for file in files}
    # A schema with no message of its own stands for its first public import.
    while not file.message_type and file.public_dependency:
        name = file.dependency[file.public_dependency[0]]
        file = files_by_name.get(name) or load_built_in_file(name)

    @cache
    def format_of(index: tuple[int, ...]) -> Format:
        names, messages = [file.package], file.message_type
        for place in index:
            if place >= len(messages):
                raise InvalidInputError("the value is not valid Protobuf: it names no message of its schema")
            names, messages = [*names, messages[place].name], messages[place].nested_type
        return Protobuf(pool.FindMessageTypeByName(".".join(filter(None, names))), routes)

    return format_of


def from_descriptor_file(path: Path, name: str | None, routes: Sequence[Route] = ()) -> Format:
    """The format of a message in what `protoc --descriptor_set_out` writes. With one message, it needs no name."""
    pool = DescriptorPool()
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
        for file in files:
            _add_file(pool, file)
        names = [".".join(filter(None, [files[-1].package, message.name])) for message in files[-1].message_type]
    except (DecodeError, TypeError, IndexError, ImportError) as error:
        raise DriftwellError(
            f"protobuf_descriptor_file is not what `protoc --include_imports --descriptor_set_out` writes: {error}"
        ) from error
    matching = [full for full in names if name in (None, full.rpartition(".")[2])]
    try:
        return Protobuf(pool.FindMessageTypeByName(matching[0] if len(matching) == 1 else name or ""), routes)
    except KeyError:
        raise DriftwellError(f"set protobuf_message to one of the file's messages: {', '.join(names)}") from None


def sample_format() -> Format:
    return Protobuf(descriptor_pb2.UninterpretedOption.NamePart.DESCRIPTOR)


def _parse_descriptors(schema: Schema) -> list[Any]:
    files = []
    for name, text in [*schema.references.items(), (ROOT_FILE_NAME, schema.text)]:
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text))
        file.name = name
        files.append(file)
    return files


def _check_label_field(descriptor: Any, route: Route) -> None:
    """Require the route's decision for an enum label whose zero value is a class and also what an unset field is."""
    if route.missing_labels is not None:
        return
    field: Any = None
    for name in route.label.split("."):
        field = descriptor and descriptor.fields_by_name.get(name)
        if not field or field.is_repeated:
            return
        descriptor = field.message_type
    if field.enum_type and not field.has_presence:
        zero = field.enum_type.values_by_number[0]
        if not is_unspecified(field, zero):
            raise RegistryAwayError(
                f"the label {route.label} is a Protobuf enum without presence, so a record with no label reads as "
                f'{zero.name}. In the route for the keys {route.keys}, set missing_labels = ["{zero.name}"] if that '
                "means no label, or missing_labels = [] if every record has a label"
            )


def _add_file(pool: DescriptorPool, file: Any) -> None:
    for name in file.dependency:
        try:
            pool.FindFileByName(name)
        except KeyError:
            _add_file(pool, load_built_in_file(name))
    pool.Add(file)


def _message(message: Any) -> Any:
    if (name := message.DESCRIPTOR.full_name) in WRAPPERS:
        return _value(message.DESCRIPTOR.fields[0], message.value)
    if name in TIMES:
        return message.seconds + message.nanos / 1e9
    if name in _JSON_LIKE:
        return json_format.MessageToDict(message)
    if name == _DECIMAL:
        unscaled = int.from_bytes(message.value, signed=True)
        return unscaled if not message.scale and abs(unscaled) < 2**63 else unscaled / 10.0**message.scale
    if name == _TEXT_DECIMAL:
        return _parse_decimal(message.value or "0")
    if name == MONEY_TYPE:
        return message.units + message.nanos / 1e9
    return dict(_fields(message))


def _parse_decimal(text: str) -> int | float:
    if _INTEGER_TEXT.fullmatch(text) and abs(int(text)) < 2**63:
        return int(text)
    if not _DECIMAL_TEXT.fullmatch(text) or math.isinf(float(text)):
        raise ValueError(f"{_TEXT_DECIMAL} is not a finite number")
    return float(text)


def _get_currency(message: Any, field: Any) -> Any:
    """The currency code of a field of Money, or a list or a map of codes. None for any other field."""
    if field.message_type.full_name == MONEY_TYPE:
        money = getattr(message, field.name)
        return [item.currency_code for item in money] if field.is_repeated else money.currency_code
    if field.message_type.GetOptions().map_entry:
        value_type = field.message_type.fields_by_name["value"].message_type
        if value_type and value_type.full_name == MONEY_TYPE:
            money = getattr(message, field.name)
            return {str(key): money[key].currency_code for key in sorted(money)}
    return None


def _fields(message: Any) -> Iterator[tuple[str, Any]]:
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            of_values = field.message_type.fields_by_name["value"]
            value = {str(key): _value(of_values, value[key]) for key in sorted(value)} or None
        elif field.is_repeated:
            value = [_value(field, item) for item in value] or None
        elif field.has_presence:
            value = _value(field, value) if message.HasField(field.name) else None
        else:  # an empty string cannot be told from none
            value = None if (value := _value(field, value)) == "" else value
        if value is not None:
            yield field.name, value
            if field.message_type and (currency := _get_currency(message, field)):
                yield f"{field.name}.currency_code", currency


def _value(field: Any, value: Any) -> Any:
    if field.message_type:
        return _message(value)
    if field.enum_type:
        symbol = field.enum_type.values_by_number.get(value)
        return str(value) if symbol is None else None if is_unspecified(field, symbol) else symbol.name
    return base64.b64encode(value).decode() if type(value) is bytes else value
