"""Each kind of user's data through each entry point, on few rows and on ten times the usual number.

The rows are our generator's payments. All times are the wall clock's, and a command's includes its start.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from driftwell.generators.synthetic.payments import payments
from driftwell.models import Auto
from driftwell.pipeline.evaluation import evaluate
from tests.rig import App

from .entry_points import driftwell, one_by_one, seconds_of, warmed
from .table import Table

_DAY = 86_400
_IDS = ["card", "terminal", "amount"]
_FRAUD_FEED = {"id_column": "id", "time_column": "time", "label_time_column": "reported_at"}
_ROUTE = {"positive": "fraud", "label_on_expiry": "ok", "alert_rate": 0.01}
_ENTRY_POINTS = "`evaluate`", "`evaluate()`", "`test_then_train`", "row by row", "`replay`", "a worker"


@dataclass
class Case:
    """Some of the payments' columns, with the options and settings under which they are read."""

    name: str
    columns: list[str]
    options: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    route: dict[str, Any] = field(default_factory=dict)


CASES = (
    Case("numbers", ["amount", "distance"]),
    Case("ids", _IDS),
    Case("unique ids", ["id", "amount"]),
    Case("dates", ["time", "amount"]),
    Case("text", ["note", "amount"]),
    Case("sparse rows", []),
    Case("fraud-only feed", [*_IDS, *_FRAUD_FEED.values()], _FRAUD_FEED, {"hold_seconds": 7 * _DAY}, _ROUTE),
    Case("reasons", [*_IDS, *_FRAUD_FEED.values()], _FRAUD_FEED, {"hold_seconds": 7 * _DAY}, _ROUTE | {"explain": 3}),
    Case(
        "400 keys that expire",
        ["terminal", "time", "amount"],
        {"key_column": "terminal", "time_column": "time"},
        {"idle_seconds": 30 * _DAY},
    ),
)


def _payments(rows: int) -> pd.DataFrame:
    """As many quarters as it takes, each with a seed of its own."""
    quarters, random = [], np.random.default_rng(1)
    while sum(map(len, quarters)) < rows:
        quarter = payments(len(quarters) + 1).to_pandas()
        quarter[["time", "reported_at"]] += pd.Timedelta(days=90 * len(quarters) - 1000)
        quarters.append(quarter)
    frame = pd.concat(quarters, ignore_index=True)
    frame = frame[:: len(frame) // rows][:rows]  # a few rows still span many holds
    words = np.char.add("word", (random.zipf(1.3, (rows, 8)) % 20_000).astype(str)).tolist()
    notes = [f"{description} {' '.join(more)}" for description, more in zip(frame.description, words, strict=True)]
    return frame.assign(id=[f"p{row}" for row in range(rows)], distance=random.random(rows).round(3), note=notes)


def _times(case: Case, frame: pd.DataFrame, app: App) -> Iterator[float | None]:
    """The seconds that each of `_ENTRY_POINTS` takes, or None where it does not have the feature."""
    labels, config = frame.label.tolist(), app.folder / "app.toml"
    lines = [f"{name} = {orjson.dumps(value).decode()}" for name, value in (case.settings | case.route).items()]
    config.write_text("\n".join([*lines[: len(case.settings)], "[[routes]]", *lines[len(case.settings) :]]))
    if case.columns:
        table = frame[case.columns]
        xs, file = table.to_dict("records"), app.folder / "rows.csv"
        (source := table.assign(label=labels)).to_csv(file, index=False)
    else:
        table = xs = [dict.fromkeys(note.split(), 1) for note in frame.note]
        source = file = app.folder / "rows.jsonl"
        file.write_bytes(b"\n".join(orjson.dumps({"x": x, "y": y}) for x, y in zip(xs, labels, strict=True)))
    flags = [part for name, value in case.options.items() for part in ("--" + name.replace("_", "-"), value)]

    yield seconds_of(driftwell, "evaluate", file, "--config", config, *flags)
    yield seconds_of(partial(evaluate, source, config=config, **case.options))
    yield None if case.options else seconds_of(Auto().test_then_train, table, labels)
    yield None if case.options else seconds_of(one_by_one, Auto(), xs, labels)
    yield seconds_of(driftwell, "replay", file, *flags, app=app)
    app.worker(**case.settings, routes=[case.route]).ready()
    yield seconds_of(app.catch_up, 600)


def measure(address: str, folder: Path, sizes: list[int], names: list[str]) -> None:
    warmed(["auto"])
    for size in sizes:
        table, frame = Table(f"{size:,} rows, seconds", *_ENTRY_POINTS), _payments(size)
        for case in (case for case in CASES if case.name in names or not names):
            with App(address, folder, partitions=1) as owner:
                topic = owner.create_topic("input", 1, {"retention.ms": -1})
                with App(address, folder, partitions=1, examples_topic=topic) as app:
                    table.add(case.name, *(f"{seconds:.2f}" if seconds else "" for seconds in _times(case, frame, app)))
                owner.delete_topics()
