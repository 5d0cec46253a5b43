"""The classes of an evaluation, and the two baselines that predict from the labels alone."""

import numpy as np

from ...models.core.arrays import Array
from ...models.core.batch import UNLABELLED, Label
from ...models.core.jit import kernel
from ...models.core.rows import NO_CLASS


class Classes:
    """Gives each label's token an index."""

    def __init__(self) -> None:
        self.labels: list[Label] = []
        self._indices = {UNLABELLED: NO_CLASS}

    def indices(self, tokens: Array, labels: dict) -> Array:
        """`labels` has the label of each token that may be new."""
        distinct = np.unique(tokens)
        for token in distinct.tolist():
            if token not in self._indices:
                self._indices[token] = len(self.labels)
                self.labels.append(labels[token])
        return np.array([*map(self._indices.__getitem__, distinct.tolist())], np.int32)[distinct.searchsorted(tokens)]


class Baselines:
    """Repeating the last label, and predicting the most frequent one. Both know only labels that have arrived."""

    def __init__(self) -> None:
        self._counts = np.zeros(0, np.int64)
        self._last = self._majority = NO_CLASS

    def predict(self, rows: Array, labels: Array, label_rows: Array) -> tuple[Array, Array]:
        """The two predictions for each of `rows`. Each label, a class index, is known after its row of `label_rows`."""
        self._counts = np.pad(self._counts, (0, max(0, labels.max(initial=0) + 1 - len(self._counts))))
        last = np.concatenate([[self._last], labels]).astype(np.int32)
        majority = np.full(len(last), self._majority, np.int32)
        _follow_majority(labels, self._counts, majority)
        self._last, self._majority, known = last[-1], majority[-1], label_rows.searchsorted(rows)
        return last[known], majority[known]


@kernel
def _follow_majority(labels: Array, counts: Array, majority: Array) -> None:
    for index in range(len(labels)):
        label, leader = labels[index], majority[index]
        counts[label] += 1
        majority[index + 1] = label if leader == NO_CLASS or counts[label] > counts[leader] else leader
