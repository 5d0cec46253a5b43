"""Each record's new key: a field's value, a constant, or for a bare label the key that its features were given."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from ...models.core.limits import MAX_TEXT_LENGTH
from ...models.errors import InvalidInputError
from ..engine import RECORD_KEY, Key, Policy, Value, compact_json, finder, id_finder, parse
from ..engine.fields import make_label_getter

MOST_IDS = 5_000_000  # about 120 bytes each
_IDS_IN_A_GENERATION = 250_000


class UnmatchedLabel(NamedTuple):
    """A label's id, which stands in for its key until its features have been seen."""

    id: str
    read_at: float  # by the monotonic clock


class KeysById:
    """The key that each id's features were given. Ids are kept in generations, so that forgetting costs nothing."""

    def __init__(self, hold_seconds: float) -> None:
        self._hold = 1000 * hold_seconds
        self._generations: list[dict[str, Key]] = [{}]  # the newest first
        self._last_times: list[int] = [0]

    def current(self, timestamp: int) -> dict[str, Key]:
        """Where to put the ids of records up to this time."""
        if len(self._generations[0]) >= _IDS_IN_A_GENERATION:
            self._generations.insert(0, {})
            self._last_times.insert(0, timestamp)
            del self._generations[MOST_IDS // _IDS_IN_A_GENERATION :], self._last_times[len(self._generations) :]
        self._last_times[0] = max(self._last_times[0], timestamp)
        return self._generations[0]

    def forget_as_of(self, timestamp: int) -> None:
        while len(self._generations) > 1 and self._last_times[-1] + self._hold < timestamp:
            del self._generations[-1], self._last_times[-1]

    def get(self, identifier: str) -> Key:
        for generation in self._generations:
            if identifier in generation:
                return generation[identifier]
        return None


class Rekeyer:
    """Gives records their keys. With neither a field nor a constant, they keep their own."""

    def __init__(self, policy: Policy, field: str | None, constant: bytes | None) -> None:
        routes = policy.routes_with_default
        ids = list(dict.fromkeys(path for route in routes for path in route.ids))
        self._field, self._constant = finder(field) if field else None, constant
        self._id = id_finder(ids)
        routes_by_label = {(route.label, repr(route.missing_labels)): route for route in routes}
        self._labels = [*map(make_label_getter, routes_by_label.values())]
        self._saves_old_key = RECORD_KEY in ids and bool(field or constant is not None)
        self.known = KeysById(max(policy.hold_times))
        self.uses_ids, self.has_recalled = field is not None, False
        self.reads_values = self.uses_ids or self._saves_old_key

    def rekey(
        self, keys: list[Key], values: list[Any], decoded: Sequence[Value], timestamp: int, now: float
    ) -> list[Key | UnmatchedLabel]:
        """It may also change `values`. What cannot be read gets no key, and is left for a worker to reject."""
        if self._saves_old_key:
            for row, key in enumerate(keys):
                if key:
                    values[row] = _with_old_key(decoded[row], key) or values[row]
        if not self._field:
            return list(keys) if self._constant is None else [self._constant] * len(keys)
        find_field, find_id, labels, known = self._field, self._id, self._labels, self.known.current(timestamp)
        new_keys: list[Key | UnmatchedLabel] = []
        spelt: dict[str, bytes] = {}
        for value, old_key in zip(decoded, keys, strict=True):
            message = _message(value)
            found, identifier = find_field(message), find_id(message, old_key)
            if type(found) is str:
                key = spelt.get(found) or spelt.setdefault(found, found.encode())
            else:
                key = None if found is None else _json(found)
            if _is_id(identifier):
                for find_label in labels:
                    if find_label(message) is not None:
                        key = UnmatchedLabel(str(identifier), now) if key is None else key
                        break
                else:
                    known[str(identifier)] = key
            new_keys.append(key)
        return new_keys

    def recall(self, keys: list[Key], decoded: Sequence[Value], timestamp: int) -> None:
        """Note the keys of records that were forwarded before."""
        known, spelt = self.known.current(timestamp), {}
        for value, key in zip(decoded, keys, strict=True):
            message = _message(value)
            identifier = self._id(message, None)
            if _is_id(identifier) and all(find_label(message) is None for find_label in self._labels):
                known[str(identifier)] = spelt.setdefault(key, key)


def _with_old_key(value: Value, key: bytes) -> bytes | None:
    """The message as JSON with the field `@key`, or None if it cannot take one."""
    if not (message := _message(value)) or RECORD_KEY in message:
        return None
    # JSON stays as it is, since writing the message again could fail, or round its numbers.
    text = value if isinstance(value, bytes) else _json(message)
    return text and orjson.dumps({RECORD_KEY: key.decode(errors="backslashreplace")})[:-1] + b"," + text.lstrip()[1:]


def _is_id(found: object) -> bool:
    return type(found) is int or (type(found) is str and len(found) <= MAX_TEXT_LENGTH)


def _json(found: object) -> bytes | None:
    try:
        return compact_json(found)
    except TypeError:  # it is nested too deep
        return None


def _message(value: Any) -> dict[str, Any]:
    try:
        if type(value) is bytes and type(message := orjson.loads(value)) is dict:
            return message
    except ValueError:
        pass
    try:
        return parse(value)
    except InvalidInputError:
        return {}
