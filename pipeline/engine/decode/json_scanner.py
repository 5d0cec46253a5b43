"""The scanner for JSON. It gives up on whatever it is not sure that orjson reads in the same way."""

from typing import Any

import numpy as np

from ....models.core.arrays import U8
from ....models.core.jit import inlined, kernel, subroutine
from .decimals import nearest_float
from .leaves import GAVE_UP, Leaves, is_utf8, little_endian, mixed, put_boolean, put_float, put_integer, put_string

_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _ZERO, _E, _U = b'"\\,:-+.0eu'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_TRUE, _FALSE, _NULL = (int.from_bytes(word, "little") for word in (b"true", b"false", b"null"))
_NUMBER, _STRING, _BOOLEAN, _NOTHING = range(256, 260)  # as parts of a shape
_MOST_DIGITS, _DEEPEST = 19, 60
_IS_SPACE = np.array([byte in b" \t\n\r" for byte in range(256)])
_IS_PLAIN = np.array([32 <= byte < 0x80 and byte not in b'"\\' for byte in range(256)])  # in a string
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[[*b'"\\/bfnrt']] = [*b'"\\/\b\f\n\r\t']
_HEX = np.array([int(chr(byte), 16) if chr(byte) in "0123456789abcdefABCDEF" else -(2**20) for byte in range(256)])


@inlined
def _byte(data: U8, at: Any) -> Any:
    return np.int64(data[np.uint64(at)])  # unsigned, so that Numba does not check for an index from the end


@inlined
def _skip_space(data: U8, at: Any) -> Any:
    while _IS_SPACE[_byte(data, at)]:
        at += 1
    return at


@inlined
def _four_hex_digits(data: U8, at: Any) -> Any:
    """Negative unless they are."""
    return 4096 * _HEX[data[at]] + 256 * _HEX[data[at + 1]] + 16 * _HEX[data[at + 2]] + _HEX[data[at + 3]]


@subroutine
def _rest_of_string(data: U8, start: Any, at: Any) -> tuple[Any, Any]:
    """For a string with an escape or a byte beyond ASCII at `at`. The text that it stands for is written over it."""
    to = at
    while data[at] != _QUOTE:
        byte = _byte(data, at)
        if byte < 32:
            return GAVE_UP, 0
        if byte != _BACKSLASH or data[at + 1] != _U:
            data[to] = byte if byte != _BACKSLASH else _ESCAPES[data[at + 1]]
            if not data[to]:
                return GAVE_UP, 0
            to, at = to + 1, at + 1 + (byte == _BACKSLASH)
            continue
        code, at = _four_hex_digits(data, at + 2), at + 6
        if 0xD800 <= code < 0xDC00 and data[at] == _BACKSLASH and data[at + 1] == _U:
            low, at = _four_hex_digits(data, at + 2) - 0xDC00, at + 6
            code = 0x10000 + ((code - 0xD800) << 10) + low if 0 <= low < 0x400 else -1
        if code < 0:
            return GAVE_UP, 0
        more = np.int64(code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        data[to] = (0, 0xC0, 0xE0, 0xF0)[more] | code >> 6 * more
        for place in range(more):
            data[to + more - place] = 0x80 | (code >> 6 * place) & 0x3F
        to += 1 + more
    return (at + 1, to - start) if is_utf8(data, start, to) else (GAVE_UP, 0)


@inlined
def _string(data: U8, start: Any) -> tuple[Any, Any]:
    """The position after the string whose text begins at `start`, and the text's length."""
    at = start
    while _IS_PLAIN[_byte(data, at)]:
        at += 1
    return (at + 1, at - start) if _byte(data, at) == _QUOTE else _rest_of_string(data, start, at)


@inlined
def _digits(data: U8, at: Any, value: Any) -> tuple[Any, Any]:
    while np.uint64(_byte(data, at) - _ZERO) < np.uint64(10):
        value, at = value * np.uint64(10) + np.uint64(_byte(data, at) - _ZERO), at + 1
    return value, at


@inlined
def _number(leaves: Leaves, leaf: int, at: Any) -> Any:
    data, is_negative = leaves.data, _byte(leaves.data, at) == _MINUS
    start = at + is_negative
    digits, at = _digits(data, start, np.uint64(0))
    count, power, whole_end = at - start, 0, at
    if not count or (count > 1 and _byte(data, start) == _ZERO):
        return GAVE_UP
    if _byte(data, at) == _POINT:
        at += 1
        if count == 1 and not digits:  # leading zeros take no room
            count = 0
            while _byte(data, at) == _ZERO:
                at += 1
        start = at
        digits, at = _digits(data, at, digits)
        count, power = count + at - start, whole_end + 1 - at
        if not power:
            return GAVE_UP
    if _byte(data, at) | 32 == _E:
        sign = _byte(data, at + 1)
        start = at + 1 + ((sign == _MINUS) | (sign == _PLUS))
        exponent, at = _digits(data, start, np.uint64(0))
        if not 0 < at - start < 5:
            return GAVE_UP
        power += -np.int64(exponent) if sign == _MINUS else np.int64(exponent)
    if count > _MOST_DIGITS or (is_negative and not digits and at == whole_end):
        return GAVE_UP
    if at == whole_end:
        put_integer(leaves, leaf, -np.int64(digits) if is_negative else np.int64(digits))
        return at if np.int64(digits) >= 0 else GAVE_UP
    value = nearest_float(digits, power)
    # By its bits, since fast math may drop the sign of a zero.
    put_float(leaves, leaf, np.int64(np.float64(value).view(np.int64) | np.int64(is_negative) << 63).view(np.float64))
    return at if value == value else GAVE_UP


@inlined
def _plain_value(leaves: Leaves, leaf: int, at: Any) -> tuple[Any, Any]:
    """The position after it, and what it is."""
    data, first = leaves.data, _byte(leaves.data, at)
    if first == _QUOTE:
        end, length = _string(data, at + 1)
        put_string(leaves, leaf, at + 1, length)
        return end, _STRING
    if first <= _ZERO + 9:
        return _number(leaves, leaf, at), _NUMBER
    word = np.int64(little_endian(data, at, 5))
    if word == _FALSE or word & 0xFFFF_FFFF == _TRUE:
        put_boolean(leaves, leaf, word != _FALSE)
        return at + 4 + (word == _FALSE), _BOOLEAN
    return (at + 4 if word & 0xFFFF_FFFF == _NULL else GAVE_UP), _NOTHING


@inlined
def _name(data: U8, at: Any, shape: Any) -> tuple[Any, Any]:
    """The position of a member's value, and the shape with the member's name."""
    if _byte(data, at) != _QUOTE:
        return GAVE_UP, shape
    end, length = _string(data, at + 1)
    if end == GAVE_UP:
        return GAVE_UP, shape
    for start in range(at + 1, at + 1 + length, 7):
        word = np.int64(little_endian(data, np.uint64(start), 8)) & (1 << 8 * min(at + 1 + length - start, 7)) - 1
        shape = mixed(shape, word)
    end = _skip_space(data, end)
    return (_skip_space(data, end + 1) if _byte(data, end) == _COLON else GAVE_UP), mixed(shape, length << 56 | 1)


@inlined
def _scan(leaves: Leaves, row: int, leaf: int) -> int:
    """The index after the payload's last leaf."""
    data, shape = leaves.data, leaves.shapes[row]
    at, depth, in_objects = _skip_space(data, leaves.starts[row]), 0, 0  # one bit for each level
    while True:
        if in_objects & 1:
            at, shape = _name(data, at, shape)
            if at == GAVE_UP:
                return GAVE_UP
        byte = _byte(data, at)
        if (byte == _OPEN_OBJECT) | (byte == _OPEN_ARRAY):
            depth, in_objects, shape = depth + 1, in_objects << 1 | (byte == _OPEN_OBJECT), mixed(shape, byte)
            at = _skip_space(data, at + 1)
            if depth > _DEEPEST:
                return GAVE_UP
            if _byte(data, at) != (_CLOSE_OBJECT if in_objects & 1 else _CLOSE_ARRAY):
                continue
        else:
            if leaf == len(leaves.kinds):
                return GAVE_UP
            at, what = _plain_value(leaves, leaf, at)
            if at == GAVE_UP:
                return GAVE_UP
            leaf, shape, at = leaf + (what != _NOTHING), mixed(shape, what), _skip_space(data, at)
        while depth and _byte(data, at) == (_CLOSE_OBJECT if in_objects & 1 else _CLOSE_ARRAY):
            depth, in_objects, shape = depth - 1, in_objects >> 1, mixed(shape, _CLOSE_ARRAY)
            at = _skip_space(data, at + 1)
        if not depth:
            leaves.shapes[row] = shape
            return leaf if at == leaves.ends[row] else GAVE_UP
        if _byte(data, at) != _COMMA:
            return GAVE_UP
        at = _skip_space(data, at + 1)


@kernel
def scan_json(leaves: Leaves) -> None:
    leaf = 0
    for row in range(len(leaves.starts)):
        end = _scan(leaves, row, leaf)
        leaves.firsts[row], leaf = (GAVE_UP, leaf) if end == GAVE_UP else (leaf, end)
