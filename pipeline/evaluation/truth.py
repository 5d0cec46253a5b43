"""The truth for rows whose labels come later in the same file, as records of their own."""

import numpy as np

from ...models.core.arrays import Array
from ...models.core.rows import NO_CLASS
from .scorecard import Answered


class PendingTruth:
    """Keeps rows until the source has ended, since any later record may be a label for them, or a correction."""

    def __init__(self) -> None:
        self._rows: list[tuple[Answered, Array, Array]] = []
        self._labels: list[tuple[Array, Array, Array]] = []

    def __bool__(self) -> bool:
        return bool(self._rows)

    def add_rows(self, rows: Answered, ids: Array, otherwise: Array) -> None:
        """`ids` are the join's hashes, or 0. `otherwise` is each row's class if no label comes for it."""
        self._rows.append((rows, ids, otherwise))

    def add_labels(self, ids: Array, rows: Array, classes: Array) -> None:
        """`rows` has the number of the row that each label follows."""
        self._labels.append((ids, rows, classes))

    def resolved(self) -> Answered:
        """All the rows that were kept. A label is for the last row before it with its id, or else the first after."""
        parts, ids, otherwise = zip(*self._rows, strict=True)
        rows, ids = Answered(*map(np.concatenate, zip(*parts, strict=True))), np.concatenate(ids)
        truth = np.concatenate(otherwise)
        if self._labels:
            label_ids, label_rows, classes = map(np.concatenate, zip(*self._labels, strict=True))
            by_id = np.lexsort((rows.rows, ids))
            sorted_rows = np.rec.fromarrays([ids[by_id], rows.rows[by_id]])
            after = sorted_rows.searchsorted(np.rec.fromarrays([label_ids, label_rows]), "right")
            before, after = by_id[np.maximum(after - 1, 0)], by_id[np.minimum(after, len(by_id) - 1)]
            targets = np.where(ids[before] == label_ids, before, after)
            found = ids[targets] == label_ids
            truth[targets[found]] = classes[found]  # the last one stands
        self._rows, self._labels = [], []
        return rows._replace(truth=np.where(rows.truth == NO_CLASS, truth, rows.truth))
