"""Checks for input that breaks no rule but would mislead a model: ids, numbers as text, leaks and a single class.

Such mistakes come from how rows are produced, so samples are enough. `InputChecks` takes the rows of one stream, and
finds the same problems at the same rows however they are batched.
"""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from .core.arrays import F64, Array
from .core.batch import CATEGORICAL, UNLABELLED, WORD, Batch, Label
from .core.dates import DATE_PARTS
from .core.snapshot import stored

ROWS_SAMPLED, SAMPLE_EVERY = 200, 100_000
ROWS_FOR_IDS = 4000  # an entity, such as a card, may take this long to come again
LABEL_CHANGES_SAMPLED = 60  # rows whose label differs from the one before, so that a rare class is well represented
# Labels of one class before that is a problem: if they come late, and in any case.
LABELS_FOR_ONE_CLASS = 1000, 20_000
_ROWS_THAT_NAME = 10  # later rows add no column, so names that keep coming cannot fill the memory
_ROWS_WITH_TEXTS = 24  # they have to be read again
_MOST_SUSPECTS, _FEW_VALUES = 4, 10
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_PADDED = re.compile(r"\s*0\d")
FeaturesOf = Callable[[list[int]], list[dict[str, Any]]]  # the flat features of some rows, with their texts


class Problem(NamedTuple):
    """What is wrong and what to do about it, in words that suit Python too, and the same remedy as a setting."""

    cause: str
    feature: str | None
    message: str
    setting: str = ""  # of a route


Problems = Iterator[tuple[int, Problem]]  # each with the row at which it became clear


def _table(batch: Batch, rows: Array, tokens: list[int]) -> F64:
    """These rows' values of these features, with NaN where one is missing."""
    (starts, features, values, _), table = batch.cells, np.full((len(rows), len(tokens)), np.nan)
    if tokens:
        counts, wanted = starts[rows + 1] - starts[rows], np.array(tokens)
        cells = np.repeat(starts[rows] - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        order = wanted.argsort()
        columns = order[np.searchsorted(wanted, features[cells], sorter=order) % len(wanted)]
        known = wanted[columns] == features[cells]
        table[np.repeat(np.arange(len(rows)), counts)[known], columns[known]] = values[cells[known]]
    return table


@stored("InputSample")
@dataclass(eq=False)
class InputSample:
    """Some rows as a table."""

    TABLE: ClassVar[str] = "windows"
    tokens: list[int] = field(default_factory=list)  # of the columns' names and kinds
    names: list[str] = field(default_factory=list)
    texts: list[list[str]] = field(default_factory=list)  # the first of each column
    values: Annotated[F64, "row column"] = field(default_factory=lambda: np.zeros((0, 0)))  # NaN if missing
    labels: list[int] = field(default_factory=list)
    free_texts: list[str] = field(default_factory=list)  # the names of the features that have words

    def __len__(self) -> int:
        return len(self.values)

    def add(self, batch: Batch, rows: Array, features_of: FeaturesOf | None = None) -> None:
        """With `features_of`, it also keeps some of the rows' texts."""
        before, (starts, features, _, labels) = len(self), batch.cells
        naming = [features[starts[row] : starts[row + 1]] for row in rows[: max(_ROWS_THAT_NAME - before, 0)]]
        for token in [token for some in naming for token in np.unique(some).tolist()]:
            name = batch.names[token & ~CATEGORICAL]
            if token & WORD:
                self.free_texts += [name] * (name not in self.free_texts)
            elif token not in self.tokens:
                self.tokens.append(token)
                self.names.append(name)
                self.texts.append([])
        self.labels += labels[rows].tolist()
        earlier = np.pad(self.values, ((0, 0), (0, len(self.tokens) - self.values.shape[1])), constant_values=np.nan)
        self.values = np.concatenate([earlier, _table(batch, rows, self.tokens)])
        categorical = [column for column, token in enumerate(self.tokens) if token & CATEGORICAL]
        if features_of and categorical and before < _ROWS_WITH_TEXTS:
            xs = features_of(rows[: _ROWS_WITH_TEXTS - before].tolist())
            for column in categorical:
                self.texts[column] += [text[:40] for x in xs if isinstance(text := x.get(self.names[column]), str)]

    def odd_features(self, declared: Collection[str]) -> Iterator[Problem]:
        """The features that are row numbers, raw times, or numbers as text whose kind has not been `declared`."""
        for column, values in self._columns():
            name, texts, distinct = self.names[column], self.texts[column], len(np.unique(values))
            if self.tokens[column] & CATEGORICAL:
                numerals = [*filter(_NUMBER.fullmatch, texts)]
                are_numbers = len(numerals) >= max(4, 0.9 * len(texts)) and not any(map(_PADDED.match, numerals))
                # A few whole numbers are likely to be codes, and long ones ids. For both, text is right.
                are_whole = not {".", ","} & set("".join(numerals))
                are_codes = are_whole and (distinct <= len(values) // 4 or min(map(len, numerals), default=0) > 4)
                if are_numbers and not are_codes and distinct > 10 and name not in declared:
                    message = f"{name!r} has numbers as text, so each is a category. If they are amounts, send numbers"
                    yield Problem("numbers_as_text", name, message, f'schema = {{ "{name}" = "number" }}')
            elif (np.diff(values) == 1).all():
                yield _an_id(name, "the number of the row")
            elif distinct > 1 and _are_times(values):
                message = f"{name!r} looks like a timestamp. As ISO 8601 text it would also give its hour and weekday"
                yield Problem("id_or_timestamp", name, message)

    def suspects(self) -> InputSample | None:
        """The columns that may be ids, as no text or long whole number has come twice."""
        chosen = [
            column
            for column, values in self._columns()
            if len(np.unique(values)) == len(values)
            and (self.tokens[column] & CATEGORICAL or _are_long_numbers(values))
        ]
        return self._of_columns(chosen[:_MOST_SUSPECTS])

    def still_unique(self, batch: Batch, rows: Array) -> InputSample | None:
        """With these rows added, and without the columns in which a value has now come twice."""
        self.values = table = np.concatenate([self.values, _table(batch, rows, self.tokens)])
        return self._of_columns(np.flatnonzero(~(np.diff(np.sort(table, axis=0), axis=0) == 0).any(axis=0)).tolist())

    def leaks(self) -> Iterator[Problem]:
        """The features that give the label away: by a few values, or by whether they are missing."""
        classes = len(set(self.labels))
        for name, values in zip(self.names, self.values.T, strict=True):
            for column in np.nan_to_num(values, nan=np.inf).tolist(), np.isnan(values).tolist():
                distinct = len(set(column))
                is_few = 1 < classes <= len(self) // 2 and distinct <= max(classes, _FEW_VALUES)
                if is_few and len(set(zip(column, self.labels, strict=True))) == distinct and not self._is_part(name):
                    message = f"{name!r} always gives the label away. If it is known only with the label, leave it out"
                    yield Problem("feature_equals_label", name, message, f'ignore = ["{name}"]')

    def _is_part(self, name: str) -> bool:
        """Whether a feature was made from a date."""
        date, _, part = name.rpartition(".")
        return part in DATE_PARTS and date in self.names

    def _columns(self) -> Iterator[tuple[int, F64]]:
        """The values of each common feature. Dates and free text are meant never to repeat, so they are left out."""
        names = set(self.names)
        for column, (name, values) in enumerate(zip(self.names, np.clip(self.values, -1e300, 1e300).T, strict=True)):
            values = values[~np.isnan(values)]
            if len(values) >= len(self) // 4 and name not in self.free_texts and f"{name}.hour" not in names:
                yield column, values

    def _of_columns(self, columns: list[int]) -> InputSample | None:
        tokens, names = ([items[column] for column in columns] for items in (self.tokens, self.names))
        return InputSample(tokens, names, [], self.values[:, columns]) if columns else None  # type: ignore


def _are_times(values: F64) -> bool:
    low, high = values.min(), values.max()
    return any(1e9 * unit < low and high < min(4e9 * unit, 1.05 * low) for unit in (1, 1e3, 1e6, 1e9))


def _are_long_numbers(values: F64) -> bool:
    return bool((values == values.round()).all() and np.median(values) > 1e8 and not _are_times(values))


def _an_id(name: str, what: str) -> Problem:
    message = f"{name!r} looks like {what}, so nothing learnt from it carries over. Leave it out"
    return Problem("id_or_timestamp", name, message, f'ignore = ["{name}"]')


@stored("InputWatch")
@dataclass(eq=False)
class InputChecks:
    """The samples and counts of one stream of rows."""

    rows: int = 0
    labels: int = 0
    last_label: int = UNLABELLED
    label_changes: int = 0
    arrivals: InputSample | None = None
    lessons: InputSample | None = None  # of the first labelled rows, and those at which the label changed
    suspects: InputSample | None = None

    @property
    def wants_labels(self) -> bool:
        return self.label_changes < LABEL_CHANGES_SAMPLED or self.labels < ROWS_SAMPLED

    def see_rows(self, batch: Batch, rows: Array, features_of: FeaturesOf, declared: Collection[str] = ()) -> Problems:
        """Look at the features of some valid rows as they arrive. The `declared` features have a known kind."""
        while len(rows):
            position = self.rows % SAMPLE_EVERY
            end = ROWS_SAMPLED if position < ROWS_SAMPLED else ROWS_FOR_IDS if self.suspects else SAMPLE_EVERY
            some, rows = rows[: max(1, end - position)], rows[max(1, end - position) :]
            self.rows, last = self.rows + len(some), int(some[-1])
            if position < ROWS_SAMPLED:
                sample = self.arrivals = self.arrivals or InputSample()
                sample.add(batch, some, features_of)
                if position + len(some) == end:
                    self.arrivals, self.suspects = None, sample.suspects()
                    yield from ((last, problem) for problem in sample.odd_features(declared))
            elif self.suspects:
                self.suspects = self.suspects.still_unique(batch, some)
                if self.suspects and position + len(some) >= end:
                    names, self.suspects = self.suspects.names, None
                    yield from ((last, _an_id(name, f"an id, as none of {end:,} values came twice")) for name in names)

    def see_labels(self, batch: Batch, rows: Array, are_late: Callable[[int], bool] = lambda _: False) -> Problems:
        """Look at some rows as their labels become known. `are_late` says whether a row's label came after it."""
        labels = batch.cells.labels[rows]
        changes = np.flatnonzero(np.diff(labels, prepend=self.last_label))
        for count in LABELS_FOR_ONE_CLASS:
            due = count - 1 - self.labels
            if 0 <= due < len(rows) and self.label_changes + np.count_nonzero(changes <= due) == 1:
                row, label = int(rows[due]), batch.labels[int(labels[due])]
                if (may_be_reports := are_late(row)) or count == LABELS_FOR_ONE_CLASS[-1]:
                    yield row, _one_class(count, label, may_be_reports)
        changes, first = changes[: LABEL_CHANGES_SAMPLED - self.label_changes], max(0, ROWS_SAMPLED - self.labels)
        self.labels, self.last_label = self.labels + len(rows), int(labels[-1])
        if len(changes) or first:
            sample = self.lessons = self.lessons or InputSample()
            sample.add(batch, some := rows[np.union1d(changes, np.arange(min(first, len(rows))))])
            self.label_changes += len(changes)
            if not self.wants_labels:
                self.lessons = None
                yield from ((int(some[-1]), problem) for problem in sample.leaks())

    def forget_texts(self, texts: Collection[str]) -> None:
        for column in self.arrivals.texts if self.arrivals else ():
            column[:] = [kept for kept in column if not any(text[:40] == kept for text in texts)]


def _one_class(count: int, label: Label, may_be_reports: bool) -> Problem:
    message = f"The first {count:,} labels are all {label!r}, so there is nothing to tell apart yet. "
    if may_be_reports:
        return Problem("one_class", None, message + "If the other outcome is never reported, set label_on_expiry")
    return Problem("one_class", None, message + "Unless the other classes are that rare, check where labels come from")
