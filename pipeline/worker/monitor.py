"""What a worker knows of its own progress. Its tasks report here, on the event loop."""

import time
from collections import deque
from dataclasses import dataclass, field

from ..engine import Checkpoint
from ..monitoring.health import Health
from ..monitoring.metrics import BatchFigures, Metrics
from ..partition import Answers, Records
from ..settings import Settings


@dataclass
class _TaskProgress:
    """How far one partition's task has got."""

    position: int
    replay_end: int
    unsaved_since: float | None
    uncommitted: deque[BatchFigures] = field(default_factory=deque)

    def checkpoint_age(self) -> float:
        since = self.unsaved_since  # a scrape calls this from another thread
        return 0 if since is None else time.monotonic() - since


class Monitor:
    """Keeps the health and the metrics up to date."""

    def __init__(self, settings: Settings) -> None:
        self.health = Health(settings.stall_seconds)
        self.metrics = Metrics(self.health, settings.metrics_keys, lambda key: settings.route_of(key).positive)
        self.metrics.max_keys.set(settings.max_keys)
        self.assignment: set[int] | None = None  # None between generations of the group
        self.paused: set[int] = set()  # partitions that wait for the schema registry
        self._tasks: dict[int, _TaskProgress] = {}
        self._furthest: dict[int, int] = {}  # so that replaying the same records again and again is no progress
        self._recovering_since: float | None = None

    @property
    def cannot_join(self) -> bool:
        """Whether the worker is not in the group, or has not recovered, although Kafka answers its other clients."""
        return self.health.broker_answers and not (self.health.ready or self._tasks)

    def assigned(self, partitions: set[int] | None) -> None:
        self.assignment = partitions
        self._update_readiness()

    def took(self, partition: int, position: int, committed: int, checkpoint_bytes: int) -> None:
        """The models are restored. The input from `position` to `committed` is replayed first."""
        task = _TaskProgress(position, committed, time.monotonic() if position < committed else None)
        self._tasks[partition] = task
        self.metrics.checkpoint_age.labels(partition).set_function(task.checkpoint_age)
        self.metrics.checkpoint_size.labels(partition).set(checkpoint_bytes)
        self._reach(partition, position)
        self._update_readiness()

    def learnt(self, partition: int, records: Records, answers: Answers | None) -> None:
        """The engine has got to the end of these records. A replay has no answers."""
        task = self._tasks[partition]
        task.position = records.end
        if answers:
            timestamp, figures = records.timestamps[0] / 1000, answers.figures
            task.uncommitted.append(
                BatchFigures(records.end, timestamp if timestamp > 0 else None, figures.counts, figures.events)
            )
        if records.start < task.replay_end:
            self._reach(partition, records.end)
            self._update_readiness()

    def committed(self, partition: int, position: int, checkpoint: Checkpoint | None) -> None:
        """The outputs for the input below `position` are now visible."""
        task, now = self._tasks[partition], time.time()
        self.health.advanced()
        while task.uncommitted and task.uncommitted[0].end <= position:
            self.metrics.add(partition, task.uncommitted.popleft(), now)
        if checkpoint:
            self.metrics.checkpoint_traffic.inc(sum(len(chunk.value or b"") for chunk in checkpoint.writes))
            self.metrics.checkpoint_size.labels(partition).set(checkpoint.nbytes)
        task.unsaved_since = None if checkpoint else task.unsaved_since or time.monotonic()

    def released(self, partition: int) -> None:
        """The partition's task has ended."""
        self._tasks.pop(partition, None)
        self.metrics.forget(partition)
        self._update_readiness()

    def _reach(self, partition: int, position: int) -> None:
        if position > self._furthest.get(partition, -1):
            self._furthest[partition] = position
            self.health.advanced()

    def _update_readiness(self) -> None:
        recovered = {partition for partition, task in self._tasks.items() if task.position >= task.replay_end}
        self.health.ready = self.assignment is not None and self.assignment <= recovered
        if not self.health.ready:
            self._recovering_since = self._recovering_since or time.monotonic()
        elif self._recovering_since:
            self.metrics.recovery.set(time.monotonic() - self._recovering_since)
            self._recovering_since = None
