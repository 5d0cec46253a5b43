"""The distance between a row and the spheres' centres."""

from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F64, I64, Array, within
from ..core.jit import inlined, subroutine
from ..core.rows import Layout
from ..core.snapshot import stored
from .spheres import Spheres


@stored("Metric")
class Metric(NamedTuple):
    """Euclidean distance over scaled numbers and categories. A feature with a factor of zero is left out."""

    scales: Annotated[F64, "numeric"]  # what each numeric feature is multiplied by
    imputed: Annotated[F64, "numeric"]  # what stands in for a missing number
    mismatches: Annotated[F64, "categorical"]  # what each adds to the squared distance if it differs
    axes: Annotated[I64, "axis"]  # the numeric features along which volumes are measured

    @classmethod
    def empty(cls) -> Metric:
        return cls(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, np.int64))

    def resized(self, layout: Layout) -> Metric:
        numeric, categorical = layout.columns
        parts = (self.scales, numeric), (self.imputed, numeric), (self.mismatches, categorical)
        scales, imputed, mismatches = (np.append(part, np.zeros(length - len(part))) for part, length in parts)
        return Metric(scales, imputed, mismatches, self.axes)

    def is_valid(self) -> bool:
        return within(self.axes, 0, len(self.scales))


@inlined
def scaled_gap(first: float, second: float, imputed_value: float, scale: float) -> float:
    return ((imputed_value if np.isnan(first) else first) - (imputed_value if np.isnan(second) else second)) * scale


@subroutine
def measure(spheres: Spheres, metric: Metric, numbers: Array, codes: Array, squares: Array) -> None:
    """Put the squared distance from a point to each sphere's centre in `squares`."""
    count = spheres.used[0]
    for slot in range(count):
        squares[slot] = 0.0
    for feature in range(len(numbers)):
        number, imputed_value, scale = numbers[feature], metric.imputed[feature], metric.scales[feature]
        if scale > 0.0:
            centres = spheres.numbers[feature]
            for slot in range(count):
                gap = scaled_gap(centres[slot], number, imputed_value, scale)
                squares[slot] += gap * gap
    for feature in range(len(codes)):
        code, mismatch = codes[feature], metric.mismatches[feature]
        if mismatch > 0.0:
            others = spheres.codes[feature]
            for slot in range(count):
                squares[slot] += mismatch if others[slot] != code else 0.0
