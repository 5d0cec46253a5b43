"""Finding a record's features, label and id where its route says that they lie."""

import math
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from ...models.core.batch import describe, flatten
from ...models.core.limits import MAX_TEXT_LENGTH
from ...models.core.text import Category, Text
from ...models.errors import InvalidInputError
from .keys import Key
from .routes import RECORD_KEY, Route

Message = dict[str, Any]
Id = str | int
ONLY_A_LABEL: Any = object()  # in place of the features
Fields = tuple[Any, Any, Id | None]  # the features, the label and the id
Reader = Callable[[Message, Key], Fields]
_STRINGS = {"category": Category, "text": Text}  # by a schema's word


def finder(path: str) -> Callable[[Message], Any]:
    """A function that gives the value at a dotted path, or None. A name may itself hold dots."""
    parts = path.split(".")

    def find(message: Any) -> Any:
        if path in message:
            return message[path]
        for part in parts:
            if type(message) is not dict:
                return None
            message = message.get(part)
        return message

    return find if len(parts) > 1 else lambda message: message.get(path)


def make_label_getter(route: Route) -> Callable[[Message], Any]:
    """A function that gives the value of a record's label field, or None if that is one of `missing_labels`."""
    find_label = finder(route.label)

    def get_label(message: Message) -> Any:
        label = find_label(message)
        return None if route.is_missing_label(label) else label

    return get_label if route.missing_labels else find_label


def id_finder(paths: list[str]) -> Callable[[Message, Key], Any]:
    """A function that gives a record's id: the first of these paths that it has.

    `@key` is the record's key, or the field of that name in which `driftwell forward` has left an earlier key.
    """
    finders = [(finder(path), path == RECORD_KEY) for path in paths]

    def find(message: Message, key: Key) -> Any:
        for find_field, or_key in finders:
            if (found := find_field(message)) is not None:
                return found
            if or_key and key:
                return key.decode(errors="backslashreplace")
        return None

    return find


def plain_fields(message: Message, key: Key = None) -> Fields:
    """The fields of a message of our own shape, `{"id", "x", "y"}`."""
    identifier, y = _checked_id(message.get("id"), "id"), message.get("y")
    if "x" in message:
        return message["x"], y, identifier
    return _only_a_label(y, identifier, "x", "y", "id")


def _checked_id(identifier: Any, name: str) -> Id | None:
    if type(identifier) is str:
        if len(identifier) > MAX_TEXT_LENGTH:
            raise InvalidInputError(f"{name}: longer than {MAX_TEXT_LENGTH:,} characters")
    elif identifier is not None and type(identifier) is not int:
        raise InvalidInputError(f"{name}: expected a string or integer, got {describe(identifier)}")
    return identifier


def _only_a_label(y: Any, identifier: Id | None, x_name: str, y_name: str, id_name: str) -> Fields:
    if y is None:
        raise InvalidInputError(f"{x_name}: missing, and so is {y_name}; a route can name where they lie")
    if identifier is None:
        raise InvalidInputError(f"{x_name}: missing, and a label on its own needs {id_name}")
    return ONLY_A_LABEL, y, identifier


def reader_of(route: Route) -> Reader:
    return plain_fields if route.reads_plainly else RoutedFields(route)


def converted(name: str, kind: str, value: Any) -> float | str | bool:
    """A feature's value, as the kind that a route's schema gives it."""
    return _number(name, value) if kind == "number" else _category(value, _STRINGS[kind])


class RoutedFields:
    """Reads the records of one route. It changes the messages that it is given."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._label, self._id = make_label_getter(route), id_finder(route.ids)
        self._label_only = route.labels_come_alone
        paths = [route.features] if isinstance(route.features, str) else route.features
        self._features = [(path, finder(path)) for path in paths]
        self._names = ", ".join(paths), route.label, " or ".join(route.ids)
        # The label and the id are never features, even where they lie among them.
        self._not_features = [
            path
            for path in (route.label, *route.ids)
            if any(outer in (".", path) or path.startswith(f"{outer}.") for outer in paths)
        ]
        self._is_kept = lru_cache(maxsize=4096)(self._keeps)

    def __call__(self, message: Message, key: Key) -> Fields:
        identifier, y = _checked_id(self._id(message, key), self._names[2]), self._label(message)
        if y is not None and self._route.label_value is not None:
            y = self._route.label_value
        x = None if y is not None and self._label_only else self._find_features(message)
        if x is None:
            return _only_a_label(y, identifier, *self._names)
        return self._tidied(x), y, identifier

    def _find_features(self, message: Message) -> Any:
        for path in self._not_features:
            _remove(message, path)
        if self._route.features == ".":
            return message or None
        if isinstance(self._route.features, str):
            return self._features[0][1](message)
        return {path: value for path, find in self._features if (value := find(message)) is not None} or None

    def _tidied(self, x: Any) -> Any:
        ignore, types = self._route.ignore, self._route.types
        if not (ignore or types):
            return x
        for path in ignore:  # first, so that what is ignored cannot break a limit
            _remove(x, path)
        x = flatten(x)
        if ignore:
            x = {name: value for name, value in x.items() if self._is_kept(name)}
        for name, kind in types.items():
            if (value := x.get(name)) is not None and value == value:  # Avro and Protobuf can hold NaN
                x[name] = converted(name, kind, value)
        return x

    def _keeps(self, name: str) -> bool:
        return not any(
            fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*") for pattern in self._route.ignore
        )


def _remove(container: Any, path: str) -> None:
    """Delete the value at a dotted path, and any object that this leaves empty."""
    if type(container) is not dict:
        return
    name, _, rest = path.partition(".")
    if path in container:
        del container[path]
    elif rest and container.get(name):
        _remove(container[name], rest)
        if not container[name]:
            del container[name]


def _number(name: str, value: Any) -> float:
    try:
        return math.nan if value == "" else float(value)
    except ValueError:
        raise InvalidInputError(f"x.{name}: the schema says a number, got {value[:40]!r}") from None


def _category(value: Any, kind: type[str]) -> str | bool:
    if isinstance(value, bool):
        return value
    return kind(int(value) if isinstance(value, float) and value.is_integer() else value)
