"""Splitting lines of text into columns: PyArrow where the lines are regular, Python where they are not."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..chunks import pc
from ..errors import SourceError
from .columns import Block

Record = tuple[int, list[str]]  # a line's number and its cells
_SPACES = b" \t\v\f"


def line_batches(lines: Iterator[str], size: int) -> Iterator[list[str]]:
    while batch := list(islice(lines, size)):
        yield batch


def split_regular(lines: list[str], first_line: int, width: int, separator: str, *, quoted: bool) -> Block | None:
    """Split lines that hold one row each, perhaps all with a separator at the end. None if they do not."""
    text = "".join(lines).encode()
    if quoted and not _has_tidy_quotes(text, separator):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(autogenerate_column_names=True, use_threads=False, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quoted and '"'),
            pyarrow.csv.ConvertOptions(column_types={f"f{index}": pa.string() for index in range(width + 1)}),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != len(lines) or table.num_columns not in (width, width + 1):
        return None
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    if not text.isascii() or any(space in text for space in _SPACES if space != ord(separator)):
        columns = [*map(pc.utf8_trim_whitespace, columns)]
    if len(columns) > width and pc.any(pc.not_equal(columns.pop(), "")).as_py():
        return None
    return _without_empty_rows(columns, np.arange(first_line, first_line + len(lines)))


def _has_tidy_quotes(text: bytes, separator: str) -> bool:
    """Whether all quotes enclose whole cells within one line. Only then do both parsers agree."""
    if b'"' not in text:
        return True
    codes = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    # A doubled quote inside a cell counts as closing it and opening it again.
    outer = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    at_edges = np.isin(codes[outer[(outer >= 0) & (outer < len(codes))]], [*f'{separator}\n"'.encode()]).all()
    line_ends = np.append(np.flatnonzero(codes == ord("\n")), len(codes))
    return bool(at_edges) and not (np.searchsorted(quotes, line_ends) % 2).any()


def gather(records: Iterable[Record], width: int) -> Block:
    """Turn records into columns. Only empty cells may lie beyond `width`."""
    places, rows = [], []
    for line, cells in records:
        if len(cells) != width and not "".join(cells).strip():
            continue
        if len(cells) < width or "".join(cells[width:]).strip():
            raise SourceError(f"line {line}: expected {width} values, got {len(cells)}: {cells!r:.60}")
        places.append(line)
        rows.append(cells[:width])
    columns = list(zip(*rows, strict=True)) or [()] * width
    trimmed = [pc.utf8_trim_whitespace(pa.array(column, pa.string())) for column in columns]
    return _without_empty_rows(trimmed, np.array(places, np.int64))


def _without_empty_rows(columns: list[pa.Array], places: np.ndarray) -> Block:
    filled = np.zeros(len(places), bool)
    for column in columns:
        filled |= pc.binary_length(column).to_numpy() > 0
        if filled.all():
            return Block(columns, places)
    return Block([column.filter(filled) for column in columns], places[filled])
