"""The memory of past models, kept diverse (Section III-C)."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from ..core.arrays import U64, Array
from ..core.rows import Layout, Rows
from ..core.snapshot import stored
from ..core.window import Page, Window
from ..trees.pool import StoredTree, TreePool, correctness
from .diversity import most_similar

SAMPLE_ROWS = 128  # more tell models apart no better, and on noisy streams they set the speed


@stored("Probe")
class Probe(Page):
    """A past window of rows, on which the stored models' answers are already known."""


@stored("Memory")
@dataclass(eq=False)
class Memory:
    """The stored trees. They are compared on a probe, since trying each on every new window would be ten times slower.

    The probe is renewed whenever they have to answer a window anyway, and at the latest after `capacity` arrivals.
    """

    capacity: int
    max_bytes: int
    similarity_threshold: float
    trees: list[StoredTree] = field(default_factory=list)
    tree_bytes: int = 0
    probe: Probe | None = None
    bits: Annotated[U64, "tree word"] = field(
        default_factory=lambda: np.empty((0, 0), np.uint64)
    )  # which of the probe's rows each gets right
    arrivals: int = 0  # since the probe was renewed

    @property
    def nbytes(self) -> int:
        return self.tree_bytes + self.bits.nbytes + (self.probe.rows.nbytes if self.probe else 0)

    def examine(self, window: Window) -> tuple[Array, Rows]:
        """Which of the window's newest rows each stored model gets right, and those rows."""
        rows = window.latest(SAMPLE_ROWS)
        bits = correctness([(tree.forest, 0) for tree in self.trees], rows, window.layout)
        # A few rows, as between two alarms in a burst, tell models apart worse than an older probe does.
        if 2 * len(rows.labels) >= self._probe_length():
            self.probe, self.bits, self.arrivals = Probe(rows), bits, 0
        return bits, rows

    def save(self, tree_pool: TreePool, slot: int, window: Window) -> None:
        """Store a live tree, unless the memory is full and has a more trained one like it."""
        if not self.capacity:
            return
        full = len(self.trees) >= self.capacity
        self.arrivals += 1
        if full and (self.probe is None or self.arrivals > self.capacity):
            self.examine(window)
        bits = self.bits
        if self.probe:
            bits = np.concatenate([bits, correctness([(tree_pool.forest, slot)], self.probe.rows, tree_pool.layout)])
        similar = None
        if full:
            nearest, _, q = most_similar(bits, len(self.trees), self._probe_length())
            if q > self.similarity_threshold:
                if self.trees[nearest].trained >= tree_pool.forest.trees["trained"][slot]:
                    return
                similar = nearest
        newcomer = tree_pool.store(slot)
        if newcomer.nbytes > self.max_bytes:
            return
        self.trees.append(newcomer)
        self.bits, self.tree_bytes = bits, self.tree_bytes + newcomer.nbytes
        if similar is not None:
            self._forget(similar)
        while len(self.trees) > self.capacity or self.tree_bytes > self.max_bytes:
            self._forget(self._most_redundant(window))

    def resize(self, layout: Layout) -> None:
        if self.probe and self.probe.rows.columns != layout.columns:
            self.probe = None

    def _most_redundant(self, window: Window) -> int:
        """The less trained of the two most similar models, the newcomer aside."""
        if self.probe is None:
            self.examine(window)
        first, second, _ = most_similar(self.bits[:-1], 1, self._probe_length())
        return first if self.trees[first].trained <= self.trees[second].trained else second

    def _probe_length(self) -> int:
        return len(self.probe.rows.labels) if self.probe else 0

    def _forget(self, index: int) -> None:
        self.tree_bytes -= self.trees.pop(index).nbytes
        self.bits = np.concatenate([self.bits[:index], self.bits[index + 1 :]])
