"""A file of labels, which are joined to a source's rows by id."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from ..models.core.actions import NO_TIME
from .chunks import Chunk, Rows
from .delay import LabelsById
from .errors import SourceError
from .files.options import ReadOptions
from .files.reading import DataFile


class LabelFile(NamedTuple):
    labels: LabelsById
    column: str | None  # the name of the label's, if it has one
    has_times: bool


def read_labels(path: Path, options: ReadOptions, default: Any) -> LabelFile:
    """`options` are the source's. A file that only lists ids gives each the label `default`."""
    own = replace(
        options, part="labels", ignore=(), categorical=(), text=(), key_column=None, format=None, skip_lines=0
    )
    file, labels, has_times = DataFile(path, own), defaultdict(list), False
    if file.label_column is None and default is None:
        raise SourceError(f"{path}: has no column of labels; --report-only names the label of the ids that it lists")
    lines = (line for chunk in file.chunks() for line in _lines(chunk))
    for number, (identifier, label, time) in enumerate(lines):
        if identifier is None:
            raise SourceError(f"{path}: label {number + 1:,} has no id")
        if (label := default if file.label_column is None else label) is not None:
            labels[str(identifier)].append((number, label, time))
            has_times |= time != NO_TIME
    return LabelFile(dict(labels), file.label_column, has_times)


def _lines(chunk: Chunk) -> Iterator[tuple[Any, Any, int]]:
    times = repeat(NO_TIME) if chunk.label_times is None else chunk.label_times.tolist()
    if isinstance(chunk, Rows):
        return zip(chunk.ids or (), chunk.labels.to_pylist(), times, strict=False)
    return ((*_id_and_label(value), time) for value, time in zip(chunk.values, times, strict=False))


def _id_and_label(value: bytes) -> tuple[Any, Any]:
    try:
        message = orjson.loads(value)
        return message["id"], message["y"]
    except ValueError, TypeError, LookupError:
        return None, None
