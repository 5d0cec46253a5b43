"""Which leaf of a shape is which feature, the label or the id.

It is found by reading one message of that shape as any other is read, with a marker in place of each leaf. So the rules
of routes are written once, in `fields.py`.
"""

import json
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

from ....models.core.batch import Label, flatten
from ....models.errors import InvalidInputError
from ..fields import ONLY_A_LABEL, finder, reader_of
from ..routes import Route
from .formats import Value, parse
from .leaves import Leaves

FROM_KEY = -1  # in place of the id's leaf
_MARKER = secrets.token_hex(8)


class Template(NamedTuple):
    """Leaves are counted from a payload's first."""

    features: dict[str, int | None] | None  # None for a null feature, and in place of all for a late label
    label: int | None
    fixed_label: Label | None  # the route's `label_value`
    id: int | None
    label_field: int | None  # the leaf at the label's path, whatever it stands for


def template_of(
    value: Value, route: Route, leaves: Leaves, first: int, is_label_missing: bool = False
) -> Template | None:
    """The template for a value whose leaves begin at `first`, or None if its shape must be read record by record.

    With `is_label_missing`, it is for the records of that shape whose label is one of the route's `missing_labels`.
    """
    markers = {f"{_MARKER}key": FROM_KEY}
    try:
        message = parse(value)
        if isinstance(value, bytes) and _has_repeated_key(value):
            return None
        for index, (container, place) in enumerate(_places(message)):
            expected, found = container[place], leaves.value(first + index)
            if repr(expected) != repr(found):
                return None
            container[place] = marker = f"{_MARKER}{index}"
            markers[marker] = index
        label_marker = finder(route.label)(message)
        label_field = markers.get(label_marker) if isinstance(label_marker, str) else None
        marker_route = route.without("types")
        if is_label_missing:
            marker_route = marker_route.model_copy(update={"missing_labels": [label_marker]})
        x, y, identifier = reader_of(marker_route)(message, f"{_MARKER}key".encode())
        features = None if x is ONLY_A_LABEL else {name: markers.get(marker) for name, marker in flatten(x).items()}
    except InvalidInputError:
        return None
    if isinstance(y, dict | list):
        return None
    return Template(features, markers.get(y), None if y in markers else y, markers.get(identifier), label_field)  # type: ignore


def _has_repeated_key(payload: bytes) -> bool:
    """Whether any object of a valid JSON payload repeats a key, so that the message lacks or reorders some leaves.

    A shape includes the unescaped keys, so the result holds for all payloads of that shape.
    """
    objects: list[list[tuple[str, Any]]] = []
    json.loads(payload, object_pairs_hook=objects.append)
    return any(len(dict(members)) < len(members) for members in objects)


def _places(container: Any) -> Iterator[tuple[Any, Any]]:
    """Each leaf's container and its name or index there, in order."""
    for place, value in container.items() if type(container) is dict else enumerate(container):
        if type(value) in (dict, list):
            yield from _places(value)
        elif value is not None:
            yield container, place
