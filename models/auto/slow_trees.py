"""The slow trees: a large booster on the long sample, which sees the derived inputs and which no alarm restarts.

A large fit is spread over many rows, a few trees at a time, and goes into service at a row that is fixed when it
begins. It depends only on what `SlowFit` stores, so a model that is loaded in the middle of one simply grows it again.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np

from ..core.arrays import F64, I64, U8, Array
from ..core.rows import MISSING_CODE, Layout, Rows
from ..core.simd import padded
from ..core.snapshot import stored
from .booster import Booster
from .boosting import Boosting, BoostingParameters
from .growing import Regularisation
from .history import History
from .long_sample import LongSample, SamplePage, joined

_INTAKE_ROWS = 1_024  # between two offers to the sample
_FIRST_FIT, _MIN_GAP, _MAX_GAP, _GROWTH = 256, 512, 32_768, 0.06  # in rows, and as a share of those so far
_MIN_TREES, _FIRST_TREES, _MAX_TREES = 24, 96, 384
_LEARNING_RATES = 0.15, 0.2  # with two classes, and with more, where each tree aims at only one
_REGULARISATION, _BEST_INPUTS = Regularisation(ridge=4.0, min_hessian=0.5), 4
_MORE_TREES, _FEWER_TREES = 1.5, 0.75
_MAX_CATEGORIES = 64  # a feature with more reaches the trees only through its profile
_WORK_PER_STEP, _ROWS_PER_STEP = 20_000_000, 256  # work is counted in units of about a nanosecond


@stored("SlowFit")
@dataclass(eq=False)
class SlowFit:
    """A fit that is under way."""

    pages: list[SamplePage]
    layout: Layout
    trees: int
    importance: Annotated[F64, "input"]  # each input's gain in the last fit, if that had the same inputs
    began: int
    steps: int  # that are still to come
    next_step: int

    @cached_property
    def _boosting(self) -> Boosting:
        sample = joined(self.pages, self.layout)
        sample.rows.codes[:, np.array(self.layout.categories, int) > _MAX_CATEGORIES] = MISSING_CODE
        inputs = sum(self.layout.columns) + sample.derived.shape[1]
        importance = self.importance if len(self.importance) == inputs else np.zeros(inputs)
        parameters = BoostingParameters(
            self.trees,
            learning_rate=_LEARNING_RATES[self.layout.classes > 2],
            regularisation=_REGULARISATION,
            best_inputs=_BEST_INPUTS,
        )
        return Boosting(sample.rows, parameters, importance, self.began, sample.derived, sample.weights(self.began))

    def step(self) -> Booster | None:
        """Grow a share of the trees that are left. The last step returns the booster."""
        self._boosting.grow(math.ceil((self.trees - self._boosting.made) / self.steps))
        self.steps, self.next_step = self.steps - 1, self.next_step + _ROWS_PER_STEP
        return None if self.steps else self._boosting.finish()

    def is_valid(self) -> bool:
        rows = sum(len(page.positions) for page in self.pages)
        in_range = 0 < self.trees <= _MAX_TREES and min(self.steps, self.began, rows) > 0
        return in_range and all(page.rows.fit_in(self.layout) for page in self.pages)


@stored("SlowTrees")
@dataclass(eq=False)
class SlowTrees:
    """The slow booster, its sample and its schedule. All positions are counts of labelled rows."""

    booster: Booster | None = None
    sample: LongSample = field(default_factory=LongSample)
    fit: SlowFit | None = None
    # The derived inputs of the history's newest rows, which the sample has not yet been offered, and their number.
    derived: Annotated[U8, "row input"] = field(default_factory=lambda: np.zeros((0, 0), np.uint8))
    pending: Annotated[I64, "1"] = field(default_factory=lambda: np.zeros(1, np.int64))
    started: int = 0  # when they were first wanted
    trees: int = _FIRST_TREES
    fitted: int = 0  # when the last fit began
    next_fit: int = 0

    @property
    def nbytes(self) -> int:
        pages = {*self.sample.pages, *(self.fit.pages if self.fit else ())}
        return sum(page.nbytes for page in pages) + self.derived.nbytes + (self.booster.nbytes if self.booster else 0)

    def reserve(self, rows: int, inputs: int) -> bool:
        """Make room for so many more pending rows. Returns whether `derived` was replaced."""
        missing = max(self.pending.item() + rows - len(self.derived), 0), max(inputs - self.derived.shape[1], 0)
        if not (self.started and any(missing)):
            return False
        self.derived = np.pad(self.derived, ((0, missing[0]), (0, missing[1])))
        return True

    def start(self, history: History, n: int, max_bytes: int) -> None:
        """Begin to sample. The history's rows lack their derived inputs, so they serve only if those are not needed."""
        self.started, self.next_fit, layout = n, n + _FIRST_FIT, history.newest.layout
        if not layout.categories and n >= _FIRST_FIT:
            self._offer(history.latest(n), n, layout, max_bytes)
            self.next_fit = n

    def advance(self, history: History, n: int, work_per_row: float, max_bytes: int) -> int:
        """Do what is due at row `n`, and return when to call again. Fits take no more than `work_per_row`."""
        layout, intake = history.newest.layout, min(_INTAKE_ROWS, max_bytes // 16_384)
        is_due = not self.fit and n >= self.next_fit
        if self.pending.item() >= (1 if is_due else intake):
            self._offer(history.latest(self.pending.item()), n, layout, max_bytes)
        if is_due:
            self._begin_fit(layout, n, work_per_row, max_bytes // 4)
        if self.fit and n >= self.fit.next_step and (booster := self.fit.step()):
            self.booster, self.fit = booster, None
        return max(n + 1, min(self.fit.next_step if self.fit else self.next_fit, n + intake - self.pending.item()))

    def _offer(self, rows: Rows, n: int, layout: Layout, max_bytes: int) -> None:
        size, pending = len(rows.labels), self.pending.item()
        derived = self.derived[pending - size : pending] if pending else np.zeros((size, 0), np.uint8)
        self.sample.add(rows, derived, n, layout, 5 * max_bytes // 16)
        self.derived.fill(0)
        self.pending.fill(0)

    def _begin_fit(self, layout: Layout, n: int, work_per_row: float, max_bytes: int) -> None:
        self._choose_size(layout)
        trees, pages, rows = self.trees, self.sample.pages, len(self.sample)
        inputs = sum(layout.columns) + max((page.derived.shape[1] for page in pages), default=0)
        while trees > 1 and _most_bytes(trees, layout.classes, inputs) > max_bytes:
            trees = trees * 3 // 4
        per_tree = 40_000 + 30 * min(rows, 2_048) + rows * (3 if layout.classes <= 2 else padded(layout.classes) // 2)
        work = 500_000 + 4 * (rows + 1_024) * inputs + trees * per_tree
        gap = max(min(_GROWTH * n, _MAX_GAP), min(n // 2, _MIN_GAP), work / work_per_row)
        self.fitted, self.next_fit = n, n + int(gap)
        if rows:
            importance = self.booster.gains if self.booster else np.zeros(0)
            steps = math.ceil(work / _WORK_PER_STEP)  # a long fit's first is kept apart from the work above
            self.fit = SlowFit(pages, layout, trees, importance, n, steps, n + (steps > 1) * _ROWS_PER_STEP // 4)

    def _choose_size(self, layout: Layout) -> None:
        """Early stopping, one fit behind: did the last third of the trees help on the rows that came after them?"""
        newer = [page for page in self.sample.pages if page.positions.max(initial=-1) >= self.fitted]
        if not (self.booster and newer):
            return
        page = joined(newer, layout)
        chosen = np.flatnonzero(page.positions >= self.fitted)
        chosen = chosen[:: 1 + len(chosen) // 2_048]
        rows = Rows._make(column[chosen] for column in page.rows)
        size = self.booster.trees.size
        whole, shorter = (_losses(self.booster, trees, rows, page.derived[chosen]) for trees in (size, 2 * size // 3))
        weights = 1 / page.kept[chosen]
        factor = _MORE_TREES if whole @ weights < shorter @ weights else _FEWER_TREES
        self.trees = min(max(int(size * factor), _MIN_TREES), _MAX_TREES)

    def fits(self, layout: Layout) -> bool:
        return (
            all(page.rows.fit_in(layout) for page in self.sample.pages)
            and len(self.sample.rates) <= layout.classes
            and (self.booster is None or self.booster.trees.fit_in(layout))
            and (self.fit is None or self.fit.layout.fits_in(layout))
            and 0 <= self.pending.item() <= len(self.derived)
            and 0 < self.trees <= _MAX_TREES
        )


def _losses(booster: Booster, trees: int, rows: Rows, derived: U8) -> Array:
    """Each row's log loss under a booster's first trees."""
    probabilities = booster.probabilities(rows, derived, trees)
    return -np.log((probabilities * (booster.trees.classes == rows.labels[:, None])).sum(axis=1) + 1e-4)


def _most_bytes(trees: int, classes: int, inputs: int) -> int:
    """A bound on a booster's size: its masks, its scores, and its cuts and gains."""
    splits = 15 * trees
    return (
        2 * (splits + min(splits, inputs)) * padded(trees)
        + 64 * trees * classes
        + 136 * min(splits, inputs)
        + 48 * inputs
    )
