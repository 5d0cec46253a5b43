"""CSV and TSV files."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from ..chunks import Rows, pc
from ..errors import SourceError
from .columns import CHUNK_ROWS, SAMPLE_ROWS, Block, Schema, blank, rows_at_once, without_words
from .inference import infer_converters
from .layout import detect_layout, split_records
from .numbers import without_missing
from .options import ReadOptions
from .roles import Roles
from .splitting import Record, gather, line_batches, split_regular
from .storage import Content

_LAYOUT_LINES = 200


class DelimitedReader:
    rows = None

    def __init__(self, content: Content, options: ReadOptions) -> None:
        self._content, self._missing = content, options.missing
        with content.open_text() as text:
            lines = islice(text, options.skip_lines, options.skip_lines + _LAYOUT_LINES)
            self._layout = detect_layout(list(lines), options)
        self.roles = roles = Roles.of(self._layout.names, options)
        samples = self._sample_columns()
        labels = samples[roles.label].drop_null()
        if any(map(len, samples.values())) and pc.is_in(labels, pa.array(["", "?"])).false_count == 0:
            raise SourceError(f"column {roles.names[roles.label]!r} holds no labels; name another with --target")
        self._schema = Schema(roles, infer_converters(roles, samples, options), options.missing, _identify)

    def chunks(self) -> Iterator[Rows]:
        earlier = pa.array([], pa.string())
        for block in self._blocks(CHUNK_ROWS):
            _refuse_totals(block, labels := block.columns[self.roles.label], earlier)
            earlier = labels
            yield self._schema.convert(block)

    def _sample_columns(self) -> dict[int, pa.Array]:
        """The start of each column or, where that is empty, the first stretch with a value."""
        samples: dict[int, Any] = dict.fromkeys(self.roles.converted, pa.array([], pa.string()))
        waiting = list(samples)
        for block in self._blocks(SAMPLE_ROWS):
            for place in waiting:
                values = without_words(block.columns[place], self._missing)
                samples[place] = pa.concat_arrays([samples[place].unique(), values])
            waiting = [place for place in waiting if len(without_missing(samples[place]).drop_null()) == 0]
            if not waiting:
                break
        return samples

    def _blocks(self, most: int) -> Iterator[Block]:
        separator, width = self._layout.separator, len(self._layout.names)
        first_line = self._layout.lines_above + 1
        with self._content.open_text() as text:
            rest = islice(text, self._layout.lines_above, None)
            for lines in line_batches(rest, rows_at_once(width, most)):
                if block := split_regular(lines, first_line, width, separator, quoted=True):
                    first_line += len(lines)
                else:
                    records = _records_through(lines, rest, separator, first_line)
                    block, first_line = gather(records, width), records[-1][0] + 1
                yield block


def _refuse_totals(block: Block, labels: pa.Array, earlier: pa.Array) -> None:
    """Total is also a brand. So such a row counts only if its label is empty, or a number above all those near it."""
    is_named = pc.match_substring_regex(block.columns[0], "(?i)^((grand |sub)?totals?|sum):?$")
    if not is_named.true_count:
        return
    others = {*labels.filter(pc.invert(is_named)).unique().to_pylist(), *earlier.unique().to_pylist()} - {"", "?", None}
    highest = max([1, *map(int, others)]) if others and all(map(str.isdecimal, others)) else math.inf
    for index in pc.indices_nonzero(is_named).to_pylist():
        if not (label := labels[index].as_py()) or (label.isdecimal() and int(label) > highest):
            raise SourceError(f"line {block.places[index]} is a row of totals; remove it")


def _identify(cells: pa.Array) -> pa.Array:
    """Keys and ids, exactly as they are written, so that 007 is not 7."""
    return blank(cells, pc.equal(cells, ""))


def _records_through(lines: list[str], rest: Iterator[str], separator: str, first_line: int) -> list[Record]:
    """The records that start in `lines`. The last may run on into `rest`."""
    records = []
    for record in split_records(chain(lines, rest), separator, first_line):
        records.append(record)
        if record[0] >= first_line + len(lines) - 1:
            break
    return records
