"""A stand-in for the Sensor log, replayed through a worker. It has the log's shape and size, and none of its values."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import psutil
import pyarrow as pa

from driftwell.generators import Rows, Source, write_source
from driftwell.pipeline.engine.warm_up import warm_up
from driftwell.pipeline.kafka.broker import LocalBroker
from tests.rig import App

from .entry_points import driftwell, scratch, seconds_of
from .table import Table

ROWS, SENSORS = 2_219_803, 54
_CHUNK_ROWS = 50_000
_ROWS_A_MINUTE = 40
# The mean of each reading, how much the sensors differ in it, and how much it swings in a day.
_READINGS = {"temperature": (22, 2, 3), "humidity": (38, 4, -5), "light": (400, 150, 250), "voltage": (2.6, 0.05, 0.02)}


def _chunks(rows: int) -> Iterator[Rows]:
    rng = np.random.default_rng(1)
    offsets, ids = rng.normal(size=(len(_READINGS), SENSORS)), pa.array([*map(str, range(1, SENSORS + 1))])
    for start in range(0, rows, _CHUNK_ROWS):
        minutes = np.arange(start, min(start + _CHUNK_ROWS, rows)) // _ROWS_A_MINUTE
        sensors, daylight = rng.integers(SENSORS, size=len(minutes)), np.sin(2 * np.pi * minutes / 1440)
        columns = {"minutes": minutes.astype(float)}
        for (name, (mean, spread, swing)), own in zip(_READINGS.items(), offsets, strict=True):
            noise = rng.normal(scale=0.1, size=len(minutes))
            columns[name] = (mean + spread * (own[sensors] + noise) + swing * daylight).round(4)
        yield Rows(pa.record_batch(columns), ids.take(sensors))


def replay_stand_in(learner: str = "auto", share: float = 1) -> None:
    rows = int(ROWS * share)
    warm_up([learner], print)
    with scratch() as folder, LocalBroker(folder / "kafka") as broker:
        write_source(Source("sensor", rows, partial(_chunks, rows)), file := folder / "sensor.arff")
        with App(broker.address, folder, learner=learner) as app:
            process = psutil.Process(app.worker().ready().process.pid)
            began = time.perf_counter()
            sending = seconds_of(driftwell, "replay", file, app=app)
            app.catch_up(900)
            whole, memory = time.perf_counter() - began, process.memory_info().rss
            assert sum(app.committed()) == rows
            assert not any(app.ends(app.settings.topic("rejects")))
    table = Table("stand-in for Sensor", "rows", "`replay`, s", "all learnt, s", "records/s", "worker's memory")
    table.add(
        f"`{learner}`", f"{rows:,}", f"{sending:.0f}", f"{whole:.0f}", f"{rows / whole:,.0f}", f"{memory / 1e6:.0f} MB"
    )
