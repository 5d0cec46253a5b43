"""The stacker: a softmax of the base models' weighted log-probabilities, learnt online. Each SIMD lane is one model.

It has no bias, and no weight falls below zero. Either would let it learn the order of the labels.

The best base model changes slowly on some streams and quickly on others, so there are two sets of weights. The fast
ones follow the gradient. The slow ones minimise a quadratic model of the loss so far (Hazan, Agarwal and Kale, "follow
the approximate leader", 2007), which needs few rows even if the base models are alike or a class is rare.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F32, F64, I64
from ..core.jit import inlined, subroutine
from ..core.simd import WIDTH, Vector, broadcast, lane_numbers, load, padded, store, total, where
from ..core.snapshot import stored
from .softmax import ONE, ZERO, log, softmax

SPEEDS = 2
SLOW, FAST = range(SPEEDS)
_FAST_RATE = 0.03
# Added to each probability, so that no base model has a veto. Those with a long memory know how rare a class can be.
_FLOOR, _LONG_MEMORY_FLOOR, FIRST_LONG_MEMORY = 0.004, 0.0002, 11
_SHARE_RATE, _MIN_SHARE = 0.3, 1e-4  # of the fast weights' share: how fast it moves, and how low it can fall
_HALVING_DELAY = 100  # rows. With labels so late, it moves half as fast, and stays under a half
_SOLVE_EVERY, _SWEEPS, _DAMPING = 16, 3, 30.0
# The quadratic model forgets by errors, not by rows: it remembers so many, and this share of all since the last alarm.
_MEMORY, _MEMORY_SHARE = 200.0, 0.25
_KEPT_AT_ALARM = 10.0  # errors
_ROWS, _NEW_ERRORS, _ERRORS = range(3)


@stored("Stacker")
class Stacker(NamedTuple):
    """Two sets of weights for the base models, one that learns slowly and one that learns fast."""

    weights: Annotated[F32, "2 16"]  # [speed, base model]
    learning: Annotated[F32, "16"]  # 1 for a weight that is learnt, and 0 for one that is fixed
    fast_share: Annotated[F32, "1"]  # the fast weights' share of the answer
    gradient: Annotated[F32, "16"]  # of the quadratic model at the slow weights, pointing downhill
    curvature: Annotated[F32, "16 16"]
    counts: Annotated[F64, "3"]  # rows and errors since the last solution, and errors since the last alarm

    @classmethod
    def of(cls, voting: list[int], learning: list[int]) -> Stacker:
        """The `voting` base models start with equal weights, and any others with none."""
        weights = np.zeros((SPEEDS, WIDTH), np.float32)
        weights[:, voting] = 1 / len(voting)
        quadratic = np.zeros(WIDTH, np.float32), np.zeros((WIDTH, WIDTH), np.float32)
        return cls(
            weights, np.isin(range(WIDTH), learning).astype("f4"), np.full(1, 0.5, "f4"), *quadratic, np.zeros(3)
        )

    def share_of(self, lane: int) -> float:
        """A base model's share of the slow weights."""
        return float(self.weights[SLOW, lane] / (self.weights[SLOW].sum() + 1e-9))

    def forget(self) -> None:
        """After a change, let the slow weights move freely again."""
        remembered = min(self.counts[_ERRORS], _MEMORY + _MEMORY_SHARE * self.counts[_ERRORS])
        self.curvature[:] *= _KEPT_AT_ALARM / max(remembered, _KEPT_AT_ALARM)
        self.gradient[:], self.counts[_ERRORS] = 0, _KEPT_AT_ALARM


class StackerScratch(NamedTuple):
    """One row's base predictions, and what the stacker makes of them."""

    base_predictions: F32  # [class, base model]: probabilities
    logarithms: F32  # theirs
    by_speed: F32  # [speed, class]
    published: F32  # [speed, class]: `by_speed` as it was when a late label's row arrived
    probabilities: F32  # [class]
    entries: I64  # the classes that a memo lists
    vectors: F32  # [0 or 1, base model]: room for a gradient and a step

    @classmethod
    def of(cls, classes: int) -> StackerScratch:
        by_model, by_speed = np.empty((2, classes, WIDTH), "f4"), np.empty((2, SPEEDS, padded(classes)), "f4")
        return cls(*by_model, *by_speed, np.empty(classes, "f4"), np.empty(WIDTH, "i8"), np.empty((2, WIDTH), "f4"))  # type: ignore


@inlined
def predict(stacker: Stacker, stacking: StackerScratch) -> None:
    """Fill `logarithms`, and `by_speed` with the prediction of each set of weights."""
    classes = len(stacking.base_predictions)
    for label in range(classes):
        store(stacking.logarithms, label * WIDTH, logarithms_of(load(stacking.base_predictions, label * WIDTH)))
    weigh(stacker, stacking, classes)


@inlined
def logarithms_of(probabilities: Vector) -> Vector:
    return log(where(lane_numbers() < FIRST_LONG_MEMORY, probabilities + _FLOOR, probabilities + _LONG_MEMORY_FLOOR))


@inlined
def weigh(stacker: Stacker, stacking: StackerScratch, classes: int) -> None:
    """Fill `by_speed` from the first `logarithms`."""
    for label in range(classes):
        logarithms = load(stacking.logarithms, label * WIDTH)
        for speed in range(SPEEDS):
            stacking.by_speed[speed, label] = total(logarithms * load(stacker.weights, speed * WIDTH))
    for speed in range(SPEEDS):
        softmax(stacking.by_speed[speed], classes)


@inlined
def combine(stacker: Stacker, stacking: StackerScratch) -> None:
    """Mix the two predictions that `predict` has made."""
    share, by_speed = stacker.fast_share[0], stacking.by_speed
    for label in range(len(stacking.probabilities)):
        stacking.probabilities[label] = (ONE - share) * by_speed[SLOW, label] + share * by_speed[FAST, label]


@inlined
def learn(stacker: Stacker, stacking: StackerScratch, classes: int, label: int, published: F32, delay: int) -> None:
    """Learn from the first `logarithms`, after `weigh`. The two speeds are compared by what they had `published`."""
    truth, learning = load(stacking.logarithms, label * WIDTH), load(stacker.learning, 0)
    slow = fast = broadcast(ZERO)
    error = ZERO
    for other in range(classes):
        lead = (truth - load(stacking.logarithms, other * WIDTH)) * learning
        slow += lead * stacking.by_speed[SLOW, other]
        fast += lead * stacking.by_speed[FAST, other]
        error += stacking.by_speed[SLOW, other] if other != label else ZERO
    store(stacker.weights, FAST * WIDTH, max(load(stacker.weights, FAST * WIDTH) + fast * _FAST_RATE, 0.0))

    # The mean of the loss's Hessian, with all wrong classes taken as one, and of the gradient's square. The latter
    # bounds the step after a confident error.
    store(stacker.gradient, 0, load(stacker.gradient, 0) + slow)
    store(stacking.vectors, 0, slow * (np.float32(0.5) / max(error, np.float32(1e-9))))
    for lane in range(WIDTH):
        store(stacker.curvature, lane * WIDTH, load(stacker.curvature, lane * WIDTH) + slow * stacking.vectors[0, lane])
    stacker.counts[_ROWS] += 1
    stacker.counts[_NEW_ERRORS] += error
    if stacker.counts[_ROWS] >= _SOLVE_EVERY:
        _solve(stacker, stacking.vectors[1])

    share = stacker.fast_share[0]
    posterior = share * published[FAST, label] / (share * published[FAST, label] + (1 - share) * published[SLOW, label])
    freshness = 1 / (1 + delay / _HALVING_DELAY)
    share += _SHARE_RATE * freshness * (posterior - share)
    stacker.fast_share[0] = min(max(share, _MIN_SHARE), (1 - _MIN_SHARE) * freshness)


@subroutine
def _solve(stacker: Stacker, moved: F32) -> None:
    """Move the slow weights towards the quadratic model's minimum, by damped coordinate descent, and fade it."""
    weights, gradient, curvature, counts = stacker.weights[SLOW], stacker.gradient, stacker.curvature, stacker.counts
    store(moved, 0, 0.0)
    for _ in range(_SWEEPS):
        for lane in range(WIDTH):
            step = (gradient[lane] - np.float32(_DAMPING) * moved[lane]) / (
                curvature[lane, lane] + np.float32(_DAMPING)
            )
            step = max(step, -weights[lane])
            if step != 0:
                weights[lane] += step
                moved[lane] += step
                store(gradient, 0, load(gradient, 0) - load(curvature, lane * WIDTH) * step)
    counts[_ERRORS] += counts[_NEW_ERRORS]
    fading = np.float32(math.exp(-counts[_NEW_ERRORS] / (_MEMORY + _MEMORY_SHARE * counts[_ERRORS])))
    store(gradient, 0, (load(gradient, 0) - load(moved, 0) * _DAMPING) * fading)
    for lane in range(WIDTH):
        store(curvature, lane * WIDTH, load(curvature, lane * WIDTH) * fading)
    counts[_ROWS] = counts[_NEW_ERRORS] = 0
