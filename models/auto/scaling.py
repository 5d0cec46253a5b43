"""Robust standardisation, so that neither a numeric feature's unit nor its outliers matter."""

from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F64, Array
from ..core.jit import inlined, kernel
from ..core.snapshot import stored

_TRIMMED = 50  # one value in so many, at either end, counts as its neighbour
_TOLERANCE = 1.4  # a scale that is right within this factor stays, and with it what was learnt under it
_SMALLEST = 1e-305


@stored("Scale")
class Scale(NamedTuple):
    """The centre and the spread of each numeric feature."""

    centres: Annotated[F64, "numeric"]
    spreads: Annotated[F64, "numeric"]  # mean absolute deviations; 0 until the feature has varied
    factors: Annotated[F64, "numeric"]

    @classmethod
    def unknown(cls, features: int) -> Scale:
        return cls(np.zeros(features), np.zeros(features), np.ones(features))

    def resized(self, features: int) -> Scale:
        added = Scale.unknown(features - len(self.centres))
        return Scale(*map(np.concatenate, zip(self, added, strict=True)))

    def update(self, numbers: Array) -> bool:
        """Fit the recent rows, in place. Returns whether anything changed."""
        columns = numbers.T.copy()
        columns.sort()
        return _update(self, columns)


@inlined
def standardised(scale: Scale, feature: int, number: float, limit: float) -> float:
    """A number in units of its feature's spread, clipped to `limit`. A missing number is at the centre."""
    if np.isnan(number):
        return 0.0
    return min(max((number - scale.centres[feature]) * scale.factors[feature], -limit), limit)


@kernel
def _update(scale: Scale, columns: Array) -> bool:
    changed = False
    for feature in range(len(columns)):
        values, present = columns[feature], columns.shape[1]
        while present and np.isnan(values[present - 1]):
            present -= 1
        if not present:
            continue
        trimmed = (present + _TRIMMED // 2) // _TRIMMED
        if values[trimmed] == values[present - 1 - trimmed]:
            trimmed = 0
        low, high, centre, spread = values[trimmed], values[present - 1 - trimmed], 0.0, 0.0
        for row in range(present):
            centre += min(max(values[row], low), high)
        centre = centre / present if low < high else low
        for row in range(present):
            spread += abs(min(max(values[row], low), high) - centre)
        spread /= present

        old = scale.spreads[feature]
        moved = abs(centre - scale.centres[feature]) > (_TOLERANCE - 1) * old
        if moved or (spread > 0 and not old / _TOLERANCE < spread < old * _TOLERANCE):
            spread = spread if spread > 0 else old
            scale.centres[feature], scale.spreads[feature], changed = centre, spread, True
            # Any departure from a constant is a large one.
            scale.factors[feature] = 1 / max(spread if spread > 0 else 1e-3 * (abs(centre) or 1.0), _SMALLEST)
    return changed
