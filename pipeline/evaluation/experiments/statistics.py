"""Friedman's test, and Nemenyi's after it."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from ....models.core.arrays import Array

LEVEL = 0.05


class Ranking(NamedTuple):
    mean_ranks: list[float]  # 1 is the best
    friedman_p: float | None  # None where there is nothing to test
    among_best: list[bool]  # not significantly worse than the best


def rank(scores: Array) -> Ranking:
    """`scores` has a row for each block, such as a seed, and a column for each learner."""
    ranks = stats.rankdata(-scores, axis=1).mean(axis=0)
    if len(scores) < 2 or not np.ptp(scores, axis=1).any():
        return Ranking(ranks.tolist(), None, (ranks == ranks.min()).tolist())
    p = float(stats.friedmanchisquare(*scores.T).pvalue)
    blocks, learners = scores.shape
    standard_error = np.sqrt(learners * (learners + 1) / (12 * blocks))
    against_best = stats.studentized_range.sf((ranks - ranks.min()) / standard_error, learners, np.inf)
    return Ranking(ranks.tolist(), p, ((against_best >= LEVEL) | (p >= LEVEL)).tolist())
