"""ARFF files, dense or sparse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa

from ..chunks import Rows, pc
from ..errors import SourceError
from .columns import CHUNK_ROWS, Converter, Schema, map_distinct, rows_at_once, whole_labels
from .dates import ISO, date_converter, from_java
from .numbers import POINT
from .options import ReadOptions
from .roles import Roles
from .splitting import Record, gather, line_batches, split_regular
from .storage import Content

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CELL = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})\s*(?=[,%]|$)|[^,%]*)(,?)")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*|[a-z]+)\s*({_QUOTED}|[^%]*)")
_WORD = re.compile(rf"%.*|({_QUOTED}|[^\s,%]+)")  # or a comment
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC = ("numeric", "real", "integer")


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str
    cells: tuple[str, ...] = ()  # a nominal attribute's values, as they are written
    date_pattern: str = ISO

    def converter(self, *, is_label: bool, is_categorical: bool) -> Converter:
        if self.kind in _NUMERIC and not is_categorical:
            convert = (lambda values: whole_labels(POINT.plain(values))) if is_label else POINT.parse
            return lambda values: convert(_bare(values))
        text = _texts({_unquote(cell) for cell in self.cells})
        if self.kind == "date" and not (is_label or is_categorical):
            return lambda values: date_converter(self.date_pattern)(text(values))
        return text

    @property
    def omitted(self) -> str:
        """What a sparse row means by leaving the attribute out."""
        return "0" if self.kind in _NUMERIC else self.cells[0] if self.cells else "?"


class ArffReader:
    rows = None

    def __init__(self, content: Content, options: ReadOptions) -> None:
        self._content = content
        with content.open_text() as lines:
            self._attributes, self._header_lines = _read_header(lines)
            is_sparse = next(filter(_has_content, lines), "").lstrip().startswith("{")
        names = [attribute.name for attribute in self._attributes]
        nominal = [index for index, attribute in enumerate(self._attributes) if attribute.cells]
        is_from_libsvm = is_sparse and nominal == [0]  # which puts the class first
        self.roles = roles = Roles.of(names, options, names[0] if is_from_libsvm else None)
        converters = {
            place: self._attributes[place].converter(
                is_label=place == roles.label, is_categorical=place in roles.categorical
            )
            for place in roles.converted
        }
        self._schema = Schema(roles, converters, options.missing, _texts(set()))

    def chunks(self) -> Iterator[Rows]:
        width, first_line = len(self._attributes), self._header_lines + 1
        with self._content.open_text() as text:
            for lines in line_batches(islice(text, self._header_lines, None), rows_at_once(width, CHUNK_ROWS)):
                # Quotes stay on until conversion. A separator inside them upsets the width, which is noticed.
                joined = "".join(lines)
                is_dense = "%" not in joined and "{" not in joined
                separator = next((mark for mark in ",\t" if mark in joined), " ")
                block = split_regular(lines, first_line, width, separator, quoted=False) if is_dense else None
                yield self._schema.convert(block or gather(self._records(lines, first_line), width))
                first_line += len(lines)

    def _records(self, lines: list[str], first_line: int) -> Iterator[Record]:
        omitted = [attribute.omitted for attribute in self._attributes]
        for number, line in enumerate(lines, first_line):
            if not line.lstrip().startswith("{"):
                cells = _split(line)
                yield number, words if len(cells) < len(omitted) == len(words := _words(line)) else cells
                continue
            cells = omitted.copy()
            entries = [*filter(None, _split_braces(line, number))]
            if len(entries) == 1 and len(words := _words(entries[0])) % 2 == 0 and all(map(str.isdecimal, words[::2])):
                entries = [*map(" ".join, zip(words[::2], words[1::2], strict=True))]
            for entry in entries:
                match = re.fullmatch(r"(\d+)\s+(.+)", entry)
                if not match or int(match[1]) >= len(cells):
                    raise SourceError(f"line {number}: {entry!r} is not an attribute's index and a value")
                cells[int(match[1])] = match[2]
            yield number, cells


def _has_content(line: str) -> bool:
    return line.strip()[:1] not in ("", "%")


def _read_header(lines: Iterator[str]) -> tuple[list[_Attribute], int]:
    attributes = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.lower().startswith("@data"):
            return attributes, number
        if _has_content(line) and not line.lower().startswith("@relation"):
            attributes.append(_read_attribute(line, number))
    raise SourceError("no @data line")


def _read_attribute(line: str, number: int) -> _Attribute:
    if not (match := _ATTRIBUTE.match(line)):
        raise SourceError(f"line {number}: expected @attribute NAME TYPE or @data, got {line!r:.60}")
    name, kind, pattern = _unquote(match[1]), match[2].lower(), _unquote(match[3].strip())
    if kind.startswith("{"):
        cells = [*filter(None, _split_braces(match[2], number))]
        return _Attribute(name, "nominal", (*_words(cells[0]), *cells) if len(cells) == 1 else tuple(cells))
    if kind not in (*_NUMERIC, "string", "date"):
        raise SourceError(f"line {number}: cannot read attributes of type {kind!r}")
    return _Attribute(name, kind, date_pattern=from_java(pattern) if kind == "date" and pattern else ISO)


def _split(line: str) -> list[str]:
    """The cells before any comment, with their quotes."""
    cells = []
    for match in _CELL.finditer(line):
        cells.append(match[1].strip())
        if not match[2]:
            break
    return cells


def _words(line: str) -> list[str]:
    """The cells as Weka splits them: at spaces and tabs as well as at commas."""
    return [*filter(None, _WORD.findall(line))]


def _split_braces(text: str, number: int) -> list[str]:
    match = re.match(rf"\s*\{{((?:{_QUOTED}|[^}}])*+)\}}\s*,?\s*(%|$)", text)
    if not match:
        raise SourceError(f"line {number}: expected one list in braces, got {text.strip()!r:.60}")
    return _split(match[1])


def _unquote(cell: str) -> str:
    if not re.fullmatch(_QUOTED, cell):
        return cell
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), cell[1:-1])


def _bare(values: pa.Array) -> pa.Array:
    return pc.ascii_trim(values, "'\"")


def _texts(declared: set[str]) -> Converter:
    return partial(map_distinct, convert=partial(_text, declared=declared), kind=pa.string())


def _text(cell: str, declared: set[str]) -> str | None:
    if cell in ("?", ""):
        return None
    text = _unquote(cell)
    if declared and text not in declared:
        raise ValueError("is not among the attribute's declared values")
    if text == cell and cell[0] in "'\"":
        raise ValueError("opens a quote that it does not close")
    return text
