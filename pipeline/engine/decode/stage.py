"""Shares a batch's records out to the two ways of decoding, and puts their results back in order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....models.core.arrays import Array
from ....models.core.batch import Batch, concatenate, flatten, from_records
from ....models.errors import InvalidInputError
from ..batches import factorize, group_rows, take
from ..failures import ENVIRONMENT_ERRORS, describe_failure
from ..fields import Fields, Message, Reader, plain_fields, reader_of
from ..keys import Key
from ..policy import Policy
from ..routes import NO_ROUTE, Route
from .by_record import Content, Part, decode_by_record
from .by_shape import ShapeDecoder
from .formats import JSON, Payloads, Value, parse

_LEAST_FOR_SHAPES = 48  # records


def decode(values: Sequence[Value], keys: Sequence[Key], policy: Policy) -> Content:
    """Read each value as the route for its key says. What is wrong with one becomes its reason in `Batch.invalid`."""
    routes, route_of = _routes(keys, policy)
    read = _reader(routes, policy)
    try:
        parts = _decode_parts(values, keys, routes, route_of, read)
    except ENVIRONMENT_ERRORS:
        raise
    except Exception:
        parts = [part for row in range(len(values)) for part in _decode_isolated(values, keys, row, read)]

    def features_of(rows: list[int]) -> list[dict[str, Any]]:
        return [flatten(read(parse(values[row]), keys[row])[0]) for row in rows]

    ids = parts[0].ids if parts else {}
    for part in parts[1:]:
        ids |= part.ids
    label_only = [part.rows[part.rows >= 0] for part in parts if part.is_label_only]
    label_rows = np.sort(np.concatenate(label_only)).tolist() if label_only else []
    return Content(_in_order(parts, len(values)), ids, label_rows, features_of)


def _decode_parts(
    values: Sequence[Value], keys: Sequence[Key], routes: list[Route], route_of: Array, read: Reader
) -> list[Part]:
    parts = _decode_by_shape(values, keys, routes, route_of) if len(values) >= _LEAST_FOR_SHAPES else []
    is_left = np.ones(len(values) + 1, bool)  # the last stands for -1, which marks a part's unsound rows
    for part in parts:
        is_left[part.rows] = False
    return parts + decode_by_record(values, keys, np.flatnonzero(is_left[:-1]).tolist(), read)


def _decode_isolated(values: Sequence[Value], keys: Sequence[Key], row: int, read: Reader) -> list[Part]:
    """Decode one record by itself. An unexpected exception becomes the reason why it is invalid."""
    try:
        return decode_by_record(values, keys, [row], read)
    except ENVIRONMENT_ERRORS:
        raise
    except Exception as error:
        batch = from_records([{}], [None])
        batch.invalid[0] = describe_failure(error)
        return [Part(np.array([row]), batch, {}, is_label_only=False)]


def _routes(keys: Sequence[Key], policy: Policy) -> tuple[list[Route], Array]:
    """The routes that read these records, and each record's index among them."""
    if policy.reads_plainly or policy.routes[0].keys == "*":
        return [NO_ROUTE if policy.reads_plainly else policy.routes[0]], np.zeros(len(keys), np.int64)
    distinct, key_of = factorize(keys)
    routes = [*policy.routes, NO_ROUTE]
    numbers = {id(route): number for number, route in enumerate(routes)}
    return routes, np.array([numbers[id(policy.route_of(key))] for key in distinct], np.int64)[key_of]


def _reader(routes: list[Route], policy: Policy) -> Reader:
    if len(routes) == 1:
        return reader_of(routes[0])
    readers, by_key = {id(route): reader_of(route) for route in routes}, dict[Key, Reader]()

    def read(message: Message, key: Key) -> Fields:
        if key not in by_key:
            by_key[key] = readers.get(id(policy.route_of(key)), plain_fields)
        return by_key[key](message, key)

    return read


def _decode_by_shape(values: Sequence[Value], keys: Sequence[Key], routes: list[Route], route_of: Array) -> list[Part]:
    framed = values if isinstance(values, Payloads) else Payloads(values, [(JSON, 0)], np.zeros_like(route_of))  # type: ignore
    raw: Any = framed.values if None not in framed.values else [value or b"" for value in framed.values]
    decoder, groups = ShapeDecoder(values, keys), framed.framing_of * len(routes) + route_of
    rows = np.flatnonzero([value is not None for value in framed.values]) if raw is not framed.values else None
    pairs = range(len(framed.framings) * len(routes))
    for pair, some in group_rows(np.arange(len(raw)) if rows is None else rows, groups, pairs).items():
        if not isinstance(framing := framed.framings[pair // len(routes)], InvalidInputError):
            payloads = list(raw) if len(some) == len(raw) else [*map(raw.__getitem__, some.tolist())]
            decoder.decode(some, payloads, framing, routes[pair % len(routes)])
    return decoder.parts


def _in_order(parts: list[Part], size: int) -> Batch:
    if not parts:
        return from_records([], [])
    batch, rows = concatenate([part.batch for part in parts]), np.concatenate([part.rows for part in parts])
    if len(rows) == size and (rows[1:] > rows[:-1]).all():
        return batch
    order = np.empty(size + 1, np.int64)
    order[rows] = np.arange(len(rows))
    return take(batch, order[:-1])
