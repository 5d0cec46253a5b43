"""When the trees are next fitted. All is counted in labelled rows, since wall time would make results differ."""

from dataclasses import dataclass

from ..core.simd import padded
from ..core.snapshot import stored
from .booster import Booster

_GROWTH = 0.5  # of the rows since the change, between two refits
_SHORTEST_GAP = 16
_MAX_RESCALE_GAP = 512
# Each row earns this much work for refits, in units of about a nanosecond. So many rows' worth can be saved up.
_WORK_PER_ROW, _SAVED_ROWS = 1500, 12_000


@stored("Schedule")
@dataclass(eq=False)
class Schedule:
    """The row counts of the last and the next refit, review and rescaling."""

    start: int = 0  # of the rows since the last change
    alarm: int = 0
    reviewed: int = 0
    fitted: int = 0
    budget_at: int = -_SAVED_ROWS  # when the refits so far will have been earned
    refit: int = 4
    rescale: int = 1

    def restart(self, n: int, start: int) -> None:
        self.start, self.alarm, self.reviewed, self.refit = start, n, n, max(n, self.budget_at)

    def rescaled(self, n: int) -> None:
        self.rescale = n + min(n, _MAX_RESCALE_GAP)

    def refitted(self, n: int, booster: Booster) -> None:
        classes = len(booster.priors)
        per_row = 150 + 12 * len(booster.gains) + (classes > 2) * 15 * padded(classes)
        work = 250_000 + booster.rows * per_row + 500 * min(booster.rows, 1024)
        self.fitted, self.budget_at = n, max(self.budget_at, n - _SAVED_ROWS) + work // _WORK_PER_ROW
        self.refit = max(n + max(min(_SHORTEST_GAP, booster.rows), int(booster.rows * _GROWTH)), self.budget_at)
