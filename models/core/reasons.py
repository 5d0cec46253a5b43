"""Reasons for a prediction: how much less likely it would be if one feature had typical values in place of its own.

A kernel pauses after each row that is to be explained, and the model then answers variants of that row. So reasons
come from the model as it was at that row, however rows are batched, and finding them changes nothing.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from .actions import ARRIVE, action_of
from .arrays import F64, I64
from .encoder import Encoder
from .jit import inlined, kernel
from .rows import MISSING_CODE, NO_CLASS, Answers, Rows
from .text import split_words

TYPICAL = np.array([-1.15, -0.32, 0.32, 1.15])  # in standard deviations: the middle of each quarter of a normal
VARIANTS = len(TYPICAL)
_COLUMNS_AT_ONCE = 32
MIN_EFFECT = 0.01
_LABEL, _MIN_SCORE, _PAUSED_AT = range(3)  # in `Answers.explaining`
Reason = dict[str, Any]  # `feature`, `value`, `effect` and perhaps `detail`


class Cause(NamedTuple):
    """One feature's part in a prediction."""

    name: str
    effect: float  # on the log-odds
    detail: str | None = None
    word: float | None = None  # the hash of the word that weighed most, in a text


@dataclass
class Explaining:
    """Which rows a step is to explain, and the causes that it finds for them, by their row in the batch."""

    label: int = NO_CLASS  # a class index, or NO_CLASS for whichever is predicted
    min_score: float = math.inf  # a row that is not predicted to have the label is explained from this probability
    causes: dict[int, list[Cause]] = field(default_factory=dict)

    def for_kernel(self) -> F64:
        return np.array([self.label, self.min_score, -1.0])

    def due(self, answers: Answers, position: int) -> int:
        """The class to explain at a position where a kernel has returned, or NO_CLASS."""
        if answers.explaining[_PAUSED_AT] != position:
            return NO_CLASS
        return int(answers.predictions[position]) if self.label == NO_CLASS else self.label


@inlined
def pauses(answers: Answers, row: int) -> bool:
    """Whether a row that has just been answered is to be explained. If so, the kernel returns once it has learnt it."""
    if not len(answers.explaining):
        return False
    label, action = int(answers.explaining[_LABEL]), action_of(answers.actions, row, False)
    due = answers.predictions[row] != NO_CLASS
    if label != NO_CLASS:
        due = answers.predictions[row] == label or answers.probabilities[row, label] >= answers.explaining[_MIN_SCORE]
    if due and (action == 0 or action & ARRIVE):
        answers.explaining[_PAUSED_AT] = row
        return True
    return False


class Explainable(Protocol):
    """What is needed of a model."""

    encoder: Encoder

    def _run(self, rows: Any, start: int, stop: int, answers: Answers) -> int: ...

    def _typical_numbers(self) -> F64: ...


def column_effects(
    model: Explainable, rows: Rows, row: int, target: int, prepare: Callable[[Rows, I64], Any] = lambda rows, _: rows
) -> Iterator[tuple[int, float]]:
    """Each column, with its effect on a class. `prepare` makes the kernel's inputs from variants and their columns."""
    layout, typical = model.encoder.layout, model._typical_numbers()
    for columns in _groups_of_columns(rows, row):
        variants = Rows.empty(size := VARIANTS * len(columns) + 1, layout)
        _fill_variants(rows, row, columns, typical, variants)
        model._run(prepare(variants, columns), 0, size, answers := Answers.empty(size, layout.classes, True))
        *varied, own = answers.probabilities[:, target].tolist()
        for index, column in enumerate(columns.tolist()):
            yield column, _log_odds(own) - _log_odds(sum(varied[index * VARIANTS : (index + 1) * VARIANTS]) / VARIANTS)


def mean_effects(model: Explainable) -> F64:
    """Each column's summed absolute effect on the likeliest class, over rows that are made of typical values."""
    layout, random = model.encoder.layout, np.random.RandomState(0)
    found = np.zeros(sum(layout.columns))
    rows = Rows.empty(count := 1 + 2048 // (len(found) + 15), layout)
    rows.numbers[:] = np.take_along_axis(model._typical_numbers(), random.randint(VARIANTS, size=rows.numbers.shape), 0)
    rows.codes[:] = random.rand(*rows.codes.shape) * model.encoder.vocabulary.columns["used"]
    rows.labels.fill(NO_CLASS)
    model._run(rows, 0, count, answers := Answers.empty(count, layout.classes, True))
    for row, target in enumerate(answers.probabilities.argmax(axis=1).tolist()):
        for column, effect in column_effects(model, rows, row, target):
            found[column] += abs(effect)
    return found


def _groups_of_columns(rows: Rows, row: int) -> list[I64]:
    """The columns to vary, numeric ones first. Of a wide row, those that are missing or zero are left out."""
    columns = np.arange(sum(rows.columns))
    if len(columns) <= _COLUMNS_AT_ONCE:
        return [columns]
    columns = columns[np.append(np.abs(rows.numbers[row]) > 0, rows.codes[row] != MISSING_CODE)]
    return np.split(columns, range(_COLUMNS_AT_ONCE, len(columns), _COLUMNS_AT_ONCE))


@kernel
def _fill_variants(rows: Rows, row: int, columns: I64, typical: F64, out: Rows) -> None:
    """Fill `out` with VARIANTS copies of a row for each column, which gets typical values, and then the row itself.

    The typical categories are those that the model met first.
    """
    numeric = rows.numbers.shape[1]
    for copy in range(len(out.labels)):
        out.labels[copy] = NO_CLASS
        for column in range(numeric):
            out.numbers[copy, column] = rows.numbers[row, column]
        for column in range(rows.codes.shape[1]):
            out.codes[copy, column] = rows.codes[row, column]
    for index, column in enumerate(columns):
        for variant in range(VARIANTS):
            if column < numeric:
                out.numbers[index * VARIANTS + variant, column] = min(max(typical[variant, column], -1e300), 1e300)
            else:
                out.codes[index * VARIANTS + variant, column - numeric] = variant


def _log_odds(probability: float) -> float:
    return math.log((probability + 1e-6) / (1 + 1e-6 - probability))


def as_reasons(causes: list[Cause], x: dict[str, Any], count: int) -> list[Reason]:
    """The strongest causes, by the user's own features. `x` is the row, flattened."""
    by_feature: dict[str, list[Cause]] = {}
    for cause in causes:
        stem = cause.name.rpartition(".")[0]  # a date has become several features
        by_feature.setdefault(stem if cause.name not in x and stem in x else cause.name, []).append(cause)
    effects = {name: sum(cause.effect for cause in parts) for name, parts in by_feature.items()}
    reasons = []
    for name in sorted(effects, key=lambda name: (-effects[name], name))[:count]:
        if effects[name] >= MIN_EFFECT:
            reasons.append({"feature": name, "value": x.get(name), "effect": round(effects[name], 2)})
            strongest = max(by_feature[name], key=lambda cause: cause.effect)
            if detail := _detail(strongest, name, x.get(name)):
                reasons[-1]["detail"] = detail
    return reasons


def _detail(cause: Cause, feature: str, value: Any) -> str | None:
    if cause.name != feature:
        return f"its {cause.name.rpartition('.')[2]}"
    if cause.word is None or not isinstance(value, str):
        return cause.detail
    word = _word_with_hash(cause.word, value)
    return word and f"the word {word!r}"


@lru_cache(maxsize=256)
def _word_with_hash(wanted: float, text: str) -> str | None:
    """Hash a text's words to find one again, or else its characters, for a script without spaces."""
    for candidates in re.findall(r"[^\W_]+", text), [*dict.fromkeys([*text.split(), *text])]:
        starts, words = (array.tolist() for array in split_words(candidates))
        for candidate, (first, last) in zip(candidates, pairwise(starts), strict=True):
            if words[first:last] == [wanted]:
                return candidate
    return None
