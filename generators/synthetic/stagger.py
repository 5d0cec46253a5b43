"""STAGGER (Schlimmer and Granger, 1986): rules over three categories."""

import numpy as np
from numpy.typing import NDArray

from .family import Columns, Family

_CATEGORIES = {
    "size": ["small", "medium", "large"],
    "color": ["red", "blue", "green"],
    "shape": ["circle", "square", "triangle"],
}


def _draw(rng: np.random.Generator, count: int) -> Columns:
    return {name: rng.integers(len(values), size=count) for name, values in _CATEGORIES.items()}


def _has(rows: Columns, name: str, value: str) -> NDArray[np.bool_]:
    return rows[name] == _CATEGORIES[name].index(value)


STAGGER = Family(
    draw=_draw,
    concepts={
        1: lambda rows: _has(rows, "size", "small") & _has(rows, "color", "red"),
        2: lambda rows: _has(rows, "color", "green") | _has(rows, "shape", "circle"),
        3: lambda rows: _has(rows, "size", "medium") | _has(rows, "size", "large"),
    },
    classes=("positive", "negative"),
    categories=_CATEGORIES,
)
