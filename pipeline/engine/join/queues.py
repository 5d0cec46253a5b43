"""Each model's queue of held rows, which decides when a row that has its label may be learnt.

Rows are learnt in the order of their arrival, so that it does not matter which outcome is reported first. With
`label_on_expiry` each is learnt when it expires. Otherwise a labelled row waits for the earlier rows of its model,
until they have their labels too or are overdue: older than the delays that labels have lately had.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....models.core.arrays import Array
from ....models.core.batch import UNLABELLED, Label, token_of
from ....models.core.jit import inlined, kernel
from ....models.core.snapshot import stored_record
from ..keys import Key
from ..policy import Policy
from .index import NOWHERE, OVERDUE, WAITING, WRAP

QUEUE_BYTES = 300  # what a queue that is not empty takes of the budget, or more for a long key
ONE_CLASS_COUNT = 50
_MIXED = -1  # in place of a label's token, once a second class has been reported
_SHORTEST_PERIOD = 1000  # rows

# What a queue has seen since it was last empty. Ages and delays count the rows that have joined it.
HISTORY = stored_record(
    "join_queue_history",
    joined="i8",
    only_label="i8",  # the one class that has been reported so far, or _MIXED
    newest_labelled="i8",  # the number of the latest row that has a label, plus one
    disorder_until="i8",  # up to which count of `joined` labels are taken to come out of order
    period_start="i8",
    delay="i8",  # the longest of this period
    earlier_delay="i8",  # the longest of the period before
)
_QUEUE = np.dtype(
    [(name, "i8") for name in (*(HISTORY.names or ()), "waiting", "unlabelled", "first", "last", "size", "on_expiry")]
)


@inlined
def age_of(queue: Any, entry: Any) -> int:
    return (queue["joined"] - entry["number"]) & WRAP


@inlined
def usual_delay(queue: Any) -> int:
    """The longest delay of late."""
    return max(queue["delay"], queue["earlier_delay"])


@inlined
def append(queue: Any, entries: Array, position: int) -> None:
    entries[position]["next"] = NOWHERE
    if queue["first"] == NOWHERE:
        queue["first"] = position
    else:
        entries[queue["last"]]["next"] = position
    queue["last"] = position


@inlined
def clear(queue: Any) -> None:
    """An empty queue keeps nothing, so that keys which have gone quiet can be forgotten at any time."""
    queue["joined"] = queue["only_label"] = queue["newest_labelled"] = queue["disorder_until"] = 0
    queue["period_start"] = queue["delay"] = queue["earlier_delay"] = 0
    queue["first"] = NOWHERE


@inlined
def note_label(queue: Any, entry: Any, label: int) -> None:
    """Learn from a row's first label how late, and in what order, this model's labels come."""
    age, period = age_of(queue, entry), max(_SHORTEST_PERIOD, 4 * usual_delay(queue))
    if queue["joined"] - queue["period_start"] > period:
        queue["period_start"], queue["earlier_delay"], queue["delay"] = queue["joined"], queue["delay"], 0
    queue["delay"] = max(queue["delay"], age)
    if queue["joined"] - age < queue["newest_labelled"]:
        queue["disorder_until"] = queue["joined"] + 2 * max(period, 4 * age)
    queue["newest_labelled"] = max(queue["newest_labelled"], queue["joined"] - age + 1)
    queue["only_label"] = label if queue["only_label"] in (UNLABELLED, label) else _MIXED


@inlined
def is_overdue(queue: Any, entry: Any) -> bool:
    """Whether later rows should stop waiting for this one's label."""
    if queue["only_label"] != _MIXED:  # the other outcomes may all be slower
        return False
    if queue["joined"] < queue["disorder_until"]:
        return 4 * age_of(queue, entry) > 5 * usual_delay(queue)
    return queue["joined"] - age_of(queue, entry) < queue["newest_labelled"]


@inlined
def has_one_outcome(queue: Any) -> bool:
    """Whether `ONE_CLASS_COUNT` labels of one class now wait behind rows for which nothing is reported."""
    labelled_count = queue["waiting"] - queue["unlabelled"]
    return labelled_count == ONE_CLASS_COUNT and queue["only_label"] != _MIXED and queue["on_expiry"] == UNLABELLED


@kernel
def _link(queues: Array, entries: Array) -> None:
    for position in range(len(entries)):
        entry = entries[position]
        if entry["state"] <= OVERDUE:
            queue = queues[entry["queue"]]
            queue["waiting"] += 1
            queue["unlabelled"] += entry["label"] == UNLABELLED
            if entry["state"] == WAITING:
                append(queue, entries, position)


class Queues:
    """The table of queues, by the model's key."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.table = np.zeros(0, _QUEUE)
        self.expiry_labels: dict[int, Label] = {}  # by token
        self._numbers: dict[Key, int] = {}
        self._policy: Policy | None = None

    def numbers_of(self, keys: Sequence[Key]) -> Array:
        """The number of each of these distinct keys' queues, which it makes if need be."""
        if new := [key for key in keys if key not in self._numbers]:
            first, count = len(self.keys), len(self.keys) + len(new)
            self._numbers.update(zip(new, range(first, count), strict=True))
            self.keys += new
            if count > len(self.table):
                self.table = np.concatenate([self.table[:first], np.zeros(count + len(new), _QUEUE)])
            self.table["first"][first:count] = NOWHERE
            self.table["size"][first:count] = [max(QUEUE_BYTES, 2 * len(key or b"")) for key in new]
            self._set_expiry_labels(first)
        return np.fromiter(map(self._numbers.__getitem__, keys), np.int64, len(keys))

    def follow(self, policy: Policy) -> None:
        if policy is not self._policy:
            self._policy, labels = policy, [route.label_on_expiry for route in policy.routes]
            self.expiry_labels = {token_of(label): label for label in labels if label is not None}
            self.table["on_expiry"] = UNLABELLED
            self._set_expiry_labels(0)

    def _set_expiry_labels(self, first: int) -> None:
        if self._policy and self.expiry_labels:
            labels = [self._policy.route_of(key).label_on_expiry for key in self.keys[first:]]
            tokens = [UNLABELLED if label is None else token_of(label) for label in labels]
            self.table["on_expiry"][first : len(self.keys)] = tokens

    def in_use(self) -> Array:
        return np.flatnonzero(self.table["waiting"])

    @property
    def nbytes(self) -> int:
        """What the queues take of the budget."""
        return int(self.table["size"][self.in_use()].sum())

    def link(self, entries: Array) -> None:
        """Count and chain the rows again, after their positions or states have changed."""
        self.table["waiting"], self.table["unlabelled"], self.table["first"] = 0, 0, NOWHERE
        _link(self.table, entries)
        for name in HISTORY.names or ():
            self.table[name][self.table["waiting"] == 0] = 0

    def forget_empty(self, entries: Array) -> None:
        kept, new_numbers = self.in_use(), np.zeros(len(self.table), np.int32)
        new_numbers[kept] = np.arange(len(kept))
        entries["queue"] = new_numbers[entries["queue"]]
        self.table, self.keys = self.table[kept], [self.keys[number] for number in kept.tolist()]
        self._numbers = {key: number for number, key in enumerate(self.keys)}
