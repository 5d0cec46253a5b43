"""Boosted trees in the form that answers fastest (Lucchese et al., "QuickScorer", 2015).

No tree is walked. Each bin of each input has, for every tree, a mask of the leaves that a row in that bin can
reach. A row's masks, ANDed together, leave one leaf of each tree.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from ..core.arrays import F32, F64, I64, U8, U16, Array, within
from ..core.jit import inlined, kernel
from ..core.limits import MAX_FEATURES
from ..core.rows import Layout, Rows
from ..core.simd import WIDTH, broadcast, load, padded, store, trailing_zeros
from ..core.snapshot import stored
from .binning import Cuts, bin_of, read_inputs
from .growing import LEAVES
from .projection import Projection
from .softmax import ZERO, softmax
from .sparse_parts import MAX_DERIVED

_ALL_LEAVES = 2**LEAVES - 1


@stored("Trees")
class Trees(NamedTuple):
    """A booster's trees, as the masks and leaf scores that the kernel reads."""

    numeric: int
    categorical: int
    projection: Projection
    used: Annotated[I64, "used"]  # the inputs that any tree splits on
    cuts: Cuts  # of those inputs, in that order
    size: int  # the number of trees
    first_bins: Annotated[I64, "start"]  # of each used input, in the masks
    masks: Annotated[U16, "bin tree"]  # padded to whole vectors
    scores: Annotated[F32, "score"]  # [tree, leaf, class], flat and followed by one vector of padding
    classes: Annotated[I64, "class"]  # the model's index of each
    derived: int = 0  # how many derived inputs follow the features

    @classmethod
    def of(
        cls,
        splits: Array,
        scores: Array,
        cuts: Cuts,
        projection: Projection,
        classes: Array,
        inputs: tuple[int, int, int],
    ) -> Trees:
        """Build the masks from the trees' splits, keeping only the cuts that those use.

        `inputs` are the counts of the numeric, the categorical and the derived ones.
        """
        kept, counts = np.zeros(len(cuts.values), bool), np.zeros(len(cuts.imputed), np.int64)
        _mark_cuts(splits, cuts, kept, counts)
        used = np.flatnonzero(counts)
        starts = np.zeros(len(used) + 1, np.int64)
        np.cumsum(counts[used] // WIDTH * WIDTH + WIDTH, out=starts[1:])
        first_bins = np.zeros(len(used) + 1, np.int64)
        np.cumsum(counts[used] + 1, out=first_bins[1:])
        own = Cuts(np.full(starts[-1], np.inf), starts, cuts.imputed[used])
        masks = np.full((first_bins[-1], padded(len(splits))), _ALL_LEAVES, np.uint16)
        flat = np.zeros(scores.size + WIDTH, np.float32)
        flat[: scores.size] = scores.ravel()
        trees = cls(*inputs[:2], projection, used, own, len(splits), first_bins, masks, flat, classes, inputs[2])
        _fill_masks(trees, splits, cuts, kept, counts, np.empty(LEAVES, np.int64))
        return trees

    def is_valid(self) -> bool:
        cuts_before = np.concatenate([[0], np.cumsum(self.cuts.values < np.inf)])[self.cuts.starts]
        inputs = self.numeric + self.categorical + self.derived + len(self.projection.directions)
        return (
            0 <= self.derived <= MAX_DERIVED
            and len(self.used) == len(self.cuts.imputed) == len(self.first_bins) - 1 <= inputs
            and within(self.used, 0, inputs)
            and within(self.projection.features, 0, self.numeric)
            and within(self.first_bins[:-1], 0, len(self.masks))
            and within(self.first_bins[:-1] + np.diff(cuts_before), 0, len(self.masks))
            and self.masks.shape[1] == padded(self.size)
            and len(self.scores) == self.size * LEAVES * len(self.classes) + WIDTH
        )

    def fit_in(self, layout: Layout) -> bool:
        """Whether they need no more features and classes than a layout has."""
        own = Layout(self.numeric, (0,) * min(self.categorical, MAX_FEATURES + 1), len(self.classes))
        return self.categorical >= 0 and own.fits_in(layout) and within(self.classes, 0, layout.classes)


class TreeScratch(NamedTuple):
    """Buffers for `predict`."""

    inputs: F64
    places: I64
    leaves: U16

    @classmethod
    def of(cls, features: int) -> TreeScratch:
        return cls(np.empty(features + WIDTH), np.empty(features + WIDTH, np.int64), np.empty(WIDTH, np.uint16))


@stored("Booster")
@dataclass(eq=False)
class Booster:
    """Fitted gradient-boosted trees. They never change."""

    TABLE: ClassVar = "memory"
    IMMUTABLE: ClassVar = True

    trees: Trees
    priors: Annotated[F32, "class"]  # of `trees.classes`
    gains: Annotated[F64, "input"]  # the numeric features, the categorical ones, and then any derived inputs
    rows: int  # that it was fitted on

    @classmethod
    def blank(cls) -> Booster:
        """A booster that knows no class, which stands in where there is none."""
        none, scores = np.zeros(0, np.int64), np.zeros(0, np.float32)
        projection = Projection.none()
        cuts = Cuts(np.zeros(0), np.zeros(1, np.int64), np.zeros(0))
        trees = Trees(0, 0, projection, none, cuts, 0, cuts.starts, np.zeros((0, 0), np.uint16), scores, none)
        return cls(trees, scores, np.zeros(0), 0)

    @cached_property
    def nbytes(self) -> int:
        trees = self.trees
        small = 48 * len(self.gains) + 16 * len(self.priors) + 1024
        return trees.masks.nbytes + trees.scores.nbytes + trees.cuts.values.nbytes + small

    def reversed(self) -> Booster:
        """The same trees with their two classes swapped."""
        return Booster(self.trees._replace(classes=self.trees.classes[::-1].copy()), self.priors, self.gains, self.rows)

    def predict(self, rows: Rows) -> Array:
        """The likeliest class of each row."""
        no_inputs = np.zeros((len(rows.labels), 0), np.uint8)
        return self.trees.classes[self.probabilities(rows, no_inputs, self.trees.size).argmax(axis=1)]

    def probabilities(self, rows: Rows, derived: U8, trees: int) -> Array:
        """Each row's probabilities under the first trees, in the order of `trees.classes`."""
        out, scratch = (
            np.empty((len(rows.labels), padded(len(self.priors))), np.float32),
            TreeScratch.of(len(self.gains)),
        )
        predict(self.trees._replace(size=trees), rows, derived, 0, len(out), scratch, out)
        return out[:, : len(self.priors)]

    def is_valid(self) -> bool:
        trees = self.trees
        return (
            0 < len(self.priors) == len(trees.classes)
            and len(self.gains) == trees.numeric + trees.categorical + trees.derived
        )


@kernel
def predict(
    trees: Trees, rows: Rows, derived: U8, start: int, stop: int, scratch: TreeScratch, probabilities: Array
) -> None:
    """Fill `probabilities[row - start, class]`, which is padded to whole vectors, in the order of `trees.classes`."""
    classes = len(trees.classes)
    for row in range(max(start, 0), stop):
        scores = probabilities[np.uint64(row - start)]
        read_inputs(
            rows, derived, row, (trees.numeric, trees.categorical, trees.derived), trees.projection, scratch.inputs
        )
        for index in range(len(trees.used)):
            found = bin_of(trees.cuts, index, scratch.inputs[np.uint64(trees.used[index])])
            scratch.places[index] = (trees.first_bins[index] + found) * trees.masks.shape[1]
        for first in range(0, classes, WIDTH):
            store(scores, first, 0.0)
        for first_tree in range(0, trees.size, WIDTH):
            reached = broadcast(np.uint16(_ALL_LEAVES))
            for index in range(len(trees.used)):
                reached &= load(trees.masks, scratch.places[index] + first_tree)
            store(scratch.leaves, 0, trailing_zeros(reached | 1 << LEAVES - 1))  # damaged masks may leave none
            for first in range(0, classes, WIDTH):
                sums = broadcast(ZERO)  # lanes past the last class hold the next leaf's scores, and are ignored
                for lane in range(min(WIDTH, trees.size - first_tree)):
                    sums += load(trees.scores, ((first_tree + lane) * LEAVES + scratch.leaves[lane]) * classes + first)
                store(scores, first, load(scores, first) + sums)
    for row in range(stop - start):  # on its own, so that the processor can overlap the rows
        softmax(probabilities[row], classes)


@inlined
def _cut_at(cuts: Cuts, index: int, bin_number: int) -> int:
    """The place of the cut above a bin, or -1 where there is none."""
    place = cuts.starts[index] + bin_number
    return place if bin_number >= 0 and place < cuts.starts[index + 1] and cuts.values[place] < np.inf else -1


@kernel
def _mark_cuts(splits: Array, cuts: Cuts, kept: Array, counts: Array) -> None:
    for split in splits.flat:
        for side in split["low"], split["high"]:
            place = _cut_at(cuts, split["input"], side) if split["gain"] > 0 else -1
            if place >= 0 and not kept[place]:
                kept[place] = True
                counts[split["input"]] += 1


@kernel
def _fill_masks(trees: Trees, splits: Array, cuts: Cuts, kept: Array, positions: Array, below: Array) -> None:
    own = trees.cuts
    for position, index in enumerate(trees.used):
        positions[index], place = position, own.starts[position]
        for cut in range(cuts.starts[index], cuts.starts[index + 1]):
            if kept[cut]:
                own.values[place], place = cuts.values[cut], place + 1
    for tree in range(len(splits)):
        for leaf in range(LEAVES):
            below[leaf] = 1 << leaf
        for new in range(LEAVES - 1, 0, -1):  # so that `below` has all the leaves that later splits made of each
            split = splits[tree, new]
            if split["gain"] > 0:
                position, old = positions[split["input"]], split["leaf"]
                low, high = _cut_at(cuts, split["input"], split["low"]), _cut_at(cuts, split["input"], split["high"])
                for place in range(trees.first_bins[position], trees.first_bins[position + 1]):
                    top = own.values[own.starts[position] + place - trees.first_bins[position]]  # of this bin
                    moves = (low < 0 or top > cuts.values[low]) and (high < 0 or top <= cuts.values[high])
                    trees.masks[place, tree] &= ~below[old if moves else new]
                below[old] |= below[new]
