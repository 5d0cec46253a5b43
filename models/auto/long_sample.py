"""A class-balanced sample of all the rows that a model has learnt, with weights that undo the sampling.

It is a priority sample: each row has a fixed random number, and stays while that is below its probability of being
kept. That probability depends on its class and, mildly, on its age. So a rare class keeps all its rows for longest.
"""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import numpy as np

from ..core.arrays import F64, I64, U8, Array, within
from ..core.rows import Layout, Rows
from ..core.snapshot import stored
from ..core.window import row_bytes
from .sparse_parts import MAX_DERIVED

MAX_ROWS = 32_768
_MAX_CELLS = 2**20  # rows times classes, which bounds the time of one tree
_THINNED_TO = 0.8  # of its capacity
_MAX_HALF_LIFE = 500_000  # rows. Until the stream is so long, its first row counts half as much as its last


@stored("SamplePage")
@dataclass(eq=False)
class SamplePage:
    """Sampled rows. They never change, so a checkpoint writes them only once."""

    TABLE: ClassVar = "windows"
    IMMUTABLE: ClassVar = True

    rows: Rows
    derived: Annotated[U8, "row input"]  # as they were when the row arrived
    positions: Annotated[I64, "row"]  # in the stream of labelled rows
    kept: Annotated[F64, "row"]  # the probability with which each has been kept so far

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.derived.nbytes + self.positions.nbytes + self.kept.nbytes

    def where(self, kept: Array) -> SamplePage:
        """The rows that stay if their probabilities fall to these."""
        kept = np.minimum(self.kept, kept)
        chosen = _random_numbers(self.positions) < kept
        rows = Rows._make(column[chosen] for column in self.rows)
        return SamplePage(rows, self.derived[chosen], self.positions[chosen], kept[chosen])

    def weights(self, n: int) -> Array:
        """Each row's weight at position `n`: how many it stands for, less for old ones. A new row's is 1."""
        return _recency(self.positions, n) / self.kept

    def is_valid(self) -> bool:
        in_range = self.derived.shape[1] <= MAX_DERIVED and within(self.kept, 1e-300, 2)  # type: ignore
        return len(self.positions) == len(self.rows.labels) and in_range


def joined(pages: list[SamplePage], layout: Layout) -> SamplePage:
    """One page with all the rows, in a layout that is at least as wide as any of theirs."""
    inputs = max(page.derived.shape[1] for page in pages)
    parts = (page.rows for page in pages)
    return SamplePage(
        Rows.concatenate(
            rows if rows.columns == layout.columns else rows.resized(len(rows.labels), layout) for rows in parts
        ),
        np.concatenate([_widened(page.derived, inputs) for page in pages]),
        np.concatenate([page.positions for page in pages]),
        np.concatenate([page.kept for page in pages]),
    )


@stored("LongSample")
@dataclass(eq=False)
class LongSample:
    """The sample, in pages from the oldest to the newest."""

    pages: list[SamplePage] = field(default_factory=list)
    rates: Annotated[F64, "class"] = field(default_factory=lambda: np.zeros(0))  # at which new rows are taken

    def __len__(self) -> int:
        return sum(len(page.positions) for page in self.pages)

    def add(self, rows: Rows, derived: U8, n: int, layout: Layout, max_bytes: int) -> None:
        """Offer it the rows that were learnt just before position `n`."""
        self.rates = np.append(self.rates, np.full(layout.classes - len(self.rates), np.inf))
        # Without its unused inputs, since how many there are by now depends on the batches.
        derived = derived[:, : np.flatnonzero(derived.any(axis=0)).max(initial=-1) + 1]
        page = SamplePage(rows, derived, np.arange(n - len(derived), n), np.ones(len(derived)))
        self.pages = [*self.pages, page.where(self.rates[rows.labels])]
        each = row_bytes(layout) + max(page.derived.shape[1] for page in self.pages) + 16
        capacity = min(MAX_ROWS, max_bytes // each, _MAX_CELLS // layout.classes)
        if len(self) > capacity or len(self.pages) > 256:
            self._thin(int(_THINNED_TO * capacity), n, layout)

    def _thin(self, size: int, n: int, layout: Layout) -> None:
        """Give each class an equal share of `size`, and to the others what a rare one leaves."""
        labels = np.concatenate([page.rows.labels for page in self.pages])
        positions = np.concatenate([page.positions for page in self.pages])
        priorities, counts = _random_numbers(positions) / _recency(positions, n), np.bincount(labels)
        by_class = np.split(priorities[np.argsort(labels, kind="stable")], counts.cumsum())
        self.rates = np.full(layout.classes, np.inf)
        for done, label in enumerate(np.argsort(counts, kind="stable").tolist()):
            share = min(size // (len(counts) - done), int(counts[label]))
            if share < counts[label]:
                self.rates[label] = np.partition(by_class[label], share)[share]
            size -= share
        pages = [page.where(self.rates[page.rows.labels] * _recency(page.positions, n)) for page in self.pages]
        self.pages = [joined(pages, layout)]


def _recency(positions: Array, n: int) -> Array:
    return np.exp2(np.maximum((positions - n) / min(n, _MAX_HALF_LIFE), -60))


def _random_numbers(positions: Array) -> Array:
    """A number from 0 to 1 for each position. It is a hash, so that a periodic stream is sampled fairly."""
    mixed = (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return (mixed >> np.uint64(11)) * 2.0**-53


def _widened(derived: U8, inputs: int) -> U8:
    return derived if derived.shape[1] == inputs else np.pad(derived, ((0, 0), (0, inputs - derived.shape[1])))
