"""Each key's recent events, within a budget of memory."""

import heapq
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from .positives import Counts, Positives

MAX_BYTES = 48 * 2**20
_BYTES_FOR_A_KEY = 2**18, 2**11  # while there is room, and at least
_OVERHEAD = 100, 2500  # of Python's objects, for an event and for a key
_TREND = 30  # accuracies beside a key in the list
_FALL = 0.1
_MAX_CHARTED_CLASSES = 6
_FALLEN_LISTED = 5
_PERIODIC = "metrics", "answers"
_ABOUT_ROWS = "answers", "input_drift"  # their `n` counts rows, and not labels
_UNCOUNTED = "warning", *_ABOUT_ROWS  # a warning's may be behind that of the event before
_DIGITS = re.compile(r"[0-9]+")  # padded, so that 2 sorts before 10
Json = dict[str, Any]


class Output(NamedTuple):
    """A record of one of the app's output topics."""

    partition: int
    key: bytes | None
    written: int  # a timestamp
    value: bytes


def _folded(name: str) -> str:
    """A name without its case and accents."""
    return "".join(char for char in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(char))


def key_text(key: bytes | None) -> str | None:
    return None if key is None else key.decode(errors="backslashreplace")


@dataclass(slots=True)
class History:
    """One key's events. They stay as bytes, and are parsed again only for the key that is on show."""

    id: str
    name: str | None
    partition: int
    positives: Positives | None  # if its route names such a label
    folded: str  # the name, for searching
    events: list[tuple[int, bytes]] = field(default_factory=list)  # with their timestamps
    nbytes: int = 0
    trend: list[float] = field(default_factory=list)
    n: int = 0
    drifted: int | None = None  # a timestamp
    fallen: bool = False  # the last accuracy is well below the upper quartile of the trend
    failing: bool = False  # the recall of its positive class has fallen, or is zero
    gone: bool = False  # its model was reset or has expired

    def row(self) -> Json:
        accuracy = self.trend[-1] if self.trend else None
        return {
            name: getattr(self, name)
            for name in ("id", "name", "partition", "n", "drifted", "fallen", "failing", "gone")
        } | {
            "positive": self.positives and {"label": self.positives.label, **self.positives.recent._asdict()},
            "accuracy": accuracy,
            "trend": [round(share, 3) for share in self.trend],
        }

    def figure(self, unknown: float) -> float:
        """What the list shows and sorts by: the recall of the positive class, or else the accuracy."""
        if self.positives:
            return self.positives.recent.caught / rows if (rows := self.positives.recent.rows) else unknown
        return self.trend[-1] if self.trend else unknown

    def detail(self) -> Json:
        events = [orjson.loads(value) | {"time": time} for time, value in self.events]
        windows = [event for event in events if event["type"] == "metrics"]
        # As JSON, so that 1, "1" and true stay three labels.
        classes = [{orjson.dumps(entry["label"]): entry for entry in window["classes"]} for window in windows]
        rows: Counter[bytes] = Counter()
        for entries in classes:
            rows.update({label: entry["rows"] for label, entry in entries.items()})
        positive = self.positives and orjson.dumps(self.positives.label)
        charted = sorted(rows, key=lambda label: (label != positive, -rows[label]))[:_MAX_CHARTED_CLASSES]
        return self.row() | {
            "series": {name: [window[name] for window in windows] for name in ("n", "accuracy", "abstention_rate")},
            "concepts": [(event["n"], event["concept"]) for event in events if "concept" in event],
            "start": windows[0]["n"] - windows[0]["rows"] if windows else 0,
            "recalls": [
                {"label": label.decode(), "recall": [entries.get(label, {}).get("recall") for entries in classes]}
                for label in sorted(charted, key=lambda label: (label != positive, label))
            ],
            "classes": len(rows),
            "marks": [event for event in events if event["type"] not in _PERIODIC],
            "answers": next((event for event in reversed(events) if event["type"] == "answers"), None),
            "latest": windows[-1] | {"classes": None} if windows else None,
        }

    def trim(self, allowance: int) -> None:
        """Drop the oldest events, but never the last."""
        dropped = 0
        while self.nbytes > allowance and dropped < len(self.events) - 1:
            self.nbytes -= len(self.events[dropped][1]) + _OVERHEAD[0]
            dropped += 1
        del self.events[:dropped]


ORDERS: dict[str, Callable[[History], Any]] = {
    "accuracy": lambda history: (not (history.failing or history.fallen), history.figure(math.inf)),
    "best": lambda history: -history.figure(-math.inf),
    "drift": lambda history: math.inf if history.drifted is None else -history.drifted,
    "name": lambda history: _DIGITS.sub(lambda digits: digits[0].zfill(20), history.folded),
}


class Keys:
    """The histories of all keys."""

    def __init__(self, max_bytes: int = MAX_BYTES, positive_of: Callable[[bytes | None], Any] = lambda _: None) -> None:
        self._max_bytes, self._allowance, self._positive_of = max_bytes, _BYTES_FOR_A_KEY[0], positive_of
        self.histories: dict[str, History] = {}  # by id; the longest silent first
        self.nbytes = 0

    def add(self, output: Output, event: Json, timestamp: int) -> None:
        """Take an event, both as it came and parsed."""
        partition, key, _, value = output
        kind, n = event["type"], int(event["n"])
        accuracy = float(event["accuracy"]) if kind == "metrics" else None
        identity = str(partition) if key is None else f"{partition}-{key.hex()}"
        history = self._remove(identity)
        if history is None or (n < history.n and kind not in _UNCOUNTED):  # its model was reset or replaced
            name, label = key_text(key), self._positive_of(key)
            history = History(
                identity, name, partition, None if label is None else Positives(label), _folded(name or "")
            )
        history.events.append((timestamp, value))
        history.nbytes += len(value) + _OVERHEAD[0]
        history.n = max(history.n, 0 if kind in _ABOUT_ROWS else n)
        history.gone = not history.n and kind not in _UNCOUNTED
        if accuracy is not None:
            history.trend = [*history.trend[1 - _TREND :], accuracy]
            history.fallen = accuracy + _FALL < sorted(history.trend)[3 * len(history.trend) // 4]
            if history.positives:
                history.positives.add(event["classes"])
                history.failing = history.positives.failing
        elif kind == "drift":
            history.drifted = timestamp
        history.trim(self._allowance)
        self.histories[identity] = history
        self.nbytes += _size(history)
        while self.nbytes > self._max_bytes:
            self._make_room()

    def named(self, name: str | None, partition: str | None) -> History | None:
        """The history of a key, in any partition unless one is given. The records without a key have no name."""
        if name is None and partition is None:
            return None
        found = (history for history in reversed(self.histories.values()) if history.name == name)
        return next((history for history in found if partition in (None, str(history.partition))), None)

    def find(self, search: str, order: str, count: int) -> Json:
        found, search = list(self.histories.values()), _folded(search).strip()
        if search:
            found = [history for history in found if search in history.folded]
        rank = ORDERS[order]
        first = heapq.nsmallest(count, found, key=lambda history: (rank(history), history.id))
        return {"found": len(found), "rows": [history.row() for history in first]}

    def summary(self, drifted_since: int) -> Json:
        histories = [history for history in self.histories.values() if not history.gone]
        accuracies = [history.trend[-1] for history in histories if history.trend]
        summary = {
            "count": len(histories),
            "accuracy": sum(accuracies) / len(accuracies) if accuracies else None,
            "lowest": min(accuracies, default=None),
            "drifted": sum((history.drifted or 0) > drifted_since for history in histories),
            "positive": Counts.total(
                [history.positives.recent for history in histories if history.positives]
            )._asdict(),
        }
        for trouble in "fallen", "failing":
            keys = [history for history in histories if getattr(history, trouble)]
            summary[trouble] = {"count": len(keys), "keys": [history.row() for history in keys[-_FALLEN_LISTED:]]}
        return summary

    def _remove(self, identity: str) -> History | None:
        if history := self.histories.pop(identity, None):
            self.nbytes -= _size(history)
        return history

    def _make_room(self) -> None:
        """Shorten every history for as long as that helps, and only then forget keys."""
        if self._allowance == _BYTES_FOR_A_KEY[1]:
            self._remove(next(iter(self.histories)))
            return
        self._allowance //= 2
        for history in self.histories.values():
            history.trim(self._allowance)
        self.nbytes = sum(map(_size, self.histories.values()))


def _size(history: History) -> int:
    return history.nbytes + 3 * len(history.id) + _OVERHEAD[1]
