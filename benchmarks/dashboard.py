"""What watching the dashboard costs a worker at full speed, and how quickly it answers."""

import time
from statistics import median

import orjson
import psutil

from driftwell.pipeline.kafka.broker import free_port
from tests.operations.parts import fetch, site_alone
from tests.rig import App

from .pipelines import Bench
from .table import Table


def _watch(app: App, port: int | None) -> list[float]:
    """Ask as the page does, with a key on show, until the backlog is answered. Gives each answer's seconds."""
    key, delays, total = "", [], sum(app.ends())
    while sum(app.committed()) < total:
        if port:
            began = time.perf_counter()
            rows = orjson.loads(fetch(port, f"/api/state?key={key}").text)["keys"]["rows"]
            delays.append(time.perf_counter() - began)
            key = key or (rows[0]["name"] if rows else "")
        next_turn = time.monotonic() + 1
        while time.monotonic() < next_turn and sum(app.committed()) < total:
            time.sleep(0.1)
    return delays


def cost_of_watching(bench: Bench, rows: int = 1_200_000) -> None:
    """Whole runs differ by more than the cost, so it also times a dashboard that is served apart from the worker."""
    table = Table("keys, dashboard", "records/s", "worker's CPU s", "dashboard's share of that", "answers in ms")
    for keys, every in (4, 1000), (10_000, 50):
        topic = bench.load(rows, keys)
        for served in "not watched", "by the worker", "apart":
            with bench.app(examples_topic=topic, metrics_every=every) as app:
                worker = psutil.Process(app.worker(http_port=(port := free_port())).ready().process.pid)
                port = site_alone(app) if served == "apart" else port
                began, own, used = time.monotonic(), time.process_time(), sum(worker.cpu_times()[:2])
                delays = _watch(app, None if served == "not watched" else port)
                rate, used = rows / (time.monotonic() - began), sum(worker.cpu_times()[:2]) - used
                share = f"{(time.process_time() - own) / used:.1%}" if served == "apart" else ""
                delay = f"{1000 * median(delays):.0f}" if delays else ""
                table.add(f"{keys:,}, {served}", f"{rate:,.0f}", f"{used:.1f}", share, delay)
