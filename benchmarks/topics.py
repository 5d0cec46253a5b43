"""Late labels, `forward` and `replay`, each beside one worker. CPU time is given too, as it is the steadier figure."""

import resource
import time
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
import orjson
import psutil

from driftwell.generators.chunks import Messages
from driftwell.generators.delay import Delay, LabelSchedule
from tests.rig import AN_HOUR_AGO, DRIFTWELL, App, Worker, wait_for

from .pipelines import PARTITIONS, Bench
from .table import Table

MB = 1e6


def _pace(worker: Worker, app: App, total: int) -> tuple[float, float]:
    """Seconds and CPU seconds for each record, from the worker's first commit to its last."""
    process = psutil.Process(worker.process.pid)
    first = wait_for(lambda: sum(app.committed()), pause=0.01)
    began, used = time.monotonic(), sum(process.cpu_times()[:2])
    wait_for(lambda: sum(app.committed()) >= total, 600, pause=0.01)
    worker.freeze()
    return (time.monotonic() - began) / (total - first), (sum(process.cpu_times()[:2]) - used) / (total - first)


def worker_pace(app: App) -> tuple[float, float]:
    return _pace(app.worker(), app, sum(app.ends()))


def command_pace(app: App, records: int, *arguments: object) -> tuple[float, float]:
    """The same for a command, from its first record to its end."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = app.worker([*DRIFTWELL, *map(str, arguments)])
    first = wait_for(lambda: sum(app.ends()), pause=0.01)
    began, used = time.monotonic(), sum(psutil.Process(command.process.pid).cpu_times()[:2])
    assert command.process.wait() == 0, command.log
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before - used
    return (time.monotonic() - began) / (records - first), used / (records - first)


def add_pace(table: Table, title: str, pace: tuple[float, float], records_per_row: int = 1) -> None:
    table.add(title, f"{1 / (pace[0] * records_per_row):,.0f}", f"{1e6 * pace[1] * records_per_row:.1f}")


def late_labels(bench: Bench, rows: int = 1_000_000, learner: str = "auto") -> None:
    """A row with a late label is two records."""
    table, values = Table(f"labels, {learner}", "rows/s", "CPU us a row"), list(islice(cycle(bench.values), rows))
    with bench.app(learner=learner) as app:
        app.send(values)
        add_pace(table, "inline", worker_pace(app))
        app.delete_topics()
    with bench.app(learner=learner) as app:
        producer = app.producer()
        chunks = (
            Messages(values[at : at + 50_000], [b"%d" % key for key in range(PARTITIONS)] * 12_500)
            for at in range(0, rows, 50_000)
        )
        for messages in LabelSchedule(Delay(5000, 5000, False)).apply(chunks):
            for value, key in zip(messages.values, messages.keys, strict=True):
                producer.produce(app.examples, value, key, int(key))
            producer.flush()
        add_pace(table, "5,000 rows late", worker_pace(app), records_per_row=2)
        app.delete_topics()


def _unlabelled(rows: int, first: int) -> Iterator[bytes]:
    rng = np.random.default_rng(first)
    for number in range(first, first + rows):
        yield orjson.dumps(
            {"id": f"payment-{number:020}", "x": dict(zip("abcdefghij", rng.random(10).tolist(), strict=True))}
        )


def held_memory(bench: Bench, rows: int = 1_000_000) -> None:
    """What a worker grows by for rows of ten incompressible numbers in one partition, and after a restart."""
    table = Table(f"{rows:,} held rows", "MB")
    with App(bench.address, bench.folder, partitions=1, learner="htnb") as app:
        worker = app.worker().ready()
        empty = psutil.Process(worker.process.pid).memory_info().rss
        for first in range(0, rows, 10_000):  # in step with the worker, so that no backlog is counted
            app.send(_unlabelled(10_000, first), keys=1)
            wait_for(lambda: app.committed() == app.ends(), pause=0.01)
        table.add("as they came", f"{(psutil.Process(worker.process.pid).memory_info().rss - empty) / MB:.0f}")
        worker.terminate()
        restarted = psutil.Process(app.worker().ready().process.pid)
        table.add("after a restart", f"{(restarted.memory_info().rss - empty) / MB:.0f}")
        app.delete_topics()


def feeders(bench: Bench, rows: int = 1_000_000) -> None:
    """Each beside a worker with the fastest learner, on the records that it wrote."""
    table = Table("", "records/s", "CPU us a record")
    with bench.app(learner="htnb") as app:
        (stream := bench.folder / "long.toml").write_text(
            f'family = "agrawal"\nconcepts = [1]\nrows_per_concept = {rows}'
        )
        add_pace(table, "replay", command_pace(app, rows, "replay", stream, "--keys", 4))
        add_pace(table, "one worker", worker_pace(app))
        app.delete_topics()
    with bench.app(learner="htnb") as app:
        topics, producer = [app.create_topic(name, PARTITIONS) for name in ("features", "labels")], app.producer()
        for number, value in enumerate(islice(cycle(bench.values), rows // 2)):
            message, at = orjson.loads(value), AN_HOUR_AGO + number
            features = {"id": number, "shop": f"shop-{number % 8}", "x": message["x"]}
            producer.produce(topics[0], orjson.dumps(features), b"%d" % number, timestamp=at)
            producer.produce(
                topics[1], orjson.dumps({"id": number, "y": message["y"]}), b"%d" % number, timestamp=at + 5000
            )
        producer.flush()
        add_pace(table, "forward --key", command_pace(app, rows, "forward", *topics, "--key", "shop", "--no-follow"))
        add_pace(table, "one worker", worker_pace(app))
        app.delete_topics()
