"""Decodes records that have the same shape a column at a time, with no Python object for a number."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ....models.core.arrays import Array
from ....models.core.batch import Categories, from_columns
from ....models.core.limits import MAX_TEXT_LENGTH
from ....models.errors import InvalidInputError
from ..fields import Id, converted
from ..keys import Key
from ..routes import RECORD_KEY, Route
from .by_record import Part
from .formats import MAX_VALUE_BYTES, Format, Value
from .leaves import BOOLEAN, GAVE_UP, INTEGER, PADDING, STRING, Leaves
from .templates import FROM_KEY, Template, template_of

_BYTES_AT_ONCE = 2**22
_LEAST_ROWS, _LEAST_BYTES = 16, 4096  # of one shape; fewer are quicker one by one
_MOST_TEMPLATES = 4096
# By format, shape, route, and whether the label is one of the route's `missing_labels`.
_TEMPLATES: dict[tuple[Format, int, str, bool], Template | None] = {}


class ShapeDecoder:
    """Decodes those of a batch's records that it can, into `parts`. The rest are left for `decode_by_record`."""

    def __init__(self, values: Sequence[Value], keys: Sequence[Key]) -> None:
        self._values, self._keys = values, keys
        self.parts: list[Part] = []

    def decode(self, rows: Array, payloads: list[bytes], framing: tuple[Format, int], route: Route) -> None:
        """The records in `rows` have one framing and one route."""
        lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
        ends, start = (lengths + 2 * framing[0].spare_leaves).cumsum(), 0  # these bound the room for leaves
        if len(rows) < _LEAST_ROWS or ends[-1] < _LEAST_BYTES:
            return
        route_text = route.model_dump_json()
        while start < len(rows):
            stop = max(start + 1, int(np.searchsorted(ends, ends[start] + _BYTES_AT_ONCE)))
            leaves = _scanned(payloads[start:stop], lengths[start:stop], *framing)
            for shape, places in _by_shape(leaves, lengths[start:stop]):
                self._decode_shape(
                    (framing[0], shape, route_text), route, leaves, rows[start + places], leaves.firsts[places]
                )
            start = stop

    def _decode_shape(
        self, key: tuple[Format, int, str], route: Route, leaves: Leaves, rows: Array, firsts: Array
    ) -> None:
        def get_template(is_label_missing: bool) -> Template | None:
            template: Any = _TEMPLATES.get((*key, is_label_missing), ...)
            if template is ...:
                if len(_TEMPLATES) >= _MOST_TEMPLATES:
                    _TEMPLATES.clear()
                template = template_of(self._values[rows[0]], route, leaves, int(firsts[0]), is_label_missing)
                _TEMPLATES[*key, is_label_missing] = template
            return template

        if not (template := get_template(False)):
            return
        if not route.missing_labels or template.label_field is None:
            self._add(template, route, leaves, rows, firsts)
            return
        is_valid = np.ones(len(rows), bool)
        labels = _categories(leaves, firsts + template.label_field, is_valid)
        is_missing = np.array([*map(route.is_missing_label, labels.values)])[labels.indices]
        for is_label_missing in False, True:
            mask = is_valid & (is_missing == is_label_missing)
            if mask.any() and (template := get_template(is_label_missing)):
                self._add(template, route, leaves, rows[mask], firsts[mask])

    def _add(self, template: Template, route: Route, leaves: Leaves, rows: Array, firsts: Array) -> None:
        sound = np.ones(len(rows), bool)  # the others are read again one by one, which also gives their reasons
        columns = _feature_columns(template.features or {}, route, leaves, firsts, sound)
        labels = Categories(np.zeros(len(rows), np.int64), [template.fixed_label])
        if template.label is not None:
            labels = _categories(leaves, firsts + template.label, sound)
        if RECORD_KEY in route.ids:  # the template is that of a record with a key
            sound &= np.array([0 < len(self._keys[row] or b"") <= MAX_TEXT_LENGTH // 4 for row in rows.tolist()])
        ids = self._ids(template.id, leaves, rows, firsts, sound) if template.id is not None else []
        batch = from_columns(columns, labels)
        sound[list(batch.invalid)] = False
        by_row = dict(zip(rows.tolist(), ids, strict=True)) if ids else {}
        for row in rows[~sound].tolist() if ids else ():
            del by_row[row]
        self.parts.append(
            Part(np.where(sound, rows, -1), batch._replace(invalid={}), by_row, template.features is None)
        )

    def _ids(self, leaf: int, leaves: Leaves, rows: Array, firsts: Array, sound: Array) -> Sequence[Id]:
        if leaf == FROM_KEY:
            return [(self._keys[row] or b"").decode(errors="backslashreplace") for row in rows.tolist()]
        if leaves.kinds[(chosen := firsts + leaf)[0]] == STRING:
            sound &= leaves.lengths[chosen] <= MAX_TEXT_LENGTH
            return leaves.strings(chosen)
        sound &= leaves.kinds[chosen] == INTEGER
        return leaves.integers[chosen].tolist()


def _scanned(payloads: list[bytes], lengths: Array, form: Format, skipped: int) -> Leaves:
    data = bytearray(1).join([form.constants, *payloads, bytes(PADDING)])
    ends = len(form.constants) + (lengths + 1).cumsum()
    leaves = Leaves.empty(data, ends - lengths + skipped, ends, len(data) // 2 + len(payloads) * form.spare_leaves)
    form.scan(leaves)
    leaves.firsts[lengths > MAX_VALUE_BYTES] = GAVE_UP
    return leaves


def _by_shape(leaves: Leaves, lengths: Array) -> list[tuple[int, Array]]:
    """The rows of each shape that has enough of them."""
    rows = np.flatnonzero(leaves.firsts != GAVE_UP)
    if len(shapes := leaves.shapes[rows]) and (shapes == shapes[0]).all():
        return [(int(shapes[0]), rows)]
    order = np.argsort(shapes, kind="stable")
    distinct, starts, counts = np.unique(shapes[order], return_index=True, return_counts=True)
    frequent = np.flatnonzero(counts >= _LEAST_ROWS).tolist()
    groups = [(int(distinct[at]), rows[order[starts[at] : starts[at] + counts[at]]]) for at in frequent]
    return [(shape, some) for shape, some in groups if lengths[some].sum() >= _LEAST_BYTES]


def _feature_columns(
    features: dict[str, int | None], route: Route, leaves: Leaves, firsts: Array, sound: Array
) -> dict[str, Array | Categories]:
    places = np.array([leaf or 0 for leaf in features.values()], np.int64)
    numbers, kinds = leaves.numbers[firsts[:, None] + places].T, leaves.kinds[firsts[0] + places].tolist()
    columns: dict[str, Array | Categories] = {}
    for (name, leaf), column, kind in zip(features.items(), numbers, kinds, strict=True):
        declared = route.types.get(name)
        if leaf is None:
            columns[name] = np.full(len(firsts), np.nan)
        elif kind not in (STRING, BOOLEAN) and declared in (None, "number"):
            columns[name] = column
        else:
            found = _categories(leaves, firsts + leaf, sound)
            columns[name] = _declared(name, declared, found, sound) if declared else found
    return columns


def _categories(leaves: Leaves, chosen: Array, sound: Array) -> Categories:
    """Leaves of one place in a shape, as strings, booleans or integers."""
    if leaves.kinds[chosen[0]] == STRING:
        return Categories(*leaves.distinct_strings(chosen))
    if leaves.kinds[chosen[0]] == BOOLEAN:
        return Categories(leaves.numbers[chosen].astype(np.int64), [False, True])
    sound &= (is_integer := leaves.kinds[chosen] == INTEGER)
    distinct, indices = np.unique(leaves.integers[chosen] * is_integer, return_inverse=True)
    return Categories(indices, distinct.tolist())


def _declared(name: str, kind: str, column: Categories, sound: Array) -> Array | Categories:
    """A column as the route's schema has it."""
    values: list[Any] = [None] * len(column.values)
    for index, value in enumerate(column.values):
        with suppress(InvalidInputError):
            values[index] = converted(name, kind, value)
    if kind != "number":
        return column._replace(values=values)
    sound &= np.array([value is not None for value in values])[column.indices]
    return np.array(values, float)[column.indices]
