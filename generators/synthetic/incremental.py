"""Streams that change a little with every row: moving RBF and rotating hyperplane."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...models.core.limits import MAX_CLASSES, MAX_FEATURES
from ..chunks import Rows
from .checks import check_fraction, check_whole
from .stream import chunk_positions

# From the rows' positions in the stream to their features, as [feature, row], and their classes.
Draw = Callable[[NDArray[np.int64]], tuple[NDArray[np.float64], NDArray[np.int64]]]
_CHUNK_CELLS = 20_000  # part of what a seed means: another size draws other rows
_FEWEST_CHUNK_ROWS = 1_000
_MOST_CENTROIDS = 10_000


@dataclass(frozen=True, kw_only=True)
class IncrementalStream(ABC):
    """Rows in the unit cube. `noise` is the share that get another class's label."""

    drift_points: ClassVar[tuple[int, ...]] = ()
    widths: ClassVar[tuple[int, ...]] = ()

    rows: int = 100_000
    features: int = 2
    classes: int = 2
    speed: float = 0.0001
    noise: float = 0.0

    def __post_init__(self) -> None:
        check_whole("rows", self.rows, 1)
        check_whole("features", self.features, 2, MAX_FEATURES)
        check_whole("classes", self.classes, 2, MAX_CLASSES)
        check_fraction("speed", self.speed)
        check_fraction("noise", self.noise)

    @abstractmethod
    def _start(self, rng: np.random.Generator) -> Draw:
        """Draw whatever holds for the whole stream."""

    def chunks(self, seed: int = 1) -> Iterator[Rows]:
        rng = np.random.default_rng(seed)
        draw, names = self._start(rng), pa.array([f"class{number + 1}" for number in range(self.classes)])
        for positions in chunk_positions(self.rows, max(_CHUNK_CELLS // self.features, _FEWEST_CHUNK_ROWS)):
            columns, labels = draw(positions)
            shifts = (rng.random(len(labels)) < self.noise) * rng.integers(1, self.classes, len(labels))
            features = pa.record_batch({f"x{number}": column for number, column in enumerate(columns, 1)})
            yield Rows(features, names.take((labels + shifts) % self.classes))


@dataclass(frozen=True, kw_only=True)
class MovingRBF(IncrementalStream):
    """Gaussian clouds whose centroids each move `speed` a row in a straight line, and bounce off the walls.

    >>> next(MovingRBF(features=3).chunks(seed=1)).features.schema.names
    ['x1', 'x2', 'x3']
    """

    centroids: int = 10
    spread: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("centroids", self.centroids, self.classes, _MOST_CENTROIDS)
        check_fraction("spread", self.spread)

    def _start(self, rng: np.random.Generator) -> Draw:
        origins, headings = (
            rng.random((self.features, self.centroids)),
            rng.normal(size=(self.features, self.centroids)),
        )
        velocities = headings * (self.speed / np.linalg.norm(headings, axis=0))

        def draw(positions: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
            chosen = rng.integers(self.centroids, size=len(positions))
            offsets = rng.normal(0, self.spread, (self.features, len(positions)))
            unbounded = origins[:, chosen] + velocities[:, chosen] * positions + offsets
            return 1 - np.abs(unbounded % 2 - 1), chosen % self.classes  # folding a line makes it bounce

        return draw


@dataclass(frozen=True, kw_only=True)
class RotatingHyperplane(IncrementalStream):
    """Uniform rows, parted by a plane through the centre that turns `speed` radians a row.

    >>> sum(map(len, RotatingHyperplane(rows=500, noise=0.05).chunks(seed=1)))
    500
    """

    def _start(self, rng: np.random.Generator) -> Draw:
        axes, _ = np.linalg.qr(rng.normal(size=(self.features, 2)))  # the plane's normal turns from one to the other
        # Along any direction, uniform rows have a variance of 1/12 and are roughly normal.
        borders = [NormalDist(0, 12**-0.5).inv_cdf(band / self.classes) for band in range(1, self.classes)]

        def draw(positions: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
            columns, angles = rng.random((self.features, len(positions))), self.speed * positions
            along, across = axes.T @ (columns - 0.5)
            return columns, np.searchsorted(borders, along * np.cos(angles) + across * np.sin(angles))

        return draw


INCREMENTAL = {"rbf": MovingRBF, "hyperplane": RotatingHyperplane}
