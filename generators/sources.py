"""One way to open anything that gives labelled rows."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from ..models.core.batch import Label
from .chunks import Chunk
from .delay import Delay, LabelSchedule
from .errors import SourceError
from .files.options import ReadOptions
from .files.reading import DataFile
from .label_files import read_labels
from .logs import LOGS, open_log
from .synthetic.description import Stream, read_description
from .synthetic.incremental import INCREMENTAL
from .synthetic.paper import PAPER_STREAMS

_NAMED: dict[str, Stream] = {**PAPER_STREAMS, **{name: kind() for name, kind in INCREMENTAL.items()}}


@dataclass(frozen=True)
class Source:
    """Rows that can be read any number of times, with the same result."""

    name: str
    rows: int | None  # None where only reading would tell
    read: Callable[[], Iterator[Chunk]]
    limit: int | None = None
    stream: Stream | None = None  # the truth about a synthetic source's drifts
    label_column: str | None = None
    label_note: str | None = None  # which column was taken for the label, if the file left a doubt
    is_table: bool = False  # whether the kind of each column was settled when the file was opened
    schedule: LabelSchedule | None = None  # if the labels are to come late

    def chunks(self) -> Iterator[Chunk]:
        """The records, with any late labels in their places."""
        return self.schedule.apply(self._limited()) if self.schedule else self._limited()

    def _limited(self) -> Iterator[Chunk]:
        if self.limit is None:
            yield from self.read()
            return
        chunks, left = self.read(), self.limit
        while left > 0 and (chunk := next(chunks, None)) is not None:
            yield chunk.head(left)
            left -= len(chunk)


def open_source(
    name: str,
    *,
    seed: int = 1,
    limit: int | None = None,
    label_delay: int | str | None = None,
    labels: str | Path | None = None,
    report_only: Label | None = None,
    **reading: Any,
) -> Source:
    """Open a synthetic stream or a public log by its name, a file or a TOML description by its path, or `-` for
    standard input. The other arguments are the commands' options; `reading` takes the fields of `ReadOptions`.

    >>> open_source("sine1-abrupt", limit=500).rows
    500
    """
    if limit is not None and limit < 0:
        raise SourceError(f"the limit must be 0 or more, got {limit}")
    if seed < 0:
        raise SourceError(f"the seed must be 0 or more, got {seed}")
    options, delay = ReadOptions(**reading), None if label_delay is None else Delay.parse(label_delay)
    only = None if report_only is None else str(report_only)
    schedule = LabelSchedule(delay, bool(options.label_time_column), only, seed=seed)
    if labels is not None:
        file = read_labels(Path(labels), options, only and _as_label(only))
        schedule = replace(schedule, labels=file.labels, own_times=file.has_times and (schedule.own_times or not delay))
        options = replace(options, part="features", target=options.target or file.column)
    if delay and options.label_time_column:
        raise SourceError("give --label-delay or --label-time-column, not both")
    source = _open(name, seed, options)
    rows = source.rows if source.rows is None or limit is None else min(source.rows, limit)
    return replace(source, rows=rows, limit=limit, schedule=None if schedule == LabelSchedule(seed=seed) else schedule)


def _as_label(text: str) -> Label:
    """The label that a column with this text would hold."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text


def _open(name: str, seed: int, options: ReadOptions) -> Source:
    if stream := _NAMED.get(name.lower()):
        name = name.lower()
    elif name.lower().endswith(".toml"):
        stream = read_description(Path(name))
    if stream:
        columns = options.key_column, options.id_column, options.time_column, options.label_time_column
        if options.ignore or any(columns) or options.part != "rows":
            raise SourceError(
                f"{name} is a synthetic stream; --ignore, --labels and the options for columns are for files"
            )
        return Source(name, stream.rows, partial(stream.chunks, seed), stream=stream, label_column="the generator's")
    if name.lower() in LOGS and not Path(name).is_file():
        file = open_log(name.lower(), options)
        return Source(name.lower(), file.rows, file.chunks, label_column=file.label_column)
    if name == "-" or os.path.exists(name):  # noqa: PTH110 - Path.exists raises on a name that is too long
        file = DataFile(Path(name), options)
        about = {"label_column": file.label_column, "label_note": file.label_note, "is_table": file.is_table}
        return Source("stdin" if name == "-" else name, file.rows, file.chunks, **about)
    close = get_close_matches(name.lower(), [*_NAMED, *LOGS], n=1, cutoff=0.5)
    hint = f"; did you mean {close[0]}?" if close else ""
    raise SourceError(f"{name}: no such file or synthetic stream{hint}")
