"""RCD: Gonçalves and Barros, "RCD: A Recurring Concept Drift Framework", Pattern Recognition Letters, 2013."""

from dataclasses import dataclass

import numpy as np

from ..core.learner import Event, require, state
from ..core.rows import Rows
from ..core.snapshot import stored
from ..drift.detectors import STABLE, WARNING
from ..trees.pool import correctness
from .bagging import ONCE
from .repository import RepositoryLearner, Sample
from .sub_ensembles import ACTIVE
from .two_sample import p_value

STANDBY = ACTIVE + 1  # the tree that a warning starts


@stored("RCD")
@dataclass(eq=False, kw_only=True)
class RCD(RepositoryLearner):
    """One active tree. After a drift it resumes a past tree whose rows cannot be told from the new ones.

    >>> model = RCD(significance=0.05)
    >>> model.learn_one({"volts": 2.7}, "low")
    >>> model.predict_one({"volts": 2.7})
    'low'
    """

    pool_size: int = 15
    neighbours: int = 5
    significance: float = 0.01

    sample: Sample | None = state(default=None)  # of the active tree's concept
    warned_at: int | None = state(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.neighbours <= 100, "neighbours", "from 1 to 100")
        require(0 < self.significance < 1, "significance", "between 0 and 1")
        self.counters["uses_warnings"] = True
        self._review_in(self.buffer_size)

    @property
    def _shape(self) -> tuple[int, int]:
        return 2, 1

    def _on_trigger(self) -> list[Event]:
        events = super()._on_trigger()
        rows, _, level, *_ = self.counters.item()
        if level == WARNING and self.warned_at is None:
            self.warned_at = rows
            self._create(STANDBY, ONCE, votes=False)
            self._reserve()
        elif level == STABLE and self.warned_at is not None:
            self.warned_at = None
            self._remove(STANDBY)
        return events

    def _on_drift(self) -> None:
        """The standby tree takes over at once. The test waits until the buffer holds only rows since the warning."""
        if self.sample:
            self._retire_active_tree(self.sample)
        if not self._trees["root"][STANDBY, 0]:
            self._create(STANDBY, ONCE, votes=False)
        self._review_in(max(1, self.buffer_size - int(self._trees["trained"][STANDBY, 0])))
        self._move(STANDBY, ACTIVE, ONCE)
        self.sample = self.warned_at = None
        self._reset_detector()

    def _review(self) -> None:
        rows = self.buffer.latest(self.buffer_size)
        self.sample = Sample(rows)
        for index in self._candidates(rows):
            sample = self.pool[index].sample
            assert sample
            past_rows = sample.rows.resized(len(sample.rows.labels), self.tree_pool.layout)
            if p_value(past_rows, rows, self.neighbours) > self.significance:
                self._resume(index)
                self._reset_detector()
                return

    def _candidates(self, rows: Rows) -> list[int]:
        """The stored trees that do as well on the buffer as the new one has done, the best first."""
        bits = correctness([(past.tree.forest, 0) for past in self.pool], rows, self.tree_pool.layout)
        scores = np.bitwise_count(bits).sum(axis=1) / len(rows.labels)
        own = self._accuracies()[ACTIVE]
        return [index for index in np.argsort(-scores, kind="stable").tolist() if scores[index] >= own]

    @property
    def nbytes(self) -> int:
        return super().nbytes + (self.sample.rows.nbytes if self.sample else 0)
