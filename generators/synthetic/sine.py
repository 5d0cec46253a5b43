"""Sine (Gama et al., 2004): which side of a curve a point lies on."""

import numpy as np
from numpy.typing import NDArray

from .family import Columns, Family


def _draw(rng: np.random.Generator, count: int) -> Columns:
    return {name: rng.random(count) for name in ("x1", "x2", "irrelevant1", "irrelevant2")}


def _below_sine(rows: Columns) -> NDArray[np.bool_]:
    return rows["x2"] < np.sin(rows["x1"])


def _below_wave(rows: Columns) -> NDArray[np.bool_]:
    return rows["x2"] < 0.5 + 0.3 * np.sin(3 * np.pi * rows["x1"])


SINE = Family(
    draw=_draw,
    concepts={
        1: _below_sine,
        2: lambda rows: ~_below_sine(rows),
        3: _below_wave,
        4: lambda rows: ~_below_wave(rows),
    },
    classes=("positive", "negative"),
)
