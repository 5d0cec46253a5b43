"""No record stops a partition, whatever its size, date or headers, and no partition holds up another."""

import asyncio
import random
import sys
import time
from pathlib import Path

import orjson
from aiokafka import AIOKafkaProducer

from driftwell.pipeline.kafka.reading import BATCH_BYTES
from driftwell.pipeline.partition.headers import MAX_HEADER_BYTES
from tests.rig import drifting_values, wait_for

VALUES = drifting_values(200)
DAY = 24 * 3600 * 1000
TRACE = "traceparent", b"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


class NotUtf8(str):
    def encode(self, *_):
        return b"\xff\xfe"


def send_a_header_that_is_not_utf8(app, topic):
    """librdkafka's producer would not."""

    async def send():
        from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

        async with AIOKafkaProducer(bootstrap_servers=app.settings.bootstrap) as producer:
            batch = producer.create_batch()
            batch._builder = _DefaultRecordBatchBuilderPy(2, 0, 0, -1, -1, 0, 2**14)
            batch.append(key=b"k", value=VALUES[0], timestamp=None, headers=[(NotUtf8("ab"), b"1")])
            await (await producer.send_batch(batch, topic, partition=0))

    asyncio.run(send())


def test_outputs_are_dated_when_they_are_written_and_carry_the_inputs_time_and_headers(new_app):
    with new_app() as app:
        now = round(1000 * time.time())
        examples = app.create_topic("any-date", 1, {"message.timestamp.after.max.ms": 2**63 - 1, "retention.ms": -1})
        strict = {"message.timestamp.before.max.ms": 600_000, "cleanup.policy": "compact"}
        predictions, producer = app.create_topic("predictions", 1, strict), app.producer()
        records = [
            (b"k", VALUES[0], now - 30 * DAY, [TRACE, ("__TypeId__", b"Payment"), ("empty", None)]),
            (b"k", VALUES[1], now + 3000 * DAY, [("large", b"h" * 900_000), TRACE]),
            (None, VALUES[2], now, [(f"header-{number}", b"") for number in range(20_000)]),
            (b"k", b"junk", now, [TRACE]),
        ]
        for key, value, timestamp, headers in records:
            producer.produce(examples, value, key, timestamp=timestamp, headers=headers)
        producer.flush()
        send_a_header_that_is_not_utf8(app, examples)
        app.worker(examples_topic=examples, learner="htnb").ready()

        old, future, keyless, _ = found = wait_for(lambda: len(some := app.records(predictions)) == 4 and some)
        assert all(now <= record.timestamp()[1] <= 1000 * time.time() + 1 for record in found)
        assert [orjson.loads(each.value())["timestamp"] for each in (old, future)] == [now - 30 * DAY, now + 3000 * DAY]
        assert (old.headers(), future.headers()) == ([TRACE, ("empty", None)], [TRACE])
        assert 0 < sum(len(name) for name, _ in keyless.headers()) < MAX_HEADER_BYTES
        assert [record.headers() for record in wait_for(lambda: app.records(app.settings.topic("rejects")))] == [
            [TRACE]
        ]


def test_a_backlog_of_large_records_that_compress_well_takes_bounded_memory(new_app):
    def peak_bytes():
        return 1024 * int(Path(f"/proc/{worker.process.pid}/status").read_text().split("VmHWM:")[1].split()[0])

    with new_app(learner="htnb") as app:
        worker = app.worker().ready()
        before = peak_bytes()
        worker.freeze()
        padded = b'{"x": [1], "y": 1, "padding": "%b"}' % (b"a" * 990_000)
        app.send([padded] * 800, producer=app.producer(compression_type="gzip", compression_level=1))
        worker.wake()
        app.catch_up()
        assert peak_bytes() - before < 20 * BATCH_BYTES
        assert len(app.messages("predictions")) == 800


def test_a_partition_that_cannot_commit_holds_up_no_other(new_app):
    with new_app(learner="htnb", checkpoint_work_seconds=1e-6) as app:
        worker = app.worker(
            [sys.executable, "-P", Path(__file__).parents[1] / "doomed_worker.py", "hang", "after the chunks"]
        )
        while "Doomed" not in worker.log:
            app.send(VALUES[:1], keys=1)
            time.sleep(0.1)
        values = random.Random(1).choices(VALUES, k=300_000)
        app.send(values, keys=2)
        wait_for(lambda: app.committed()[1] == app.ends()[1])
        assert app.committed()[0] < 1000
