"""The parts of `auto` that read a row's cells and need no vocabulary: entity profiles and the sparse linear model.

They depend on no other part, so they take all the rows of a step first, in a kernel of their own. For each row they
give the sparse model's predictions, and derived inputs for the slow trees. A row of dense numbers passes them by.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from ..core.actions import ARRIVE, NO_ACTIONS, REPORT, RETRACT, TRAIN, StepActions, action_of, time_of
from ..core.arrays import F32, I64, U8
from ..core.batch import CATEGORICAL, WORD, Batch, Cells
from ..core.bound_call import call_and_bind
from ..core.jit import fill, inlined, kernel
from ..core.rows import NO_CLASS, Rows
from ..core.snapshot import stored
from . import profiles, sparse_linear
from .profiles import ProfiledRow, Profiles
from .quantising import quantised
from .sparse_linear import RATES, SparseLinear, SparseRow

# A row's derived inputs are the sparse model's log-odds of the first classes, and then each feature's profile.
SPARSE_INPUTS = 4
MAX_DERIVED = SPARSE_INPUTS + profiles.INPUTS * profiles.MAX_FEATURES
_DONE, _MUST_EXTEND, _MUST_GROW = range(3)
_DENSE, _CATEGORIES, _SPARSE = range(3)


class PreparedRows(NamedTuple):
    """Encoded rows, with what the sparse parts made of them when they arrived."""

    rows: Rows
    derived: U8  # [row, input]
    sparse_predictions: F32  # [row, class, rate]: zeros where it has none. It has no classes if no row has any
    cell_effects: F32  # [cell of the batch]: see `sparse_linear.fill_effects`. Empty unless rows are explained

    @classmethod
    def blank(cls, rows: Rows, inputs: int, classes: int, cells: int = 0) -> PreparedRows:
        size = len(rows.labels)
        return cls(
            rows,
            np.zeros((size, inputs), np.uint8),
            np.zeros((size, classes, RATES), np.float32),
            np.empty(cells, np.float32),
        )


class _Limits(NamedTuple):
    entities: int  # 0 turns the profiles off
    weights: int  # and the sparse model


@stored("SparseParts")
@dataclass(eq=False)
class SparseParts:
    """The profiles and the sparse linear model. Both start empty, and grow up to their budgets."""

    profiles: Profiles = field(default_factory=Profiles.blank)
    linear: SparseLinear = field(default_factory=SparseLinear.blank)

    @property
    def inputs(self) -> int:
        """How many derived inputs a row has."""
        features = len(self.profiles.tokens)
        return SPARSE_INPUTS + profiles.INPUTS * features if features or len(self.linear.owners) else 0

    @property
    def nbytes(self) -> int:
        return self.profiles.nbytes + self.linear.nbytes

    def add_classes(self, classes: int) -> None:
        if 0 < len(self.linear.class_rows) < classes:
            self.linear = self.linear.with_room(classes, 0)

    def prepare(
        self,
        batch: Batch,
        order: I64,
        rows: Rows,
        actions: StepActions,
        classes: int,
        budgets: tuple[int, int],
        explaining: bool = False,
    ) -> PreparedRows:
        """Take the batch's rows in `order`. `budgets` are the bytes for the profiles and for the sparse model."""
        cells = _most_cells(batch.cells, order, rows.numbers.shape[1])
        prepared, limits = (
            PreparedRows.blank(rows, self.inputs, classes * (cells > 0), len(batch.cells.values) * explaining),
            _limits(*budgets),
        )
        scratch = _scratch(1 << cells.bit_length(), classes, get_ident()) if cells else None
        done, status = 0, _MUST_GROW if cells else _DONE
        while status != _DONE:
            arguments = batch.cells, order, actions, prepared, done
            done, status = _take_rows(self.profiles, self.linear, limits, scratch, *arguments)  # type: ignore
            if status == _MUST_EXTEND:
                self._extend(batch, int(order[done]), classes * (rows.labels[done] != NO_CLASS), limits)
                wider = ((0, 0), (0, self.inputs - prepared.derived.shape[1]))
                prepared = prepared._replace(derived=np.pad(prepared.derived, wider))
            elif status == _MUST_GROW:
                self._grow(limits)
        return prepared

    def bind(self, cells: Cells, prepared: PreparedRows, classes: int, budgets: tuple[int, int]) -> Callable[[], bool]:
        """`prepare` for the one row that is put in `cells`. If the call returns false, that row needs the real one."""
        limits, order = _limits(*budgets), np.zeros(1, np.int64)
        scratch = ProfiledRow.empty(), SparseRow.empty(len(cells.values), classes)
        bound: Any = None

        def take_row() -> bool:
            nonlocal bound
            if bound is not None:
                _, status = bound()
            else:
                arguments = self.profiles, self.linear, limits, scratch, cells, order, NO_ACTIONS, prepared, 0
                (_, status), bound = call_and_bind(partial(_take_rows, *arguments))
            if status == _MUST_GROW:
                self._grow(limits)
                bound = None
            return status != _MUST_EXTEND

        return take_row

    def _extend(self, batch: Batch, source: int, classes: int, limits: _Limits) -> None:
        """Take on a row's new features. `classes` is 0 unless the row is to be learnt."""
        first, last = batch.cells.starts[source : source + 2]
        tokens = batch.cells.features[first:last][~np.isnan(batch.cells.values[first:last])].tolist()
        if limits.entities:
            names = {token: batch.names[token & ~CATEGORICAL] for token in tokens if not token & WORD}
            self.profiles = self.profiles.with_features(names)
        if limits.weights and classes and not len(self.linear.owners):
            self.linear = self.linear.with_room(classes, 0)

    def _grow(self, limits: _Limits) -> None:
        self.profiles = self.profiles.grown(limits.entities)
        if len(self.linear.owners):
            self.linear = self.linear.with_room(len(self.linear.class_rows), limits.weights)


@lru_cache(maxsize=8)
def _limits(profile_bytes: int, linear_bytes: int) -> _Limits:
    return _Limits(profiles.max_places(profile_bytes), sparse_linear.max_places(linear_bytes))


@lru_cache(maxsize=16)
def _scratch(cells: int, classes: int, thread: int) -> tuple[ProfiledRow, SparseRow]:
    return ProfiledRow.empty(), SparseRow.empty(cells, classes)


@inlined
def _kind_of_row(cells: Cells, source: int, numeric: int) -> int:
    """A row is sparse if it has some numbers, but no more than half of the model's `numeric` ones."""
    numbers, has_category = 0, False
    for cell in range(cells.starts[source], cells.starts[source + 1]):
        if cells.features[cell] & WORD:
            break
        present = not np.isnan(cells.values[cell])
        numbers += present and not cells.features[cell] & CATEGORICAL
        has_category |= present and cells.features[cell] & CATEGORICAL != 0
    return _SPARSE if 0 < 2 * numbers <= numeric else _CATEGORIES * has_category


@kernel
def _most_cells(cells: Cells, order: I64, numeric: int) -> int:
    """The most cells in a row that is not dense."""
    most = 0
    for source in order:
        size = int(cells.starts[source + 1] - cells.starts[source])
        if size > most and _kind_of_row(cells, source, numeric) != _DENSE:
            most = size
    return most


@kernel
def _take_rows(
    table: Profiles,
    linear: SparseLinear,
    limits: _Limits,
    scratch: tuple[ProfiledRow, SparseRow],
    cells: Cells,
    order: I64,
    actions: StepActions,
    out: PreparedRows,
    start: int,
) -> tuple[int, int]:
    """Returns the next row to take, and what must be done first."""
    profiled, terms = scratch
    for row in range(start, len(order)):
        source, label = order[row], out.rows.labels[row]
        action, derived = action_of(actions, row, label != NO_CLASS), out.derived[row]
        kind, is_answered = _kind_of_row(cells, source, out.rows.numbers.shape[1]), action & ARRIVE or not action
        if len(order) == 1:  # the buffers for single rows are used again
            _clear(out)
        if kind == _DENSE:
            continue
        is_new = limits.entities > 0 and profiles.read_row(table, cells, source, profiled)
        if (is_new and action & ARRIVE) or (label != NO_CLASS and limits.weights and not len(linear.owners)):
            return row, _MUST_EXTEND

        if len(linear.owners) and (is_answered or label != NO_CLASS):
            sparse_linear.read_terms(cells, source, kind == _SPARSE, terms)
            sparse_linear.predict(linear, terms)
            if is_answered and linear.class_rows[0] + linear.class_rows[-1] > 0:
                _copy_predictions(terms, out.sparse_predictions[row], derived)
                if len(out.cell_effects):
                    fill(out.cell_effects[cells.starts[source] : cells.starts[source + 1]], 0)
                    sparse_linear.fill_effects(linear, terms, out.cell_effects)
            if label != NO_CLASS:
                sparse_linear.learn(linear, terms, label)
        if len(table.tokens):
            if is_answered:
                profiles.read_inputs(table, profiled, time_of(actions, row), derived[SPARSE_INPUTS:])
            if action & ARRIVE:
                profiles.count_arrival(table, profiled, time_of(actions, row))
            if action & (REPORT | RETRACT):
                profiles.count_label(table, profiled, int(cells.labels[source]), -1.0 if action & RETRACT else 1.0)
            if action & TRAIN:
                profiles.count_training(table, int(cells.labels[source]))
        if profiles.is_crowded(table, limits.entities) or sparse_linear.is_crowded(linear, limits.weights):
            return row + 1, _MUST_GROW
    return len(order), _DONE


@inlined
def _clear(out: PreparedRows) -> None:
    for index in range(out.derived.shape[1]):
        out.derived[0, index] = 0
    for label in range(out.sparse_predictions.shape[1]):
        for rate in range(RATES):
            out.sparse_predictions[0, label, rate] = 0


@inlined
def _copy_predictions(terms: SparseRow, predictions: F32, derived: U8) -> None:
    classes = len(predictions)
    for label in range(classes):
        for rate in range(RATES):
            predictions[label, rate] = terms.probabilities[rate, label]
    for label in range(1 if classes == 2 else min(classes, SPARSE_INPUTS)):
        probability = predictions[label, RATES // 2]
        derived[label] = quantised(math.log((probability + 1e-6) / (1 + 1e-6 - probability)))
