"""Real workers on a real broker, and what they should write. The tests and the benchmarks share it."""

import os
import signal
import subprocess
import sys
import time
import uuid
from bisect import bisect_left
from collections import defaultdict
from contextlib import closing, suppress
from functools import partial
from itertools import count, pairwise

import orjson
from confluent_kafka import OFFSET_BEGINNING, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from driftwell.generators import SyntheticStream
from driftwell.pipeline.decoders import ValueDecoder
from driftwell.pipeline.engine import Engine
from driftwell.pipeline.kafka.clients import client_settings
from driftwell.pipeline.kafka.cluster import Cluster
from driftwell.pipeline.kafka.reading import read
from driftwell.pipeline.kafka.topics import ensure_all, ensure_input
from driftwell.pipeline.partition import PartitionWriter, Records
from driftwell.pipeline.partition.answers import source_of
from driftwell.pipeline.settings import OUTPUTS, TABLES, Settings

DRIFTWELL = [sys.executable, "-P", "-m", "driftwell.pipeline"]
AN_HOUR_AGO = 1000 * int(time.time() - 3600)  # retention would delete records that are much older


def wait_for(condition, seconds=90, what="", pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(pause)
    return result


def drifting_values(rows, seed=1, family="agrawal", rows_per_concept=6000):
    concepts = [(1, 3, 2)[index % 3] for index in range(-(-rows // rows_per_concept))]
    chunks = SyntheticStream(family, concepts, rows_per_concept).chunks(seed)
    return [value for chunk in chunks for value in chunk.to_messages().values][:rows]


class Worker:
    def __init__(self, command, variables, log):
        self.log_path = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(command, env=variables, stdout=output, stderr=output)

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def running(self):
        return self.process.poll() is None

    def wait_for_log(self, text, count=1):
        wait_for(lambda: self.log.count(text) >= count or not self.running, what=f"{text!r} in {self.log_path}")
        assert self.log.count(text) >= count, self.log
        return self

    def ready(self):
        return self.wait_for_log("Ready")

    def terminate(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def wake(self):
        self.process.send_signal(signal.SIGCONT)

    def error(self):
        """The one line with which it stops by itself."""
        assert self.process.wait(90) == 1, self.log
        assert "Traceback" not in self.log, self.log
        return self.log.splitlines()[-1]


class App:
    """One app with a name of its own. Use it in a `with` block, which ends its workers."""

    def __init__(self, address, folder, **settings):
        self.name, self.folder = f"app-{uuid.uuid4().hex[:8]}", folder
        self.given = {
            "bootstrap": address,
            "app": self.name,
            "partitions": 2,
            "session_timeout_seconds": 6,
        } | settings
        self.settings = Settings(**self.given)
        self.examples = self.settings.topic("examples")
        self.cluster = Cluster(self.settings)
        self.partitions, self.admin = ensure_input(self.cluster), self.cluster.admin
        self.workers, self._numbers = [], count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
        self.cluster.close()

    def variables(self, **changes):
        settings = {
            name: value if isinstance(value, str) else orjson.dumps(value).decode()
            for name, value in (self.given | changes).items()
        }
        return os.environ | {f"DRIFTWELL_{name.upper()}": value for name, value in settings.items()}

    def worker(self, command=(*DRIFTWELL, "worker"), **changes):
        worker = Worker(command, self.variables(**changes), self.folder / f"{self.name}-{next(self._numbers)}.log")
        self.workers.append(worker)
        return worker

    def run(self, *arguments, answer=""):
        return subprocess.run(
            [*DRIFTWELL, *map(str, arguments)],
            env=self.variables(),
            input=answer,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def producer(self, **extra):
        defaults = {"enable.idempotence": True, "compression.type": "lz4", "queue.buffering.max.messages": 0}
        producer = Producer(
            client_settings(self.settings) | defaults | {name.replace("_", "."): value for name, value in extra.items()}
        )
        producer.list_topics(self.examples, 10)
        return producer

    def send(self, values, keys=4, producer=None, flush=True):
        """Deal values out to keys, and the keys evenly to the partitions."""
        producer = self.producer() if producer is None else producer
        for index, value in enumerate(values):
            producer.produce(self.examples, value, b"key-%d" % (index % keys), index % keys % self.partitions)
            if index % 200_000 == 199_999:
                producer.flush(120)
        assert not (flush and producer.flush(120))

    def set_changelogs(self, config):
        entries = [ConfigEntry(*entry, incremental_operation=AlterConfigOpType.SET) for entry in config.items()]
        resources = [
            ConfigResource("topic", self.settings.changelog(table), incremental_configs=entries) for table in TABLES
        ]
        for answer in self.admin.incremental_alter_configs(resources).values():
            answer.result()

    def forget_input(self, offsets):
        """As retention would, up to each partition's offset."""
        for answer in self.admin.delete_records(
            [TopicPartition(self.examples, *at) for at in enumerate(offsets)]
        ).values():
            answer.result()

    def create_topic(self, name, partitions, config=None):
        self.admin.create_topics([NewTopic(topic := f"{self.name}.{name}", partitions, config=config or {})])[
            topic
        ].result()
        wait_for(lambda: self.cluster.partition_count(topic))
        return topic

    def delete_topics(self):
        topics = [topic for topic in self.admin.list_topics(timeout=30).topics if topic.startswith(self.name)]
        for answer in self.admin.delete_topics(topics).values():
            answer.result()

    def create_topics(self):
        return ensure_all(self.cluster)

    def writer(self, partition=0):
        """To write to a partition as its worker would. Use it in a `with` block."""
        return closing(PartitionWriter(self.cluster, self.create_topics(), partition))

    def _places(self, topic=None):
        return [(topic or self.examples, partition) for partition in range(self.partitions)]

    def committed(self):
        return [max(0, entry.offset) for entry in self.cluster.last_offsets(self._places())]

    def ends(self, topic=None):
        return self.cluster.ends(self._places(topic), committed=False)

    def committed_ends(self, topic=None):
        """Where a reader of committed records stops."""
        return self.cluster.ends(self._places(topic))

    def patiently(self, request):
        """Ask again for as long as the broker is away."""

        def answer():
            with suppress(KafkaException):
                return request()

        return wait_for(answer)

    def catch_up(self, seconds=120):
        def done():
            assert any(worker.running for worker in self.workers), self.workers[-1].log
            return self.patiently(self.committed) == self.patiently(self.ends)

        wait_for(done, seconds, f"the workers of {self.folder}/{self.name} to catch up")
        # The offsets' marker may be written before the outputs'.
        for topic in map(self.settings.topic, OUTPUTS):
            wait_for(
                lambda topic=topic: (
                    self.patiently(partial(self.ends, topic)) == self.patiently(partial(self.committed_ends, topic))
                )
            )

    def records(self, topic, partition=None):
        numbers = range(self.cluster.partition_count(topic)) if partition is None else [partition]
        starts = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in numbers]
        return [record for records in read(self.settings, starts) for record in records]

    def messages(self, role):
        return [orjson.loads(record.value()) for record in self.records(self.settings.topic(role))]

    def assert_exact(self, switch=None, edits=()):
        """The output topics hold what one engine writes for the whole input, byte for byte and in order.

        `switch` gives another policy, and the offsets from which it holds. Each of `edits` is a partition, an offset,
        and the keys' new slots from there on. Returns how many outputs there are.
        """
        counts = defaultdict(int)
        for partition in range(self.partitions):
            expected = self._uninterrupted(self.records(self.examples, partition), partition, switch, edits)
            for role in OUTPUTS:
                records = self.records(self.settings.topic(role), partition)
                found = [(record.key(), record.value()) for record in records]
                for position, pair in enumerate(zip(found, expected[role], strict=False)):
                    assert pair[0] == pair[1], f"{role}[{partition}] differs at {position}: {pair}"
                assert len(found) == len(expected[role]), f"{role}[{partition}]: {len(found)} for {len(expected[role])}"
                counts[role] += len(found)
        return counts

    def _uninterrupted(self, inputs, partition, switch, edits):
        engine, expected = Engine(partition, self.settings.policy), defaultdict(list)
        decoder, policy = ValueDecoder(self.settings), engine.policy
        offsets = [record.offset() for record in inputs]
        cut = bisect_left(offsets, switch[1][partition]) if switch else 0
        edits = [(bisect_left(offsets, offset), slots) for number, offset, slots in edits if number == partition]
        for start, end in pairwise(sorted({cut, *dict(edits), *range(0, len(inputs), 100_000), len(inputs)})):
            policy = switch[0] if switch and start >= cut else policy
            engine.queue_edits({key: slot for at, slots in edits if at == start for key, slot in slots.items()}, None)
            engine.adopt(policy)
            processed = engine.process(Records.of(inputs[start:end]).decode(policy, decoder), source_of(self.settings))
            for role, output in zip(OUTPUTS, processed.outputs, strict=True):
                expected[role] += zip(output.keys, output.values, strict=True)
        return expected
