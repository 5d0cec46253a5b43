"""The commands' checks of the input, as warnings for Python's calls. They are no part of a saved model."""

import warnings
from typing import Any

import numpy as np

from ..errors import InputWarning
from ..quality import LABELS_FOR_ONE_CLASS, ROWS_SAMPLED, FeaturesOf, InputChecks
from .batch import UNLABELLED, Batch, Label, flatten, from_records


class InputWarnings:
    """Warns once of each problem in the rows that one learner is given to learn."""

    def __init__(self) -> None:
        self._checks, self._given = InputChecks(), set[tuple[str, str | None]]()
        self._singles: list[tuple[dict[str, Any], Label]] = []
        self.wants_singles = True

    def see_batch(self, batch: Batch, features_of: FeaturesOf) -> None:
        checks = self._checks
        if batch.invalid:
            return
        problems = [*checks.see_rows(batch, np.arange(batch.size), features_of)]
        if checks.wants_labels and len(labelled := np.flatnonzero(batch.cells.labels != UNLABELLED)):
            problems += checks.see_labels(batch, labelled)
        for _, (cause, feature, message, _) in problems:
            if (cause, feature) not in self._given:
                self._given.add((cause, feature))
                warnings.warn(message, InputWarning, stacklevel=4)

    def see_single(self, x: Any, y: Label) -> None:
        """Rows that come one at a time are gathered into batches, and only until the first samples are full."""
        self._singles.append((flatten(x), y))
        if len(self._singles) == ROWS_SAMPLED:
            (xs, ys), checks = zip(*self._singles, strict=True), self._checks
            self._singles = []
            self.see_batch(from_records(xs, ys), lambda rows: [xs[row] for row in rows])
            self.wants_singles = bool(checks.suspects or checks.wants_labels) and checks.rows < max(
                LABELS_FOR_ONE_CLASS
            )
