"""The scanner for Avro: a schema becomes a short program, which a kernel runs for each payload."""

from typing import Any

import numpy as np

from ...models.core.arrays import I64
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

# An instruction is one of these and two arguments. Those from LONG on begin with a varint.
END, GIVE_UP, JUMP, NEXT_ITEM, BOOLEAN, FLOAT, DOUBLE, LONG, STRING, ENUM, DECIMAL, UNION, ARRAY, SKIP = range(14)
_SIMPLE = {"boolean": BOOLEAN, "float": FLOAT, "double": DOUBLE, "string": STRING}
_MOST_INSTRUCTIONS = 20_000
_EXACT = 2**53  # a float holds any integer below this


class Program:
    """A schema's instructions. `divisors` has the logical types that are a number divided by a constant."""

    def __init__(
        self, schema: Any, named: dict[str, Any], divisors: dict[str, int], decimal: str, skipped: str
    ) -> None:
        self._skipped = skipped  # the logical type of bytes that read as null
        self._named, self._divisors, self._decimal = named, divisors, decimal
        self._code: list[list[int]] = []
        self.constants = b""
        self._compile(schema, (), in_array=False)
        self.instructions = np.array([*self._code, [END, 0, 0]], np.int64)

    def _add(self, operation: int, first: int = 0, second: int = 0) -> list[int]:
        self._code.append([operation, first, second])
        return self._code[-1]

    def _compile(self, schema: Any, enclosing: tuple[str, ...], in_array: bool) -> None:
        if isinstance(schema, list):
            return self._compile_union(schema, enclosing, in_array)
        schema = self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        kind, logical = schema["type"], schema.get("logicalType")
        if schema.get("name") in enclosing or len(self._code) > _MOST_INSTRUCTIONS or not isinstance(kind, str):
            self._add(GIVE_UP)
        elif kind == "record" and len({field["name"] for field in schema["fields"]}) < len(schema["fields"]):
            self._add(GIVE_UP)  # the library keeps only the last value of a repeated name
        elif kind == "record":
            for field in schema["fields"]:
                self._compile(field["type"], (*enclosing, schema["name"]), in_array)
        elif kind == "array" and not in_array:
            start, array = len(self._code), self._add(ARRAY)
            self._compile(schema["items"], enclosing, in_array=True)
            self._add(NEXT_ITEM, start)
            array[1] = len(self._code)
        elif kind == "enum":
            self._add(ENUM, len(schema["symbols"]))
            for symbol in map(str.encode, schema["symbols"]):  # a table, which ENUM skips
                self._add(GIVE_UP, len(self.constants), len(symbol))
                self.constants += symbol
        elif kind in ("int", "long"):
            self._add(LONG, self._divisors.get(logical or "", 0))
        elif kind == "bytes" and logical == self._decimal and 0 <= schema.get("scale", 0) < 16:
            self._add(DECIMAL, 10 ** schema["scale"] if schema.get("scale") else 0)
        elif kind == "bytes" and logical == self._skipped:
            self._add(SKIP)
        elif kind != "null":
            self._add(_SIMPLE.get(kind, GIVE_UP))

    def _compile_union(self, branches: list[Any], enclosing: tuple[str, ...], in_array: bool) -> None:
        self._add(UNION, len(branches))
        entries, exits = [self._add(JUMP) for _ in branches], []
        for entry, branch in zip(entries, branches, strict=True):
            entry[1] = len(self._code)
            self._compile(branch, enclosing, in_array)
            exits.append(self._add(JUMP))
        for jump in exits:
            jump[1] = len(self._code)


@inlined
def _put_scaled(leaves: Leaves, leaf: int, value: Any, divisor: Any) -> None:
    if divisor:
        put_float(leaves, leaf, np.float64(value) / np.float64(divisor))
    else:
        put_integer(leaves, leaf, value)


@inlined
def _scan(code: I64, leaves: Leaves, row: int, leaf: int) -> int:
    """The index after the payload's last leaf."""
    data, at, end, shape = leaves.data, leaves.starts[row], leaves.ends[row], leaves.shapes[row]
    step, items, number = 0, 0, 0
    while at <= end and leaf < len(leaves.kinds):
        operation, first, step = code[step, 0], code[step, 1], step + 1
        if operation >= LONG:
            unsigned, at = varint(data, at)
            number = zigzag(unsigned)
            largest = first - 1 if operation in (ENUM, UNION) else end - at
            if at == GAVE_UP or (operation > LONG and not 0 <= number <= largest):
                return GAVE_UP
        if operation == DOUBLE:
            put_float(leaves, leaf, np.uint64(little_endian(data, at, 8)).view(np.float64))
            at += 8
        elif operation == LONG:
            _put_scaled(leaves, leaf, number, first)
        elif operation == STRING:
            if not is_utf8(data, at, at + number):
                return GAVE_UP
            put_string(leaves, leaf, at, number)
            at += number
        elif operation == FLOAT:
            put_float(leaves, leaf, np.uint32(little_endian(data, at, 4)).view(np.float32))
            at += 4
        elif operation == BOOLEAN:
            put_boolean(leaves, leaf, data[at] != 0)
            at += 1
        elif operation == ENUM:
            put_string(leaves, leaf, code[step + number, 1], code[step + number, 2])
            step += first
        elif operation == DECIMAL:
            unscaled = np.int64(0) - (number > 0 and data[at] >= 0x80)
            for place in range(min(number, 8)):
                unscaled = unscaled << 8 | data[at + place]
            if number > 8 or (first and not -_EXACT < unscaled < _EXACT):
                return GAVE_UP
            _put_scaled(leaves, leaf, unscaled, first)
            at += number
        else:
            if operation == END:
                leaves.shapes[row] = shape
                return leaf
            if operation == GIVE_UP:
                return GAVE_UP
            if operation == JUMP:
                step = first
            elif operation == SKIP:
                at += number
            elif operation == NEXT_ITEM:
                items -= 1
                step = first + (items > 0)  # to the next item, or to the next block's count
            else:
                shape = mixed(shape, number)
                items = number if operation == ARRAY else items
                step = step + number if operation == UNION else step if number else first
            continue
        leaf += 1
    return GAVE_UP


@kernel
def scan_avro(code: I64, leaves: Leaves) -> None:
    leaf = 0
    for row in range(len(leaves.starts)):
        end = _scan(code, leaves, row, leaf)
        leaves.firsts[row], leaf = (GAVE_UP, leaf) if end == GAVE_UP else (leaf, end)
