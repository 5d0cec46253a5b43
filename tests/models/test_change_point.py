import numba
import numpy as np
import pytest
from scipy.stats import binom

from driftwell.models.drift.change_point import ALARM_EVIDENCE, ChangePoint, observe_error


@numba.njit
def observe_from(detector, errors, start):
    for row in range(start, len(errors)):
        if observe_error(detector, errors[row], row + 1, ALARM_EVIDENCE):
            return row + 1
    return len(errors)


def first_rise(*stretches, seed=1):
    """Each stretch is a number of rows and their rate of errors."""
    errors = np.concatenate([np.random.default_rng([seed, rows]).random(rows) < rate for rows, rate in stretches])
    detector, n = ChangePoint.new(), 0
    while n < len(errors) and not detector.rise:
        n = observe_from(detector := detector.grown(), errors, n)
    return n, detector.rise, errors


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("before", "after", "within"), [(0, 0.2, 60), (0.1, 0.35, 200), (0.002, 0.01, 8000)])
def test_a_rise_is_found_soon_and_dated(before, after, within, seed):
    n, rise, _ = first_rise((30_000, before), (10_000, after), seed=seed)
    assert 0 < n - 30_000 < within
    assert abs(rise.began - 30_000) < within
    assert rise.before == pytest.approx(1 - before, abs=0.03)
    assert rise.after < rise.before


def test_its_evidence_is_the_likelihood_ratio_of_the_two_stretches():
    n, rise, errors = first_rise((500, 0.1), (501, 0.5))
    parts = errors[: rise.began - 1], errors[rise.began - 1 : n]
    ratios = [binom.logpmf(part.sum(), len(part), [part.mean(), errors[:n].mean()]) for part in parts]
    assert rise.evidence == pytest.approx(sum(own - shared for own, shared in ratios))
    assert (rise.before, rise.after) == pytest.approx([1 - part.mean() for part in parts])


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.9])
def test_steady_or_falling_errors_raise_nothing(rate):
    assert first_rise((100_000, rate), (20_000, rate / 2))[1] is None
