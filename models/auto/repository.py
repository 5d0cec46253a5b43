"""The model repository: past boosters, kept to recognise a concept that returns and to vote again."""

from dataclasses import dataclass, field

import numpy as np

from ..core.rows import Rows
from ..core.snapshot import stored
from ..drift.monitor import DriftMonitor, ReferenceModel
from .booster import Booster

_MIN_ROWS = 256  # that a model worth keeping was fitted on
_CANDIDATES = 2  # the later one may have served during the start of a change
_INTERRUPTED = 2


@stored("ModelRepository")
@dataclass(eq=False)
class ModelRepository:
    """The drift monitor with its reference models, and the recent boosters that may become such models."""

    monitor: DriftMonitor
    candidates: list[ReferenceModel] = field(default_factory=list)  # the models replaced since the last alarm
    interrupted: list[Booster] = field(default_factory=list)  # those in use at the last alarms

    @property
    def boosters(self) -> list[Booster]:
        return [*(reference.model for reference in self.monitor.references), *self.interrupted]

    @property
    def nbytes(self) -> int:
        boosters = *(candidate.model for candidate in self.candidates), *self.interrupted
        return self.monitor.nbytes + sum(booster.nbytes for booster in boosters)

    def retire(self, booster: Booster, hits: int, rows: int) -> None:
        """Take a model that a refit has replaced, with its score on the rows that it answered."""
        if booster.rows >= _MIN_ROWS and rows:
            self.candidates = [*self.candidates, ReferenceModel(-1, booster, hits / rows, rows)][-_CANDIDATES:]

    def interrupt(self, booster: Booster | None) -> ReferenceModel | None:
        """At an alarm, keep the booster that was in use, if any. Returns the best reference model from before it."""
        if booster and booster.rows >= _MIN_ROWS:
            self.interrupted = [*self.interrupted, booster][-_INTERRUPTED:]
        reference = max(self.candidates, key=lambda candidate: candidate.score.lower_bound, default=None)
        self.candidates = []
        return reference

    def recall(self, rows: Rows) -> tuple[Booster | None, list[int]]:
        """The booster that does best on the rows, its two classes swapped if that helps; and each reference's hits."""
        best, most, hits = None, -1, {}
        for booster in self.boosters:
            predictions = booster.predict(rows)
            hits[booster] = int(np.count_nonzero(predictions == rows.labels))
            if hits[booster] >= most:
                best, most = booster, hits[booster]
            if len(booster.priors) == 2 and len(predictions) - hits[booster] > most:
                reversed_hits = np.count_nonzero(booster.trees.classes.sum() - predictions == rows.labels)
                if reversed_hits > most:
                    best, most = booster.reversed(), reversed_hits
        return best, [hits[reference.model] for reference in self.monitor.references]

    def forget_one(self) -> bool:
        """Drop the least needed model. False if there was none left."""
        if spare := self.interrupted or self.candidates:
            del spare[0]
        elif self.monitor.references:
            self.monitor.forget_one()
        else:
            return False
        return True
