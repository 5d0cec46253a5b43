"""`driftwell forward`. test_examples.py takes it through a kill."""

import random
import time
from contextlib import suppress

import orjson
import pytest
from confluent_kafka import KafkaError
from hypothesis import given
from hypothesis import strategies as st

from driftwell.models import InvalidInputError
from driftwell.pipeline.engine import Policy, parse
from driftwell.pipeline.forwarding import keys, sources
from driftwell.pipeline.forwarding.forwarder import Forwarder
from driftwell.pipeline.forwarding.keys import KeysById, Rekeyer, UnmatchedLabel
from driftwell.pipeline.forwarding.merging import Merged, SourceBuffer, take_due
from driftwell.pipeline.kafka import sink
from driftwell.pipeline.kafka.errors import failure
from driftwell.pipeline.partition import Records
from tests.pipeline.test_records import DAY, TRACE, send_a_header_that_is_not_utf8
from tests.rig import AN_HOUR_AGO, DRIFTWELL, wait_for


def buffer(timestamps, at_end=False, keys=None):
    count = len(timestamps)
    made = SourceBuffer(count, at_end=at_end)
    if count:
        made.extend([*range(count)], Merged(keys or [b"k"] * count, [b""] * count, timestamps, [None] * count), 0)
    return made


def test_records_wait_for_the_slowest_partition_unless_it_is_at_its_end():
    known, buffers = KeysById(60), [buffer([1, 5, 4, 7, 8, 9, 9]), buffer([2, 6]), buffer([3], at_end=True), buffer([])]
    assert take_due(buffers, known, 60, 0).timestamps == []
    buffers[3].at_end = True
    assert take_due(buffers, known, 60, 0).timestamps == [1, 2, 3, 5, 4, 6]
    assert [each.next_offset for each in buffers] == [3, 2, 1, 0]


def test_wrong_dates_do_not_move_the_records_around_them():
    wrong = [10**12 if at % 100 == 50 else 1 if at % 100 == 70 else at for at in range(1000, 2000, 10)]
    merged = take_due([buffer(wrong, True), buffer([*range(1005, 2000, 10)], True)], KeysById(60), 60, 0).timestamps
    right = [timestamp for timestamp in merged if 1000 <= timestamp < 2000]
    assert max(abs(found - wanted) for found, wanted in zip(right, sorted(right), strict=True)) <= 10


@pytest.mark.parametrize(("ends_by", "key"), [("features", b"NL"), ("their time", None), ("the clock", None)])
def test_a_label_waits_a_while_for_the_key_of_its_features(ends_by, key):
    known, labels, others = KeysById(60), buffer([1000], True, [UnmatchedLabel("p1", 0)]), buffer([], True)
    assert take_due([labels, others], known, 60, 59).keys == []
    if ends_by == "features":
        known.current(2000)["p1"] = b"NL"
    others.read_up_to = 61_000 if ends_by == "their time" else 2000
    assert take_due([labels, others], known, 60, 60 if ends_by == "the clock" else 59).keys == [key]


nested = st.integers(1, 1500).map(lambda depth: b"[" * depth + b"]" * depth)
fields = nested | st.sampled_from([b"7", b'"NL"', b"NaN", b"1e999", b"9" * 30, b'"\\ud800"', b"null", b"true", b"{}"])
messages = st.dictionaries(st.sampled_from([b"k", b"id", b"x", b"y", b"@key"]), fields).map(
    lambda found: b" {%b}" % b",".join(b'"%b": %b' % pair for pair in found.items())
)


@given(
    st.lists(st.tuples(st.none() | st.binary(), messages | st.none() | st.binary())), st.sampled_from(["id", "@key"])
)
def test_any_record_gets_a_key_or_none_and_keeps_its_fields(records, id_field):
    old_keys, old_values = [key for key, _ in records], [value for _, value in records]
    values, rekeyer = list(old_values), Rekeyer(Policy(routes=[{"id": id_field}]), "k", None)
    for key, old, new in zip(rekeyer.rekey(old_keys, values, old_values, 0, 0), old_values, values, strict=True):
        assert isinstance(key, bytes | UnmatchedLabel | None)
        assert new == old or (new.endswith(old.lstrip()[1:]) and "@key" in parse(new))
        with suppress(InvalidInputError):
            if (field := parse(old).get("k")) in (7, "NL"):
                assert key == str(field).encode()


def test_ids_are_forgotten_after_the_hold_and_past_their_limit(monkeypatch):
    monkeypatch.setattr(keys, "_IDS_IN_A_GENERATION", 1)
    monkeypatch.setattr(keys, "MOST_IDS", 4)
    known = KeysById(hold_seconds=1)
    for number in range(6):
        known.current(1000 * number)[str(number)] = b"k"
    assert [number for number in range(6) if known.get(str(number))] == [2, 3, 4, 5]
    known.forget_as_of(5000)
    assert [number for number in range(6) if known.get(str(number))] == [4, 5]


def test_an_id_in_the_records_key_survives_the_new_key():
    rekeyer, values = Rekeyer(Policy(routes=[{"id": "@key"}]), "x.shop", None), [b'{"x": {"shop": 7}}', b'{"y": 1}']
    first, second = rekeyer.rekey([b"p1", b"p1"], values, list(values), 0, 0)
    assert (first, rekeyer.known.get(second.id)) == (b"7", b"7")
    assert [orjson.loads(value)["@key"] for value in values] == ["p1", "p1"]


def test_history_is_merged_in_order_even_where_one_topic_is_far_denser(app, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_WAITING_RECORDS", 0)
    dense, sparse, producer = app.create_topic("dense", 3), app.create_topic("sparse", 1), app.producer()
    for at in range(60_000):
        producer.produce(sparse if at % 10 == 0 else dense, b"%d" % at, b"old", timestamp=AN_HOUR_AGO + at)
    producer.flush()
    Forwarder(app.settings, [sparse, dense], None, b"all").run(follow=False)
    assert [(record.key(), int(record.value())) for record in app.records(app.examples)] == [
        (b"all", at) for at in range(60_000)
    ]


@pytest.mark.smoke
def test_odd_records_go_on_and_a_second_forwarder_ends_the_first(app):
    source, producer = app.create_topic("source", 1), app.producer(message_max_bytes=5_000_000)
    values = [b'{"id": 1, "x": {"c": "NL"}}', b"junk", None, b'{"x": {}}', b" " * 2_000_000]
    for value in values:
        producer.produce(source, value)
    producer.flush()
    first = app.worker([*DRIFTWELL, "forward", source, "--key", "x.c"]).wait_for_log("go on without a key")
    wait_for(lambda: len(app.records(app.examples)) == 5)
    assert Forwarder(app.settings, [source], "x.c", None).run(follow=False) is None
    producer.produce(source, b'{"id": 1, "y": 0}')
    producer.flush()
    assert "has taken over" in first.error()
    Forwarder(app.settings, [source], "x.c", None).run(follow=False)
    found = [(record.key(), (record.value() or b"")[:20]) for record in app.records(app.examples)]
    assert [value for key, value in found if key == b"NL"] == [values[0][:20], b'{"id": 1, "y": 0}']
    assert sorted(value for key, value in found if not key) == [b"", b'"too large to forwar', b"junk", b'{"x": {}}']
    for topic, cause in ("absent", "there is no topic absent"), (app.examples, "would never end"):
        assert cause in app.run("forward", topic).stderr


def test_no_date_size_or_header_stops_it_on_an_input_with_tight_limits(app):
    limits = {"max.message.bytes": 20_000, "message.timestamp.before.max.ms": 600_000}
    examples, now = app.create_topic("tight", 1, limits), round(1000 * time.time())
    source = app.create_topic("source", 1, {"message.timestamp.after.max.ms": 2**63 - 1, "retention.ms": -1})
    noise, producer = random.Random(1).randbytes, app.producer()
    records = [
        (b'{"k": "future"}', now + 3000 * DAY, [TRACE]),
        (b'{"k": "past"}', now - 30 * DAY, []),
        (b'{"k": %b}' % (b"[" * 300 + b"]" * 300), now, []),
        (b'{"k": "heavy headers"}', now, [("large", noise(30_000))]),
        (noise(30_000), now, []),
        *[(noise(15_000), now, []) for _ in range(5)],
    ]
    for value, timestamp, headers in records:
        producer.produce(source, value, timestamp=timestamp, headers=headers)
    producer.flush()
    send_a_header_that_is_not_utf8(app, source)
    Forwarder(app.settings.model_copy(update={"examples_topic": examples}), [source], "k", None).run(follow=False)
    found = Records.of(wait_for(lambda: app.records(examples)))  # as a worker reads them
    assert found.keys[:4] == [b"future", b"past", None, b"heavy headers"]
    assert found.timestamps[:-1] == [timestamp for _, timestamp, _ in records]
    assert [row for row, (value, *_) in enumerate(records) if found.values[row] != value] == [4]
    assert TRACE in found.headers[0]


def test_it_does_not_read_its_ids_back_after_an_error(app, monkeypatch):
    class FailingOnce(sink.Producer):
        failures = iter([failure(KafkaError._TIMED_OUT, "once")])

        def produce(self, *arguments):
            if error := next(self.failures, None):
                raise error
            super().produce(*arguments)

    readings, read = [], sources.read
    monkeypatch.setattr(sink, "Producer", FailingOnce)
    monkeypatch.setattr(sources, "read", lambda *arguments: readings.append(1) or read(*arguments))
    source, producer = app.create_topic("source", 1), app.producer()
    for value in b'{"id": 1, "k": "NL", "x": [1]}', b'{"id": 1, "y": 0}':
        producer.produce(source, value)
    producer.flush()
    Forwarder(app.settings, [source], "k", None).run(follow=False)
    assert [record.key() for record in wait_for(lambda: app.records(app.examples))] == [b"NL", b"NL"]
    assert (len(readings), next(FailingOnce.failures, None)) == (1, None)


def test_a_record_with_a_missing_label_gives_its_key_to_the_late_label():
    rekeyer = Rekeyer(Policy(routes=[{"missing_labels": ["PENDING"]}]), "country", None)
    values = [b'{"id": "p1", "country": "NL", "y": "PENDING"}']
    rekeyer.rekey([None], values, values, 1000, 0)
    assert rekeyer.known.get("p1") == b"NL"
