"""Online bagging (Oza and Russell, 2001)."""

from dataclasses import dataclass

from ..core.learner import Event, require
from ..core.snapshot import stored
from .bagging import poisson
from .sub_ensembles import ACTIVE, SubEnsembleLearner


@stored("OzaBag")
@dataclass(eq=False, kw_only=True)
class OzaBag(SubEnsembleLearner):
    """Trees that each learn each row a Poisson(1) number of times. It never forgets, so it notices no drift.

    >>> model = OzaBag(seed=7)
    >>> model.learn_one({"amount": 12.5}, "ok")
    >>> model.predict_one({"amount": 12.5})
    'ok'
    """

    ensemble_size: int = 10
    seed: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.ensemble_size <= 100, "ensemble_size", "from 1 to 100")
        self._make_sub_ensembles(self.max_bytes * 3 // 4, self.seed)
        self._create(ACTIVE, poisson(1), votes=True)

    @property
    def _shape(self) -> tuple[int, int]:
        return 1, self.ensemble_size

    def _on_trigger(self) -> list[Event]:
        self._reserve()
        return []
