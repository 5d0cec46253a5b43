"""The base class of DP and RCD."""

from dataclasses import dataclass

from ..core.learner import Event, require, state
from ..core.rows import Layout
from ..core.snapshot import stored
from ..core.window import Page, Window
from ..trees.pool import StoredTree
from .bagging import ONCE
from .detecting import DetectingLearner
from .sub_ensembles import ACTIVE


@stored("Sample")
class Sample(Page):
    """Rows of one concept, which RCD compares with new ones."""


@stored("PastTree")
@dataclass(eq=False)
class PastTree:
    """A stored tree, and for RCD a sample of the rows that it learnt."""

    tree: StoredTree
    sample: Sample | None

    @property
    def nbytes(self) -> int:
        return self.tree.nbytes + (self.sample.rows.nbytes if self.sample else 0)


@dataclass(eq=False, kw_only=True)
class RepositoryLearner(DetectingLearner):
    """A learner with one active tree, a pool of past ones, and a buffer of rows by which to choose among them."""

    pool_size: int = 10
    buffer_size: int = 400

    buffer: Window = state()
    pool: list[PastTree] = state(default_factory=list)  # the oldest first

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.pool_size <= 100, "pool_size", "from 1 to 100")
        require(10 <= self.buffer_size <= 2_000, "buffer_size", "from 10 to 2000")
        share = self.max_bytes // 16  # the pool has four, a sample one, and the encoder the rest
        self._make_sub_ensembles(8 * share)
        self.buffer = Window(self.buffer_size, share)
        self._create(ACTIVE, ONCE, votes=True)
        self._reset_detector()

    def _retire_active_tree(self, sample: Sample | None = None) -> None:
        self.pool.append(PastTree(self.tree_pool.store(ACTIVE), sample))
        budget = self.max_bytes // 4
        if self.pool[-1].nbytes > budget:
            del self.pool[-1]
        while len(self.pool) > self.pool_size or sum(past.nbytes for past in self.pool) > budget:
            del self.pool[0]

    def _resume(self, index: int) -> None:
        """Take a stored tree from the pool, and make it the active one."""
        self.tree_pool.recover(ACTIVE, self.pool.pop(index).tree)

    def _window(self) -> Window:
        return self.buffer

    def _on_trigger(self) -> list[Event]:
        self.buffer.grow()
        return super()._on_trigger()

    def _resize(self, layout: Layout) -> None:
        super()._resize(layout)
        self.buffer.resize(layout)

    def _fits(self, layout: Layout) -> bool:
        trees_fit = all(past.tree.forest.layout.fits_in(layout) for past in self.pool)
        return super()._fits(layout) and self.buffer.layout == layout and len(self.pool) <= self.pool_size and trees_fit

    @property
    def remembered(self) -> dict[str, int | list[int]]:
        return {"models": len(self.pool)}

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.buffer.ring.nbytes + sum(past.nbytes for past in self.pool)
