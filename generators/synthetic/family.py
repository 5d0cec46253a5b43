"""What a kind of synthetic stream has to define."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]
Concept = Callable[[Columns], NDArray[np.bool_]]


@dataclass(frozen=True)
class Family:
    """A distribution of features, and numbered concepts that each split it into two classes."""

    draw: Callable[[np.random.Generator, int], Columns]
    concepts: Mapping[int, Concept]
    classes: tuple[str, str]  # where the concept holds, and where it does not
    categories: Mapping[str, list[str]] = field(default_factory=dict)  # drawn as indices into these
    label_noise: float = 0.0
    perturb: Callable[[np.random.Generator, Columns], Columns] | None = None  # applied after labelling
