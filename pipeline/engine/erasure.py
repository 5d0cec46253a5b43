"""Erased entities. They are kept as hashes, so that they can also be erased from the models that are imported later."""

from contextlib import suppress

import numpy as np

from ...models.core.arrays import I64, Array
from ...models.core.batch import CATEGORICAL, token_of
from ...models.core.dates import date_numbers
from .join import HeldRows

Entity = tuple[str, str]  # a feature's name, and one of its values
_BOOLEANS = {"true": True, "false": False}


def hash_entity(feature: str, value: str) -> I64:
    """[reading, 2]: a feature token and a value token for each type that the text `value` may have had in a record."""
    categories: list[str | bool] = [value]
    if value.lower() in _BOOLEANS:
        categories.append(_BOOLEANS[value.lower()])
    numbers = list(date_numbers(value) or ())[:1]
    with suppress(ValueError):
        numbers.append(float(value))
    pairs = [(token_of(feature) | CATEGORICAL, token_of(category)) for category in categories]
    pairs += [(token_of(feature), _hash_number(number)) for number in numbers]
    return np.array(pairs, np.int64)


def _hash_number(number: float) -> int:
    return token_of(repr(number + 0.0))  # the sum turns -0.0 into 0.0


def find_entity_rows(entities: I64, rows: HeldRows) -> Array:
    """Marks the `rows` that have any of the `entities`, which are as `hash_entity` gives them."""
    starts, features, values, _ = rows.batch.cells
    is_erased = np.zeros(len(features), bool)
    for feature in np.unique(entities[:, 0]).tolist():
        cell_indices = np.flatnonzero(features == feature)
        tokens = values[cell_indices]
        if not feature & CATEGORICAL:
            numbers, number_indices = np.unique(tokens, return_inverse=True)
            tokens = np.array([*map(_hash_number, numbers.tolist())], np.int64)[number_indices]
        is_erased[cell_indices] = np.isin(tokens, entities[entities[:, 0] == feature, 1])
    erased_before = np.concatenate([[0], is_erased.cumsum()])
    return np.diff(erased_before[starts]) > 0
