"""Online Platt scaling, which calibrates the answers of every learner but `auto`. It never changes a prediction.

For each class that a learner predicts, a logistic regression maps the margin of its vote to the probability that the
prediction is right. Each label gives one Newton step. A late label is compared with the vote that was published.
"""

import math

import numpy as np

from .actions import NO_NOTE, published_note
from .arrays import F64
from .jit import inlined
from .rows import NO_CLASS, Answers
from .voting import top_class

# The columns of a table with one row for each class, all zero at first. RAW_SHARE is the weight of the uncalibrated
# vote in the answer, by which a model that was saved without a table passes over to calibrated answers.
_BIAS, _SLOPE, _HESSIAN_BIAS, _HESSIAN_MIXED, _HESSIAN_SLOPE, _LABELS, RAW_SHARE = range(7)
_FIRST_SLOPE, _MIN_SLOPE = 0.65, 0.05  # naive Bayes is overconfident. A positive slope keeps the order of the votes
_BIAS_RIDGE, _SLOPE_RIDGE = 0.5, 4.0
_MEMORY = 60.0  # as a sum of absolute errors, so that it is longer for a class that is seldom wrong
_MAX_MARGIN, _LEVELS = 10.0, 2**20  # of a margin in a note
_RARE = 4  # times fewer labels than the runner-up


def resized(table: F64, classes: int) -> F64:
    return np.pad(table, ((0, classes - len(table)), (0, 0)))


def new_table() -> F64:
    return np.zeros((0, RAW_SHARE + 1))


@inlined
def answer(table: F64, answers: Answers, row: int, votes: F64, label: int) -> int:
    """Write a row's calibrated answer from the votes for each class, and learn its label. Returns the prediction."""
    top, scale = top_class(votes)
    if top == NO_CLASS or len(votes) == 1:
        answers.predictions[row], answers.confidence[row] = top, top != NO_CLASS
        for other in range(len(votes) if len(answers.probabilities) else 0):
            answers.probabilities[row, other] = other == top
        return top
    rest = 1e-60 * votes[top]
    for other in range(len(votes)):
        rest += votes[other] if other != top else 0.0
    # The inverse hyperbolic sine of the log-odds, which keeps small ones and tames those of naive Bayes.
    half = 0.5 * math.log(votes[top] / rest)
    margin = 2.0 * math.log(half + math.sqrt(half * half + 1.0))
    answer_with_margin(table, answers, row, votes, top, margin, float(rest * scale), label)
    return top


@inlined
def answer_with_margin(
    table: F64, answers: Answers, row: int, votes: F64, top: int, margin: float, raw_error: float, label: int
) -> None:
    """The same for a learner that has its own margin, and its own probability of being wrong."""
    level = max(int((min(margin, _MAX_MARGIN) / _MAX_MARGIN + 1.0) * (0.5 * (_LEVELS - 1))), 0) & (_LEVELS - 1)
    calibrated, raw_share = _error_rate(table[top], level), table[top, RAW_SHARE]
    error = calibrated + raw_share * (raw_error - calibrated)
    answers.predictions[row], answers.confidence[row] = top, 1.0 - error
    if len(answers.probabilities):
        _share_out(table, answers.probabilities[row], votes, top, float(error))
    fresh = top * _LEVELS + level
    note = published_note(answers.actions, row, fresh)
    if label != NO_CLASS and note != NO_NOTE and note // _LEVELS < len(table):
        table[label, _LABELS] += 1.0
        published, level = note // _LEVELS, note % _LEVELS
        expected = calibrated if note == fresh else _error_rate(table[published], level)
        _learn(table[published], _margin_of(level), expected, published != label)


@inlined
def _margin_of(level: int) -> float:
    return (level * (2.0 / (_LEVELS - 1)) - 1.0) * _MAX_MARGIN


@inlined
def _error_rate(own: F64, level: int) -> float:
    return 1.0 / (1.0 + math.exp(min(own[_BIAS] + (_FIRST_SLOPE + own[_SLOPE]) * _margin_of(level), 30.0)))


@inlined
def _share_out(table: F64, probabilities: F64, votes: F64, top: int, error: float) -> None:
    """Give the other classes the probability of an error, by their votes.

    The prediction stays the likeliest, or else a learner that is always wrong on alternating labels would learn their
    order. A rare class is the exception: an alert that is right one time in ten must have a score of 0.1.
    """
    floor, rest, second = 1e-61 * votes[top], 0.0, int(top == 0)
    for other in range(len(votes)):
        if other != top:
            rest += votes[other] + floor
            second = other if votes[other] > votes[second] else second
    if _RARE * (table[top, _LABELS] + 1.0) > table[second, _LABELS]:
        error = min(error, float(0.99999 * rest / (rest + votes[second] + floor)))
    for other in range(len(votes)):
        probabilities[other] = error * min((votes[other] + floor) / rest, 1.0)
    probabilities[top] = 1.0 - error


@inlined
def _learn(own: F64, margin: float, expected: float, wrong: bool) -> None:
    residual, curvature = expected - wrong, expected * (1.0 - expected)
    kept = 1.0 - abs(residual) * (1 / _MEMORY)
    own[_HESSIAN_BIAS] = kept * own[_HESSIAN_BIAS] + curvature
    own[_HESSIAN_MIXED] = mixed = kept * own[_HESSIAN_MIXED] + curvature * margin
    own[_HESSIAN_SLOPE] = kept * own[_HESSIAN_SLOPE] + curvature * margin * margin
    bias, slope = own[_HESSIAN_BIAS] + _BIAS_RIDGE, own[_HESSIAN_SLOPE] + _SLOPE_RIDGE
    step = residual * (bias * margin - mixed) / (bias * slope - mixed * mixed)
    step = max(float(step), float(_MIN_SLOPE - _FIRST_SLOPE - own[_SLOPE]))
    own[_SLOPE] += step
    own[_BIAS] += (residual - mixed * step) / bias
    own[RAW_SHARE] *= 0.9 if own[RAW_SHARE] > 1e-6 else 0.0
