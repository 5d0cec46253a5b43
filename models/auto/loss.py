"""The log loss of the rows that are being boosted: its gradients, and a Newton step for each leaf of a tree.

With many classes, a row's probabilities lie side by side in SIMD lanes. That would waste most lanes on two classes,
which need only the second's probability; so there the lanes hold rows.
"""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.jit import inlined
from ..core.simd import WIDTH, Vector, broadcast, lane_numbers, load, padded, store, total, where
from .growing import LEAVES, aligned
from .softmax import ONE, ZERO, exp

_MAX_STEP = 4.0


class Loss(NamedTuple):
    """The training rows' current predictions, and buffers for their derivatives."""

    labels: Array
    weights: Array  # [row]
    classes: int
    gradients: Array  # [row], of one class. It is padded to whole vectors, as are all that follow
    # [row, class]: probabilities. For two classes [0, row]: the second's log-odds, and [1, row]: its truth.
    state: Array
    residuals: Array  # [class]
    tree_counts: Array  # [class]: one more than the trees that it has had
    sums: Array  # [gradient or hessian, leaf, class]

    @classmethod
    def of(cls, labels: Array, weights: Array, priors: Array) -> Loss:
        size, classes, width = len(labels), len(priors), padded(len(priors))
        residuals = np.zeros(width, np.float32)
        residuals[:classes] = 2 * weights.sum() * priors * (1 - priors)
        if classes == 2:
            state = np.zeros((2, padded(size)), np.float32)
            state[0, :size], state[0, size:], state[1, :size] = np.log(priors[1] / priors[0]), -np.inf, labels
        else:
            state = aligned(size * width).reshape(size, width)
            state[:, :classes], state[:, classes:] = priors, 0
        sums = aligned(2 * LEAVES * width).reshape(2, LEAVES, width)
        own = np.zeros(padded(size), np.float32)
        own[:size] = weights
        return cls(
            labels, own, classes, np.empty(padded(size), np.float32), state, residuals, np.ones(classes, "f4"), sums
        )


@inlined
def fill_gradients(loss: Loss) -> float:
    """Fill the gradients of one class, and return the sum of their sizes. Classes take turns by their residuals."""
    if loss.classes == 2:
        residuals = broadcast(ZERO)
        for row in range(0, len(loss.gradients), WIDTH):
            probabilities = 1.0 / (1.0 + exp(min(0.0 - load(loss.state[0], row), 30.0)))
            gradients = probabilities - load(loss.state[1], row)
            store(loss.gradients, row, gradients)
            residuals += abs(gradients) * load(loss.weights, row)
        return total(residuals)
    target = np.uint64(0)
    for label in range(np.uint64(loss.classes)):
        more = loss.residuals[label] * loss.tree_counts[target] > loss.residuals[target] * loss.tree_counts[label]
        target = label if more else target
    loss.tree_counts[target] += 1
    for row in range(len(loss.labels)):
        loss.gradients[row] = loss.state[row, target] - np.float32(loss.labels[row] == target)
    return loss.residuals[target]


@inlined
def take_step(loss: Loss, leaves: Array, ridge: float, rate: float, scores: Array) -> None:
    """Fill `scores[leaf, class]` from all the rows, and add them to the rows' own."""
    if loss.classes == 2:
        _step_two_classes(loss, leaves, ridge, rate, scores)
        return
    width, gradients, hessians = loss.state.shape[1], loss.sums[0], loss.sums[1]
    for place in range(0, loss.sums.size, WIDTH):
        store(loss.sums, place, 0.0)
    for first in range(0, width, WIDTH):
        for row in range(len(loss.labels)):
            probabilities, place = load(loss.state, row * width + first), leaves[row] * width + first
            store(
                gradients,
                place,
                load(gradients, place) + _gradients(probabilities, loss.labels[row] - first) * loss.weights[row],
            )
            store(hessians, place, load(hessians, place) + probabilities * (1.0 - probabilities) * loss.weights[row])
    odds = gradients
    for place in range(0, gradients.size, WIDTH):
        store(scores, place, _newton(load(gradients, place), load(hessians, place), ridge, rate))
        store(odds, place, exp(load(scores, place)))

    shares = loss.gradients  # of each row's new total; the gradients have been used
    for row in range(len(loss.labels)):
        sums = broadcast(ZERO)
        for first in range(0, width, WIDTH):
            sums += load(loss.state, row * width + first) * load(odds, leaves[row] * width + first)
        shares[row] = ONE / total(sums)
    for first in range(0, width, WIDTH):
        residuals = broadcast(ZERO)
        for row in range(len(loss.labels)):
            probabilities = (
                load(loss.state, row * width + first) * load(odds, leaves[row] * width + first) * shares[row]
            )
            store(loss.state, row * width + first, max(probabilities, 1e-12))
            residuals += abs(_gradients(probabilities, loss.labels[row] - first)) * loss.weights[row]
        store(loss.residuals, first, residuals)


@inlined
def _step_two_classes(loss: Loss, leaves: Array, ridge: float, rate: float, scores: Array) -> None:
    gradients = hessians = broadcast(ZERO)  # by leaf
    for row in range(len(loss.labels)):
        error, own = abs(loss.gradients[row]), lane_numbers() == leaves[row]
        gradients += where(own, broadcast(loss.gradients[row] * loss.weights[row]), 0.0)
        hessians += where(own, broadcast(error * (ONE - error) * loss.weights[row]), 0.0)
    steps = loss.residuals
    store(steps, 0, _newton(gradients, hessians, ridge, rate))
    for leaf in range(LEAVES):
        scores[leaf, 1] = steps[leaf]
    for row in range(len(loss.labels)):
        loss.state[0, row] += steps[leaves[row]]


@inlined
def _gradients(probabilities: Vector, lane_of_label: int) -> Vector:
    return where(lane_numbers() == lane_of_label, probabilities - 1.0, probabilities)


@inlined
def _newton(gradients: Vector, hessians: Vector, ridge: float, rate: float) -> Vector:
    return max(min(gradients / (hessians + ridge), _MAX_STEP), -_MAX_STEP) * -rate
