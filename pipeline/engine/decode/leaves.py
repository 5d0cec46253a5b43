"""What a format's scanner finds in payloads: each one's shape, and its leaves, which are its plain values in order.

Two payloads have the same shape if their messages differ only in the values of numbers, strings and booleans. A scanner
may give up on any payload, and must if it is not valid. That record is then read by the format's library.
"""

import secrets
from typing import Any, NamedTuple, Self

import numpy as np

from ....models.core.arrays import F64, I32, I64, U8, Array
from ....models.core.jit import inlined, kernel, subroutine

FLOAT, INTEGER, STRING, BOOLEAN = range(4)  # a leaf's kind. A null is part of the shape, and no leaf
GAVE_UP = -1  # in place of a position or a count
PADDING = 16  # zero bytes after the last payload, so that a scanner may look a little ahead
_SEED = secrets.randbits(62)  # so that nobody can prepare two shapes with the same hash


class Leaves(NamedTuple):
    """The scanner's input and output for some payloads."""

    data: U8  # the format's constants, and then the payloads, each followed by a zero byte
    starts: I64  # by row
    ends: I64
    shapes: I64  # by row, a hash; it starts as a seed
    firsts: I64  # by row, the index of its first leaf, or GAVE_UP
    kinds: U8  # by leaf
    numbers: F64  # of a number or a boolean
    integers: I64  # an integer's exact value, or where a string starts in `data`
    lengths: I32  # of a string

    @classmethod
    def empty(cls, data: bytearray, starts: Array, ends: Array, room: int) -> Self:
        by_leaf: Any = (np.empty(room, kind) for kind in (np.uint8, np.float64, np.int64, np.int32))
        rows = len(starts)
        return cls(
            np.frombuffer(data, np.uint8), starts, ends, np.full(rows, _SEED), np.empty(rows, np.int64), *by_leaf
        )

    def strings(self, chosen: Array) -> list[str]:
        data, starts = self.data.data, self.integers[chosen]
        return [
            str(data[a:b], "utf-8")
            for a, b in zip(starts.tolist(), (starts + self.lengths[chosen]).tolist(), strict=True)
        ]

    def distinct_strings(self, chosen: Array) -> tuple[Array, list[str]]:
        """Each of these leaves' index among their distinct values, and those."""
        indices, firsts = np.empty((2, len(chosen)), np.int64)
        count = _factorize(self, chosen, _SEED, np.zeros(2 << len(chosen).bit_length(), np.int32), indices, firsts)
        return indices, self.strings(firsts[:count])

    def value(self, leaf: int) -> Any:
        if self.kinds[leaf] == STRING:
            return self.strings(np.array([leaf]))[0]
        return {FLOAT: float, INTEGER: int, BOOLEAN: bool}[self.kinds[leaf]](
            (self.integers if self.kinds[leaf] == INTEGER else self.numbers)[leaf]
        )


@inlined
def mixed(shape: Any, part: Any) -> Any:
    shape = (shape ^ np.int64(part)) * -0x61C8864680B583EB
    return shape ^ (shape >> 29)


@inlined
def put_float(leaves: Leaves, leaf: int, value: Any) -> None:
    leaves.kinds[leaf], leaves.numbers[leaf] = FLOAT, value


@inlined
def put_integer(leaves: Leaves, leaf: int, value: Any) -> None:
    leaves.kinds[leaf], leaves.numbers[leaf], leaves.integers[leaf] = INTEGER, value, value


@inlined
def put_boolean(leaves: Leaves, leaf: int, value: Any) -> None:
    leaves.kinds[leaf], leaves.numbers[leaf] = BOOLEAN, value


@inlined
def put_string(leaves: Leaves, leaf: int, start: Any, length: Any) -> None:
    leaves.kinds[leaf], leaves.integers[leaf], leaves.lengths[leaf] = STRING, start, length


@inlined
def little_endian(data: U8, at: Any, length: int) -> Any:
    value = np.uint64(0)
    for byte in range(length):
        value |= np.uint64(data[at + byte]) << np.uint64(8 * byte)
    return value


@inlined
def varint(data: U8, at: Any) -> tuple[Any, Any]:
    """An unsigned integer of 7 bits a byte, and the position after it, which is GAVE_UP if it has over 64 bits."""
    value = np.uint64(0)
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= np.uint64(byte & 0x7F) << np.uint64(shift)
        if byte < 0x80:
            return value, (at if shift < 63 or byte < 2 else GAVE_UP)
    return value, GAVE_UP


@inlined
def zigzag(value: Any) -> Any:
    return np.int64(value >> np.uint64(1)) ^ -np.int64(value & np.uint64(1))


@subroutine
def is_utf8(data: U8, at: Any, end: Any) -> bool:
    while at < end:
        first, at = data[at], at + 1
        if first >= 0x80:
            more = 1 if first < 0xE0 else 2 if first < 0xF0 else 3
            if first < 0xC2 or first > 0xF4 or at + more > end:
                return False
            code = np.int64(first & (0x3F >> more))
            for _ in range(more):
                if data[at] & 0xC0 != 0x80:
                    return False
                code, at = code << 6 | data[at] & 0x3F, at + 1
            if code < (0x80, 0x800, 0x10000)[more - 1] or code > 0x10FFFF or 0xD800 <= code < 0xE000:
                return False
    return True


@kernel
def _factorize(leaves: Leaves, chosen: I64, seed: int, table: I32, indices: I64, firsts: I64) -> int:
    data, count = leaves.data, 0
    for row, leaf in enumerate(chosen):
        start, length, code = leaves.integers[leaf], leaves.lengths[leaf], seed
        for at in range(start, start + length):
            code = (code ^ data[at]) * 0x100000001B3
        place = mixed(code, length) & (len(table) - 1)
        while table[place]:
            other = firsts[table[place] - 1]
            is_same, distance = leaves.lengths[other] == length, leaves.integers[other] - start
            for at in range(start, start + length * is_same):
                is_same &= data[at] == data[at + distance]
            if is_same:
                break
            place = (place + 1) & (len(table) - 1)
        if not table[place]:
            firsts[count], table[place] = leaf, count + 1
            count += 1
        indices[row] = table[place] - 1
    return count
