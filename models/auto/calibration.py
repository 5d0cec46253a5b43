"""Online calibration: a piecewise linear correction, so that a confidence is the probability of being right."""

import numpy as np

from ..core.actions import NO_NOTE
from ..core.arrays import Array
from ..core.jit import inlined
from ..core.snapshot import stored_record
from ..core.voting import top_class

KNOT = stored_record("calibration_knot", shift="f4", seen="f4")
_STEPS = 10  # between knots from probability 0 to 1
_LEVELS = 2**20  # of a probability in a note
_PRIOR_ROWS, _MEMORY = 50.0, 1000.0  # in rows: before a knot trusts what it has seen, and after which it forgets


def new_knots() -> Array:
    return np.zeros(_STEPS + 1, KNOT)


@inlined
def calibrate(knots: Array, probabilities: Array) -> int:
    """Correct probabilities in place, keeping their order. Returns a note of the uncorrected answer, for `learn`."""
    if len(probabilities) < 2:
        return NO_NOTE
    top, _ = top_class(probabilities)
    rest = second = 0.0
    for other in range(len(probabilities)):
        if other != top:
            rest, second = rest + probabilities[other], max(second, probabilities[other])
    factor = min(max(_error_rate(knots, rest) / (rest + 1e-30), 0.25), 0.9999 / (rest + second + 1e-30))
    for other in range(len(probabilities)):
        probabilities[other] *= factor
    probabilities[top] = 1 - rest * factor
    return np.int64(top) * _LEVELS + min(int(rest * _LEVELS), _LEVELS - 1)  # type: ignore


@inlined
def learn(knots: Array, note: int, label: int) -> None:
    """Move the knots towards the outcome of the answer that a note describes."""
    if note == NO_NOTE:
        return
    top, rest = note // _LEVELS, note % _LEVELS / _LEVELS
    below, above = _between(rest)
    error = _error_rate(knots, rest) - (top != label)
    for index, share in (below, 1 - above), (below + 1, above):
        knot = knots[index]
        knot["seen"] = min(knot["seen"] + share, _MEMORY)
        knot["shift"] += share * error / (knot["seen"] + _PRIOR_ROWS)
    # The top knot stays above the one before it, since the order of confident answers ranks a rare class.
    max_shift = max(0.9 * (1 / _STEPS - knots[_STEPS - 1]["shift"]), 0.0)
    knots[_STEPS]["shift"] = min(max(knots[_STEPS]["shift"], -max_shift), 0.0)


@inlined
def _error_rate(knots: Array, rest: float) -> float:
    """The calibrated probability of being wrong, where the other classes had a probability of `rest`."""
    below, above = _between(rest)
    return rest - (1 - above) * knots[below]["shift"] - above * knots[below + 1]["shift"]


@inlined
def _between(rest: float) -> tuple[int, float]:
    """The index of the knot below a confidence of `1 - rest`, and the weight of the knot above."""
    place = max(1 - rest, 0.0) * _STEPS
    below = min(max(int(place), 0), _STEPS - 1)
    return below, place - below
