"""The Python side of a forest: adding, storing and recovering trees within a byte budget."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import numpy as np

from ..core import platt
from ..core.arrays import F64, Array
from ..core.learner import Learner, require, state
from ..core.reasons import TYPICAL
from ..core.rows import Layout, Rows
from ..core.snapshot import stored
from .forest import BLANKS, Forest, Sizes, allocate, copy_trees, fill_typical, measure
from .leaves import Scratch, mark_correct
from .sparsity import Sparsity
from .splits import split_due_leaves

_GROWTH = 1.5  # fresh arrays have this much room for each entry in use
_SPARE_NODES = 16
_SPLIT_PARAMETERS = "grace_period", "split_confidence", "tie_threshold"
_NOTHING = Sizes(0, 0, 0)


@dataclass(eq=False, kw_only=True)
class TreeLearner(Learner):
    """The base of every learner that is made of Hoeffding trees, with their parameters."""

    grace_period: int = 200
    split_confidence: float = 1e-7
    tie_threshold: float = 0.05

    tree_pool: TreePool = state()
    sparsity: Sparsity = state(default_factory=Sparsity.new)
    calibration: Annotated[F64, "class 7"] = state(default_factory=platt.new_table)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.grace_period <= 10**7, "grace_period", "from 1 to 10000000")
        require(0 < self.split_confidence < 1, "split_confidence", "between 0 and 1")
        require(0 <= self.tie_threshold <= 1, "tie_threshold", "from 0 to 1")

    def _new_tree_pool(self, max_bytes: int) -> TreePool:
        layout = self.encoder.layout
        forest = allocate(layout, self._slot_count, BLANKS.plus(Sizes(2, 0, 0)))
        self._configure_splits(forest)
        return TreePool(forest, layout, max_bytes)

    def _configure_splits(self, forest: Forest) -> None:
        for name in _SPLIT_PARAMETERS:
            forest.header[name] = getattr(self, name)

    def _on_mutation(self) -> None:
        self._configure_splits(self.tree_pool.forest)

    def _resize(self, layout: Layout) -> None:
        self.tree_pool.resize(layout)
        self.sparsity, self.calibration = (
            self.sparsity.resized(layout.numeric),
            platt.resized(self.calibration, layout.classes),
        )

    def _fits(self, layout: Layout) -> bool:
        forest = self.tree_pool.forest
        return (
            len(forest.trees) == self._slot_count
            and bool(forest.trees["root"].any())
            and self.tree_pool.layout == forest.layout == layout
            and (len(self.sparsity.only_ones), len(self.calibration)) == (layout.numeric, layout.classes)
        )

    def _typical_numbers(self) -> F64:
        typical = np.zeros((len(TYPICAL), self.encoder.layout.numeric))
        fill_typical(self.tree_pool.forest, TYPICAL, typical)
        return typical

    @property
    def _slot_count(self) -> int:
        """The most trees that are live at once."""
        return 1

    @property
    def nbytes(self) -> int:
        return self.encoder.nbytes + self.tree_pool.nbytes + self.calibration.nbytes


@stored("StoredTree")
@dataclass(eq=False)
class StoredTree:
    """A tree that learns no more, in arrays of its own."""

    TABLE: ClassVar = "memory"
    IMMUTABLE: ClassVar = True

    forest: Forest
    trained: float
    nbytes: int

    def is_valid(self) -> bool:
        return len(self.forest.trees) == 1


@stored("TreePool")
@dataclass(eq=False)
class TreePool:
    """A learner's live trees, in numbered slots. Its arrays never pass `max_bytes`."""

    forest: Forest
    layout: Layout
    max_bytes: int
    nbytes: int = field(default=0)

    @property
    def capped(self) -> bool:
        """Whether the pool is at its size limit, where its trees stop splitting."""
        return self.forest.header["capped"].item()

    def new_tree(self, slot: int) -> None:
        """Put an untrained tree in a slot, in place of any that was there."""
        self.forest.trees[slot] = 0
        root = self._used().nodes
        if root == len(self.forest.nodes) or self.capped:
            self._rebuild(self.layout, Sizes(1, 0, 0))
            root = self._used().nodes
        self.forest.trees["root"][slot] = root
        self.forest.header["nodes"] = root + 1

    def store(self, slot: int) -> StoredTree:
        """A copy of the tree in a slot."""
        capacity = self._measure(slot, slot + 1).plus(BLANKS)
        forest = allocate(self.layout, 1, capacity)
        copy_trees(self.forest, slot, 1, forest, 0, capacity)
        return StoredTree(forest, forest.trees["trained"].item(), capacity.nbytes(self.layout))

    def recover(self, slot: int, tree: StoredTree) -> None:
        """Put a copy of a stored tree in a slot, cut back if there is no room for all of it."""
        self.forest.trees[slot] = 0
        size = _capacity_of(tree.forest)
        if any(
            needed > capacity
            for needed, capacity in zip(self._used().plus(size), _capacity_of(self.forest), strict=True)
        ):
            self._rebuild(self.layout, size)
        copy_trees(tree.forest, 0, 1, self.forest, slot, _capacity_of(self.forest))
        self.reserve()

    def resize(self, layout: Layout) -> None:
        self._rebuild(layout, _NOTHING)

    def reserve(self) -> None:
        """Finish the splits that the kernel had no room for, and make room for the next row."""
        _, scalers, blocks, spare, *_, split_due, capped = self.forest.header.item()
        if split_due:
            while nodes := split_due_leaves(self.forest, Scratch.of(self.layout)):
                self._rebuild(self.layout, Sizes(nodes, 0, 0))
            self.reserve()
        elif not capped and (scalers + spare > len(self.forest.scalers) or blocks + spare > len(self.forest.counts)):
            self._rebuild(self.layout, _NOTHING)

    def _used(self) -> Sizes:
        return Sizes(*self.forest.header.item()[:3])

    def _measure(self, first_slot: int, last_slot: int) -> Sizes:
        return Sizes(*measure(self.forest, first_slot, last_slot, np.empty(len(self.forest.nodes), np.uint32)))

    def _rebuild(self, layout: Layout, extra: Sizes) -> None:
        """Copy the live trees to fresh arrays, with room for `extra` and for growth if the budget allows."""
        old, slots = self.forest, len(self.forest.trees)
        spare = min(slots, 2 + int(np.count_nonzero(old.trees["root"])))
        fixed = BLANKS.plus(Sizes(slots, 0, 0))  # every slot can always hold a root
        needed = self._measure(0, slots).plus(extra).plus(Sizes(_SPARE_NODES, spare, spare))
        affordable = max(0, self.max_bytes - fixed.nbytes(layout)) / needed.nbytes(layout)
        capacity = needed.times(min(_GROWTH, affordable)).plus(fixed)

        self.forest, self.layout, self.nbytes = allocate(layout, slots, capacity), layout, capacity.nbytes(layout)
        for name in _SPLIT_PARAMETERS:
            self.forest.header[name] = old.header[name]
        self.forest.header["spare"], self.forest.header["capped"] = spare, affordable < _GROWTH
        free_slots = slots - int(np.count_nonzero(old.trees["root"]))
        copy_trees(old, 0, slots, self.forest, 0, capacity.plus(Sizes(-free_slots, 0, 0)))


def _capacity_of(forest: Forest) -> Sizes:
    return Sizes(len(forest.nodes), len(forest.scalers), len(forest.counts))


def correctness(trees: list[tuple[Forest, int]], rows: Rows, layout: Layout) -> Array:
    """For each tree, given by its forest and slot, a row of bits that say which rows it gets right."""
    bits, scratch = np.empty((len(trees), (len(rows.labels) + 63) // 64), np.uint64), Scratch.of(layout, pairs=64)
    for (forest, slot), marks in zip(trees, bits, strict=True):
        mark_correct(forest, slot, rows, marks, scratch)
    return bits
