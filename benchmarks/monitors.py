"""How soon and how surely a broken feature is named, how often a sound one is, and what the watching costs."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from driftwell.generators import open_source
from driftwell.models.core.batch import Batch, Categories, from_columns
from driftwell.pipeline.engine import Engine, Policy, RecordBatch
from driftwell.pipeline.engine.monitors import Monitors

from .table import Table

_NUMBER_BREAKS: dict[str, Callable[[Any], Any]] = {
    "unit": lambda values: 100 * values,
    "shift": lambda values: values + np.nanstd(values),
    "spread": lambda values: np.nanmedian(values) + 3 * (values - np.nanmedian(values)),
    "missing": lambda values: values * np.nan,
    "stuck": lambda values: np.full(len(values), np.nanmean(values)),
    "type": lambda values: Categories(np.arange(len(values)), [f"n{value:.2f}" for value in values]),
}
_CATEGORY_BREAKS: dict[str, Callable[[Any], Any]] = {
    "missing": lambda column: column._replace(indices=np.full_like(column.indices, -1)),
    "stuck": lambda column: column._replace(indices=np.zeros_like(column.indices)),
    "type": lambda column: column.indices.astype(float),
    "new_categories": lambda column: column._replace(values=[f"{value}'" for value in column.values]),
}


def _columns(random: np.random.Generator, rows: int) -> dict[str, Any]:
    return {
        "normal": random.normal(50, 10, rows),
        "centered": random.normal(0, 1, rows),
        "amount": random.lognormal(3, 1.2, rows),
        "uniform": random.random(rows),
        "count": random.poisson(2, rows).astype(float),
        "mostly zero": random.exponential(5, rows) * (random.random(rows) < 0.3),
        "with gaps": np.where(random.random(rows) < 0.2, np.nan, random.normal(5, 1, rows)),
        "country": Categories(np.minimum(random.geometric(0.35, rows), 8) - 1, [f"c{at}" for at in range(8)]),
        "shop": Categories(np.minimum(random.zipf(1.5, rows), 500) - 1, [f"s{at}" for at in range(500)]),
        "flag": Categories((random.random(rows) < 0.2).astype(int), [False, True]),
    }


def _batch(columns: dict[str, Any], rows: int) -> Batch:
    return from_columns(columns, Categories(np.full(rows, -1), []))


def _breaks(batches: Iterable[Batch]) -> Iterator[tuple[int, dict[str, Any]]]:
    monitors, before = Monitors(), 0
    for batch in batches:
        scoped = monitors.scopes.assign(np.arange(batch.size), np.zeros(batch.size, np.int64), [b"k"])
        events, _ = monitors.input_drift.observe(batch, scoped)
        yield from ((before + row, event) for row, event in events if event["state"] == "began")
        before += batch.size


def _records(name: str, policy: Policy) -> Iterator[RecordBatch]:
    for chunk in open_source(name).chunks():
        values = chunk.to_messages().values
        yield RecordBatch.decode(policy, range(len(values)), [b"k"] * len(values), values, [0] * len(values))


def measure(sources: list[str], trials: int = 1000, seed: int = 1) -> None:
    random, named = np.random.default_rng(seed), {}
    for _ in range(trials):
        before, after = int(random.integers(1500, 6000)), _columns(random, 500)
        name = random.choice(list(after))
        breaks = _CATEGORY_BREAKS if isinstance(after[name], Categories) else _NUMBER_BREAKS
        after[name] = breaks[kind := random.choice(list(breaks))](after[name])
        row, event = next(_breaks([_batch(_columns(random, before), before), _batch(after, 500)]), (0, {}))
        named.setdefault(kind, []).append(row >= before and event["features"][0]["name"] == name)
    table = Table("one feature in ten breaks", "trials", "named within 500 rows")
    for kind, found in [*sorted(named.items()), ("all", [*chain(*named.values())])]:
        table.add(kind, len(found), f"{np.mean(found):.1%}")
    steady = (_batch(_columns(random, 100_000), 100_000) for _ in range(100))
    print(f"\n{len([*_breaks(steady)])} false events in 10 million steady rows\n")

    table = Table("source", "breaks", "share of the engine's time", "expected less real accuracy")
    for name in sources:
        engine, seconds, expected, right, events = Engine(0, Policy()), [0.0], [], [], []
        observe = engine.monitors.observe

        def timed(*arguments: Any, observe: Any = observe, seconds: list[float] = seconds) -> Any:
            began, found = time.process_time(), observe(*arguments)
            seconds[0] += time.process_time() - began
            return found

        Engine(0, Policy()).process(next(_records(name, Policy())))  # so that nothing is loaded in the timed run
        engine.monitors.observe, began = timed, time.process_time()
        for records in _records(name, engine.policy):
            events += [event for _, event in engine.process(records).events]
        share = seconds[0] / (time.process_time() - began)
        expected = [event["expected_accuracy"] for event in events if event["type"] == "answers"]
        right = [event["accuracy"] for event in events if event["type"] == "metrics"]
        breaks = sum(event.get("state") == "began" for event in events)
        table.add(name.rpartition("/")[2], breaks, f"{share:.1%}", f"{np.mean(expected) - np.mean(right):+.1%}")
