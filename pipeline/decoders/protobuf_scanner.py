"""The scanner for Protobuf. It notes where each field lies, and then gives the leaves in the schema's order."""

from collections.abc import Collection
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Type

from ...models.core.arrays import I64, Records
from ...models.core.jit import inlined, kernel
from ..engine.decode.leaves import (
    GAVE_UP,
    Leaves,
    is_utf8,
    little_endian,
    mixed,
    put_boolean,
    put_float,
    put_integer,
    put_string,
    varint,
    zigzag,
)

WRAPPERS = {
    f"google.protobuf.{name}Value"
    for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
}
TIMES = {"google.protobuf.Timestamp", "google.protobuf.Duration"}
MONEY_TYPE = "google.type.Money"

# A field's kind. Its wire type is the kind divided by 8.
VARINT, WIDE, DELIMITED, NARROW = 0, 1, 2, 5
INT64, UINT64, INT32, UINT32, SINT32, SINT64, BOOLEAN, ENUM = range(8)
DOUBLE, FIXED64, SFIXED64 = range(8, 11)
STRING, MESSAGE, TIME, MONEY = range(16, 20)
FLOAT, FIXED32, SFIXED32 = range(40, 43)
OTHER = 56  # no wire type fits it, so the scanner gives up on a payload that has it
_KINDS = {
    getattr(Type, f"TYPE_{name}"): kind
    for name, kind in {
        **{"INT64": INT64, "UINT64": UINT64, "INT32": INT32, "UINT32": UINT32, "SINT32": SINT32, "SINT64": SINT64},
        **{"BOOL": BOOLEAN, "ENUM": ENUM, "DOUBLE": DOUBLE, "FIXED64": FIXED64, "SFIXED64": SFIXED64},
        **{"STRING": STRING, "MESSAGE": MESSAGE, "FLOAT": FLOAT, "FIXED32": FIXED32, "SFIXED32": SFIXED32},
    }.items()
}
LEFT_OUT, ZERO, ZERO_OR_EMPTY, REQUIRED, PACKED = range(5)  # what a field is when it is not set; the last is a list
# `after` is the field after it and all within it. `oneof` is the first field of its group. Field 0 is the message.
FIELD = np.dtype([(name, "i8") for name in ("number", "kind", "unset", "parent", "after", "oneof", "symbols", "count")])
_MOST_FIELDS, _ABSENT = 5000, -1
_MAX_LENGTH_BYTES = 5  # the library rejects a longer varint as a length, whatever its value
START, END, ONEOF_TAKEN = range(3)  # the columns of the scratch table


def is_unspecified(field: Any, symbol: Any) -> bool:
    """Whether an enum's value means that there is none: by the style guide, or as the default of an unset field."""
    if symbol.number != 0:
        return False
    name = symbol.name.upper()
    if not name.endswith("UNKNOWN"):
        return name.endswith("UNSPECIFIED")
    return not (field.has_presence or field.is_repeated or field.containing_type.GetOptions().map_entry)


class Program:
    """A message's fields, and those of the messages within it, as one table. `opaque` are left to the library."""

    def __init__(self, descriptor: Any, opaque: Collection[str]) -> None:
        self._opaque, self._fields, self._symbols = opaque, [[0, MESSAGE, LEFT_OUT, 0, 0, 0, 0, 0]], [(0, 0, 0)]
        self.constants = b""
        self._add_fields(descriptor, 0, (descriptor.full_name,))
        self.fields, self.symbols = np.array([*map(tuple, self._fields)], FIELD), np.array(self._symbols, np.int64)

    def scratch(self) -> I64:
        return np.empty((len(self.fields), 3), np.int64)

    def _add_fields(self, message: Any, parent: int, enclosing: tuple[str, ...]) -> None:
        oneofs: dict[Any, int] = {}
        for field in message.fields:
            index, kind, inner = len(self._fields), _KINDS.get(field.type, OTHER), field.message_type
            unset = LEFT_OUT if field.has_presence else ZERO_OR_EMPTY if message.full_name in WRAPPERS else ZERO
            if field.is_repeated:
                kind, unset = (OTHER, LEFT_OUT) if kind // 8 == DELIMITED or kind == ENUM else (kind, PACKED)
            elif inner and (inner.full_name in (*self._opaque, *enclosing) or index > _MOST_FIELDS):
                kind = OTHER
            kind = TIME if kind == MESSAGE and inner.full_name in TIMES else kind
            kind = MONEY if kind == MESSAGE and inner.full_name == MONEY_TYPE else kind
            if field.is_required or (kind == OTHER and unset == ZERO_OR_EMPTY):
                unset = REQUIRED
            oneof = oneofs.setdefault(field.containing_oneof or index, index)
            symbols = [*field.enum_type.values] if kind == ENUM else []
            self._fields.append([field.number, kind, unset, parent, index + 1, oneof, len(self._symbols), len(symbols)])
            for symbol in (field.enum_type.values_by_number[symbol.number] for symbol in symbols):
                name = b"" if is_unspecified(field, symbol) else symbol.name.encode()
                self._symbols.append((symbol.number, len(self.constants), len(name)))
                self.constants += name
            if kind in (MESSAGE, TIME, MONEY):
                self._add_fields(inner, index, (*enclosing, inner.full_name))
        self._fields[parent][4] = len(self._fields)


@inlined
def _value_span(data: Any, at: Any, wire: Any) -> tuple[Any, Any]:
    """Where a value starts and ends. The end is GAVE_UP for an unknown wire type or an invalid length."""
    if wire in (WIDE, NARROW):
        return at, at + (8 if wire == WIDE else 4)
    length, after = varint(data, at)
    if wire == VARINT or after == GAVE_UP:
        return at, after
    is_valid = wire == DELIMITED and length < np.uint64(2**31) and after - at <= _MAX_LENGTH_BYTES
    return after, (after + np.int64(length) if is_valid else GAVE_UP)


@inlined
def _find_fields(fields: Records, spans: I64, data: Any, at: Any, end: Any) -> bool:
    for index in range(len(fields)):
        spans[index, START], spans[index, ONEOF_TAKEN] = _ABSENT, 0
    message, expected, spans[0, START], spans[0, END] = 0, 1, at, end
    while True:
        while message and at == spans[message, END]:
            message, expected = fields[message]["parent"], fields[message]["after"]
        if at == end:
            return True
        tag, at = varint(data, at)
        number, wire = np.int64(tag >> np.uint64(3)), np.int64(tag) & 7
        if at == GAVE_UP or at >= spans[message, END] or not 0 < number < 2**29 or data[at - 1] == 0:
            return False
        start, at = _value_span(data, at, wire)
        if at == GAVE_UP or at > spans[message, END]:
            return False
        # Fields mostly come in order.
        index, after = expected, fields[message]["after"]
        if index >= after or fields[index]["number"] != number:
            index = message + 1
            while index < after and fields[index]["number"] != number:
                index = fields[index]["after"]
        if index < after:
            field = fields[index]
            if (
                wire != (DELIMITED if field["unset"] == PACKED else field["kind"] // 8)
                or spans[field["oneof"], ONEOF_TAKEN]
            ):
                return False  # a field that comes twice is merged or replaced, which is the library's work
            spans[index, START], spans[index, END], spans[field["oneof"], ONEOF_TAKEN], expected = (
                start,
                at,
                1,
                index + 1,
            )
            if field["kind"] == MESSAGE or field["kind"] == TIME or field["kind"] == MONEY:
                message, at = index, start


@inlined
def _bits(data: Any, at: Any, kind: Any) -> tuple[Any, Any]:
    """A number's bits, which are 0 if it is absent, and the position after it."""
    if at == _ABSENT:
        return np.uint64(0), 0
    if kind // 8 == VARINT:
        return varint(data, at)
    return (little_endian(data, at, 8), at + 8) if kind // 8 == WIDE else (little_endian(data, at, 4), at + 4)


@inlined
def _put_number(leaves: Leaves, leaf: int, kind: Any, bits: Any) -> Any:
    """False for an unsigned integer that is too large for a signed one."""
    low = bits & np.uint64(2**32 - 1)
    if kind == DOUBLE:
        put_float(leaves, leaf, np.uint64(bits).view(np.float64))
    elif kind == FLOAT:
        put_float(leaves, leaf, np.uint32(bits).view(np.float32))
    elif kind == BOOLEAN:
        put_boolean(leaves, leaf, bits != 0)
    elif kind in (INT32, SFIXED32):
        put_integer(leaves, leaf, np.int64(np.int32(bits)))
    elif kind in (SINT32, SINT64):
        put_integer(leaves, leaf, zigzag(low if kind == SINT32 else bits))
    else:
        put_integer(leaves, leaf, np.int64(low if kind == UINT32 else bits))
    return np.int64(bits) >= 0 or (kind != UINT64 and kind != FIXED64)


@inlined
def _put_field(field: Any, symbols: I64, leaves: Leaves, leaf: int, start: Any, end: Any) -> int:
    """Give the leaves of a field that is not a message. Returns the index after them."""
    data, kind = leaves.data, field["kind"]
    if field["unset"] == PACKED:
        while start != _ABSENT and start < end:
            bits, start = _bits(data, start, kind)
            if (
                start == GAVE_UP
                or start > end
                or leaf == len(leaves.kinds)
                or not _put_number(leaves, leaf, kind, bits)
            ):
                return GAVE_UP
            leaf += 1
        return leaf
    if kind == STRING:
        length = 0 if start == _ABSENT else end - start
        put_string(leaves, leaf, max(start, 0), length)
        return leaf + (length > 0 or field["unset"] != ZERO) if is_utf8(data, start, start + length) else GAVE_UP
    if kind == OTHER:
        return leaf
    bits, _ = _bits(data, start, kind)
    if kind != ENUM:
        return leaf + 1 if _put_number(leaves, leaf, kind, bits) else GAVE_UP
    for symbol in range(field["symbols"], field["symbols"] + field["count"]):
        if symbols[symbol, 0] == np.int64(bits):
            put_string(leaves, leaf, symbols[symbol, 1], symbols[symbol, 2])
            return leaf + (symbols[symbol, 2] > 0)
    return GAVE_UP


@inlined
def _scan(fields: Records, symbols: I64, spans: I64, leaves: Leaves, row: int, leaf: int) -> int:
    """The index after the payload's last leaf."""
    data, shape, index = leaves.data, leaves.shapes[row], 1
    if not _find_fields(fields, spans, data, leaves.starts[row], leaves.ends[row]):
        return GAVE_UP
    while index < len(fields):
        field, start, before = fields[index], spans[index, START], leaf
        if leaf == len(leaves.kinds) or (start == _ABSENT and field["unset"] == REQUIRED):
            return GAVE_UP
        if start == _ABSENT and field["unset"] == LEFT_OUT:
            index = field["after"]
            continue
        source = index  # the field that gives the remaining leaves
        if field["kind"] == TIME or field["kind"] == MONEY:
            first = index + 1 + (field["kind"] == MONEY)  # the currency code comes before the number
            whole, _ = _bits(data, spans[first, START], INT64)
            nanos, _ = _bits(data, spans[first + 1, START], INT32)
            put_float(leaves, leaf, np.float64(np.int64(whole)) + np.float64(np.int32(nanos)) / 1e9)
            leaf += 1
            source = index + 1
        if field["kind"] != MESSAGE and field["kind"] != TIME:
            if leaf == len(leaves.kinds):
                return GAVE_UP
            leaf = _put_field(fields[source], symbols, leaves, leaf, spans[source, START], spans[source, END])
            if leaf == GAVE_UP:
                return GAVE_UP
        shape = mixed(shape, index << 32 | (leaf - before))
        index = index + 1 if field["kind"] == MESSAGE else field["after"]
    leaves.shapes[row] = shape
    return leaf


@kernel
def scan_protobuf(fields: Records, symbols: I64, spans: I64, leaves: Leaves) -> None:
    leaf = 0
    for row in range(len(leaves.starts)):
        end = _scan(fields, symbols, spans, leaves, row, leaf)
        leaves.firsts[row], leaf = (GAVE_UP, leaf) if end == GAVE_UP else (leaf, end)
