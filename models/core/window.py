"""A sliding window of the latest labelled rows."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import numpy as np

from .arrays import I64, Array, within
from .jit import inlined
from .limits import MAX_FEATURES
from .rows import Layout, Rows
from .snapshot import stored

_INITIAL_CAPACITY = 64


def row_bytes(layout: Layout) -> int:
    return 8 * layout.numeric + 2 * len(layout.categories) + 4


@inlined
def push(ring: Rows, pushed: Array, rows: Rows, row: int) -> None:
    """Add a row to a window's ring buffer. `pushed` holds the number of rows so far."""
    place = pushed[0] % len(ring.labels)
    for column in range(rows.numbers.shape[1]):
        ring.numbers[place, column] = rows.numbers[row, column]
    for column in range(rows.codes.shape[1]):
        ring.codes[place, column] = rows.codes[row, column]
    ring.labels[place] = rows.labels[row]
    pushed[0] += 1


@stored("Page")
@dataclass(eq=False)
class Page:
    """Rows that no longer change, in a blob of their own so that checkpoints write them once."""

    TABLE: ClassVar = "windows"
    IMMUTABLE: ClassVar = True

    rows: Rows


@stored("Window")
@dataclass(eq=False)
class Window:
    """A ring buffer of at most `size` rows, fewer if they would pass `max_bytes`. It starts small."""

    TABLE: ClassVar = "windows"

    size: int
    max_bytes: int
    layout: Layout = field(default_factory=lambda: Layout(0, (), 0))
    ring: Rows = field(init=False)
    pushed: Annotated[I64, "1"] = field(default_factory=lambda: np.zeros(1, np.int64))

    def __post_init__(self) -> None:
        self.ring = Rows.empty(0, self.layout).resized(min(self.size, _INITIAL_CAPACITY), self.layout)

    def __len__(self) -> int:
        return min(self.pushed.item(), len(self.ring.labels))

    def capacity(self, layout: Layout) -> int:
        return min(self.size, self.max_bytes // row_bytes(layout))

    @property
    def _full_length(self) -> int:
        return self.capacity(self.layout)

    def free_rows(self) -> int:
        """How many rows can be pushed before `grow` must be called."""
        length = len(self.ring.labels)
        return self.size if length >= self._full_length else length - self.pushed.item()

    def grow(self) -> None:
        if self.free_rows() == 0:
            self.ring = self.ring.resized(min(2 * len(self), self._full_length), self.layout)

    def resize(self, layout: Layout) -> None:
        narrower, self.layout = self.layout, layout
        if layout.columns != narrower.columns:
            self.ring = self.ring.resized(min(len(self.ring.labels), self._full_length), layout)

    def latest(self, most: int) -> Rows:
        """A copy of the newest rows."""
        pushed = self.pushed.item()
        places = np.arange(pushed - min(most, len(self)), pushed) % len(self.ring.labels)
        return Rows._make(column.take(places, axis=0) for column in self.ring)

    def clear(self) -> None:
        self.pushed[0] = 0

    def is_valid(self) -> bool:
        return (
            self.ring.columns == self.layout.columns
            and min(len(self.ring.labels), self.capacity(Layout(MAX_FEATURES, (), 0)), self.pushed.item() + 1) > 0
            and within(self.ring.labels[: len(self)], 0, self.layout.classes)
        )
