"""Checks on the fields of a stream, which may come from a user's file and so be of any type."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ..errors import SourceError

MOST_ROWS = 10**15  # a float still tells each row from the next


def check_whole(name: str, value: Any, least: int, most: int = MOST_ROWS) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise SourceError(f"{name} must be a whole number from {least} to {most:,}, got {value!r}")


def check_each_whole(name: str, values: Any, least: int, most: int = MOST_ROWS) -> None:
    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray):
        raise SourceError(f"{name} must be a list, got {values!r}")
    for value in values:
        check_whole(f"each of {name}", value, least, most)


def check_fraction(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float | np.floating) or not 0 <= value <= 1:
        raise SourceError(f"{name} must be a number from 0 to 1, got {value!r}")
