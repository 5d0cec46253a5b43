"""A file of payments through `forward` and a worker, with only its frauds reported, days late."""

import csv
import gzip
from datetime import datetime
from pathlib import Path
from random import Random

import orjson

from tests.rig import App

from .table import Table
from .topics import add_pace, command_pace, worker_pace

_DAY = 24 * 3600 * 1000
_FOR_EVER = {"retention.ms": -1}


def through_forward_and_a_worker(address: str, folder: Path, file: Path) -> None:
    """The file's columns are an ISO time, the features, and a label of 0 or 1."""
    table, random = Table("", "records/s", "CPU us a record"), Random(1)
    route = {"features": ".", "label": "fraud", "label_on_expiry": 0, "positive": 1, "alert_rate": 0.01}
    with gzip.open(file, "rt") as text:
        (_, *names, _), *rows = csv.reader(text)
    payments, reports = [], []
    for number, (time, *values, label) in enumerate(rows):
        at = round(1000 * datetime.fromisoformat(time).timestamp())
        features = {
            name: float(value) if value[0].isdigit() else value for name, value in zip(names, values, strict=True)
        }
        payments.append((at, orjson.dumps({"id": number, "shop": "all"} | features)))
        if label == "1":
            reports.append((at + round(random.uniform(1, 6.9) * _DAY), orjson.dumps({"id": number, "fraud": 1})))

    settings = {"partitions": 1, "hold_seconds": 7 * 24 * 3600}
    with App(address, folder, **settings) as first:
        examples, *sources = (first.create_topic(name, 1, _FOR_EVER) for name in ("input", "payments", "reports"))
        producer = first.producer()
        for topic, records in zip(sources, (payments, sorted(reports)), strict=True):
            for at, value in records:
                producer.produce(topic, value, timestamp=at)
        producer.flush()
    settings["examples_topic"] = examples
    with App(address, folder, routes=[route], **settings) as app:
        arguments = "forward", *sources, "--key", "shop", "--no-follow"
        add_pace(table, "forward --key", command_pace(app, len(payments + reports), *arguments))
    for title, more in ("a worker", {}), ("a worker that explains 1% of the rows", {"explain": 3}):
        with App(address, folder, routes=[route | more | {"ignore": ["shop"]}], **settings) as app:
            add_pace(table, title, worker_pace(app))
