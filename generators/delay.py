"""Late labels for a backtest: each label becomes a record of its own, placed where it would have arrived."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from ..models.core.actions import NO_TIME
from ..models.core.arrays import Array
from .chunks import Chunk, Messages, Rows
from .errors import SourceError

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 7 * 86_400_000}
_MOST_ROWS, _LONGEST = 10**7, 10**13
_LABEL = np.dtype([("due", "i8"), ("order", "i8"), ("row", "i8"), ("value", "O"), ("key", "O")])
# For each id, its labels in the order of their file: the place there, the label, and its time or NO_TIME.
LabelsById = dict[str, list[tuple[int, Any, int]]]


class Span(NamedTuple):
    """A number of rows, or of milliseconds."""

    amount: int
    is_time: bool

    @classmethod
    def parse(cls, text: str | int, option: str) -> Span:
        """From `5000` or `7d`."""
        if not (found := re.fullmatch(r"(\d{1,18})|(\d{1,18}(?:\.\d+)?)(ms|[smhdw])", str(text).strip(), re.ASCII)):
            raise SourceError(f"{option}: expected rows or a duration such as 90s, 15m, 12h or 7d, got {text!r}")
        return cls(int(found[1]), False) if found[1] else cls(round(float(found[2]) * _UNITS[found[3]]), True)


class Delay(NamedTuple):
    """How late labels come: by an amount that is drawn evenly from a range."""

    least: int
    most: int
    is_time: bool

    @classmethod
    def parse(cls, text: str | int) -> Delay:
        """From `5000`, `7d` or `1d..7d`."""
        first, dots, last = str(text).partition("..")
        least, most = Span.parse(first, "--label-delay"), Span.parse(last if dots else first, "--label-delay")
        if least.amount > most.amount or (least.amount and least.is_time != most.is_time):
            raise SourceError(f"--label-delay: {text!r} must be two numbers of rows or two durations, the lower first")
        if most.amount > (_LONGEST if most.is_time else _MOST_ROWS):
            raise SourceError(f"--label-delay: the limit is {_MOST_ROWS:,} rows, or 300 years")
        return cls(least.amount, most.amount, most.is_time)


@dataclass(frozen=True)
class LabelSchedule:
    """When each of a source's labels is sent. That is after `delay`, or with `own_times` at the label's own time."""

    delay: Delay | None = None
    own_times: bool = False
    report_only: str | None = None  # the one label that is sent at all
    labels: LabelsById | None = None  # in place of the source's own
    seed: int = 1

    def apply(self, chunks: Iterable[Chunk]) -> Iterator[Messages]:
        """The rows without their labels, and the labels among them. A row without an id gets its number as one."""
        delay = self.delay or Delay(0, 0, self.own_times)
        rng, waiting, first, clock = np.random.default_rng([self.seed, 1]), np.zeros(0, _LABEL), 0, None
        last_time = None
        for chunk in chunks:
            if delay.is_time and (chunk.times is None or (chunk.times == NO_TIME).any()):
                lacking = "the rows have" if chunk.times is None else f"row {first + chunk.times.argmin() + 1:,} has"
                raise SourceError(f"labels are to come by time, but {lacking} no time; see --time-column")
            rows, ids = _without_labels(chunk, first)
            rows, labels = self._labels_of(chunk, rows, ids, first)
            if delay.is_time:
                clock = _steady(chunk.times, clock)
                labels["due"] = np.maximum(labels["due"], clock[labels["row"] - first])
            else:
                labels["due"] = labels["row"]
            labels["due"] += rng.integers(delay.least, delay.most, len(labels), endpoint=True)
            waiting = np.concatenate([waiting, labels])
            # The row of this chunk that each label follows.
            after = clock.searchsorted(waiting["due"]) - 1 if clock is not None else waiting["due"] - first
            is_due = waiting["due"] <= clock[-1] if clock is not None else after < len(rows)
            after = np.maximum(after, waiting["row"] - first)
            yield _merged(rows, waiting[is_due], after[is_due], delay.is_time)
            waiting, first, last_time = (
                waiting[~is_due],
                first + len(rows),
                None if rows.times is None else rows.times[-1],
            )
        if len(waiting):
            waiting = waiting[np.lexsort((waiting["order"], waiting["due"]))]
            times = waiting["due"] if delay.is_time else last_time and np.full(len(waiting), last_time)
            keys = waiting["key"].tolist()
            yield Messages(waiting["value"].tolist(), keys if any(keys) else None, times, truth=[None] * len(waiting))

    def _labels_of(self, chunk: Chunk, rows: Messages, ids: list[Any], first: int) -> tuple[Messages, Array]:
        """The rows with their truth, and the labels to be sent for them. `due` is a label's own time, if it has one."""
        truth, keys, sent = list(rows.truth or ()), rows.keys or [None] * len(rows), []
        if self.labels is None:
            times = [NO_TIME] * len(rows) if chunk.label_times is None else chunk.label_times.tolist()
            found = [(row, first + row, y, times[row]) for row, y in enumerate(truth) if y is not None]
        else:
            found = [(row, *label) for row, own in enumerate(ids) for label in self.labels.get(str(own), ())]
            for row, _, y, _ in sorted(found, key=lambda label: label[3]):
                truth[row] = y
        for row, order, y, time in found:
            if (self.report_only is None or is_spelt(y, self.report_only)) and not (self.own_times and time == NO_TIME):
                value = b'{"id":%b,"y":%b}' % (orjson.dumps(ids[row]), orjson.dumps(y))
                sent.append((time if self.own_times else NO_TIME, order, first + row, value, keys[row]))
        return replace(rows, truth=truth), np.array(sent, _LABEL)


def is_spelt(label: Any, text: str) -> bool:
    """Whether a label is the one that an option names."""
    return str(label).lower() == text.lower() if type(label) is bool else str(label) == text


def _steady(times: Any, earlier: Array | None) -> Array:
    """The time that the source has reached at each row, which one or two wrong dates do not move."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(times, 2, "edge"), 5)
    return np.maximum.accumulate(np.maximum(np.sort(windows)[:, 2], 0 if earlier is None else earlier[-1]))


def _merged(rows: Messages, labels: Array, after: Array, by_time: bool) -> Messages:
    order = np.lexsort((labels["order"], labels["due"], after))
    labels, after = labels[order], after[order]

    def merged(own: Any, added: Any) -> Array:
        return np.insert(np.fromiter(own, object, len(rows)), after + 1, added)

    times = rows.times
    times = None if times is None else np.insert(times, after + 1, labels["due"] if by_time else times[after])
    keys = rows.keys and merged(rows.keys, labels["key"]).tolist()
    return Messages(merged(rows.values, labels["value"]).tolist(), keys, times, truth=merged(rows.truth, None).tolist())


def _without_labels(chunk: Chunk, first: int) -> tuple[Messages, list[Any]]:
    """The chunk with its labels moved to `truth`, and each row's id."""
    if isinstance(chunk, Rows):
        ids = [number if own is None else own for number, own in zip(count(first), chunk.ids or [None] * len(chunk))]
        rows = replace(chunk, labels=pa.nulls(len(chunk), chunk.labels.type), ids=ids).to_messages()
        return replace(rows, truth=chunk.labels.to_pylist()), ids
    values, ids, truth = map(list, zip(*map(_split, chunk.values, count(first)), strict=True))
    return replace(chunk, values=values, truth=truth), ids


def _split(value: bytes, number: int) -> tuple[bytes, Any, Any]:
    """A message without its label, its id and its label. What is not a row stays as it is, for the engine to judge."""
    try:
        message: Any = json.loads(value, parse_constant=_only_nan) if b"NaN" in value else orjson.loads(value)
        if "x" not in message or message.get("y") is None:
            return value, message["id"] if "x" in message else None, None
        if message.get("id") is None:
            message["id"] = number
        label = message.pop("y")
        orjson.dumps(label)
        return orjson.dumps(message), message["id"], label
    except ValueError, TypeError, LookupError, AttributeError, RecursionError:
        return value, None, None


def _only_nan(constant: str) -> None:
    if constant != "NaN":
        raise ValueError(constant)
