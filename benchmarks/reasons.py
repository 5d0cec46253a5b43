"""What explaining the flagged 1% of the tutorial's payments costs the engine. Run `python -m benchmarks reasons`."""

import time
from itertools import product

import orjson

from driftwell.generators.synthetic.payments import payments
from driftwell.pipeline.engine import Engine, RecordBatch
from driftwell.pipeline.engine.policy import Policy

from .table import Table

_BATCH, _DELAY = 2000, 3000


def _seconds(values: list[bytes], learner: str, route: dict[str, float], explain: int) -> tuple[float, int]:
    """The processor time from records to outputs, and the number of rows with reasons."""
    policy = Policy(learner=learner, routes=[{"positive": "fraud", "explain": explain, **route}])
    engine, explained, began = Engine(0, policy), 0, time.process_time()
    for start in range(0, len(values), _BATCH):
        size = len(some := values[start : start + _BATCH])
        records = RecordBatch.decode(policy, range(start, start + size), [b"k"] * size, some, [0] * size)
        explained += b"".join(engine.process(records).outputs.predictions.values).count(b'"reasons"')
    return time.process_time() - began, explained


def cost_of_reasons() -> None:
    rows, values = payments().select(["card", "terminal", "amount", "description", "label"]).to_pylist(), []
    labels = [row.pop("label") for row in rows]
    for index, x in enumerate(rows):
        values.append(orjson.dumps({"id": index, "x": x}))
        if index >= _DELAY:
            values.append(orjson.dumps({"id": index - _DELAY, "y": labels[index - _DELAY]}))
    table = Table("learner", "rows explained", "seconds without", "seconds with", "cost")
    for learner, route in product(["auto", "cdcms"], [{"threshold": 0.4}, {"alert_rate": 0.01}]):
        _seconds(values[:20_000], learner, route, 3)  # compiles
        runs = [[_seconds(values, learner, route, explain) for explain in (0, 3)] for _ in range(3)]
        (plain, _), (seconds, explained) = map(min, zip(*runs, strict=True))
        table.add(
            f"{learner}, {route}",
            f"{explained / len(rows):.1%}",
            f"{plain:.2f}",
            f"{seconds:.2f}",
            f"{seconds / plain - 1:.0%}",
        )
