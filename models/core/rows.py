"""The arrays that a learner's kernel reads and writes: encoded rows, their layout, and the answers."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np

from .actions import NO_ACTIONS, StepActions
from .arrays import F64, I32, U16, within
from .snapshot import stored

MISSING_CODE = np.uint16(0xFFFF)
NO_CLASS = -1  # an unlabelled row, or an abstention
_NO_PAUSES = np.zeros(0)


@stored("Layout")
class Layout(NamedTuple):
    """The shape of a model's rows. It only ever widens."""

    numeric: int
    categories: tuple[int, ...]  # for each categorical feature, the number of codes that it has room for
    classes: int

    @property
    def columns(self) -> tuple[int, int]:
        return self.numeric, len(self.categories)

    def fits_in(self, wider: Layout) -> bool:
        """Whether the other layout could have grown from this one."""
        sizes = zip(
            (*self.columns, self.classes, *self.categories),
            (*wider.columns, wider.classes, *wider.categories),
            strict=False,
        )
        return all(0 <= own <= other for own, other in sizes)


@stored("Rows")
class Rows(NamedTuple):
    """Rows in one model's layout, as dense arrays."""

    numbers: Annotated[F64, "row numeric"]  # NaN if missing
    codes: Annotated[U16, "row categorical"]  # MISSING_CODE if missing
    labels: Annotated[I32, "row"]  # class indices, or NO_CLASS

    @classmethod
    def empty(cls, count: int, layout: Layout) -> Rows:
        codes = np.empty((count, len(layout.categories)), np.uint16)
        return cls(np.empty((count, layout.numeric)), codes, np.empty(count, np.int32))

    @classmethod
    def concatenate(cls, parts: Iterable[Rows]) -> Rows:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def last(self, count: int) -> Rows:
        """A view of at most so many rows at the end."""
        first = max(len(self.labels) - count, 0)
        return Rows._make(column[first:] for column in self)

    def resized(self, count: int, layout: Layout) -> Rows:
        """A copy of the first rows in a wider layout; whatever is new is missing."""
        wide = Rows.empty(count, layout)
        kept = min(count, len(self.labels))
        wide.numbers.fill(np.nan)
        wide.codes.fill(MISSING_CODE)
        wide.labels.fill(NO_CLASS)
        wide.numbers[:kept, : self.numbers.shape[1]] = self.numbers[:kept]
        wide.codes[:kept, : self.codes.shape[1]] = self.codes[:kept]
        wide.labels[:kept] = self.labels[:kept]
        return wide

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + self.codes.nbytes + self.labels.nbytes

    @property
    def columns(self) -> tuple[int, int]:
        return self.numbers.shape[1], self.codes.shape[1]

    def fit_in(self, layout: Layout) -> bool:
        """Whether all are labelled, with no more columns and classes than a layout has."""
        (numeric, categorical), classes = layout.columns, layout.classes
        return self.columns[0] <= numeric and self.columns[1] <= categorical and within(self.labels, 0, classes)


class Answers(NamedTuple):
    """What a learner says about each row: a prediction, its confidence, the concept, and maybe all probabilities."""

    predictions: I32  # class indices, or NO_CLASS
    confidence: F64
    concepts: I32
    probabilities: F64  # [row, class]; has no rows unless they were asked for
    actions: StepActions  # what was asked, with the memos that go with the answers
    explaining: F64  # which rows to pause at, for reasons.py; empty if none

    @classmethod
    def empty(cls, count: int, classes: int, probabilities: bool, actions: StepActions = NO_ACTIONS) -> Answers:
        table = np.empty((count if probabilities else 0, classes))
        return cls(np.empty(count, np.int32), np.empty(count), np.empty(count, np.int32), table, actions, _NO_PAUSES)
