"""The precision and recall of a route's `positive` class, which is often too rare to judge in one `metrics` event."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_ENOUGH = 30  # rows of the class
_PERIODS = 8
_FALL, _DEVIATIONS = 0.2, 3.0


class Counts(NamedTuple):
    rows: int = 0  # that had the label
    caught: int = 0  # of those, predicted to have it
    flagged: int = 0  # all that were predicted to have it

    @classmethod
    def total(cls, parts: list[Counts]) -> Counts:
        return cls(*map(sum, zip(*parts, strict=True)))


@dataclass(slots=True)
class Positives:
    """One key's counts, in periods that each end once they have enough rows of the class."""

    label: Any
    periods: list[Counts] = field(default_factory=lambda: [Counts()])

    def add(self, classes: list[dict[str, Any]]) -> None:
        """Take the `classes` of a `metrics` event."""
        for entry in classes:
            if (type(entry["label"]), entry["label"]) == (type(self.label), self.label):
                caught = round(entry["rows"] * (entry["recall"] or 0))
                self.periods[-1] = Counts.total([self.periods[-1], Counts(entry["rows"], caught, entry["predicted"])])
        if self.periods[-1].rows >= _ENOUGH:
            self.periods = [*self.periods[-_PERIODS:], Counts()]

    @property
    def recent(self) -> Counts:
        return Counts.total(self.periods[-2:])

    @property
    def failing(self) -> bool:
        """Whether none is caught, or clearly fewer than before."""
        recent, earlier = self.recent, Counts.total(self.periods[:-2])
        if recent.rows < _ENOUGH // 3:
            return False
        if not (recent.caught and earlier.rows):
            return not recent.caught
        margin = _DEVIATIONS * math.sqrt(0.25 / recent.rows + 0.25 / earlier.rows)
        return earlier.caught / earlier.rows - recent.caught / recent.rows > max(_FALL, margin)
