"""Diversity Pool (Chiu and Minku, 2018)."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ..cdcms.diversity import most_similar
from ..core.arrays import Array
from ..core.learner import require
from ..core.snapshot import stored
from ..trees.pool import correctness
from .bagging import NEVER, ONCE
from .repository import RepositoryLearner
from .sub_ensembles import ACTIVE


@stored("DiversityPool")
@dataclass(eq=False, kw_only=True)
class DiversityPool(RepositoryLearner):
    """One active tree, and a diverse pool of past ones that compete with a new tree after each drift.

    >>> model = DiversityPool(pool_size=5)
    >>> model.learn_one({"hour": 3}, "night")
    >>> model.predict_one({"hour": 3})
    'night'
    """

    reuse_margin: float = 1.96  # standard errors by which a stored tree may trail the new one

    def __post_init__(self) -> None:
        super().__post_init__()
        require(-10 <= self.reuse_margin <= 10, "reuse_margin", "from -10 to 10")

    @property
    def _shape(self) -> tuple[int, int]:
        return 1 + self.pool_size, 1

    def _on_drift(self) -> None:
        """Let the pool and a new tree vote by their accuracy until the buffer is full."""
        self._retire_active_tree()
        self._create(ACTIVE, ONCE, votes=True)
        for sub_ensemble, past in enumerate(self.pool, ACTIVE + 1):
            self.tree_pool.recover(sub_ensemble, past.tree)
            self._configure(sub_ensemble, NEVER, votes=True)
        self.buffer.clear()
        self._reset_detector(detecting=False)
        self._review_in(self.buffer_size)

    def _review(self) -> None:
        """Resume the best stored tree, unless the new one did clearly better."""
        own = self._accuracies()[ACTIVE]
        self._remove(slice(ACTIVE + 1, None))
        self._reset_detector()
        if not self.pool:
            return
        rows = self.buffer.latest(self.buffer_size)
        trees = [*((past.tree.forest, 0) for past in self.pool), (self.tree_pool.forest, ACTIVE)]
        bits, count = correctness(trees, rows, self.tree_pool.layout), len(rows.labels)
        scores = np.bitwise_count(bits[:-1]).sum(axis=1) / count
        best = scores.max()
        redundant = most_redundant(bits, count)  # even if there is room, so that a warm-up compiles it
        if own <= best + self.reuse_margin * math.sqrt(best * (1 - best) / count):
            self._resume(int(scores.argmax()))
        elif len(self.pool) == self.pool_size:
            del self.pool[redundant]


def most_redundant(bits: Array, rows: int) -> int:
    """The tree, the last aside, whose removal leaves the lowest mean Q: the one whose own pairs sum highest."""
    sums = np.zeros(len(bits))
    for pair in map(list, combinations(range(len(bits)), 2)):
        sums[pair] += most_similar(bits[pair], 1, rows)[2]
    return int(sums[:-1].argmax())
