"""A long random series of faults under load, on three brokers. An output that is lost, doubled or changed ends it."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from driftwell.pipeline.engine.warm_up import warm_up
from tests.brokers import ThreeBrokers
from tests.chaos import LATE_LABEL_SETTINGS, WORKER_FAULTS, ClusterChaos
from tests.rig import App

from .table import Table

_ROUNDS_TO_AN_APP = 8
_NODE_FAULTS = [(fault, role) for fault in ("kill_a_node", "freeze_a_node") for role in ClusterChaos.ROLES]
_FORWARDER_FAULTS = [("kill_the_forwarder",), ("kill_the_forwarder",), ("freeze_the_forwarder",)]
_LONG_FAULTS = [("rolling_restart",), ("kill_the_broker", 10), ("freeze_the_forwarder", 45)]  # a minute each
Round = list[list[tuple]]  # series of faults that run side by side


def _rounds(count: int, chooser: random.Random) -> Iterator[Round]:
    """Mostly two faults to the workers, while a broker and the forwarder have one each."""
    for number in itertools.count():
        if count <= 0:
            return
        series = [[_LONG_FAULTS[number // 10 % len(_LONG_FAULTS)]]]
        if number % 10 != 3:
            to_workers = [(fault,) for fault in chooser.choices(WORKER_FAULTS, k=2)]
            series = [to_workers, [chooser.choice(_NODE_FAULTS)], [chooser.choice(_FORWARDER_FAULTS)]]
        count -= sum(map(len, series))
        yield series


def strike(folder: Path, count: int, seed: int, learner: str) -> None:
    warm_up([learner], print)
    chooser, done = random.Random(seed), Counter[tuple]()
    rounds = list(_rounds(count, chooser))
    table = Table("faults so far", "predictions", "events", "rejects", "lost markers", "as in an uninterrupted run")
    with ThreeBrokers(folder / "kafka") as brokers:
        for first in range(0, len(rounds), _ROUNDS_TO_AN_APP):
            with App(brokers.address, folder, learner=learner, **LATE_LABEL_SETTINGS) as app:
                with ClusterChaos(app, brokers, chooser.randrange(10**6), rate=100) as chaos:
                    for series in rounds[first : first + _ROUNDS_TO_AN_APP]:
                        chaos.strike_together(*series)
                        done.update(itertools.chain(*series))
                markers = sum(process.log.count("Kafka left a transaction") for process in app.workers)
                table.add(done.total(), *(f"{number:,}" for number in chaos.counts.values()), markers, "yes")
                for process in app.workers:
                    process.kill()
                app.delete_topics()
    print("\n" + ", ".join(f"{' '.join(map(str, fault))}: {times}" for fault, times in done.most_common()))


def first_starts(folder: Path, count: int) -> None:
    """Start new apps on three brokers, with no topic made by hand."""
    warm_up(["htnb"], print)
    with ThreeBrokers(folder / "kafka") as brokers, App(brokers.address, folder, learner="htnb") as app:
        for number in range(count):
            app.worker(app=f"new-{number}", partitions=12).ready().terminate()
    print(f"{count} of {count} new apps started")
