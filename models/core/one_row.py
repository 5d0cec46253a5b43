"""The fast path of `predict_one` and `learn_one`: no arrays are built, and the kernels' calls are bound once.

It takes only a valid row that fits the model's layout. Any other is left to the batch path, which gives the same bits.
"""

import math
import struct
from collections.abc import Callable
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .actions import NO_ACTIONS
from .batch import (
    CATEGORICAL,
    CATEGORY,
    IS_DATE,
    IS_TEXT,
    KINDS,
    OTHER,
    UNLABELLED,
    WORD,
    Cells,
    Label,
    flatten,
    marked_token_of,
    token_of,
)
from .bound_call import call_and_bind
from .dates import DATE_PARTS, date_numbers
from .encoder import LARGEST, fill_rows
from .limits import MAX_FEATURES
from .online_model import Event, OnlineModel
from .rows import NO_CLASS, Answers, Rows
from .text import split_words
from .type_clashes import other_type_tokens

_ARE_PLAIN_NUMBERS = frozenset({float, int, np.float64}).issuperset


class _RowFormat(NamedTuple):
    """How to write the cells of any row with certain names and types."""

    features: memoryview
    write_values: Callable[..., None]
    converters: list[tuple[int, Callable[[Any], float]]]  # for the places that do not hold a number
    present: list[int]  # the tokens of the features that are not None


@lru_cache(maxsize=256)
def _format_of(names_then_types: tuple[Any, ...]) -> _RowFormat | None:
    """None for a row that is nested, or holds something odd."""
    count = len(names_then_types) // 2
    names, types = names_then_types[:count], names_then_types[count:]
    if any(KINDS[cls] == OTHER for cls in types):
        return None
    features, converters = np.array([token_of(str(name)) for name in names], np.int64), []
    for place, cls in enumerate(types):
        if KINDS[cls] == CATEGORY:
            features[place] |= CATEGORICAL
            converters.append((place, marked_token_of))
        elif cls is type(None):
            converters.append((place, lambda _: math.nan))
    present = [token for token, cls in zip(features.tolist(), types, strict=True) if cls is not type(None)]
    return _RowFormat(features.data, struct.Struct(f"{count}d").pack_into, converters, present)


def _with_date_parts(x: dict[Any, Any], name: Any) -> dict[Any, Any]:
    return x | dict(zip([name, *(f"{name}.{part}" for part in DATE_PARTS)], date_numbers(x[name]) or (), strict=True))


@lru_cache(maxsize=8)  # a row is usually predicted and then learnt
def _word_cells(token: int, text: str) -> tuple[memoryview, memoryview]:
    """The feature tokens and the values of a text's cells."""
    _, words = split_words([text])
    return np.full(len(words), token | WORD).data, words.data


class OneRow:
    """A learner's buffers and bound calls for one row. They are valid until the learner changes in any other way."""

    def __init__(self, learner: OnlineModel) -> None:
        self._learner, layout = learner, learner.encoder.layout
        self._rows, answers = Rows.empty(1, layout), Answers.empty(1, layout.classes, probabilities=True)
        self._answers = answers
        self.prediction, self.probabilities = answers.predictions.data, answers.probabilities[0]
        self.classes = [*learner.encoder.classes, None]  # NO_CLASS picks the last

        # A row that is just the model's own numbers needs no encoding.
        self._plain_width = layout.numeric if layout.numeric > 1 and not layout.categories else None
        self._pick = itemgetter(*learner.encoder.numeric or [""])
        self._write_numbers = partial(struct.Struct(f"{layout.numeric}d").pack_into, self._rows.numbers.data, 0)
        self._class = self._rows.labels.data
        self._indices = {(type(y), y): index for index, y in enumerate(self.classes)} | {(type(None), None): NO_CLASS}

        dates = (name.removesuffix(".hour") for name in learner.encoder.numeric if name.endswith(".hour"))
        self._other_types = other_type_tokens(learner.encoder) - {token_of(name) | CATEGORICAL for name in dates}
        self._allocate(MAX_FEATURES)

    def _allocate(self, size: int) -> None:
        """Make buffers for a row of so many cells."""
        cells = Cells(np.zeros(2, np.int64), np.zeros(size, np.int64), np.zeros(size), np.zeros(1, np.int64))
        # An item of a memory view is reached several times as fast as an array's.
        self._starts, self._features, self._values, self._label = (array.data for array in cells)
        self._key: tuple[Any, ...] | None = None
        vocabulary, order = self._learner.encoder.vocabulary, np.zeros(1, np.int64)
        encode = partial(fill_rows, vocabulary, cells, order, NO_ACTIONS.actions, self._rows, 1, np.zeros(0, bool))
        (_, self._fill_row), self.run = call_and_bind(encode), self._bind_and_run
        self._prepared, self._prepare = self._learner._bind_prepare(cells, self._rows)
        self._is_prepared = False

    def encode(self, x: Any, y: Label | None) -> bool:
        """Encode a row. If that works, call `run`."""
        if type(x) is dict and len(x) == self._plain_width:
            try:
                numbers = self._pick(x)
                if _ARE_PLAIN_NUMBERS(map(type, numbers)) and math.hypot(*numbers) <= LARGEST:
                    self._write_numbers(*numbers)
                    self._class[0] = self._indices[type(y), y]
                    if self._is_prepared:  # an empty row clears what the last one left
                        self._starts[1], self._key, self._is_prepared = 0, None, False
                        self._prepare()
                    return True
            except KeyError, OverflowError:
                pass
        return self._encode_cells(x, UNLABELLED if y is None else token_of(y))

    def _encode_cells(self, x: Any, label: int) -> bool:
        if type(x) is not dict:
            x = flatten(x)
        values = x.values()
        key = (*x, *map(type, values))
        if key != self._key:
            row_format = _format_of(key) if len(x) <= MAX_FEATURES else None
            if row_format is None:
                return len(flat := flatten(x)) <= MAX_FEATURES and self._encode_cells(flat, label)
            if not self._other_types.isdisjoint(row_format.present):
                return False
            self._key = key
            self._features[: len(x)], self._write_values, self._converters, _ = row_format
        size, texts = len(x), []
        if self._converters:
            values = [*values]
            for place, convert in self._converters:
                values[place] = token = convert(value := values[place])
                if token == IS_DATE:
                    flat = _with_date_parts(x, [*x][place])
                    return len(flat) == size + len(DATE_PARTS) <= MAX_FEATURES and self._encode_cells(flat, label)
                if token >= IS_TEXT:
                    values[place] = token - IS_TEXT  # type: ignore
                    texts += [(self._features[place], value)] * self._learner.observes_arrivals
        for token, text in sorted(texts, key=itemgetter(0)) if texts else ():
            tokens, words = _word_cells(token, text)
            start, size = size, size + len(words)
            if size > len(self._values):
                self._allocate(2 * size)
                return self._encode_cells(x, label)
            self._features[start:size], self._values[start:size] = tokens, words
        try:
            self._write_values(self._values, 0, *values)
        except struct.error:  # an integer that no float can hold
            return False
        self._starts[1], self._label[0], self._is_prepared = size, label, True
        return self._fill_row()[0] == 1 and self._prepare()

    def on_trigger(self) -> list[Event]:
        self.run = self._bind_and_run  # a trigger may replace any of the learner's arrays
        return self._learner._on_trigger()

    def _bind_and_run(self) -> int:
        due, self.run = call_and_bind(self._learner._bind(self._prepared, 0, 1, self._answers))
        return due
