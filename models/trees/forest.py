"""The arrays that hold any number of Hoeffding trees, and copying trees between such arrays.

A leaf gets a *scaler* with its first row, and a *block* of statistics with its first row of each class, so a tree pays
only for what it has seen. Entry 0 of the nodes, scalers and blocks is blank and stands for "none". Space is handed out
in order and never reused; the live trees are copied to fresh arrays when it runs out.
"""

from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F64, U16, U32, Array, Records, within
from ..core.jit import inlined, kernel
from ..core.rows import Layout
from ..core.snapshot import stored, stored_record
from ..core.voting import FADED

HEADER = stored_record(
    "forest_header",
    nodes="i8",  # entries in use
    scalers="i8",
    blocks="i8",
    spare="i8",  # scalers and blocks that one row can claim
    grace_period="f8",
    split_confidence="f8",
    tie_threshold="f8",
    split_due="?",
    capped="?",  # at its size limit: no more splits, and no more requests for room
)
TREE = stored_record("tree", root="u4", due_leaf="u4", trained="f8", **FADED)
NODE = stored_record(
    "node",
    threshold="f8",  # a number, or a category's code
    pending_weight="f4",  # the weight learnt since the last attempt to split
    test="u2",
    feature="u2",
    first_child="u4",
    branches="u2",
    default_branch="u2",  # the branch for a missing or unknown value
    scaler="u4",
)
LEAF, BELOW, EQUALS, MULTIWAY = range(4)  # a node's test

# A scaler maps each numeric feature into [-1, 1], so that no statistic depends on the feature's unit.
# The origin is NaN until the leaf has seen a value, and the scale until it has seen two different ones.
# The step is the least distance from the origin seen so far: how finely the feature is measured.
ORIGIN, SCALE, STEP = range(3)
# A block's Gaussians, in those units. SQUARES sums the squared deviations; PRECISION is 1 / variance.
MEAN, PRECISION, WEIGHT, SQUARES, LOWEST, HIGHEST = range(6)


@stored("Forest")
class Forest(NamedTuple):
    """Hoeffding trees as flat arrays. Each tree is in a numbered slot, which is empty if its root is 0."""

    header: Annotated[Records, HEADER, "1"]
    trees: Annotated[Records, TREE, "slot"]
    nodes: Annotated[Records, NODE, "node"]
    weights: Annotated[F64, "node class"]
    blocks: Annotated[U32, "node class"]  # the index of each block
    scalers: Annotated[F64, "scaler 3 numeric"]  # ORIGIN, SCALE and STEP
    cardinality: Annotated[U16, "scaler categorical"]  # one more than the highest code seen
    gaussians: Annotated[F64, "block 6 numeric"]
    counts: Annotated[U32, "block count"]  # for each categorical feature its total, then a count for each code
    totals_at: Annotated[U32, "start"]  # where each categorical feature's total is, and then the end

    @property
    def layout(self) -> Layout:
        capacities = np.diff(self.totals_at.astype(np.int64)) - 1
        return Layout(self.scalers.shape[2], tuple(capacities.tolist()), self.weights.shape[1])

    def is_valid(self) -> bool:
        (nodes, scalers, blocks, *_), layout = self.header.item(), self.layout
        indices = np.flatnonzero((self.nodes["test"] != LEAF) | (self.nodes["branches"] != 0))
        splits = self.nodes[indices]
        first, branches = splits["first_child"].astype(np.int64), splits["branches"]
        # No node has two parents, and children follow their parent, so that every walk ends.
        spans = sorted(
            [
                *zip(first.tolist(), branches.tolist(), strict=True),
                *((root, 1) for root in self.trees["root"].tolist() if root),
            ]
        )
        return (
            all(start + length <= after for (start, length), (after, _) in pairwise([*spans, (nodes, 0)]))
            and bool(((first > indices) & (branches >= 2) & (splits["default_branch"] < branches)).all())
            and within(splits["test"], BELOW, MULTIWAY + 1)
            and bool((splits["feature"] < np.where(splits["test"] == BELOW, *layout.columns)).all())
            and 0 < nodes <= len(self.nodes)
            and scalers <= len(self.scalers)
            and blocks <= len(self.counts)
            and within(self.trees["due_leaf"], 0, nodes)
            and within(self.nodes["scaler"], 0, scalers)
            and within(self.blocks, 0, blocks)
            and blocks > 0
            and (len(layout.categories), self.totals_at[-1]) == (self.cardinality.shape[1], self.counts.shape[1])
            and bool((self.cardinality <= layout.categories).all())
        )


class Sizes(NamedTuple):
    """Numbers of nodes, scalers and blocks."""

    nodes: int
    scalers: int
    blocks: int

    def times(self, factor: float) -> Sizes:
        return Sizes(int(self.nodes * factor), int(self.scalers * factor), int(self.blocks * factor))

    def plus(self, other: Sizes) -> Sizes:
        return Sizes(self.nodes + other.nodes, self.scalers + other.scalers, self.blocks + other.blocks)

    def nbytes(self, layout: Layout) -> int:
        columns = len(layout.categories)
        return (
            self.nodes * (NODE.itemsize + 12 * layout.classes)
            + self.scalers * (24 * layout.numeric + 2 * columns)
            + self.blocks * (48 * layout.numeric + 4 * (sum(layout.categories) + columns))
        )


BLANKS = Sizes(1, 1, 1)


def allocate(layout: Layout, slots: int, capacity: Sizes) -> Forest:
    """Empty arrays for `slots` trees. `capacity` includes the blank entries."""
    places = [0]
    for codes in layout.categories:
        places.append(places[-1] + 1 + codes)
    forest = Forest(
        np.zeros(1, HEADER),
        np.zeros(slots, TREE),
        np.zeros(capacity.nodes, NODE),
        np.zeros((capacity.nodes, layout.classes)),
        np.zeros((capacity.nodes, layout.classes), np.uint32),
        np.ones((capacity.scalers, 3, layout.numeric)),
        np.zeros((capacity.scalers, len(layout.categories)), np.uint16),
        np.zeros((capacity.blocks, 6, layout.numeric)),
        np.zeros((capacity.blocks, places[-1]), np.uint32),
        np.array(places, np.uint32),
    )
    _make_blank(forest)
    return forest


@kernel
def _make_blank(forest: Forest) -> None:
    header = forest.header[0]
    header["nodes"] = header["scalers"] = header["blocks"] = 1
    for feature in range(forest.scalers.shape[2]):
        for scaler in range(len(forest.scalers)):
            forest.scalers[scaler, ORIGIN, feature] = forest.scalers[scaler, SCALE, feature] = np.nan
        for block in range(len(forest.gaussians)):
            forest.gaussians[block, PRECISION, feature] = 1.0  # as wide as the scaler


@kernel
def measure(forest: Forest, first_slot: int, last_slot: int, queue: Array) -> tuple[int, int, int]:
    """Count the nodes, scalers and blocks of the trees in a range of slots. `queue` is as long as the nodes."""
    nodes = scalers = blocks = 0
    for slot in range(first_slot, last_slot):
        if forest.trees[slot]["root"]:
            queue[nodes] = forest.trees[slot]["root"]
            nodes += 1
    position = 0
    while position < nodes:
        index = queue[position]
        node = forest.nodes[index]
        for branch in range(node["branches"]):
            queue[nodes] = node["first_child"] + branch
            nodes += 1
        scalers += node["scaler"] != 0
        for label in range(forest.blocks.shape[1]):
            blocks += forest.blocks[index, label] != 0
        position += 1
    return nodes, scalers, blocks


@kernel
def fill_typical(forest: Forest, deviations: F64, typical: F64) -> None:
    """Fill `typical[i, feature]` with the mean plus `deviations[i]` standard deviations, over some of the leaves."""
    nodes = forest.header[0]["nodes"]
    for feature in range(typical.shape[1]):
        weight = mean = squares = 0.0
        for node in range(1, nodes, 1 + nodes // 128):
            origin = forest.scalers[forest.nodes[node]["scaler"], ORIGIN, feature]
            scale = forest.scalers[forest.nodes[node]["scaler"], SCALE, feature]
            unit = 0.0 if np.isnan(scale) else 1.0 / scale
            for block in forest.blocks[node]:
                stats = forest.gaussians[block]
                if stats[WEIGHT, feature] > 0.0:
                    shift, weight = origin + stats[MEAN, feature] * unit - mean, weight + stats[WEIGHT, feature]
                    share = stats[WEIGHT, feature] / weight
                    mean += shift * share
                    squares += stats[SQUARES, feature] * unit**2 + shift**2 * stats[WEIGHT, feature] * (1.0 - share)
        for index in range(len(deviations)):
            typical[index, feature] = mean + deviations[index] * np.sqrt(squares / weight)


@kernel
def copy_trees(source: Forest, first_slot: int, count: int, target: Forest, target_slot: int, capacity: Sizes) -> None:
    """Copy trees, level by level, into a forest whose layout is at least as wide.

    The target is filled no further than `capacity`. A node whose children do not fit becomes a leaf, and a
    leaf whose statistics do not fit keeps only its class weights.
    """
    header = target.header[0]
    index = header["nodes"]
    # Until a copied node has its turn, its `scaler` says which of the source's nodes it is.
    for offset in range(count):
        tree, copied = source.trees[first_slot + offset], target.trees[target_slot + offset]
        copied["trained"], copied["hits"], copied["trials"] = tree["trained"], tree["hits"], tree["trials"]
        copied["root"] = copied["due_leaf"] = 0
        if tree["root"]:
            copied["root"] = header["nodes"]
            target.nodes[header["nodes"]]["scaler"] = tree["root"]
            header["nodes"] += 1

    while index < header["nodes"]:
        copied = target.nodes[index]
        original = copied["scaler"]
        node = source.nodes[original]
        copied["scaler"], copied["pending_weight"] = 0, node["pending_weight"]
        for label in range(source.weights.shape[1]):
            target.weights[index, label] = source.weights[original, label]
        for offset in range(count if source.header[0]["split_due"] else 0):
            if source.trees[first_slot + offset]["due_leaf"] == original:
                target.trees[target_slot + offset]["due_leaf"] = index
                header["split_due"] = True

        if node["branches"] and header["nodes"] + node["branches"] <= capacity.nodes:
            copied["test"], copied["feature"], copied["threshold"] = (
                node["test"],
                node["feature"],
                node["threshold"],
            )
            copied["first_child"], copied["branches"] = header["nodes"], node["branches"]
            copied["default_branch"] = node["default_branch"]
            for branch in range(node["branches"]):
                target.nodes[header["nodes"]]["scaler"] = node["first_child"] + branch
                header["nodes"] += 1
        elif node["scaler"] and header["scalers"] < capacity.scalers:
            copied["scaler"] = header["scalers"]
            header["scalers"] += 1
            _copy_table(source.scalers[node["scaler"]], target.scalers[copied["scaler"]])
            for feature in range(source.cardinality.shape[1]):
                target.cardinality[copied["scaler"], feature] = source.cardinality[node["scaler"], feature]
            for label in range(source.blocks.shape[1]):
                if source.blocks[original, label] and header["blocks"] < capacity.blocks:
                    target.blocks[index, label] = header["blocks"]
                    _copy_block(source, source.blocks[original, label], target, header["blocks"])
                    header["blocks"] += 1
        index += 1


@inlined
def _copy_table(source: Array, target: Array) -> None:
    for statistic in range(source.shape[0]):
        for feature in range(source.shape[1]):
            target[statistic, feature] = source[statistic, feature]


@inlined
def _copy_block(source: Forest, block: int, target: Forest, copied: int) -> None:
    _copy_table(source.gaussians[block], target.gaussians[copied])
    for feature in range(source.cardinality.shape[1]):
        first, first_copied = source.totals_at[feature], target.totals_at[feature]
        for place in range(np.int64(source.totals_at[feature + 1]) - np.int64(first)):
            target.counts[copied, first_copied + place] = source.counts[block, first + place]
