"""A likelihood-ratio test that finds a rise in errors, and where it began."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import Records, is_power_of_two
from ..core.jit import inlined, kernel, subroutine
from ..core.snapshot import stored, stored_record

ERROR = stored_record("change_point_error", trial="i8", n="i8")
SUMMARY = stored_record(
    "change_point_summary", trials="i8", errors="i8", began="i8", before="f8", after="f8", evidence="f8"
)
ALARM_EVIDENCE = 12.0  # the log-likelihood ratio that raises an alarm
_MAX_ERRORS = 2048
_MIN_BEFORE = 30  # trials


class ErrorRise(NamedTuple):
    """A rise in the error rate that the test has found."""

    began: int  # the `n` of its first error
    before: float  # accuracies
    after: float
    evidence: float


@stored("ChangePoint")
class ChangePoint(NamedTuple):
    """The test's state. It keeps only the errors, so the rarer they are, the further back it sees."""

    errors: Annotated[Records, ERROR, "error"]  # a ring buffer
    summary: Annotated[Records, SUMMARY, "1"]

    @classmethod
    def new(cls) -> ChangePoint:
        return cls(np.zeros(64, ERROR), np.zeros(1, SUMMARY))

    def grown(self) -> ChangePoint:
        """The same test with a longer ring buffer if it is full, or else itself."""
        if not self.summary["errors"].item() == len(self.errors) < _MAX_ERRORS:
            return self
        return ChangePoint(np.concatenate([self.errors, np.zeros_like(self.errors)]), self.summary)

    @property
    def rise(self) -> ErrorRise | None:
        found = ErrorRise(*self.summary.item()[2:])
        return found if found.evidence else None

    def likeliest_rise(self, n: int) -> ErrorRise:
        """The likeliest rise, however weak its evidence, for when another detector has raised an alarm at row n."""
        _test_any(self)
        trials, errors, *_ = self.summary.item()
        accuracy = 1 - errors / max(trials, 1)
        return self.rise or ErrorRise(n, accuracy, accuracy, 0.0)

    def is_valid(self) -> bool:
        return is_power_of_two(len(self.errors))


@inlined
def observe_error(detector: ChangePoint, wrong: bool, n: int, threshold: float, min_trials: int = 0) -> bool:
    """Add one trial. True means that there is a `rise`, and a new test must follow, or that it must be `grown`.

    A rise counts only once it has lasted `min_trials`.
    """
    summary = detector.summary[0]
    summary["trials"] += 1
    if not wrong:
        return False
    entry = detector.errors[summary["errors"] & (len(detector.errors) - 1)]
    entry["trial"], entry["n"] = summary["trials"] - 1, n
    summary["errors"] += 1
    return _test(detector, threshold, min_trials) or summary["errors"] == len(detector.errors) < _MAX_ERRORS


@subroutine
def _test(detector: ChangePoint, threshold: float, min_trials: int) -> bool:
    """Compare the span of the last 3, 4, 6, 9, ... errors with a longer one before it. True if there is a rise."""
    summary, ring, mask = detector.summary[0], detector.errors, len(detector.errors) - 1
    made, recent = summary["errors"], 3
    while recent <= min(made, _MAX_ERRORS // 3):
        first = ring[(made - recent) & mask]
        earlier = min(made - recent, max(4 * recent, 200), _MAX_ERRORS - recent)
        since = ring[(made - recent - earlier) & mask]["trial"] if earlier < made - recent else 0
        after, before = int(summary["trials"] - first["trial"]), int(first["trial"] - since)
        if before < _MIN_BEFORE:
            break
        expected = earlier * after / before
        excess = recent - expected
        # Chi-squared bounds the ratio from above, and needs no logarithm.
        if after >= min_trials and excess > 2 and excess * excess > threshold * expected * (1 - earlier / before):
            evidence = (
                _log_likelihood(recent, after)
                + _log_likelihood(earlier, before)
                - _log_likelihood(recent + earlier, after + before)
            )
            if evidence > max(threshold, summary["evidence"]):
                summary["began"], summary["evidence"] = first["n"], evidence
                summary["before"], summary["after"] = 1 - earlier / before, 1 - recent / after
        recent += recent // 2
    return summary["evidence"] > 0


@kernel
def _test_any(detector: ChangePoint) -> None:
    _test(detector, 0.0, 0)


@subroutine
def _log_likelihood(errors: int, trials: int) -> float:
    """The log-likelihood of some trials at their own error rate."""
    if errors == 0 or errors == trials:
        return 0.0
    return errors * math.log(errors / trials) + (trials - errors) * math.log(1 - errors / trials)
