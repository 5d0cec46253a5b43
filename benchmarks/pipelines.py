"""One worker beside Kafka Streams, Quix Streams and a bare client loop, all exactly once, on one broker."""

import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import orjson
import platformdirs
import psutil
from confluent_kafka import OFFSET_BEGINNING, Message, TopicPartition

from driftwell.generators import Source
from driftwell.models import LEARNERS
from driftwell.pipeline.engine import Engine, Policy, RecordBatch
from driftwell.pipeline.engine.warm_up import warm_up
from driftwell.pipeline.kafka.clients import new_consumer
from tests.rig import App, Worker, wait_for

from .java import MOA_PEERS, SOURCES, java, write_arff
from .table import Table

PARTITIONS = 4
WARM_SHARE, WARM_SECONDS, LONGEST_SECONDS = 0.25, 10, 25
LATENCY_RATE, LATENCY_SECONDS = 5_000, 20
_QUIX = ["quixstreams>=3,<4", "river", "orjson"]


@cache
def _quix_python() -> Path:
    """Quix pins its own confluent-kafka, so it gets an environment of its own."""
    python = platformdirs.user_cache_path("driftwell") / "quix" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *_QUIX], check=True)
    return python


def _sent_at(prediction: Message) -> int:
    return orjson.loads(prediction.value())["timestamp"]


@dataclass
class Bench:
    address: str
    folder: Path
    source: Source

    def __post_init__(self) -> None:
        self.values = [value for chunk in self.source.chunks() for value in chunk.to_messages().values]
        self._arff = write_arff(self.source, self.folder)

    def app(self, **settings: object) -> App:
        app = App(self.address, self.folder, partitions=PARTITIONS, **settings)
        app.create_topics()
        return app

    def load(self, rows: int, keys: int) -> str:
        """A topic that holds the source's rows, again and again if need be."""
        with self.app() as app:
            app.send(islice(cycle(self.values), rows), keys)
            return app.examples

    def start(self, app: App, contender: str) -> Worker:
        arguments = self.address, app.name, app.examples, app.settings.topic("predictions")
        if contender in LEARNERS:
            return app.worker(learner=contender)
        if contender.startswith("streams-"):
            learner = MOA_PEERS[contender.removeprefix("streams-")]
            return app.worker(java("Streams", *arguments, self._arff, learner, self.folder))
        python = sys.executable if contender == "bare" else _quix_python()
        return app.worker([python, SOURCES / "python_peers.py", contender, *arguments, self.folder])

    def throughput(self, contender: str, topic: str, **settings: object) -> float:
        """Records a second by the committed offsets, once it has warmed up."""
        with self.app(examples_topic=topic, **settings) as app:
            total, worker = sum(app.ends()), self.start(app, contender)
            began, samples = None, []
            while not samples or (samples[-1][1] < total and time.monotonic() < began + LONGEST_SECONDS):
                time.sleep(0.05)
                assert worker.running, worker.log
                if (done := sum(app.committed())) > (samples[-1][1] if samples else 0):
                    began = began or time.monotonic()
                    samples.append((time.monotonic(), done))
        warm = next(sample for sample in samples if sample[1] >= WARM_SHARE * total or sample[0] > began + WARM_SECONDS)
        return (samples[-1][1] - warm[1]) / (samples[-1][0] - warm[0])

    def latency(self, contender: str) -> list[float]:
        """The median and the 99th percentile, in ms, from `produce` to a committed prediction's arrival."""
        with self.app() as app:
            self.start(app, contender)
            app.send(self.values[:100])
            wait_for(lambda: sum(app.committed()) == 100)
            consumer, topic = (
                new_consumer(app.settings, enable_partition_eof=False),
                app.settings.topic("predictions"),
            )
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(PARTITIONS)])
            rows, delays = LATENCY_RATE * (WARM_SECONDS + LATENCY_SECONDS), []
            threading.Thread(target=self._send_steadily, args=(app, rows), daemon=True).start()
            while len(delays) < rows + 100:
                records = consumer.consume(1, 1) + consumer.consume(10_000, 0)
                now = 1000 * time.time()
                # Kafka Streams passes the input's timestamp on, and a worker puts it in the value.
                sent = map(_sent_at, records) if contender in LEARNERS else (each.timestamp()[1] for each in records)
                delays += [now - timestamp for timestamp in sent]
            consumer.close()
        return np.percentile(delays[-LATENCY_RATE * LATENCY_SECONDS :], [50, 99]).tolist()

    def _send_steadily(self, app: App, rows: int, burst: int = 20) -> None:
        producer, values, began = app.producer(linger_ms=1), cycle(self.values), time.monotonic()
        for sent in range(0, rows, burst):
            time.sleep(max(0, began + sent / LATENCY_RATE - time.monotonic()))
            app.send(islice(values, burst), producer=producer, flush=False)
        producer.flush()

    def idle_share(self) -> float:
        """Of one core, with 12 partitions."""
        with App(self.address, self.folder, partitions=12) as app:
            app.send(self.values[:1200], keys=12)
            process = psutil.Process(app.worker().process.pid)
            app.catch_up()
            time.sleep(3)
            return process.cpu_percent(30) / 100


def compare(bench: Bench, rows: int, brief: bool) -> None:
    few = bench.load(rows, keys=4)
    table = Table(Path(bench.source.name).name, "records/s", "ratio")
    rates = {}

    def measure(contender: str, title: str, topic: str = few, against: str | None = None) -> None:
        rates[title] = rate = bench.throughput(contender, topic)
        table.add(title, f"{rate:,.0f}", f"{rate / rates[against]:.2f}x {against}" if against else "")

    bench.throughput("htnb", few)  # a new broker takes a core for itself while Java compiles it
    measure("streams-cdcms", "Kafka Streams with OAUE")
    measure("auto", "auto", against="Kafka Streams with OAUE")
    measure("cdcms", "cdcms", against="Kafka Streams with OAUE")
    measure("streams-htnb", "Kafka Streams with MOA's tree")
    measure("htnb", "htnb", against="Kafka Streams with MOA's tree")
    if brief:
        return
    many = bench.load(2 * rows, keys=1000)
    for learner in "auto", "cdcms":
        measure(learner, f"{learner}, 1,000 keys", many, against=learner)
    measure("bare", "bare client loop, no learner", against="htnb")
    measure("quix-tree", "Quix Streams with River's tree", against="htnb")
    measure("quix-forest", "Quix Streams with River's ARF", against="auto")


def threads(bench: Bench, rows: int = 120_000) -> None:
    """A learner that is the bottleneck, on four partitions."""
    table, topic = Table("droplets", "rows/s", "of one core's learning"), bench.load(rows, keys=4)
    warm_up(["droplets"], print)
    engine, values = Engine(0, policy := Policy(learner="droplets")), list(islice(cycle(bench.values), 0, rows, 4))
    batches = [
        RecordBatch.decode(policy, range(len(part)), [b"k"] * len(part), part, [0] * len(part))
        for part in (values[: len(values) // 4], values[len(values) // 4 :])
    ]
    engine.run(batches[0])  # as the worker's first quarter is not timed
    began = time.perf_counter()
    engine.run(batches[1])
    table.add("alone, on one core", f"{(alone := len(batches[1]) / (time.perf_counter() - began)):,.0f}", "")
    table.add("a worker", f"{(rate := bench.throughput('droplets', topic)):,.0f}", f"{rate / alone:.2f}")


def compare_latency(bench: Bench) -> None:
    bench.latency("auto")  # a new broker takes a core for itself while Java compiles it
    table = Table(f"at {LATENCY_RATE:,} records/s", "median ms", "p99 ms")
    for contender, title in (
        ("streams-cdcms", "Kafka Streams with OAUE"),
        ("auto", "auto"),
    ):
        table.add(title, *(f"{delay:.0f}" for delay in bench.latency(contender)))
    print(f"\nAn idle worker takes {bench.idle_share():.1%} of a core.")
