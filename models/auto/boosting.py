"""Gradient boosting. Each tree is grown on the gradient of one class, and its leaves score every class."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import F32, F64, U8, U64, Array, Records
from ..core.jit import inlined, kernel
from ..core.rows import Rows
from ..core.simd import WIDTH, load, padded, store, where
from .binning import Binned, bin_rows
from .booster import Booster, Trees
from .growing import LEAVES, SPLIT, Grower, Regularisation, grow
from .loss import Loss, fill_gradients, take_step
from .projection import Projection
from .scaling import Scale
from .softmax import ONE

_MIN_GAIN, _UNUSED_FEATURE_PENALTY = 1.0, 3.0
_MIN_RESIDUAL = 0.25  # the sum of a class's residuals at which more trees are pointless
_GOLDEN = 0x9E3779B9
_EVEN_SHARE = 0.2  # of the mean residual, which is added to each row's chance of being sampled


class BoostingParameters(NamedTuple):
    trees: int = 32
    bins: int = 128
    sample_rows: int = 2048
    learning_rate: float = 0.3
    regularisation: Regularisation = Regularisation(ridge=2.0, min_hessian=0.5)
    best_inputs: int = 8  # of a tree's sixteen, those chosen by their gain so far. The others are drawn at random

    @classmethod
    def within(cls, max_bytes: int, classes: int) -> BoostingParameters:
        """The default parameters, with fewer trees if their scores would pass `max_bytes`."""
        return cls(trees=min(cls().trees, max(1, max_bytes // (4 * LEAVES * classes))))


class _Fit(NamedTuple):
    """The state of one run of boosting."""

    loss: Loss
    gains: F64  # [input]
    leaves: U8  # [row], padded to whole vectors
    splits: Records  # [tree, leaf]
    scores: F32  # [tree, leaf, class], padded to whole vectors
    random: U64  # the generator's state


class Boosting:
    """One fit, whose trees may be grown a few at a time. How they are shared out never changes them.

    `importance` is each input's so far, and `earlier` its gain in the last fit to this concept. With a `scale`, the
    trees also get projections of the numbers.
    """

    def __init__(
        self,
        rows: Rows,
        parameters: BoostingParameters,
        importance: Array,
        seed: int,
        derived: U8 | None = None,
        weights: Array | None = None,
        scale: Scale | None = None,
        earlier: Array | None = None,
    ) -> None:
        size, sizes = len(rows.labels), np.bincount(rows.labels)
        self._classes = np.flatnonzero(sizes)
        labels = (np.cumsum(sizes > 0, dtype=np.int32) - 1)[rows.labels]
        derived = np.zeros((size, 0), np.uint8) if derived is None else derived
        self._counts, self._parameters, self.made = (*rows.columns, derived.shape[1]), parameters, 0
        self._projection = Projection.none()
        if scale:
            numeric = importance[: len(scale.centres)]
            self._projection = Projection.fit(rows.numbers, labels, sizes[self._classes], scale, numeric)
        bins = min(parameters.bins, max(WIDTH, size // 8))
        self._cuts, self._binned = bin_rows(rows, derived, self._projection, bins, by_class=weights is not None)
        self._grower = Grower.of(self._binned, bins, _min_gains(earlier, len(self._binned.sizes)))

        weights = np.ones(size) if weights is None else weights
        totals = np.bincount(labels, weights)
        self._priors = (totals / totals.sum()).astype(np.float32)
        self._fit = _Fit(
            Loss.of(labels, weights, self._priors),
            np.zeros(len(self._binned.sizes) + 1),
            np.empty(padded(size), np.uint8),
            np.zeros((parameters.trees, LEAVES), SPLIT),
            np.zeros((parameters.trees, LEAVES, padded(len(totals))), np.float32),
            np.array([seed], np.uint64),
        )
        self._fit.gains[: len(importance)] = 1e-9 * importance  # only to choose the first tree's inputs

    def grow(self, trees: int) -> None:
        """Add so many trees, or fewer if the rows are fitted."""
        stop = min(self.made + trees, self._parameters.trees)
        self.made = _boost(self._fit, self._grower, self._binned, self._parameters, self.made, stop)

    def finish(self) -> Booster:
        fit, inputs = self._fit, sum(self._counts)
        scores = fit.scores[: max(self.made, 1), :, : len(self._classes)]
        scores[0] += np.log(self._priors)
        trees = Trees.of(fit.splits[: len(scores)], scores, self._cuts, self._projection, self._classes, self._counts)
        self._projection.share_gains(fit.gains[inputs:-1], fit.gains)
        return Booster(trees, self._priors, fit.gains[:inputs].copy(), len(fit.loss.labels))


def boost(
    rows: Rows, parameters: BoostingParameters, scale: Scale, importance: Array, earlier: Array | None, seed: int
) -> Booster:
    """Fit a booster at once, on rows that all count the same."""
    boosting = Boosting(rows, parameters, importance, seed, scale=scale, earlier=earlier)
    boosting.grow(parameters.trees)
    return boosting.finish()


def _min_gains(earlier: Array | None, inputs: int) -> Array:
    """Each input's minimum split gain. It is higher for one that was of no use last time, against fitting noise."""
    min_gains = np.full(inputs, _MIN_GAIN, np.float32)
    if earlier is not None and (total_gain := earlier.sum()):
        min_gains[: len(earlier)] += _UNUSED_FEATURE_PENALTY / (1 + earlier * (len(earlier) / total_gain)) ** 4
    return min_gains


@kernel
def _boost(fit: _Fit, grower: Grower, binned: Binned, parameters: BoostingParameters, start: int, stop: int) -> int:
    """Grow the trees from `start` to `stop`, and return how many there are then."""
    for tree in range(start, stop):
        residual = fill_gradients(fit.loss)
        if residual < _MIN_RESIDUAL or not len(grower.inputs):
            return tree
        fit.random[0] = random = _choose_inputs(fit, grower, parameters.best_inputs, _next(fit.random[0]))
        sampled = _sample(fit, grower, residual, parameters.sample_rows, np.uint32(random >> np.uint64(32)))
        _assign_leaves(
            fit, binned, fit.splits[tree], grow(grower, binned, sampled, parameters.regularisation, fit.splits[tree])
        )
        for split in fit.splits[tree]:
            fit.gains[split["input"]] += split["gain"]
        take_step(fit.loss, fit.leaves, parameters.regularisation.ridge, parameters.learning_rate, fit.scores[tree])
    return stop


@inlined
def _choose_inputs(fit: _Fit, grower: Grower, best: int, random: np.uint64) -> np.uint64:
    """Choose a tree's inputs, if there are more than lanes: the `best` by their gain, the others at random."""
    inputs = grower.inputs
    for lane in range(WIDTH if len(inputs) > WIDTH else 0):
        random = _next(random)
        pick = lane + np.int64(random >> np.uint64(32)) % (len(inputs) - lane)
        for other in range(lane, len(inputs) if lane < best else 0):
            pick = other if fit.gains[inputs[other]] > fit.gains[inputs[pick]] else pick
        inputs[lane], inputs[pick] = inputs[pick], inputs[lane]
    return random


@inlined
def _next(random: np.uint64) -> np.uint64:
    return random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@inlined
def _sample(fit: _Fit, grower: Grower, residual: float, wanted: int, random_bits: np.uint32) -> int:
    """Draw rows in proportion to their gradients, and weigh them so that sums stay unbiased."""
    size, gradients, sampled = len(fit.loss.labels), fit.loss.gradients, np.uint64(0)
    floor, factor = np.float32(_EVEN_SHARE * residual / size), np.float32(wanted / ((1 + _EVEN_SHARE) * residual))
    for row in range(size):
        random_bits = np.uint32(random_bits + _GOLDEN)
        grower.rows[sampled] = row
        probability = (abs(gradients[row]) * fit.loss.weights[row] + floor) * factor
        sampled += np.uint64(np.float32(random_bits) * np.float32(2.0**-32) < probability)
    for place in range(sampled):
        row = grower.rows[place]
        error = abs(gradients[row])
        weight = fit.loss.weights[row] / min(ONE, (error * fit.loss.weights[row] + floor) * factor)
        grower.derivatives[row, 0] = gradients[row] * weight
        grower.derivatives[row, 1] = error * max(ONE - error, np.float32(0.1)) * weight
    return np.int64(sampled)  # type: ignore


@inlined
def _assign_leaves(fit: _Fit, binned: Binned, splits: Array, leaves: int) -> None:
    for row in range(0, len(fit.leaves), WIDTH):
        store(fit.leaves, row, 0)
    for new in range(1, leaves):
        split = splits[new]
        column, old = binned.by_input[split["input"]], split["leaf"]
        lowest, span = split["low"] + 1, split["high"] - split["low"] - 1
        for row in range(0, len(fit.leaves), WIDTH):
            found, within = load(fit.leaves, row), load(column, row) - lowest <= span  # bytes wrap round below 0
            store(fit.leaves, row, where((found == old) & within, new, found))
