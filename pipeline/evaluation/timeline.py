"""What happened at which row of an evaluation, for a report's charts."""

from dataclasses import dataclass, field

import numpy as np

from ...models.core.arrays import Array

MARKED = ("drift", "recurrence")
_MOST_POINTS = 600


@dataclass
class Timeline:
    """The faded accuracy, events and concepts by row. The curve thins itself out as the rows add up."""

    rows: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    faded: Array = field(default_factory=lambda: np.zeros(0))
    marks: list[tuple[int, str]] = field(default_factory=list)  # drifts and recurrences
    concepts: list[tuple[int, int]] = field(default_factory=list)  # each from its first row
    _stride: int = 1

    def add_concepts(self, rows: Array, concepts: Array) -> None:
        changes = np.flatnonzero(np.diff(concepts, prepend=self.concepts[-1][1] if self.concepts else -1))
        self.concepts += zip(rows[changes].tolist(), concepts[changes].tolist(), strict=True)

    def add_accuracy(self, rows: Array, faded: Array, scored_before: int) -> None:
        kept = slice(-(scored_before + 1) % self._stride, None, self._stride)
        self.rows, self.faded = np.concatenate([self.rows, rows[kept]]), np.concatenate([self.faded, faded[kept]])
        while len(self.rows) > _MOST_POINTS:
            self.rows, self.faded, self._stride = self.rows[1::2], self.faded[1::2], 2 * self._stride
