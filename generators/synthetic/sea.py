"""SEA (Street and Kim, 2001), with the fifth threshold that Chiu and Minku add."""

import numpy as np

from .family import Columns, Concept, Family


def _draw(rng: np.random.Generator, count: int) -> Columns:
    return {name: rng.uniform(0, 10, count) for name in ("x1", "x2", "irrelevant")}


def _sum_at_most(threshold: float) -> Concept:
    return lambda rows: rows["x1"] + rows["x2"] <= threshold


SEA = Family(
    draw=_draw,
    concepts={number: _sum_at_most(threshold) for number, threshold in enumerate((8, 9, 7, 9.5, 4), 1)},
    classes=("groupA", "groupB"),
    label_noise=0.1,
)
