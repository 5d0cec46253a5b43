"""DDD: Minku and Yao, "DDD: A New Ensemble Approach for Dealing with Concept Drift", IEEE TKDE, 2012."""

from dataclasses import dataclass

import numpy as np

from ..core.learner import require
from ..core.snapshot import stored
from .bagging import poisson
from .detecting import DetectingLearner

NEW_LOW, NEW_HIGH, OLD_LOW, OLD_HIGH = range(4)  # the bags, by their age and diversity
REVIEW_ROWS = 50  # after a mere row or two, any bag may lead by chance
_LOW_DIVERSITY = poisson(1)


@stored("DDD")
@dataclass(eq=False, kw_only=True)
class DDD(DetectingLearner):
    """Two online bags, of low and of high diversity. After a drift the old pair votes beside a new one.

    >>> model = DDD(high_diversity_rate=0.01)
    >>> model.learn_one({"country": "NL"}, "ok")
    >>> model.predict_one({"country": "NL"})
    'ok'
    """

    ensemble_size: int = 10
    high_diversity_rate: float = 0.05  # lambda
    seed: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.ensemble_size <= 50, "ensemble_size", "from 1 to 50")
        require(0 < self.high_diversity_rate <= 1, "high_diversity_rate", "above 0 and at most 1")
        self._make_sub_ensembles(self.max_bytes * 3 // 4, self.seed)
        self._start_new_pair()

    @property
    def _shape(self) -> tuple[int, int]:
        return 4, self.ensemble_size

    def _start_new_pair(self) -> None:
        self._create(NEW_LOW, _LOW_DIVERSITY, votes=True)
        self._create(NEW_HIGH, poisson(self.high_diversity_rate), votes=False)
        self._repack()
        self._reset_detector()

    def _on_drift(self) -> None:
        accuracies = self._accuracies()  # a bag that is not there has 0
        self._move(OLD_HIGH if accuracies[OLD_HIGH] > accuracies[NEW_LOW] else NEW_LOW, OLD_LOW, _LOW_DIVERSITY)
        self._move(NEW_HIGH, OLD_HIGH, _LOW_DIVERSITY)
        self._start_new_pair()
        self._review_in(REVIEW_ROWS)

    def _review(self) -> None:
        """The old pair goes once the new bag leads both, or the old diverse bag clearly does."""
        accuracies = self._accuracies()
        deviations = np.sqrt(accuracies * (1 - accuracies) / self.sub_ensembles["trials"][NEW_LOW])
        if accuracies[OLD_HIGH] - deviations[OLD_HIGH] > (accuracies + deviations)[[NEW_LOW, OLD_LOW]].max():
            self._move(OLD_HIGH, NEW_LOW, _LOW_DIVERSITY)
            self._reset_detector()
        elif accuracies[NEW_LOW] <= accuracies[OLD_LOW:].max():
            self._review_in(REVIEW_ROWS)
            return
        self._remove(slice(OLD_LOW, None))
