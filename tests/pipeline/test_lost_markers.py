"""Kafka can finish a transaction without writing all its markers. Here they are cut from a stopped broker's logs."""

import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from confluent_kafka import KafkaException, TopicPartition

from driftwell.pipeline.decoders import ValueDecoder
from driftwell.pipeline.forwarding.forwarder import Forwarder
from driftwell.pipeline.kafka import sink
from driftwell.pipeline.kafka.broker import LocalBroker
from driftwell.pipeline.kafka.hanging import Evidence, LastRecord, Markers, Positions, missing_markers
from driftwell.pipeline.partition import Records, take_partition
from driftwell.pipeline.settings import OUTPUTS
from tests.rig import App, drifting_values, wait_for

EVERYWHERE = (*OUTPUTS, "offsets")
# For each partition: whether its last transaction was committed, and where its marker is lost.
CASES = [
    (True, ["offsets"]),
    (True, EVERYWHERE),
    (True, ["predictions", "rejects"]),
    (True, ["events", "offsets"]),
    (False, ["offsets"]),
    (False, EVERYWHERE),
    (False, ["predictions"]),
    (False, ["rejects", "offsets"]),
]
VALUES = [b"not json" if row % 50 == 49 else value for row, value in enumerate(drifting_values(600))]
BATCH = struct.Struct(">qi9xh20xq")  # of its header: base offset, length, attributes and producer
CONTROL = 0x20


def batches(folder):
    """A partition's record batches, each with its producer if it is a marker."""
    (segment,) = folder.glob("*.log")
    data, at = segment.read_bytes(), 0
    while at < len(data):
        _, length, attributes, producer = BATCH.unpack_from(data, at)
        yield data[at : (at := at + 12 + length)], producer if attributes & CONTROL else None


def last_producer(folder):
    return [producer for _, producer in batches(folder)][-1]


def cut_last_marker(folder, producer):
    found = list(batches(folder))
    del found[max(index for index, (_, marked) in enumerate(found) if marked == producer)]
    for derived in [*folder.glob("*index"), *folder.glob("*.snapshot")]:
        derived.unlink()
    next(folder.glob("*.log")).write_bytes(b"".join(batch for batch, _ in found))


class Aborting(sink.Producer):
    """While `aborts` is set, it aborts a transaction with records in place of its commit."""

    aborts = has_records = False

    def produce(self, *arguments):
        self.has_records = True
        super().produce(*arguments)

    def commit_transaction(self, timeout):
        (self.abort_transaction if self.aborts and self.has_records else super().commit_transaction)(timeout)
        self.has_records = False


def two_transactions(app, partition, commit_last):
    """As a worker would make them. The second replaces the first one's checkpoint."""
    inputs, policy = app.records(app.examples, partition), app.settings.policy
    with app.writer(partition) as writer:
        state = take_partition(writer, [])
        for start in 0, 200:
            records = Records.of(inputs[start : start + 200], start)
            answers = state.advance(records, records.decode(policy, ValueDecoder(app.settings)), policy)
            checkpoint = state.checkpoint()
            if start and not commit_last:
                checkpoint, writer.sink._producer.aborts = checkpoint._replace(deletions=[]), True
            writer.commit(records.end, checkpoint.digest, [answers], checkpoint)


OLD, NEW = LastRecord(offset=5, position=90), LastRecord(offset=8, position=110)  # the offsets cover up to 100
SOUND, COMMITTED, ABORTED = Evidence(OLD, OLD, None), Evidence(NEW, NEW, None), Evidence(NEW, OLD, None)
OLD_OPEN, NEW_OPEN = Evidence(OLD, None, 5), Evidence(NEW, OLD, 7)


@pytest.mark.parametrize(
    ("first", "second", "decided", "markers"),
    [
        (SOUND, ABORTED, True, []),
        (SOUND, Evidence(OLD, OLD, 7), True, []),  # another producer's is open
        (SOUND, OLD_OPEN, True, [Markers(True, ["second"], False)]),
        (SOUND, NEW_OPEN, True, [Markers(False, ["second"], False)]),
        (SOUND, SOUND, False, [Markers(True, [], True)]),
        (NEW_OPEN, NEW_OPEN, False, [Markers(True, ["first", "second"], True)]),
        (COMMITTED, NEW_OPEN, False, [Markers(True, ["second"], True)]),
        (ABORTED, NEW_OPEN, False, [Markers(False, ["second"], True)]),
        (ABORTED, COMMITTED, False, [Markers(True, [], True)]),  # the abort was an earlier attempt's
        (ABORTED, OLD_OPEN, False, [Markers(True, ["second"], False), Markers(False, [], True)]),
    ],
)
def test_which_markers_are_missing(first, second, decided, markers):
    assert missing_markers({"first": first, "second": second}, 100, decided) == markers


@pytest.mark.kafka
def test_a_sink_outlives_idle_connections_but_not_an_outage(tmp_path):
    def transact(some):
        some.commit([sink.OutputBatch(app.examples, 0, [None], [b"sent"])], [TopicPartition(app.examples, 1, 0)])

    with LocalBroker(tmp_path, connections_max_idle_ms=1500) as broker, App(broker.address, tmp_path) as app:
        places = [(app.examples, 0)], [(app.examples, 1)]
        busy, idle = (sink.TransactionalSink(app.cluster, name, *places) for name in ("busy", "idle"))
        for some in busy, idle:
            some.open(lambda _: Positions(0, lambda _: None))
        transact(idle)
        time.sleep(4)
        transact(busy)
        transact(idle)  # last, so that its connections are still open at the kill
        broker.kill()
        with pytest.raises(KafkaException, match="connection to Kafka was lost"):
            transact(busy)
        broker.start()
        with pytest.raises(KafkaException, match="connection to Kafka was lost"):
            transact(idle)


FORWARD_CASES = [(True, "offsets"), (True, "input"), (False, "offsets"), (False, "input")]


@pytest.mark.kafka
def test_a_worker_and_a_forwarder_supply_the_markers_that_the_broker_lost(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sink, "Producer", Aborting)
    with ExitStack() as stack:
        broker = stack.enter_context(LocalBroker(tmp_path / "kafka"))
        app, *others = (
            stack.enter_context(App(broker.address, tmp_path, partitions=count, learner="htnb", metrics_every=50))
            for count in (len(CASES), *[1] * len(FORWARD_CASES))
        )
        app.send([value for value in VALUES for _ in CASES], keys=len(CASES))
        for partition, (commit, _) in enumerate(CASES):
            two_transactions(app, partition, commit)

        def forward(other, values):
            producer = other.producer(linger_ms=1000)
            for value in values:
                producer.produce(f"{other.name}.source", value)
            producer.flush()
            Forwarder(other.settings, [f"{other.name}.source"], None, None).run(follow=False)
            wait_for(lambda: other.patiently(other.committed_ends) == other.ends())

        for other, (commit, _) in zip(others, FORWARD_CASES, strict=True):
            other.create_topic("source", 1)
            with monkeypatch.context() as patch:
                patch.setattr(Aborting, "aborts", not commit)
                forward(other, VALUES[:10])
        broker.stop()

        data = broker.folder / "data"
        offsets = data / "__consumer_offsets-0"
        for partition, (_, lost) in enumerate(CASES):
            folders = {role: data / f"{app.settings.topic(role)}-{partition}" for role in OUTPUTS}
            owner = last_producer(folders["predictions"])
            for role in lost:
                cut_last_marker(folders.get(role, offsets), owner)
        for other, (_, lost) in zip(others, FORWARD_CASES, strict=True):
            folder = data / f"{other.examples}-0"
            cut_last_marker(folder if lost == "input" else offsets, last_producer(folder))
        for name in ".kafka_cleanshutdown", "recovery-point-offset-checkpoint":
            (data / name).unlink()
        broker.start()

        worker = app.worker()
        with ThreadPoolExecutor() as threads:
            list(threads.map(forward, others, [VALUES[10:]] * len(others)))
        for other in others:
            assert [record.value() for record in other.records(other.examples)] == VALUES
        assert (caplog.text.count("committing it"), caplog.text.count("aborting it")) == (2, 2)
        app.catch_up()
        assert app.assert_exact()["rejects"] == 12 * len(CASES)
        assert (worker.log.count("committing it"), worker.log.count("aborting it")) == (5, 3), worker.log
