"""Choosing a file's reader, and the checks that all formats share."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ..chunks import Chunk, Rows
from ..errors import SourceError
from .arff import ArffReader
from .columns import SAMPLE_ROWS, check_classes, check_label_choice
from .delimited import DelimitedReader
from .json_lines import JsonLinesReader
from .options import ReadOptions
from .parquet import ParquetReader
from .storage import Content, format_ending, naming_failures

_READERS = {"csv": DelimitedReader, "arff": ArffReader, "parquet": ParquetReader, "jsonl": JsonLinesReader}
_ENDINGS = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".arff": "arff",
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}
_BEGINNINGS = {
    "parquet": rb"PAR1\x15",
    "arff": rb"(?i)(\xef\xbb\xbf)?(\s*+%.*+)*+\s*@(relation|attribute)\s",
    "jsonl": rb'(\xef\xbb\xbf)?(.*\n){0,3}?\s*+(\[\s*+)?\{\s*+"[^"]',
}


class DataFile:
    """A file of labelled rows. Opening it reads the first chunk, so that most faults show at once."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
        with naming_failures(path):
            content = Content(path, options.encoding)
            form = options.format or _ENDINGS.get(format_ending(path)) or _format_of(content)
            if options.part == "records" and form != "jsonl":
                raise SourceError("is not JSON Lines")
            self._reader = _READERS[form](content, options)
            chunks = self._read()
            first = next(chunks, None)
            if first is None:
                raise SourceError("holds no rows")
            roles = self._reader.roles
            if isinstance(first, Rows):
                check_classes(roles, first.labels[:SAMPLE_ROWS].to_pylist())
                if (last := roles.passed_over) is not None:
                    check_label_choice(roles, first.features[roles.names[last]][:SAMPLE_ROWS].to_pylist())
        self._begun: Iterator[Chunk] | None = chain([first], chunks)  # the first reading goes on from here
        self.rows, self.label_note = self._reader.rows, roles.note
        self.is_table = isinstance(first, Rows)
        self.label_column = roles.names[roles.label] if roles.is_labelled else None

    def chunks(self) -> Iterator[Chunk]:
        begun, self._begun = self._begun, None
        with naming_failures(self._path):
            yield from begun or self._read()

    def _read(self) -> Iterator[Chunk]:
        return (chunk for chunk in self._reader.chunks() if len(chunk))


def _format_of(content: Content) -> str:
    with content.open_bytes() as file:
        beginning = file.read(1 << 16)
    return next((form for form, pattern in _BEGINNINGS.items() if re.match(pattern, beginning)), "csv")
