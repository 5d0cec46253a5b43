"""The `input_drift` events: one when features break, and one when they are back."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np

from ....models.core.arrays import Records
from ....models.core.batch import CATEGORICAL, WORD, Batch, token_of
from ....models.core.dates import DATE_PARTS
from ....models.core.learner import Event
from ....models.core.snapshot import stored
from . import statistics
from .descriptions import describe
from .scopes import SCOPES, ScopedRows
from .statistics import BLOCK_ROWS, FEATURE, REFERENCE, SCOPE, STATISTICS, SUMS, Presence, Statistics

MOST_FEATURES = 1024  # names that one partition watches
_MOST_LISTED = 20
_SAME_BREAK_BLOCKS = 5  # a feature that is found broken this soon after another is part of the same break


@stored("Break")
@dataclass(eq=False)
class Break:
    """Features of one scope that broke together, and have been reported."""

    scope: int
    block: int
    columns: list[int]  # those that are still broken
    features: list[dict[str, Any]]  # as the event listed them


@stored("InputDrift")
@dataclass(eq=False)
class InputDrift:
    """The statistics of a partition's features in each scope, and the breaks that are not over."""

    TABLE: ClassVar[str] = "windows"
    names: list[str] = field(default_factory=list)  # by column
    scopes: Annotated[Records, SCOPE, "scope"] = field(default_factory=lambda: np.zeros(1, SCOPE))
    features: Annotated[Records, FEATURE, "scope column"] = field(default_factory=lambda: np.zeros((1, 0), FEATURE))
    sums: Annotated[Records, SUMS, "scope column 8"] = field(default_factory=lambda: np.zeros((1, 0, STATISTICS), SUMS))
    references: Annotated[Records, REFERENCE, "scope column 8"] = field(
        default_factory=lambda: np.zeros((1, 0, STATISTICS), REFERENCE)
    )
    breaks: list[Break] = field(default_factory=list)
    _state = None  # the same arrays, as the kernel takes them

    def is_valid(self) -> bool:
        scopes, columns = self.features.shape
        known = all(0 <= column < len(self.names) for found in self.breaks for column in found.columns)
        known &= all(0 <= found.scope < scopes for found in self.breaks)
        return known and 1 <= scopes <= SCOPES and len(self.names) <= min(columns, MOST_FEATURES)

    def observe(self, batch: Batch, scoped: ScopedRows) -> tuple[list[tuple[int, Event]], Presence]:
        """The events, each with the index in `scoped` of the row that brought it about."""
        presence, events = Presence(*np.empty((2, len(scoped.rows)), np.int64)), []
        if self._state is None or scoped.scopes.max() >= len(self.scopes):
            self._grow(int(scoped.scopes.max()) + 1)
        position, bits = 0, batch.cells.values.view(np.int64)
        while position < len(scoped.rows):
            start, adds = position, len(self.names) < MOST_FEATURES and not {*self.names} >= {*batch.names.values()}
            assert self._state
            why, position = statistics.observe(self._state, batch.cells, bits, scoped, start, adds, presence)
            if self.breaks:
                given_away = scoped.scopes[start:position][scoped.is_first[start:position]]
                self.breaks = [found for found in self.breaks if found.scope not in given_away]
            if why == statistics.NEEDS_COLUMNS:
                self._add_names(batch, int(scoped.rows[position]))
            elif why == statistics.HAS_NEWS:
                events += [(position - 1, event) for event in self._news(int(scoped.scopes[position - 1]))]
        return events, presence

    def _news(self, scope: int) -> list[Event]:
        features, block, events = self.features[scope], int(self.scopes["rows"][scope]) // BLOCK_ROWS, []
        strikes, is_reported = features["strikes"], features["is_reported"]
        for found in [found for found in self.breaks if found.scope == scope]:
            found.columns = [column for column in found.columns if strikes[column]]
            if not found.columns:
                self.breaks.remove(found)
                events.append(
                    _ended(found.features, block - found.block >= statistics.ACCEPTED_AFTER - BLOCK_ROWS // 8)
                )
        is_reported[strikes == 0] = 0

        if (strikes[is_reported == 0] > 1).any():
            columns = np.flatnonzero((strikes > 0) & (is_reported == 0)).tolist()
            is_reported[columns] = 1
            latest = max((found for found in self.breaks if found.scope == scope), key=lambda b: b.block, default=None)
            if latest and block - latest.block <= _SAME_BREAK_BLOCKS:
                latest.columns += columns
            else:
                self.breaks.append(Break(scope, block, columns, self._described(scope, columns)))
                events.append(_began(self.breaks[-1].features, len(columns)))
        return events

    def _described(self, scope: int, columns: list[int]) -> list[dict[str, Any]]:
        references = self.references[scope]
        worst_first = sorted(columns, key=lambda column: (-references["excess"][column].max(), self.names[column]))
        return [
            dict(zip(("name", "change", "detail"), (self.names[column], *describe(references[column])), strict=True))
            for column in worst_first[:_MOST_LISTED]
        ]

    def _add_names(self, batch: Batch, row: int) -> None:
        tokens = batch.cells.features[batch.cells.starts[row] : batch.cells.starts[row + 1]]
        names = {batch.names[token & ~CATEGORICAL] for token in tokens[tokens & WORD == 0].tolist()}
        self.names += sorted(names - {*self.names})[: MOST_FEATURES - len(self.names)]
        self._grow(len(self.scopes))

    def _grow(self, scopes: int) -> None:
        """Make room for this many scopes and for all the names, and index those."""
        more_scopes, columns = max(scopes - len(self.scopes), 0), self.features.shape[1]
        more_columns = 0 if len(self.names) <= columns else max(len(self.names) - columns, columns // 4)

        def grown(array: Records) -> Records:
            shape = (len(array) + more_scopes, columns + more_columns, STATISTICS)[: array.ndim]
            larger = np.zeros(shape, array.dtype)
            larger[tuple(map(slice, array.shape))] = array
            return larger

        if more_scopes or more_columns:
            arrays = self.scopes, self.features, self.sums, self.references
            self.scopes, self.features, self.sums, self.references = map(grown, arrays)
        tokens, places = np.zeros((2, 4 << len(self.names).bit_length()), np.int64)
        statistics.index_names(tokens, places, np.array([*map(token_of, self.names)], np.int64))
        is_date_part = np.zeros(self.features.shape[1], bool)
        is_date_part[: len(self.names)] = [name.rpartition(".")[2] in DATE_PARTS for name in self.names]
        self._state = Statistics(tokens, places, is_date_part, self.scopes, self.features, self.sums, self.references)


def _began(features: list[dict[str, Any]], count: int) -> Event:
    others = f", and {count - 1:,} more of the features have changed" if count > 1 else ""
    message = f"{features[0]['name']!r} {features[0]['detail']}{others}"
    return {"type": "input_drift", "state": "began", "features": features, "message": message}


def _ended(features: list[dict[str, Any]], is_accepted: bool) -> Event:
    what = "has lasted so long that it now counts as normal" if is_accepted else "is over"
    message = f"The change in {features[0]['name']!r} {what}"
    return {"type": "input_drift", "state": "ended", "features": features, "message": message}
