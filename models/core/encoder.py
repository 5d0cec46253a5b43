"""One model's vocabulary: which column a name has, which code a category, which class a label.

Only labelled rows add to it, strictly in row order, so it never depends on how rows were batched.
"""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np

from ..errors import InvalidInputError
from .actions import NO_ACTIONS, TRAIN
from .arrays import I64, U8, Array, Bools, Records, is_power_of_two, within
from .batch import CATEGORICAL, UNLABELLED, WORD, Batch, Cells, Label, first_bad_cell
from .jit import inlined, kernel
from .limits import MAX_CATEGORIES, MAX_CLASSES, MAX_FEATURES
from .rows import MISSING_CODE, NO_CLASS, Layout, Rows
from .snapshot import stored, stored_record

ENTRY = stored_record("entry", key="i8", value="i4")
COLUMN = stored_record("column", used="i4", capacity="i4", full="?")

_ABSENT = -1
_LABEL, _CATEGORY = 1 << 53, 1 << 60  # these bits keep their keys apart from those of names
LARGEST = 1e300  # differences between numbers must stay finite
_INITIAL_CAPACITY = 8
_BYTES_PER_CATEGORY = 512  # of a model's cap, so that its categories' counts always fit


@stored("Vocabulary")
class Vocabulary(NamedTuple):
    """The tables that map tokens to columns, category codes and class indices."""

    entries: Annotated[Records, ENTRY, "slot"]  # an open-addressing hash table; key 0 is a free slot
    columns: Annotated[Records, COLUMN, "categorical"]  # a full one takes no more values
    full: bool = False  # whether new names are left out


@inlined
def _slot_of(entries: Array, key: int) -> int:
    mask = len(entries) - 1
    slot = (key >> 1) & mask
    while entries[slot]["key"] != key and entries[slot]["key"] != 0:
        slot = (slot + 1) & mask
    return slot


@inlined
def _look_up(entries: Array, key: int) -> int:
    entry = entries[_slot_of(entries, key)]
    return entry["value"] if entry["key"] == key else _ABSENT


@inlined
def _insert(entries: Array, key: int, value: int) -> None:
    entry = entries[_slot_of(entries, key)]
    entry["key"], entry["value"] = key, value


@inlined
def _category_key(feature: int, value: float) -> int:
    return (feature << 3) ^ int(value) | _CATEGORY


@kernel
def _insert_all(entries: Array, keys: Array, values: Array) -> None:
    for index in range(len(keys)):
        if keys[index] != 0:
            _insert(entries, keys[index], values[index])


@kernel
def fill_rows(
    vocabulary: Vocabulary, cells: Cells, order: Array, actions: U8, rows: Rows, max_labels: int, featureless: Bools
) -> tuple[int, int]:
    """Fill `rows` from the batch's rows in `order`, up to the first that needs a wider layout.

    If there are `actions`, a label counts only with TRAIN. `featureless` marks the rows that have none of the model's
    features. If it is empty, the cells are unchecked, and it stops at such a row or at an invalid one.
    Returns how many rows were filled and how many of them have a label.
    """
    entries, columns, full = vocabulary
    checked, has_columns = len(featureless) > 0, rows.numbers.shape[1] + rows.codes.shape[1] > 0
    labelled = 0
    for row in range(len(rows.labels)):
        source = order[row]
        first, last = int(cells.starts[source]), int(cells.starts[source + 1])
        if not checked and first_bad_cell(cells.features, cells.values, first, last) < last:
            return row, labelled
        learning = max_labels > 0 and cells.labels[source] != UNLABELLED
        learning &= not len(actions) or actions[source] & TRAIN != 0
        rows.labels[row] = _look_up(entries, int(cells.labels[source]) | _LABEL) if learning else NO_CLASS
        if learning and rows.labels[row] == _ABSENT:
            return row, labelled
        for column in range(rows.numbers.shape[1]):
            rows.numbers[row, column] = np.nan
        for column in range(rows.codes.shape[1]):
            rows.codes[row, column] = MISSING_CODE

        novel = known = False
        for cell in range(first, last):
            feature, value = cells.features[cell], cells.values[cell]
            if feature & WORD:
                last = cell
                break
            if np.isnan(value):
                continue
            column = _look_up(entries, feature)
            known |= column != _ABSENT or full  # a name past the limit may still have been learnt
            if column == _ABSENT:
                if learning and not full:
                    return row, labelled
            elif feature & CATEGORICAL:
                code = _look_up(entries, _category_key(feature, value))
                if 0 <= code < columns[column]["used"]:  # a loaded code cannot be checked any sooner
                    rows.codes[row, column] = code
                elif not columns[column]["full"]:
                    if learning and columns[column]["used"] == columns[column]["capacity"]:
                        return row, labelled
                    rows.codes[row, column] = columns[column]["used"]
                    novel = True
            else:
                rows.numbers[row, column] = min(max(value, -LARGEST), LARGEST)

        if checked:
            featureless[row] = has_columns and not known
        elif has_columns and not (known or learning):
            return row, labelled

        if learning and novel:  # a second pass, so that a row which stops above leaves no trace
            for cell in range(first, last):
                feature, value = cells.features[cell], cells.values[cell]
                if feature & CATEGORICAL and not np.isnan(value):
                    column = _look_up(entries, feature)
                    if column != _ABSENT and rows.codes[row, column] == columns[column]["used"]:
                        _insert(entries, _category_key(feature, value), columns[column]["used"])
                        columns[column]["used"] += 1
        labelled += learning
        if learning and labelled == max_labels:
            return row + 1, labelled
    return len(rows.labels), labelled


@kernel
def _find_unknown(vocabulary: Vocabulary, cells: Cells, source: int, unknown: Array) -> bool:
    """Mark the row's cells whose feature or category is unknown, and say whether its label is."""
    first = cells.starts[source]
    for cell in range(first, cells.starts[source + 1]):
        feature, value = cells.features[cell], cells.values[cell]
        if not np.isnan(value) and not feature & WORD:
            key = _category_key(feature, value) if feature & CATEGORICAL else feature
            unknown[cell - first] = _look_up(vocabulary.entries, key) == _ABSENT
    return _look_up(vocabulary.entries, cells.labels[source] | _LABEL) == _ABSENT


@stored("Encoder")
@dataclass(eq=False)
class Encoder:
    """Turns a batch's cells into one model's dense rows, and grows with the features and classes that it meets."""

    max_bytes: int
    numeric: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    classes: list[Label] = field(default_factory=list)
    class_tokens: Annotated[I64, "class"] = field(default_factory=lambda: np.zeros(0, np.int64))
    layout: Layout = field(default_factory=lambda: Layout(0, (), 0))
    vocabulary: Vocabulary = field(default_factory=lambda: Vocabulary(np.zeros(8, ENTRY), np.zeros(0, COLUMN)))

    @property
    def nbytes(self) -> int:
        return self.vocabulary.entries.nbytes

    def encode(
        self, cells: Cells, order: Array, max_labels: int, actions: U8 = NO_ACTIONS.actions
    ) -> tuple[Rows, int, int, Bools]:
        """Encode the rows in `order`.

        Returns them, how many were filled, how many of those are labelled, and which have none of its features.
        """
        rows, featureless = Rows.empty(len(order), self.layout), np.zeros(len(order), bool)
        return rows, *fill_rows(self.vocabulary, cells, order, actions, rows, max_labels, featureless), featureless

    def extend(self, batch: Batch, source: int) -> tuple[list[str], str | None]:
        """Add a labelled row's new features, categories and class, or refuse the row and change nothing.

        Returns the names of the features that have just run out of room for categories, and the first name ever to
        be left out for want of room, if this row has it.
        """
        first, last = batch.cells.starts[source : source + 2]
        unknown = np.zeros(last - first, bool)
        new_class = _find_unknown(self.vocabulary, batch.cells, source, unknown)
        features = batch.cells.features[first:last][unknown].tolist()
        known = {name: column for column, name in enumerate(self.categorical)}
        with_new_category, new_features = [], []
        # By name, so that the order of a record's fields means nothing.
        for name, token in sorted((batch.names[token & ~CATEGORICAL], token) for token in features):
            if token & CATEGORICAL and name in known:
                with_new_category.append(known[name])
            else:
                new_features.append((name, token))
        room = MAX_FEATURES - len(self.numeric) - len(self.categorical)
        left_out = new_features[room][0] if len(new_features) > room and not self.vocabulary.full else None
        if len(self.classes) + new_class > MAX_CLASSES:
            raise InvalidInputError(f"y: would give this model more than {MAX_CLASSES:,} classes")

        added: dict[int, int] = {}
        if new_class:
            token = int(batch.cells.labels[source])
            added[token | _LABEL] = len(self.classes)
            self.classes.append(batch.labels[token])
            self.class_tokens = np.append(self.class_tokens, token)
        for name, token in new_features[:room]:
            names = self.categorical if token & CATEGORICAL else self.numeric
            added[token] = len(names)
            names.append(name)
        columns = np.zeros(len(self.categorical), COLUMN)
        columns["capacity"] = _INITIAL_CAPACITY
        columns[: len(known)] = self.vocabulary.columns
        filled = self._reserve(columns, with_new_category)
        self.layout = Layout(len(self.numeric), tuple(columns["capacity"].tolist()), len(self.classes))
        self.vocabulary = Vocabulary(self._entries_with(added), columns, self.vocabulary.full or left_out is not None)
        return filled, left_out

    def _reserve(self, columns: Array, with_new_category: list[int]) -> list[str]:
        filled = []
        for column in with_new_category:
            used, capacity, full = columns[column].item()
            if used < capacity or full:
                continue
            if (
                capacity < MAX_CATEGORIES
                and (columns["capacity"].sum() + capacity) * _BYTES_PER_CATEGORY <= self.max_bytes
            ):
                columns["capacity"][column] *= 2
            else:
                columns["full"][column] = True
                filled.append(self.categorical[column])
        return filled

    def _entries_with(self, added: dict[int, int]) -> Array:
        entries = old = self.vocabulary.entries
        most = self.layout.numeric + len(self.categorical) + sum(self.layout.categories) + self.layout.classes
        if 3 * most > 2 * len(old):
            entries = np.zeros(1 << (3 * most // 2).bit_length(), ENTRY)
            _insert_all(entries, old["key"].copy(), old["value"].astype(np.int64))
        _insert_all(entries, np.array(list(added), np.int64), np.array(list(added.values()), np.int64))
        return entries

    def is_valid(self) -> bool:
        (entries, columns, _), (numeric, capacities, classes) = self.vocabulary, self.layout
        keys, indices = entries["key"], entries["value"]
        names = (keys != 0) & (keys & (_LABEL | _CATEGORY) == 0)
        return (
            (numeric, len(capacities), classes) == (len(self.numeric), len(self.categorical), len(self.classes))
            and classes == len(self.class_tokens) <= MAX_CLASSES
            and numeric + len(capacities) <= MAX_FEATURES
            and capacities == tuple(columns["capacity"].tolist())
            and all(0 <= used <= capacity <= MAX_CATEGORIES and capacity for used, capacity, _ in columns.tolist())
            and is_power_of_two(len(entries))
            and np.count_nonzero(keys) <= numeric + len(capacities) + classes + columns["used"].sum()
            and numeric + len(capacities) + classes + sum(capacities) < len(entries)  # or a search might never end
            and within(indices[keys & (_LABEL | _CATEGORY) == _LABEL], 0, classes)
            and within(indices[names & (keys & CATEGORICAL == 0)], 0, numeric)
            and within(indices[names & (keys & CATEGORICAL != 0)], 0, len(capacities))
        )
