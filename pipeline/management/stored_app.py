"""An app's models as Kafka holds them, whether or not its workers run.

Reading writes nothing. An edit takes the partition as a worker would, and commits a checkpoint that lists the edit.
So it needs a worker's rights, counts at one offset or not at all, and comes out the same in every replay.
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import NamedTuple, Self

from confluent_kafka import KafkaError, KafkaException

from ...models.errors import DriftwellError
from ..decoders import ValueDecoder
from ..engine import Engine, IncompleteError, Key, LabelJoin, ModelCache, ModelEntry
from ..kafka.cluster import Cluster
from ..kafka.errors import code_of, raise_if_permanent, reason_of
from ..kafka.topics import ensure_all
from ..partition import CommittedOffset, Fetcher, PartitionState, PartitionWriter, restore_partition, take_partition
from ..partition.restore import RecordsGoneError, UnreadableCheckpointError, prepare_replay
from ..partition.writer import read_changelogs
from ..settings import TABLES, Settings

_ATTEMPTS = 8  # a running worker may get in between
_PATIENCE = 30.0  # seconds


class Edited(NamedTuple):
    offset: int  # from which the change holds
    had_begun: bool


class StoredApp:
    """Use it in a `with` block."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._cluster = settings, Cluster(settings)
        # Not the input's count, which may have grown since.
        self.partitions = self._cluster.partition_count(settings.changelog(TABLES[0]))
        self._counts: dict[str, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cluster.close()

    def require(self) -> Self:
        if not self.partitions:
            raise DriftwellError(f"there is no app {self.settings.app}; start a worker first, or name one with --app")
        return self

    def prepare_for_edits(self) -> dict[str, int]:
        """Create and check the topics, as a worker does."""
        self._counts = self._counts or ensure_all(self._cluster)
        self.partitions = self._counts[self.settings.topic("examples")]
        return self._counts

    def read(self, partition: int) -> tuple[Engine, int | None]:
        """The partition as of its last committed record, and the offset after that."""
        committed, state = self._restore(partition)
        if state.position < state.replay_end:
            self._replay(state)
        state.engine.apply_edits()
        return state.engine, committed.offset if committed.set_by_driftwell else None

    def edit(
        self,
        partition: int,
        models: Mapping[Key, ModelEntry | None],
        join: LabelJoin | None = None,
        start: int | None = None,
        entities: Sequence[tuple[str, str]] = (),
    ) -> Edited:
        """None in `models` resets a key. `join` and `start` count only for a partition that has not begun."""
        counts, failure = self.prepare_for_edits(), None
        for _ in range(_ATTEMPTS):
            # Read first, because a worker takes its partition back about a second after it has been shut out.
            chunks = read_changelogs(self.settings, partition)
            try:
                with closing(PartitionWriter(self._cluster, counts, partition)) as writer:
                    state = take_partition(writer, chunks, start=start)
                    has_begun = state.position < state.replay_end or not state.engine.is_blank
                    state.engine.queue_edits(models, None if has_begun else join, entities)
                    checkpoint = state.checkpoint()
                    try:
                        writer.commit(state.replay_end, checkpoint.digest, checkpoint=checkpoint)
                    except KafkaException:
                        if writer.committed_offset().checkpoint != checkpoint.digest:  # or only the answer was lost
                            raise
                    return Edited(state.replay_end, has_begun)
            except KafkaException as error:
                raise_if_permanent(error, f"the change to partition {partition}")
                failure = reason_of(error)
        raise DriftwellError(f"could not change partition {partition}: {failure}")

    def _restore(self, partition: int) -> tuple[CommittedOffset, PartitionState]:
        """Without fencing the partition's worker, or waiting for a transaction that a killed one has left open."""
        failures, cache = Counter[str | None](), ModelCache(self.settings.live_model_bytes)
        for _ in range(_ATTEMPTS):
            chunks = read_changelogs(self.settings, partition)
            committed = CommittedOffset.of(*self._cluster.last_offsets([(self.settings.topic("examples"), partition)]))
            try:
                return committed, restore_partition(self.settings, partition, committed, chunks, cache)
            except UnreadableCheckpointError as error:
                failures[committed.checkpoint] += 1  # a part may be missing because the worker has just moved on
                if not isinstance(error.__cause__, IncompleteError) or failures[committed.checkpoint] == 2:
                    raise
        raise DriftwellError(f"the checkpoint of partition {partition} changes faster than it can be read")

    def _replay(self, state: PartitionState) -> None:
        prepare_replay(self.settings, state)
        partition, policy, decoder = state.engine.partition, self.settings.policy, ValueDecoder(self.settings)
        with closing(Fetcher(self.settings, decoder)) as fetcher:
            fetcher.change([], {partition: state.position})
            last_news = time.monotonic()
            while state.position < state.replay_end:
                records = fetcher.fetch().get(partition)
                if isinstance(records, KafkaException):
                    gone = code_of(records) == KafkaError._AUTO_OFFSET_RESET
                    raise RecordsGoneError(partition, state.position) if gone else records
                if records:
                    state.replay(records.decode(policy, decoder), records.end)
                    last_news = time.monotonic()
                elif time.monotonic() > last_news + _PATIENCE:
                    raise DriftwellError("the broker does not answer")
