"""Keeps a key's events in one unbroken sequence when another release, or another processor, replays its input.

The replayed model may find a drift a little sooner or later than the one whose events were published. So the events of
each kind are counted on both sides. Those that only the replay has are published next, and for those that only the
topic has, the model's next ones are left out.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import orjson

from ..engine import Key, Output
from ..engine.keys import key_from_text, key_to_text

SAME_DRIFT_WITHIN = 5000  # labels after a published drift; one that the model finds later than this is another
Event = tuple[Key, bytes]


@dataclass
class EventReconciler:
    """What a partition owes its events topic, and what it has published ahead. A checkpoint stores it as JSON."""

    missed: list[list[Any]] = field(default_factory=list)  # each a key and an event
    ahead: dict[str, list[int]] = field(default_factory=dict)  # by key and kind: how many, and the last one's `n`

    def compare(self, published: Iterable[Event], replayed: Iterable[Event]) -> None:
        """Note the difference between two runs over the same input."""
        surplus, last_n = Counter[str](), {}
        for key, value in published:
            surplus[name := _name(key, event := orjson.loads(value))] += 1
            last_n[name] = event["n"]
        for key, value in replayed:
            surplus[name := _name(key, event := orjson.loads(value))] -= 1
            if surplus[name] < 0:
                self.missed.append([key_to_text(key), event])
        for name, count in (+surplus).items():
            self.ahead[name] = [count + self.ahead.get(name, [0])[0], last_n[name]]

    def apply(self, events: Output, first_offset: int) -> Output:
        """The events to publish for a batch. The missed ones come first, as if its first record had caused them."""
        if not (self.missed or self.ahead):
            return events
        kept: list[Any] = [
            (0, orjson.dumps(event | {"offset": first_offset}), key_from_text(key), event.get("timestamp", 0))
            for key, event in self.missed
        ]
        self.missed = []
        kept += [entry for entry in zip(*events, strict=True) if not self._is_published(entry[2], entry[1])]
        return Output(*([entry[column] for entry in kept] for column in range(4)))

    def _is_published(self, key: Key, value: bytes) -> bool:
        name = _name(key, event := orjson.loads(value))
        if event["type"] == "drift":
            if name in self.ahead and event["n"] > self.ahead[name][1] + SAME_DRIFT_WITHIN:
                del self.ahead[name]
            if name not in self.ahead:  # a drift that is published gets its own verdict
                self.ahead.pop(_name(key, {"type": "recurrence"}), None)
        if name not in self.ahead:
            return False
        self.ahead[name][0] -= 1
        if not self.ahead[name][0]:
            del self.ahead[name]
        return True


def _name(key: Key, event: dict[str, Any]) -> str:
    """The same for all of a key's events of one kind. The two verdicts on a drift are one kind."""
    kind = "verdict" if event["type"] in ("new_concept", "recurrence") else event["type"]
    return orjson.dumps([key_to_text(key), kind, event.get("cause"), event.get("feature")]).decode()
