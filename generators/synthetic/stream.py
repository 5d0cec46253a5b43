"""A sequence of concepts, turned into rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..chunks import Rows
from ..errors import SourceError
from .agrawal import AGRAWAL
from .checks import check_each_whole, check_whole
from .family import Columns, Family
from .sea import SEA
from .sine import SINE
from .stagger import STAGGER

FAMILIES = {"sine": SINE, "sea": SEA, "stagger": STAGGER, "agrawal": AGRAWAL}

_CHUNK_ROWS = 10_000  # part of what a seed means: another size draws other rows
_CANDIDATES = 20_000


@dataclass(frozen=True)
class SyntheticStream:
    """Concepts of one family, one after another. `width` is the number of rows that a drift takes.

    >>> SyntheticStream("sea", (1, 5, 1), rows_per_concept=500).drift_points
    (500, 1000)
    """

    family: str
    concepts: Sequence[int]
    rows_per_concept: int = 20_000
    width: int = 1

    def __post_init__(self) -> None:
        _check_concepts(self.family, self.concepts)
        check_whole("rows_per_concept", self.rows_per_concept, 1)
        check_whole("width", self.width, 1)

    @property
    def rows(self) -> int:
        return len(self.concepts) * self.rows_per_concept

    @property
    def drift_points(self) -> tuple[int, ...]:
        """The row of each drift, counted from 0: the new concept's first, or the middle of a gradual drift."""
        return tuple(range(self.rows_per_concept, self.rows, self.rows_per_concept))

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.width,) * len(self.drift_points)

    def chunks(self, seed: int = 1) -> Iterator[Rows]:
        return _draw_chunks(self, seed, gradual=self.width > 1)


@dataclass(frozen=True)
class ConceptSequence:
    """Concepts of one family, where each drift has its own point and width. Without widths, all are abrupt.

    >>> ConceptSequence("sea", (1, 5, 1), rows=9000, drift_points=(2000, 7000)).widths
    (1, 1)
    """

    family: str
    concepts: Sequence[int]
    rows: int
    drift_points: Sequence[int] = ()
    widths: Sequence[int] = ()

    def __post_init__(self) -> None:
        _check_concepts(self.family, self.concepts)
        check_whole("rows", self.rows, 1)
        check_each_whole("drift_points", self.drift_points, 1, self.rows - 1)
        check_each_whole("widths", self.widths, 1)
        drifts = len(self.concepts) - 1
        for name, values in ("drift_points", self.drift_points), ("widths", tuple(self.widths) or (1,) * drifts):
            if len(values) != drifts:
                raise SourceError(f"{name} must have one entry fewer than concepts: {drifts}, not {len(values)}")
            object.__setattr__(self, name, tuple(values))
        if any(earlier >= later for earlier, later in pairwise(self.drift_points)):
            raise SourceError(f"drift_points must rise, got {list(self.drift_points)}")

    def chunks(self, seed: int = 1) -> Iterator[Rows]:
        return _draw_chunks(self, seed, gradual=max(self.widths, default=1) > 1)


def _check_concepts(family: str, concepts: Sequence[int]) -> None:
    if family not in FAMILIES:
        raise SourceError(f"no family {family!r}; there are {', '.join(FAMILIES)}")
    check_each_whole(f"{family}'s concepts", concepts, 1, len(FAMILIES[family].concepts))
    if len(concepts) == 0:
        raise SourceError("concepts must not be empty")


def chunk_positions(rows: int, chunk_rows: int = _CHUNK_ROWS) -> Iterator[NDArray[np.int64]]:
    return (np.arange(start, min(start + chunk_rows, rows)) for start in range(0, rows, chunk_rows))


def _draw_chunks(stream: SyntheticStream | ConceptSequence, seed: int, gradual: bool) -> Iterator[Rows]:
    rng = np.random.default_rng(seed)
    concepts, points, widths = (np.array(v, np.int64) for v in (stream.concepts, stream.drift_points, stream.widths))
    for positions in chunk_positions(stream.rows):
        # With this jitter, row t falls past the drift at p with probability 1 / (1 + exp(-4 (t - p) / w)).
        jitter = rng.logistic(size=len(positions)) if gradual else 0
        stages = np.zeros(len(positions), np.int64)
        for width in np.unique(widths):
            drifts = np.flatnonzero(widths == width)
            passed = np.searchsorted(points[drifts], positions + jitter * (width / 4 if width > 1 else 0), "right")
            stages = np.maximum(stages, np.append(0, drifts + 1)[passed])
        yield _draw_rows(rng, FAMILIES[stream.family], concepts[stages])


def _draw_rows(rng: np.random.Generator, family: Family, concepts: NDArray[np.int64]) -> Rows:
    # A coin picks each class before its features, so classes balance and no label foretells the next.
    holds = rng.random(len(concepts)) < 0.5
    columns = _draw_features(rng, family, concepts, holds)
    if family.perturb:
        columns = family.perturb(rng, columns)
    holds ^= rng.random(len(concepts)) < family.label_noise
    features = {
        name: pa.array(family.categories[name]).take(values) if name in family.categories else values
        for name, values in columns.items()
    }
    return Rows(pa.record_batch(features), pa.array(family.classes).take(np.where(holds, 0, 1)), concepts)


def _draw_features(
    rng: np.random.Generator, family: Family, concepts: NDArray[np.int64], holds: NDArray[np.bool_]
) -> Columns:
    """Rejection sampling: each row gets a candidate of its own to which its concept gives its class."""
    columns = {
        name: np.empty(len(concepts), np.int64 if name in family.categories else np.float64)
        for name in family.draw(rng, 0)
    }
    for concept in np.unique(concepts).tolist():
        waiting = {side: np.flatnonzero((concepts == concept) & (holds == side)) for side in (True, False)}
        while any(len(rows) for rows in waiting.values()):
            candidates = family.draw(rng, _CANDIDATES)
            sides = family.concepts[concept](candidates)
            for side, rows in waiting.items():
                chosen = np.flatnonzero(sides == side)[: len(rows)]
                for name, values in columns.items():
                    values[rows[: len(chosen)]] = candidates[name][chosen]
                waiting[side] = rows[len(chosen) :]
    return columns
