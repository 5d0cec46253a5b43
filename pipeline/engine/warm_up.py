"""Compile the kernels on all cores, or load them, before anything waits on them.

Numba compiles on one thread. So once a process has to compile, it starts helper processes, which run this module.
They compile into the shared cache what it will need later.
"""

import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import numpy as np
from numba.core import event

from ...models import LEARNERS
from ...models.core.batch import Batch, Categories, from_columns
from ..cores import usable_cores
from .decode import Content
from .engine import Engine
from .join import pack_join, unpack_join
from .policy import Policy
from .records import RecordBatch
from .routes import Route

_NEEDS_LABELS = "htnb"  # a key gets no model of this learner until it has a label


class _FirstCompilation(event.Listener):
    def __init__(self, action: Callable[[], None]) -> None:
        self._actions = [action]

    def on_start(self, event: event.Event) -> None:
        while self._actions:
            self._actions.pop()()

    def on_end(self, event: event.Event) -> None:
        pass


@contextmanager
def compiling(learners: list[str], say: Callable[[str], object]) -> Iterator[None]:
    """If anything within it needs compiling, `say` is told once, and the other cores help."""
    helpers = []

    def start_helpers() -> None:
        say(f"Compiling {', '.join(learners)}; this happens once")
        # This process begins with the first learner's main kernel, so the helpers end with that.
        jobs = [*(f"refits:{name}" for name in learners), "monitors", "join", *reversed(learners)]
        count, quiet = min(usable_cores() - 1, len(jobs)), subprocess.DEVNULL  # an error will come again here
        for first in range(count):
            command = [sys.executable, "-P", "-m", __name__, *jobs[first::count]]
            helpers.append(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))

    try:
        with event.install_listener("numba:compile", _FirstCompilation(start_helpers)):
            yield
    finally:
        for helper in helpers:
            helper.kill()
            helper.wait()


def warm_up(learners: Collection[str], say: Callable[[str], object], late_labels: bool = True) -> None:
    """Take each learner through splits, drifts and a full memory. `say` is told if that needs compiling."""
    with compiling([*learners], say):
        for learner in learners:
            _run(learner, _drifting_rows())
            if late_labels:
                _join(learner, b'"y":%d')


def _drifting_rows() -> Batch:
    rows = np.arange(40_000)
    numbers = rows * 0.618 % 1
    labels = (numbers > 0.5) ^ (rows // 2000 % 2 == 1) ^ (rows % 17 == 0)
    labels[:1000] = rows[:1000] % 61 < 30  # a split with more branches than there is room for
    columns = {"number": numbers, "noise": rows * 0.414 % 1, "shop": Categories(rows % 61, [*map(str, range(61))])}
    return from_columns(columns, Categories(labels.astype(int), [False, True]))


def _run(learner: str, batch: Batch) -> None:
    policy, content, size = Policy(learner=learner), Content(batch, {}, [], lambda rows: [{}] * len(rows)), batch.size
    Engine(0, policy).run(RecordBatch(policy, content, range(size), [None] * size, (), [0] * size))


def _join(learner: str, second_record: bytes) -> None:
    policy = Policy(learner=learner, routes=[Route(positive=1, alert_rate=0.5, explain=1)])
    parts = [(row, part) for row in range(400) for part in (b'"x":[1,"red shoes"]', second_record % (row % 2))]
    values, engine = [b'{"id":%d,%b}' % part for part in parts], Engine(0, policy)
    engine.run(RecordBatch.decode(policy, range(len(values)), [None] * len(values), values, [1] * len(values)))
    unpack_join(pack_join(engine.join))


def _do(job: str) -> None:
    if job == "monitors":
        _run(_NEEDS_LABELS, from_columns({"number": np.zeros(2)}, Categories(np.zeros(2, int), [None])))
    elif job == "join":
        _join(_NEEDS_LABELS, b'"x":[%d]')
    elif job.startswith("refits:"):
        LEARNERS[job.removeprefix("refits:")].compile_refits()
    else:
        _run(job, _drifting_rows())


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _do(name)
