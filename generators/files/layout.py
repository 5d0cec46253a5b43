"""Where the table lies in a CSV file: its separator, its first row and its names."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from ..errors import SourceError
from .formulas import unescaped
from .inference import kind_of
from .options import ReadOptions
from .roles import LABEL_NAMES, same_name
from .splitting import Record

_SEPARATORS = ",;\t|"
_DETECTION_LENGTH = 200_000


@dataclass(frozen=True)
class Layout:
    """Where the table is in a CSV file."""

    separator: str
    names: list[str]
    lines_above: int  # titles and the header


def split_records(
    lines: Iterable[str], separator: str, first_line: int = 1, *, strict: bool = True
) -> Iterator[Record]:
    """Each record with the number of its last line. Unless strict, a stray quote swallows rows."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = first_line
    try:
        for cells in reader:
            yield first_line + reader.line_num - 1, cells
            start = first_line + reader.line_num
    except csv.Error as error:
        raise SourceError(f"line {start}: a quote does not close at the end of its cell ({error})") from error


def detect_layout(lines: list[str], options: ReadOptions) -> Layout:
    """Find the layout from the first lines after those that the user says to skip."""
    separator = options.separator or _detect_separator("".join(lines))
    records = _sample_records(lines, separator, options.skip_lines + 1)
    if not records:
        raise SourceError("holds no rows")
    width = _usual_width(records)
    if width < 2:
        raise SourceError("found only one column; name what separates the columns with --separator")
    while width > 2 and not any(cells[width - 1 : width] > [""] for _, cells in records):
        width -= 1  # a separator at the end of every line

    top = next((index for index, (_, cells) in enumerate(records) if _spans(cells, width)), 0)
    line, first = records[top]
    body = [cells for _, cells in records[top + 1 :] if len(cells) >= width]
    columns = [[cells[index] for cells in body] for index in range(width)]
    if _is_header(first[:width], columns, options, line) if options.header is None else options.header:
        if len(first) < width or any(first[width:]):
            raise SourceError(f"line {line}: {len(first)} column names, but the rows have {width} values")
        names = [unescaped(unicodedata.normalize("NFC", name)) for name in first[:width]]
    else:
        if short := [number for number, cells in records[:top] if len(cells) < width]:
            raise SourceError(
                f"line {short[-1]} may be a title or a broken row; for a title, say --skip-lines {short[-1]}"
            )
        names = [*options.column_names] if len(options.column_names) == width else [""] * width
        line = options.skip_lines  # with no header to end a title, every line has to be a row
    return Layout(separator, [name or f"column{index}" for index, name in enumerate(names, 1)], line)


def _detect_separator(text: str) -> str:
    candidates = [mark for mark in _SEPARATORS if mark in text]
    if len(candidates) < 2:
        return (candidates or [","])[0]
    import clevercsv  # csv.Sniffer is misled by titles and empty rows

    dialect = clevercsv.Detector().detect(text[:_DETECTION_LENGTH], candidates)
    if not (dialect and dialect.delimiter):
        raise SourceError(f"the separator may be any of {', '.join(map(repr, candidates))}; name it with --separator")
    return dialect.delimiter


def _sample_records(lines: list[str], separator: str, first_line: int) -> list[Record]:
    records = []
    with suppress(SourceError):  # the sample may end inside a cell; a real fault is met again on reading
        for line, cells in split_records(lines, separator, first_line, strict=False):
            if any(stripped := [cell.strip() for cell in cells]):
                records.append((line, stripped))
    return records


def _usual_width(records: list[Record]) -> int:
    """The commonest number of cells above one."""
    widths = Counter(len(cells) for _, cells in reversed(records) if len(cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _spans(cells: list[str], width: int) -> bool:
    """Whether a record is part of the table, and not a title above it."""
    return sum(map(bool, cells)) > width / 2


def _is_header(first: list[str], columns: list[list[str]], options: ReadOptions, line: int) -> bool:
    fitting, clashing, recurring, fresh = [], [], [], []
    for cell, column in zip(first, columns, strict=False):
        own, kind = kind_of([cell]), kind_of(column)
        if own == "text" and kind in ("number", "boolean"):
            clashing.append(cell)
        elif own == "text":
            (recurring if cell in column else fresh).append(cell)
        elif own is not None:
            fitting.append(cell)

    if any(same_name(cell, name) for cell in clashing + fresh for name in (options.target or "", *LABEL_NAMES)):
        return True
    if fitting:  # numbers are names only where they count up, like a data frame's columns or years
        counts_up = all(map(str.isdecimal, fitting)) and all(int(a) + 1 == int(b) for a, b in pairwise(fitting))
        return counts_up and not recurring and (len(fitting) > 1 if clashing else len(fitting) > 3 and bool(fresh))
    if clashing or not recurring:
        return True
    if len(recurring) > len(fresh):
        return False
    raise SourceError(
        f"line {line} may be a header or a row, as {recurring[0]!r} is also a value; say --header or --no-header"
    )
