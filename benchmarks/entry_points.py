"""Every learner through every entry point, on narrow, wide and many-class rows. All times are the wall clock's.

Each of PARTS can be run alone. `share` shrinks it, for a quick try. `entry_point_targets` runs them all.
"""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from driftwell.generators import Source, open_source, write_source
from driftwell.models import LEARNERS
from driftwell.pipeline.engine.warm_up import warm_up
from driftwell.pipeline.kafka.broker import LocalBroker
from tests.rig import DRIFTWELL, App, wait_for

from .table import Table

SMALL_ROWS = 1_000


class Shape(NamedTuple):
    """The size of a stream of moving RBF rows."""

    name: str
    features: int
    classes: int
    rows: int

    def describe(self, folder: Path, share: float) -> Path:
        fields = {"rows": int(self.rows * share), "features": self.features, "classes": self.classes}
        fields["centroids"] = max(10, self.classes)
        path = folder / f"{self.name}.toml"
        path.write_text('family = "rbf"\n' + "".join(f"{name} = {value}\n" for name, value in fields.items()))
        return path

    def source(self, folder: Path, share: float) -> Source:
        return open_source(str(self.describe(folder, share)))

    def csv(self, folder: Path, share: float) -> Path:
        write_source(self.source(folder, share), path := folder / f"{self.name}.csv")
        return path

    @property
    def heading(self) -> str:
        return f"{self.features} features, {self.classes} classes"


SHAPES = NARROW, WIDE, MANY = (
    Shape("narrow", 5, 2, 200_000),
    Shape("wide", 500, 2, 5_000),
    Shape("many", 5, 200, 20_000),
)
HEADINGS = [shape.heading for shape in SHAPES]


def seconds_of(work: Callable[..., object], *arguments: object, **options: object) -> float:
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def driftwell(*arguments: object, app: App | None = None) -> bytes:
    variables = app.variables() if app else None
    result = subprocess.run([*DRIFTWELL, *map(str, arguments)], env=variables, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def one_by_one(learner: object, xs: list[dict], ys: list) -> None:
    for x, y in zip(xs, ys, strict=True):
        learner.predict_one(x)
        learner.learn_one(x, y)


def records(source: Source) -> tuple[list[dict], list]:
    chunks = list(source.chunks())
    xs = [x for chunk in chunks for x in chunk.features.to_pylist()]
    return xs, [y for chunk in chunks for y in chunk.labels.to_pylist()]


@contextmanager
def scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="driftwell-") as folder:
        yield Path(folder)


def warmed(names: list[str] | None) -> list[str]:
    """The names of these learners, or else of all, after compiling them."""
    for name in names or LEARNERS:
        warm_up([name], print)
        one_by_one(LEARNERS[name](), [{"a": 1.0}] * 3, [0] * 3)
    return names or list(LEARNERS)


def _rate(rows: float, seconds: float) -> str:
    return f"{float(f'{rows / seconds:.3g}'):,.0f}"


def python_calls(learners: list[str] | None = None, share: float = 1) -> None:
    """Rows a second through `predict_one` with `learn_one`, and through the calls for arrays."""
    with scratch() as folder:
        streams = [records(shape.source(folder, share)) for shape in SHAPES]
    tables = [np.array([[*x.values()] for x in xs]) for xs, _ in streams]
    rates: dict[str, dict[str, list[str]]] = {}
    for name in warmed(learners):
        for (xs, ys), table in zip(streams, tables, strict=True):
            model, some = LEARNERS[name](), len(xs) // 4
            measured = {
                "`predict_one` and `learn_one`": _rate(
                    some, seconds_of(one_by_one, LEARNERS[name](), xs[:some], ys[:some])
                ),
                "`test_then_train`": _rate(len(xs), seconds_of(model.test_then_train, table, ys)),
                "`predict`": _rate(some, seconds_of(model.predict, table[-some:])),
            }
            for call, rate in measured.items():
                rates.setdefault(call, {}).setdefault(name, []).append(rate)
    for call, by_learner in rates.items():
        printed = Table(f"{call}, rows/s", *HEADINGS)
        for name, cells in by_learner.items():
            printed.add(f"`{name}`", *cells)


def _command_table(title: str, share: float) -> Table:
    sizes = [(SMALL_ROWS, NARROW), *((int(shape.rows * share), shape) for shape in SHAPES)]
    return Table(f"{title}, seconds", *(f"{rows:,} rows, {shape.heading}" for rows, shape in sizes))


def _command_times(commands: list[list[object]], app: App | None = None) -> list[str]:
    """Time a command for each shape. The first is also run on a few rows."""
    runs = [[*commands[0], "--limit", SMALL_ROWS], *commands]
    return [f"{seconds_of(driftwell, *run, app=app):.1f}" for run in runs]


def evaluate(learners: list[str] | None = None, share: float = 1) -> None:
    """`evaluate` on CSV files, from the command's start to its end."""
    with scratch() as folder:
        files, names = [shape.csv(folder, share) for shape in SHAPES], warmed(learners)
        table = _command_table("`evaluate`", share)
        for name in names:
            table.add(f"`{name}`", *_command_times([["evaluate", file, "--learner", name] for file in files]))


def files_and_replay(share: float = 1) -> None:
    """`generate` and `replay`, from the command's start to its end, on five times the other parts' rows."""
    with scratch() as folder, LocalBroker(folder / "kafka") as broker, App(broker.address, folder) as app:
        table, streams = _command_table("command", 5 * share), [shape.describe(folder, 5 * share) for shape in SHAPES]
        for ending in ".csv", ".arff", ".jsonl":
            commands = [["generate", stream, "-o", stream.with_suffix(ending)] for stream in streams]
            table.add(f"`generate` to {ending}", *_command_times(commands))
        table.add("`replay` of .csv", *_command_times([["replay", each.with_suffix(".csv")] for each in streams], app))


def worker(learners: list[str] | None = None, share: float = 1) -> None:
    """One worker, with a route for each learner, on a backlog of one key."""
    names = warmed(learners)
    routes = [{"keys": f"{name}-*", "learner": name} for name in names]
    with scratch() as folder, LocalBroker(folder / "kafka") as broker:
        loads = [[*_values(shape.source(folder, share))] for shape in SHAPES]
        with App(
            broker.address, folder, partitions=1, learner=names[0], routes=routes, session_timeout_seconds=30
        ) as app:
            process, producer = app.worker().ready(), app.producer()

            def consume(key: str, values: list[bytes]) -> float:
                process.freeze()  # so that sending is not timed, and does not share the cores with it
                for value in values:
                    producer.produce(app.examples, value, key)
                assert not producer.flush(20)
                ends = app.ends()
                process.wake()
                return seconds_of(wait_for, lambda: app.committed() == ends, 300)

            consume("warming up", loads[0][:SMALL_ROWS])
            table = Table("the worker, records/s", *HEADINGS)
            for name in names:
                times = [consume(f"{name}-{place}", values) for place, values in enumerate(loads)]
                table.add(f"`{name}`", *map(_rate, map(len, loads), times, strict=True))


def _values(source: Source) -> Iterator[bytes]:
    return (value for chunk in source.chunks() for value in chunk.to_messages().values)


PARTS = python_calls, evaluate, files_and_replay, worker
