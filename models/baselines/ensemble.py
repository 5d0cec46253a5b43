"""The base class of all five baselines."""

from abc import abstractmethod
from dataclasses import dataclass

from ..trees.pool import TreeLearner


@dataclass(eq=False, kw_only=True)
class Ensemble(TreeLearner):
    """A learner with a pool of trees, which drops some when the pool is full."""

    @abstractmethod
    def _drop_tree(self) -> bool:
        """Empty the slot that matters least. False if no tree can be spared."""

    def _reserve(self) -> None:
        """Make room for the next row. At the size limit, fewer trees that can learn do better than many that cannot."""
        self.tree_pool.reserve()
        while self.tree_pool.capped and self._drop_tree():
            self._repack()

    def _repack(self) -> None:
        """Free the space of trees that have gone, and reserve some for those that have come."""
        self.tree_pool.resize(self.tree_pool.layout)
