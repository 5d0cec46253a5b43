"""The interface of a wire format, JSON as the first of them, and values that each know their format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import orjson

from ....models.core.arrays import Array
from ....models.core.batch import describe
from ....models.errors import InvalidInputError
from ..fields import Message
from .json_scanner import scan_json
from .leaves import Leaves

MAX_VALUE_BYTES = 2**20
# A string, to be kept, or a bare NaN. It never backtracks, so it takes linear time on any input.
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN', re.DOTALL)


class Format(Protocol):
    """A wire format with one schema."""

    constants: bytes  # strings that its leaves refer to, such as an enum's names
    spare_leaves: int  # how many of a payload's leaves may take fewer than two bytes, as a rule

    def read(self, payload: bytes) -> Any:
        """The message, made of what JSON has. Raises `InvalidInputError`, with the cause, for bad bytes."""

    def scan(self, leaves: Leaves) -> None:
        """Fill in `leaves` with just what `read` would give, or give up on a payload."""


class _Json:
    constants, spare_leaves = b"", 0

    def read(self, payload: bytes) -> Any:
        """Python's bare NaN counts as null."""
        if not payload:
            raise InvalidInputError("the value is empty")
        if b"NaN" in payload:
            payload = _STRING_OR_NAN.sub(lambda match: match[1] or b"null", payload)
        try:
            return orjson.loads(payload)
        except orjson.JSONDecodeError as error:
            hint = "; if it is Avro or Protobuf, set schema_registry" if payload[0] == 0 else ""
            raise InvalidInputError(f"the value is not JSON: {error}{hint}") from error

    def scan(self, leaves: Leaves) -> None:
        scan_json(leaves)


JSON: Format = _Json()


class Encoded(NamedTuple):
    """A payload in another format than JSON."""

    format: Format
    payload: bytes


Value = bytes | Encoded | InvalidInputError | None  # JSON, another format, or why it has none
Framing = tuple[Format, int] | InvalidInputError  # with the number of bytes before the payload


@dataclass(frozen=True)
class Payloads(Sequence[Value]):
    """Values in several formats, as columns."""

    values: Sequence[bytes | None]
    framings: Sequence[Framing]
    framing_of: Array  # each value's index in `framings`

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            return Payloads(self.values[rows], self.framings, self.framing_of[rows])
        if (value := self.values[rows]) is None or len(value) > MAX_VALUE_BYTES:
            return value
        if isinstance(framing := self.framings[self.framing_of.item(rows)], InvalidInputError):
            return framing
        return value[framing[1] :] if framing[0] is JSON else Encoded(framing[0], value[framing[1] :])


def parse(value: Value) -> Message:
    """The object that a value holds. Otherwise an `InvalidInputError` says why not."""
    if isinstance(value, InvalidInputError):
        raise InvalidInputError(str(value))  # a new one, as each raise adds to an error's traceback
    if value is None:
        raise InvalidInputError("the value is null (a tombstone)")
    if len(value) > MAX_VALUE_BYTES:
        raise InvalidInputError(f"the value has {len(value):,} bytes; the limit is {MAX_VALUE_BYTES:,}")
    message = value.format.read(value.payload) if isinstance(value, Encoded) else JSON.read(value)
    if type(message) is not dict:
        raise InvalidInputError(f'expected an object such as {{"x": ..., "y": ...}}, got {describe(message)}')
    return message


def compact_json(message: object, *options: Any) -> bytes:
    """JSON for keeping in bulk: orjson's own result takes 4 KB of memory, however short it is."""
    return bytes(memoryview(orjson.dumps(message, *options)))
