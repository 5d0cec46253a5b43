"""Damages saved models at random, and uses those that still load: `python -m tests.models.damage TRIALS [LEARNER...]`.

It fails if the process crashes. With NUMBA_BOUNDSCHECK=1 it also fails if a kernel would leave an array.
"""

import dataclasses
import faulthandler
import sys
import warnings
from collections import Counter

import numpy as np

from driftwell.models import LEARNERS, Learner, SnapshotError
from tests.models.saved_models import SAVED_AFTER, get_release_directory, rows
from tests.samples import reloaded

ODD_NUMBERS = [-1, 0, 1, 2, 3, 17, 255, 5000, -(2**40), 2**40]


def damaged_array(array, rng):
    way, axis = rng.integers(6), rng.integers(array.ndim)
    if way == 0:
        return np.delete(array, slice(rng.choice([0, -1]), None), axis)
    if way == 1:
        return np.concatenate([array, array], axis)
    array = array.copy()
    column = array[rng.choice(array.dtype.names)] if array.dtype.names else array
    odd = np.array(rng.choice([*ODD_NUMBERS, *[np.nan, np.inf] * 3 * (column.dtype.kind == "f")]))
    column[rng.random(column.shape) < rng.choice([1, 0.1, 2 / (column.size + 1)])] = odd.astype(column.dtype)
    return array


def damaged(value, rng):
    """The value with one change, somewhere inside it."""
    if isinstance(value, np.ndarray):
        return damaged_array(value, rng)
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        odds = np.array([1 if np.isscalar(getattr(value, name)) else 8 for name in names])
        name = rng.choice(names, p=odds / odds.sum())
        vars(value).pop("_blob", None)
        setattr(value, name, damaged(getattr(value, name), rng))
        return value
    if isinstance(value, list | tuple) and value:
        items, index = list(value), rng.integers(len(value))
        if not hasattr(value, "_fields") and rng.random() < 0.2:
            return items[1:]
        items[index] = damaged(items[index], rng)
        return type(value)(*items) if hasattr(value, "_fields") else items
    return int(rng.choice(ODD_NUMBERS))


def main(trials, names):
    xs, ys = (column[SAVED_AFTER + 1700 :] for column in rows())  # with a drift
    xs = [x | {"card": f"c{row % 97}", "note": f"word {row % 5}"} for row, x in enumerate(xs)]
    xs[-50] = {"new number": 1, "new category": "a"}
    for name in names:
        outcomes, saved = Counter(), Learner.load(get_release_directory("0.2.0") / f"{name}.driftwell")
        # Ids and text bring the parts that 0.2.0 did not have into use.
        grown = reloaded(saved).partial_fit(xs[:-50] * 2, ys[:-50] * 2) if saved.observes_arrivals else saved
        for seed in range(trials):
            faulthandler.dump_traceback_later(120, exit=True)
            try:
                model = reloaded(damaged(reloaded(grown), np.random.default_rng(seed)))
            except SnapshotError:
                outcomes["refused"] += 1
                continue
            try:
                model.test_then_train(xs, ys)
                model.predict_one(xs[0])
                outcomes["ran"] += 1
            except Exception as error:
                assert str(error) != "index is out of bounds", f"{name}, seed {seed}"  # Numba's words
                outcomes[type(error).__name__] += 1
        print(name, dict(outcomes), flush=True)
        assert min(outcomes["refused"], outcomes["ran"]) > trials / 10


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]), sys.argv[2:] or LEARNERS)
