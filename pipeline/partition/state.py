"""A partition's engine, with its place in the input. It replays what has been answered, and answers the rest."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

from llvmlite.binding import get_host_cpu_name

from ...models.errors import DriftwellError
from ..engine import (
    ENVIRONMENT_ERRORS,
    Checkpoint,
    CheckpointStore,
    Engine,
    Isolator,
    Output,
    Outputs,
    Policy,
    Processed,
    RecordBatch,
)
from ..settings import Settings
from .answers import source_of
from .fetching import Records
from .headers import HeadersByRow, output_headers
from .reconciling import Event, EventReconciler

_ISOLATED_OFFSETS = 100_000  # after a failure, so that a run of such records costs only one recovery


@cache
def this_build() -> str:
    """The release and the processor. Two runs give the same outputs, bit for bit, if these are the same."""
    return f"{version('driftwell')} {os.environ.get('NUMBA_CPU_NAME') or get_host_cpu_name()}"


class StageError(DriftwellError):
    """An unexpected exception has left the engine in an unknown state. Restore it, and set `isolate_until`."""

    def __init__(self, partition: int, offset: int, cause: Exception) -> None:
        super().__init__(f"a record of partition {partition} before offset {offset} caused {cause!r}")
        self.isolate_until = offset + _ISOLATED_OFFSETS


class Answers(NamedTuple):
    """The outputs for some records, each with its headers, and the engine's figures for them."""

    outputs: Outputs
    headers: tuple[HeadersByRow, ...]
    figures: Processed


class PartitionState:
    """It does no I/O, and only one thread may use it at a time."""

    def __init__(
        self, settings: Settings, store: CheckpointStore, engine: Engine, digest: str | None, position: int
    ) -> None:
        self._settings, self._source = settings, source_of(settings)
        self.store, self.engine = store, engine
        self.digest = digest  # of the last checkpoint
        self.position = position  # of the next record that the engine needs
        self.replay_end = position  # the records below this have been answered
        extra: dict[str, Any] = (store.extra or {}) if digest else {"build": this_build()}
        self.build: str | None = extra.get("build")  # which has written the outputs since the checkpoint
        self._reconciler = EventReconciler(**extra.get("events", {}))
        self.published_events: list[Event] | None = None  # set it to have the replay's compared with them
        self._replayed_events: list[Event] = []
        self.isolate_until = 0  # below this offset, a record that raises an exception is rejected
        self._isolator: Isolator | None = None
        # A replay must know under which policy, and by which build, the outputs were made.
        self.needs_checkpoint = digest is None or self.build != this_build()

    def advance(self, records: Records, batch: RecordBatch, policy: Policy) -> Answers | None:
        """Go on to the end of these records. There are answers for those that have had none, made under `policy`."""
        answers, headers = None, records.headers
        new = self.replay(batch, records.end) if self.position < self.replay_end else batch
        if new:
            self.needs_checkpoint |= self.engine.adopt(policy)
            processed = self._process(new)
            events = self._reconciler.apply(processed.outputs.events, new.offsets[0])
            outputs, replayed = processed.outputs._replace(events=events), len(batch) - len(new)
            headers = {row - replayed: some for row, some in headers.items()} if replayed else headers
            answers = Answers(outputs, output_headers(outputs, headers, self._settings.copy_headers), processed)
        self.position = records.end
        return answers

    def replay(self, batch: RecordBatch, end: int) -> RecordBatch | None:
        """Replay, under the checkpoint's own policy, the answered part of a batch that goes up to the offset `end`.

        Returns the rest, if any.
        """
        old, rest = (batch, None) if end <= self.replay_end else batch.split(self.replay_end)
        if old:
            events = self._reconciler.apply(self._replay(old), old.offsets[0])
            if self.published_events is not None:
                self._replayed_events += zip(events.keys, events.values, strict=True)
        self.position = min(end, self.replay_end)
        if self.position == self.replay_end and self.published_events is not None:
            self._reconciler.compare(self.published_events, self._replayed_events)
            self.published_events, self._replayed_events = None, []
        return rest

    def checkpoint(self) -> Checkpoint:
        """What to write for one. If it is then not committed, this state must not be used again."""
        if self.position >= self.replay_end:
            self.build = this_build()
        extra = {"build": self.build, "events": asdict(self._reconciler)}
        with self._trace_failure(self.position):
            checkpoint = self.store.save(self.engine, self.position, extra)
        self.digest, self.needs_checkpoint = checkpoint.digest, False
        return checkpoint

    def _process(self, batch: RecordBatch) -> Processed:
        if batch.offsets[0] >= self.isolate_until:
            self._isolator = None
            with self._trace_failure(batch.offsets[-1] + 1):
                return self.engine.process(batch, self._source)
        isolator = self._isolator = self._isolator or Isolator(self.engine, self._source)
        failure_count = isolator.failure_count
        processed = isolator.process(batch)
        self.engine = isolator.engine
        # A replay encodes no predictions, so it might not fail on the same record.
        self.needs_checkpoint |= isolator.failure_count > failure_count
        return processed

    def _replay(self, batch: RecordBatch) -> Output:
        if batch.offsets[0] < self.isolate_until:
            return self._process(batch).outputs.events
        with self._trace_failure(batch.offsets[-1] + 1):
            return self.engine.replay(batch, self._source)

    @contextmanager
    def _trace_failure(self, end_offset: int) -> Iterator[None]:
        """Turn an exception that the records before `end_offset` may have caused into a `StageError`."""
        try:
            yield
        except ENVIRONMENT_ERRORS:
            raise
        except Exception as error:
            if end_offset <= self.isolate_until:  # isolation has not helped, so no record is the cause
                raise
            raise StageError(self.engine.partition, end_offset, error) from error
