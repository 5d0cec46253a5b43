"""Tells a change in the classes' shares, which must make a model forget nothing, from a change of concept."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F64, I64, Array
from ..core.jit import inlined
from ..core.snapshot import stored
from ..drift.change_point import ALARM_EVIDENCE, ErrorRise

# The columns of `classes`, where only runs that have ended count, and of `run`. A run is a stretch of one label.
TRIALS, ERRORS, RUNS, RUN_ROWS, LONGEST_RUN = range(5)
LABEL, ROWS, USUAL_ROWS = range(3)  # the last leaves out the rows that made it implausible
_ERROR_FADING = 0.9995  # a row of the class
_MIN_TRIALS, _MIN_RUNS = 8, 8
_IMPLAUSIBLE = math.log(1e-4)


@stored("ClassShares")
class ClassShares(NamedTuple):
    """Each class's error rate and runs since the last alarm, and the run that is under way."""

    classes: Annotated[F64, "class 5"]
    run: Annotated[I64, "3"]

    @classmethod
    def blank(cls, classes: int = 0) -> ClassShares:
        return cls(np.zeros((classes, 5)), np.zeros(3, np.int64))

    def resized(self, classes: int) -> ClassShares:
        return self._replace(classes=np.pad(self.classes, ((0, classes - len(self.classes)), (0, 0))))

    def explain(self, rise: ErrorRise, labels: Array, wrong: Array) -> bool:
        """Whether errors rose only because harder classes became common. The arrays are of the rows since it began."""
        rows, errors = (np.bincount(labels, weights, len(self.classes)) for weights in (None, wrong))
        trials = self.classes[:, TRIALS] - rows
        own_rates = np.clip((self.classes[:, ERRORS] - errors) / np.maximum(trials, 1), 0, 1)
        expected = float(np.where(trials >= _MIN_TRIALS, own_rates, 1 - rise.before) @ rows) / len(labels)
        if expected < 1 - rise.before + (rise.before - rise.after) / 3:
            return False
        found, expected = min(1 - rise.after, 0.999), min(expected, 0.999)
        divergence = found * math.log(found / expected) + (1 - found) * math.log((1 - found) / (1 - expected))
        return found <= expected or len(labels) * divergence < ALARM_EVIDENCE / 2

    def is_valid(self) -> bool:
        return 0 <= self.run[LABEL] < max(len(self.classes), 1)


@inlined
def count_error(shares: ClassShares, label: int, wrong: bool) -> None:
    own = shares.classes[label]
    own[TRIALS], own[ERRORS] = _ERROR_FADING * own[TRIALS] + 1, _ERROR_FADING * own[ERRORS] + wrong


@inlined
def extends_implausible_run(shares: ClassShares, label: int) -> bool:
    """Count a label. True if its run is now far longer than this class's earlier runs make likely."""
    run = shares.run
    if run[LABEL] != label and run[ROWS]:
        ended = shares.classes[run[LABEL]]
        ended[RUNS] += 1
        ended[RUN_ROWS] += run[USUAL_ROWS]
        ended[LONGEST_RUN] = max(ended[LONGEST_RUN], run[USUAL_ROWS])
        run[ROWS] = run[USUAL_ROWS] = 0
    own = shares.classes[label]
    run[LABEL] = label
    run[ROWS] += 1
    if own[RUNS] >= _MIN_RUNS and run[ROWS] > own[LONGEST_RUN] + 1:
        goes_on = (own[RUN_ROWS] - own[RUNS] + 1) / (own[RUN_ROWS] + 2)
        if (run[ROWS] - 1) * math.log(goes_on) < _IMPLAUSIBLE:
            return True
    run[USUAL_ROWS] += 1
    return False
