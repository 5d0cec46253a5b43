"""The base class of the baselines that have a drift detector: DDD, DP and RCD."""

from abc import abstractmethod
from dataclasses import dataclass

from ..core.learner import Event, require, state
from ..drift.detectors import DETECTORS, DRIFT, STABLE, Detector, DetectorName
from ..drift.monitor import DriftMonitor
from .sub_ensembles import SubEnsembleLearner


@dataclass(eq=False, kw_only=True)
class DetectingLearner(SubEnsembleLearner):
    """A learner that reacts to every alarm, but reports only the first of a burst. Concepts are numbered in order."""

    detector: DetectorName = "adwin"

    detector_state: Detector = state()
    monitor: DriftMonitor = state(default_factory=DriftMonitor)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.detector in DETECTORS, "detector", f"one of {', '.join(DETECTORS)}")

    @abstractmethod
    def _on_drift(self) -> None:
        """React to an alarm, and call `_reset_detector`."""

    @abstractmethod
    def _review(self) -> None:
        """Take the decision that `_review_in` asked for."""

    def _on_trigger(self) -> list[Event]:
        self._reserve()
        rows, due, level, *_ = self.counters.item()
        if level != DRIFT and not 0 < due <= rows:
            return []
        self.counters["due"] = 0
        if level == DRIFT:
            self._on_drift()
        else:
            self._review()
        self._reserve()
        return self.monitor.on_plain_alarm(rows) if level == DRIFT else []

    def _review_in(self, rows: int) -> None:
        self.counters["due"] = self.counters["rows"] + rows

    def _reset_detector(self, detecting: bool = True) -> None:
        self.detector_state = Detector.named(self.detector)
        self.counters["level"], self.counters["detecting"] = STABLE, detecting

    def _detector(self) -> Detector:
        return self.detector_state

    @property
    def concept(self) -> int:
        return self.monitor.current
