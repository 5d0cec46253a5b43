"""Many keys, hand-overs and a long run: the worker's memory, checkpoint traffic and recovery."""

import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from driftwell.pipeline.kafka.reading import read
from driftwell.pipeline.settings import TABLES
from tests.rig import App, Worker, drifting_values, wait_for

from .pipelines import Bench
from .table import Table

MB = 1e6
KEY_CASES = (10_000, 200, 2**30), (10_000, 200, 2**28), (1000, 10_000, 2**30)  # keys, rows for each, live_model_bytes


def _send_to_each_key(app: App, keys: int, rows_per_key: int) -> None:
    """Interleaved. Each key gets rows of its own, with a drift after each quarter of them."""
    stages, producer = 4, app.producer()
    pool = drifting_values(stages * 100_003, rows_per_concept=100_003)
    for stage in range(stages):
        values = cycle(pool[stage * 100_003 : (stage + 1) * 100_003])
        for _ in range(0, rows_per_key // stages, 50):
            app.send(islice(values, 50 * keys), keys, producer)


def _peak_memory(worker: Worker) -> float:
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / MB


def _changelog_bytes(app: App) -> tuple[float, float]:
    """In MB: all that the changelogs hold, and the part that has not been deleted."""
    topics = [app.settings.changelog(table) for table in TABLES]
    starts = [
        TopicPartition(topic, partition, OFFSET_BEGINNING) for topic in topics for partition in range(app.partitions)
    ]
    total, live = 0, {}
    for records in read(app.settings, starts):
        for record in records:
            live[record.key()] = len(record)
            total += len(record)
    return total / MB, sum(live.values()) / MB


def _run_through(app: App, **settings: object) -> tuple[Worker, float]:
    worker = app.worker(**settings).ready()
    began = time.monotonic()
    app.catch_up(1800)
    return worker, time.monotonic() - began


def many_keys(bench: Bench, learner: str, cases: Sequence[tuple[int, int, int]] = KEY_CASES) -> None:
    table = Table("keys", "rows each", "live budget MB", "records/s", "peak MB", "checkpoint MB", "written MB", "MB/s")
    for keys, rows, budget in cases:
        with bench.app(learner=learner) as app:
            app.set_changelogs({"min.compaction.lag.ms": "3600000"})  # so that all that was written can be counted
            _send_to_each_key(app, keys, rows)
            worker, seconds = _run_through(app, live_model_bytes=budget)
            peak = _peak_memory(worker)
            worker.terminate()
            written, live = _changelog_bytes(app)
            figures = keys, rows, budget / MB, keys * rows / seconds, peak, live, written, written / seconds
            table.add(*(f"{figure:,.0f}" for figure in figures))
            app.delete_topics()


def large_records(address: str, folder: Path, count: int = 1500) -> None:
    table, value = Table("compression", "peak MB", "seconds"), b'{"x": [1], "y": 1, "pad": "%b"}' % (b"a" * 990_000)
    for codec in "lz4", "gzip", "zstd":
        with App(address, folder, partitions=4) as app:
            app.send([value] * count, producer=app.producer(compression_type=codec, queue_buffering_max_kbytes=2**21))
            worker, seconds = _run_through(app)
            table.add(codec, f"{_peak_memory(worker):,.0f}", f"{seconds:.1f}")


def hand_overs(bench: Bench, cases: Sequence[tuple[int, int]] = ((1000, 10_000),)) -> None:
    """Each case is a number of keys, and the rows for each."""
    table = Table("keys", "models MB", "signal", "seconds until every partition moves", "offsets replayed")
    for keys, rows in cases:
        with bench.app(session_timeout_seconds=8) as app:
            _send_to_each_key(app, keys, rows)
            worker, _ = _run_through(app)
            for signal in "terminate", "kill":
                successor = app.worker().ready()
                worker.wait_for_log("Ready", 2)
                app.send(islice(cycle(bench.values), 30 * keys), keys)  # every key has news to lose
                app.catch_up()
                size, began, logged = _changelog_bytes(app)[1], time.monotonic(), len(successor.log)
                getattr(worker.process, signal)()
                successor.wait_for_log("Ready", 2)
                app.send(bench.values[:4])
                wait_for(lambda app=app: app.committed() == app.ends())
                seconds = time.monotonic() - began
                replayed = sum(
                    int(line.split()[-4]) for line in successor.log[logged:].splitlines() if "replay" in line
                )
                table.add(f"{keys:,}", f"{size:,.0f}", signal, f"{seconds:.1f}", f"{replayed:,}")
                worker = successor
            app.delete_topics()


def long_run(bench: Bench, broker_data: Path, rows: int = 20_000_000, parts: int = 10) -> None:
    table = Table("million rows", "records/s", "memory MB", "changelogs on disk MB")
    with bench.app() as app:
        app.send(islice(cycle(bench.values), rows), keys=12)
        process, before, began = psutil.Process(app.worker().ready().process.pid), 0, time.monotonic()
        for part in range(1, parts + 1):
            done = wait_for(lambda part=part: (done := sum(app.committed())) >= part * rows // parts and done, 600)
            rate, before, began = (done - before) / (time.monotonic() - began), done, time.monotonic()
            on_disk = sum(file.stat().st_size for file in broker_data.glob(f"{app.name}-*-changelog-*/*.log"))
            table.add(
                f"{done / 1e6:.0f}", f"{rate:,.0f}", f"{process.memory_info().rss / MB:.0f}", f"{on_disk / MB:.0f}"
            )
        app.delete_topics()
