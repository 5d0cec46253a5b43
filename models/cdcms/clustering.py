"""Clustering in the model space (Section III-A): models that get the same rows right belong together."""

import importlib
import math
from typing import Any, NamedTuple

import numpy as np
import orjson

from ..core.arrays import Array
from ..core.jit import inlined, kernel, subroutine
from ..errors import InvalidInputError

FOLDS = 10
_MAX_ROUNDS = 20
_UNASSIGNED = -1
# Logarithms are summed in fixed point: exactly, in any order, and many to an instruction.
_UNIT = 1024
# Smoothing adds one, and a model counts for this many; with less, a cluster of one could attract no others.
_VOTE = 4


class Mixture(NamedTuple):
    """A mixture of Bernoulli distributions over the rows, fitted to all models but one fold."""

    clusters: Array  # [model]
    fits: Array  # [model]: its log-likelihood under its own cluster
    sizes: Array  # [cluster]
    right: Array  # [cluster, row]: how many of its models get the row right
    scores: Array  # [cluster, model]: log-likelihood, without the cluster's share
    stale: Array  # [cluster]: its scores are out of date


def cluster(bits: Array, rows: int, most: int, clusterer: str | None = None) -> Array:
    """Each model's cluster, from bits that say which rows it gets right. The built-in method finds at most `most`."""
    correct = np.unpackbits(bits.view(np.uint8), axis=1, count=rows, bitorder="little")
    informative = correct.any(axis=0) & ~correct.all(axis=0)
    if len(correct) < 3 or not informative.any():
        return np.zeros(len(correct), np.int64)
    if clusterer:
        return _cluster_with_scikit_learn(clusterer, correct)
    return _cluster_by_em(np.ascontiguousarray(correct[:, informative]), most)


def _cluster_by_em(correct: Array, most: int) -> Array:
    """Add clusters for as long as the cross-validated likelihood rises by more than a nat a model."""
    models, rows = correct.shape
    folds = min(FOLDS, models)
    logs = np.round(_UNIT * np.log(np.arange(_VOTE * models + 3).clip(1))).astype(np.int16)
    odds = np.empty(rows, np.int16)
    # The last mixture leaves no fold out.
    mixtures = [
        Mixture(
            np.full(models, _UNASSIGNED),
            np.zeros(models, np.int64),
            np.zeros(most, np.int64),
            np.zeros((most, rows), np.uint16),
            np.zeros((most, models), np.int64),
            np.zeros(most, bool),
        )
        for _ in range(folds + 1)
    ]
    best = -math.inf
    for count in range(1, min(most, models - 1) + 1):
        held_out = sum(_add_cluster(mixtures[fold], correct, count, fold, folds, logs, odds) for fold in range(folds))
        if held_out <= best + models * _UNIT:
            break
        best = held_out
        _add_cluster(mixtures[folds], correct, count, folds, folds, logs, odds)
    return mixtures[folds].clusters


@kernel
def _add_cluster(
    mixture: Mixture, correct: Array, count: int, fold: int, folds: int, logs: Array, odds: Array
) -> float:
    """Seed cluster number `count` with the worst-fitting model, run EM, and score the fold left out.

    Over hundreds of rows a model's posterior is all but certain, so the E step assigns it outright.
    """
    worst = _UNASSIGNED
    for model in range(len(correct)):
        if model % folds != fold:
            if count == 1:
                _move(mixture, correct, model, 0)
            elif mixture.sizes[mixture.clusters[model]] > 1 and (
                worst == _UNASSIGNED or mixture.fits[model] < mixture.fits[worst]
            ):
                worst = model
    if worst != _UNASSIGNED:
        _move(mixture, correct, worst, count - 1)

    held_out = 0.0
    for _ in range(_MAX_ROUNDS):
        for index in range(count):
            if mixture.stale[index]:
                _score(mixture, correct, index, logs, odds)
        held_out, moved = 0.0, False
        for model in range(len(correct)):
            likeliest, fit = 0, -(2**62)
            for index in range(count):
                if mixture.sizes[index] and mixture.scores[index, model] > fit:
                    likeliest, fit = index, mixture.scores[index, model]
            mixture.fits[model] = fit
            if model % folds == fold:
                held_out += fit + logs[_VOTE * mixture.sizes[likeliest]]
            elif likeliest != mixture.clusters[model]:
                _move(mixture, correct, model, likeliest)
                moved = True
        if not moved:
            break
    return held_out


@subroutine
def _move(mixture: Mixture, correct: Array, model: int, target: int) -> None:
    if mixture.clusters[model] != _UNASSIGNED:
        _count(mixture, correct[model], mixture.clusters[model], -1)
    _count(mixture, correct[model], target, 1)
    mixture.clusters[model] = target


@inlined
def _count(mixture: Mixture, marks: Array, index: int, sign: int) -> None:
    mixture.sizes[index] += sign
    mixture.stale[index] = True
    right = mixture.right[index]
    for row in range(len(marks)):
        right[row] += np.int16(sign) * np.int16(marks[row])


@inlined
def _score(mixture: Mixture, correct: Array, index: int, logs: Array, odds: Array) -> None:
    """Estimate a cluster's probability of being right on each row, and score every model by it."""
    size, all_wrong = mixture.sizes[index], 0
    for row in range(len(odds)):
        wrong = logs[_VOTE * (size - mixture.right[index, row]) + 1]
        odds[row] = logs[_VOTE * mixture.right[index, row] + 1] - wrong
        all_wrong += wrong - logs[_VOTE * size + 2]
    for model in range(len(correct)):
        marks, gain = correct[model], np.int32(0)
        for row in range(len(odds)):
            gain = np.int32(gain + np.int32(odds[row]) * np.int32(marks[row]))
        mixture.scores[index, model] = all_wrong + gain
    mixture.stale[index] = False


def describe_clusterer(clusterer: Any) -> str:
    """A scikit-learn clusterer, or its name, as JSON that a snapshot can hold."""
    try:
        if isinstance(clusterer, str):
            clusterer = orjson.loads(clusterer) if clusterer.startswith("{") else {"name": clusterer}
        elif not isinstance(clusterer, dict):
            clusterer = {"name": type(clusterer).__name__, **clusterer.get_params()}
        description = orjson.dumps(clusterer).decode()
        _build(description)
    except (TypeError, KeyError, AttributeError, orjson.JSONDecodeError) as error:
        raise InvalidInputError(f"clusterer must be one of scikit-learn's, with plain parameters: {error}") from error
    return description


def _build(description: str) -> Any:
    parameters = orjson.loads(description)
    modules = [importlib.import_module(f"sklearn.{module}") for module in ("cluster", "mixture")]
    classes = {name: cls for module in modules for name, cls in vars(module).items() if hasattr(cls, "fit_predict")}
    clusterer = classes[parameters.pop("name")](**parameters)
    if clusterer.get_params().get("random_state", 0) is None:
        clusterer.set_params(random_state=0)
    return clusterer


def _cluster_with_scikit_learn(description: str, correct: Array) -> Array:
    clusterer = _build(description)
    needs = ("n_clusters", "n_components", "min_samples", "min_cluster_size")
    if len(np.unique(correct, axis=0)) < max(clusterer.get_params().get(name) or 0 for name in needs):
        return np.zeros(len(correct), np.int64)
    clusters = clusterer.fit_predict(correct.astype(np.float64))
    # A model that counts as noise is a cluster of its own.
    return np.where(clusters < 0, clusters.max() + 1 + np.arange(len(clusters)), clusters)
