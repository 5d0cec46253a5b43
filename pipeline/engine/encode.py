"""The encoding stage: results as the JSON values of the three output topics."""

import base64
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import orjson

from ...models.core.arrays import Array
from ...models.core.batch import UNLABELLED
from .keys import MAX_KEY_BYTES, Key
from .records import RecordBatch
from .results import NO_SCORE, Results

MAX_MESSAGE_BYTES = 900_000  # leaves room for a key within Kafka's default limit
_KEPT_OF_A_LARGE_VALUE = 100_000
_LONGEST_REASON, _QUOTED = 4_000, 200


class Output(NamedTuple):
    """The messages for one topic."""

    rows: Sequence[int]  # of the input record that brought each about
    values: list[bytes]
    keys: Sequence[Key]
    timestamps: Sequence[int]  # of the input


class Outputs(NamedTuple):
    predictions: Output
    events: Output
    rejects: Output


def encode(results: Results, records: RecordBatch, partition: int, source: Mapping[str, str]) -> Outputs:
    """Every message gets the fields of `source`."""
    encoders = _encode_predictions, encode_events, _encode_rejects
    return Outputs(*(encoder(results, records, partition, source) for encoder in encoders))


def encode_events(results: Results, records: RecordBatch, partition: int, source: Mapping[str, str]) -> Output:
    rows, values = [row for row, *_ in results.events], []
    for row, _, event in results.events:
        first = {"type": event["type"], "partition": partition, "offset": records.offsets[row], "n": event["n"]}
        values.append(orjson.dumps(first | event | _origin(source, records.timestamps[row])))
    return Output(rows, values, [key for _, key, _ in results.events], [records.timestamps[row] for row in rows])


def _origin(source: Mapping[str, str], timestamp: int) -> dict[str, Any]:
    return {**source, "timestamp": timestamp} if timestamp > 0 else {**source}


def _encode_predictions(results: Results, records: RecordBatch, partition: int, source: Mapping[str, str]) -> Output:
    """There is one for each record, so the fields are encoded a column at a time and then put into one template."""
    rows, chosen, content = range(len(records)), slice(None), records.content
    keys, timestamps, offsets = records.keys, records.timestamps, records.offsets
    if results.rejects or content.label_only:
        chosen = np.delete(np.arange(len(records)), [*results.rejects, *content.label_only])
        rows = chosen.tolist()
        keys = list(map(keys.__getitem__, rows))
        timestamps, offsets = list(map(timestamps.__getitem__, rows)), list(map(offsets.__getitem__, rows))
    encoded = {token: orjson.dumps(label) for token, label in (results.labels | content.batch.labels).items()}
    label_fields = {token: b',"y":' + label for token, label in encoded.items()} | {UNLABELLED: b""}
    encoded |= {UNLABELLED: b"null"}
    labels, confidence, concepts, scores = (column[chosen] for column in results.predictions)
    fields: list[tuple[bytes, Any]] = [
        (b'"partition":%d,"offset":%%d' % partition, offsets),
        (b',"prediction":%b', map(encoded.__getitem__, labels.tolist())),
        (b',"confidence":%b', _numbers(confidence)),
        (b',"concept":%d', concepts.tolist()),
        (b"%b", map(label_fields.__getitem__, content.batch.cells.labels[chosen].tolist())),
    ]
    if content.ids:
        ids = _each(list(map(content.ids.get, rows)))
        has_id = np.array([found != b"null" for found in ids] if b"null" in ids else [True] * len(ids), bool)
        fields[:0] = _optional(b'"id":%b,', has_id, lambda: ids)
    fields += _optional(b',"score":%b', scores != NO_SCORE, lambda: _numbers(scores))
    if results.probabilities:
        lists = map(results.probabilities.get, rows)
        fields.append((b"%b", [b',"probabilities":' + orjson.dumps(shares) if shares else b"" for shares in lists]))
    if results.reasons:
        lists = map(results.reasons.get, rows)
        fields.append((b"%b", [b"" if found is None else b',"reasons":' + _reasons(found) for found in lists]))
    constant = b"," + orjson.dumps(dict(source))[1:-1].replace(b"%", b"%%") if source else b""
    fields[-1] = fields[-1][0] + constant, fields[-1][1]
    fields += _optional(b',"timestamp":%d', records.times[chosen] > 0, lambda: timestamps)
    parts, columns = zip(*fields, strict=True)
    return Output(rows, list(map((b"{%b}" % b"".join(parts)).__mod__, zip(*columns, strict=False))), keys, timestamps)


def _reasons(reasons: list[dict[str, Any]]) -> bytes:
    """A long text is cut, so that a prediction stays small."""
    return orjson.dumps(
        [
            reason | {"value": value[:_QUOTED]} if type(value := reason["value"]) is str else reason
            for reason in reasons
        ],
        str,
    )


def _optional(template: bytes, present: Array, column: Any) -> list[tuple[bytes, Any]]:
    """A field that only the marked rows have. `column` gives its values."""
    if not (count := np.count_nonzero(present)):
        return []
    if count == len(present):
        return [(template, column())]
    return [(b"%b", [template % value if has else b"" for value, has in zip(column(), present.tolist(), strict=True)])]


def _each(items: list[Any]) -> list[bytes]:
    """Each item as JSON. One call for all of them is several times as fast, unless one holds a comma."""
    parts = orjson.dumps(items)[1:-1].split(b",")
    return parts if len(parts) == len(items) else list(map(orjson.dumps, items))


def _numbers(column: Array) -> list[bytes]:
    return orjson.dumps(column.round(6), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")


def _encode_rejects(results: Results, records: RecordBatch, partition: int, source: Mapping[str, str]) -> Output:
    offsets, rejects = records.offsets, []
    for row, (key, timestamp, offset, value), reason in results.late_rejects:
        fields = {"partition": partition, "offset": offset, "rejected_at": offsets[row], "reason": reason}
        rejects.append((row, _reject(fields | _origin(source, timestamp), value), key, timestamp))
    for row, reason in results.rejects.items():
        key, timestamp = records.keys[row], records.timestamps[row]
        fields = {"partition": partition, "offset": offsets[row], "reason": reason[:_LONGEST_REASON]}
        value = _reject(fields | _origin(source, timestamp), records.values[row] if records.values else None)
        rejects.append((row, value, key if len(key or b"") <= MAX_KEY_BYTES else None, timestamp))
    rejects.sort(key=itemgetter(0))
    return Output(*([reject[column] for reject in rejects] for column in range(4)))


def _reject(fields: dict[str, Any], value: bytes | None) -> bytes:
    if value is None:
        return orjson.dumps(fields | {"value": None})
    try:
        quoted = value.decode()
    except UnicodeDecodeError:
        quoted, fields["encoding"] = base64.b64encode(value).decode(), "base64"
    if len(quoted) <= MAX_MESSAGE_BYTES and len(whole := orjson.dumps(fields | {"value": quoted})) <= MAX_MESSAGE_BYTES:
        return whole
    return orjson.dumps(fields | {"truncated_from": len(value), "value": quoted[:_KEPT_OF_A_LARGE_VALUE]})


def with_key(message: bytes, key: bytes | None) -> bytes:
    """A message as a line of a file, where its key is a field."""
    text = None if key is None else key.decode(errors="backslashreplace")
    return b'{"key":%b,%b\n' % (orjson.dumps(text), message[1:])
