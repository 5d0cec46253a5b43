"""The task of one partition, from its restore until it is handed over, or until anything goes wrong."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaError

from ...models.errors import SnapshotError
from ..cores import usable_cores
from ..decoders import RegistryAwayError, ValueDecoder
from ..engine import Checkpoint, Chunk, ModelCache, RecordBatch, consequences
from ..kafka.cluster import Cluster
from ..kafka.errors import failure
from ..kafka.topics import check_input_count
from ..partition import Answers, PartitionState, PartitionWriter, Records, take_partition
from ..partition.restore import UnreadableCheckpointError, prepare_replay
from .monitor import Monitor
from .tables import Tables

log = logging.getLogger(__name__)
_REGISTRY_RETRY_SECONDS = 1.0
_LONGEST_IDLE_SECONDS = 5.0  # between polls of the producers


class Backlog:
    """The size of some batches. It is full once it holds a limit of rows or of bytes."""

    def __init__(self, most_rows: int, most_bytes: int) -> None:
        self._most_rows, self._most_bytes = most_rows, most_bytes
        self._rows = self._bytes = 0
        self.has_room = asyncio.Event()
        self.has_room.set()

    def add(self, records: Records) -> None:
        self._rows += len(records.offsets)
        self._bytes += records.nbytes
        if self._rows >= self._most_rows or self._bytes >= self._most_bytes:
            self.has_room.clear()

    def clear(self) -> None:
        self._rows = self._bytes = 0
        self.has_room.set()


@dataclass
class Shared:
    """What a worker's tasks have in common."""

    cluster: Cluster
    partition_counts: dict[str, int]
    tables: Tables
    monitor: Monitor
    work_seconds: float = 0.0  # spent on learning, which is what a replay would have to spend again

    def __post_init__(self) -> None:
        self.settings = settings = self.cluster.settings
        self.policy = settings.policy  # made once, so that the routes' saved models are read once
        self.cache, self.decoder = ModelCache(settings.live_model_bytes), ValueDecoder(settings)
        # The kernels release the GIL. With two threads at least, one slow partition holds up no other.
        self.learning_threads = ThreadPoolExecutor(settings.threads or max(2, usable_cores()), "learn")


class PartitionTask:
    """Learns the batches in its queue on the shared threads, while a thread of its own commits the earlier ones."""

    def __init__(self, shared: Shared, partition: int) -> None:
        self.partition, self._shared = partition, shared
        self._io_thread = ThreadPoolExecutor(1, f"partition-{partition}")
        self._writer: PartitionWriter | None = None
        self._queue: list[Records] = []
        self._outbox: list[Answers] = []
        self.queued, self._uncommitted = Backlog(40_000, 2**23), Backlog(50_000, 2**24)
        self._has_input, self._has_output = asyncio.Event(), asyncio.Event()
        self.queue_is_empty = asyncio.Event()
        self.queue_is_empty.set()
        self._engine_lock = asyncio.Lock()
        self._running: asyncio.Future[Any] | None = None  # the engine's last call, which cannot be cancelled
        self.active = self._restored = self._handing_over = False
        self._failure: Exception | None = None

    async def restore(self, isolate_until: int) -> None:
        shared = self._shared
        self._state = state = await self._on(self._io_thread, self._take, shared.tables.chunks(self.partition))
        state.isolate_until = isolate_until
        self.queued_end = self._learnt_end = state.position
        self._committed, self._known_models = state.replay_end, state.engine.model_count
        self._note_checkpoint()
        self.active = self._restored = True
        shared.monitor.took(self.partition, state.position, state.replay_end, state.store.nbytes)
        shared.monitor.metrics.set_gauges(self.partition, state.engine.gauges)
        log.info(
            "Partition %d: took %d models at offset %d, with %d offsets to replay",
            *(self.partition, self._known_models, state.replay_end, state.replay_end - state.position),
        )
        self._announce_changes()

    @property
    def was_edited(self) -> bool:
        """Whether the restored checkpoint has an import, a reset or an erasure that is still due."""
        return self._state.engine.pending_edits > 0

    @property
    def is_idle(self) -> bool:
        """Whether it has learnt all that it was given."""
        return self._learnt_end == self.queued_end

    def enqueue(self, records: Records) -> None:
        if not self.active:
            return
        if records.start != self.queued_end or (records.offsets and records.offsets[0] < self.queued_end):
            return self.fail(failure(KafkaError._STATE, "a batch was lost or repeated on its way"))
        self.queued_end = records.end
        self._queue.append(records)
        self.queued.add(records)
        self.queue_is_empty.clear()
        self._has_input.set()

    async def run(self) -> None:
        """Returns once the partition has been handed over."""
        learning = asyncio.create_task(self._learn_queue())
        try:
            await self._commit_outbox()
        finally:
            learning.cancel()

    def hand_over(self) -> None:
        """Make `run` end with a checkpoint, so that the partition's next task has nothing to replay."""
        self.active, self._handing_over = False, True
        self._has_output.set()

    def fail(self, error: Exception) -> None:
        """Make `run` raise this. The models may be ahead of what was published, and a new task puts that right."""
        self.active, self._failure = False, error
        self._has_output.set()

    def close(self) -> asyncio.Future[None]:
        """Release all that it holds. The future ends once its last writes have been flushed."""
        self.active = False
        self._empty_queue()
        if self._restored:
            self._shared.monitor.released(self.partition)
            if self._running and not self._running.done():
                self._running.add_done_callback(lambda _: self._state.engine.close())
            else:
                self._state.engine.close()
        closed = self._on(self._io_thread, lambda: self._writer and self._writer.close())
        self._io_thread.shutdown(wait=False)
        return closed  # type: ignore

    def _empty_queue(self) -> list[Records]:
        taken, self._queue = self._queue, []
        self.queued.clear()
        self.queue_is_empty.set()
        return taken

    def _take(self, chunks: list[Chunk]) -> PartitionState:
        shared = self._shared
        self._writer = PartitionWriter(shared.cluster, shared.partition_counts, self.partition)
        state = take_partition(self._writer, chunks, shared.cache)
        prepare_replay(shared.settings, state, self._writer)
        return state

    async def _learn_queue(self) -> None:
        try:
            while True:
                while not self._queue:
                    self._has_input.clear()
                    await self._has_input.wait()
                await self._uncommitted.has_room.wait()
                if not self.active:
                    return
                records = Records.joined(self._empty_queue())  # each batch costs something for each of its keys
                await self._learn(records, await self._decode(records) if records.batch is None else records.batch)
                del records  # or an idle partition would keep its last batch
        except SnapshotError as error:
            self.fail(UnreadableCheckpointError(self.partition, error))
        except Exception as error:  # the models are in an unknown state, so nothing more may be committed
            self.fail(error)

    async def _decode(self, records: Records) -> RecordBatch:
        """For as long as the schema registry is away, this partition alone waits."""
        shared, paused = self._shared, self._shared.monitor.paused
        try:
            while True:
                try:
                    batch = await asyncio.to_thread(records.decode, shared.policy, shared.decoder)
                except RegistryAwayError as error:
                    if self.partition not in paused:
                        log.warning("Partition %d: paused at offset %d: %s", self.partition, records.start, error)
                    paused.add(self.partition)
                    await asyncio.sleep(_REGISTRY_RETRY_SECONDS)
                    continue
                if self.partition in paused:
                    log.info("Partition %d: the schema registry is back", self.partition)
                return batch
        finally:
            paused.discard(self.partition)

    async def _learn(self, records: Records, batch: RecordBatch) -> None:
        def advance() -> tuple[Answers | None, float] | None:
            began = time.thread_time()
            if self.active:  # it may have waited long for a thread
                return self._state.advance(records, batch, self._shared.policy), time.thread_time() - began

        async with self._engine_lock:
            if not (done := await self._with_engine(advance)):
                return
            answers, seconds = done
            self._shared.work_seconds += seconds
            self._learnt_end = records.end
            self._shared.monitor.learnt(self.partition, records, answers)
            self._shared.monitor.metrics.set_gauges(self.partition, self._state.engine.gauges)
            if answers:
                for warning in answers.figures.warnings:
                    log.warning("Partition %d: %s", self.partition, warning)
                self._outbox.append(answers)
                self._uncommitted.add(records)
            self._has_output.set()

    async def _commit_outbox(self) -> None:
        """Batches that are learnt during one commit share the next."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(self._shared.settings.checkpoint_seconds / 4, _LONGEST_IDLE_SECONDS)):
                    await self._has_output.wait()
            self._has_output.clear()
            is_last, checkpoint = self._handing_over, None
            if is_last or self._checkpoint_is_due():
                async with self._engine_lock:
                    if not self._failure and self._checkpoint_is_due():
                        checkpoint = await self._with_engine(self._state.checkpoint)
                        self._shared.tables.apply(checkpoint.writes)
                        self._note_checkpoint()
            if self._failure:
                raise self._failure
            await self._commit(checkpoint)
            if is_last:
                return

    async def _commit(self, checkpoint: Checkpoint | None) -> None:
        # Nothing is awaited between the checkpoint and this line, so they are at the same offset.
        answers, self._outbox, position = self._outbox, [], self._learnt_end
        self._uncommitted.clear()
        shared, writer = self._shared, self._writer
        assert writer
        if not (checkpoint or position > self._committed):
            return None if self._handing_over else await self._on(self._io_thread, writer.poll)
        if (models := self._state.engine.model_count) > self._known_models:  # a key that has moved here looks new
            self._known_models, expected = models, shared.partition_counts[writer.input[0]]
            await self._on(self._io_thread, check_input_count, shared.cluster, expected)
        await self._on(self._io_thread, writer.commit, position, self._state.digest, answers, checkpoint)
        self._committed = position
        shared.monitor.committed(self.partition, position, checkpoint)
        if checkpoint:
            shared.tables.apply(checkpoint.deletions)

    def _checkpoint_is_due(self) -> bool:
        settings = self._shared.settings
        has_news = self._learnt_end >= self._committed and self._learnt_end > self._saved_position
        return has_news and (
            self._handing_over
            or self._state.needs_checkpoint
            or self._shared.work_seconds - self._saved_work >= settings.checkpoint_work_seconds
            or time.monotonic() - self._saved_time >= settings.checkpoint_seconds
        )

    def _note_checkpoint(self) -> None:
        self._saved_position = self._learnt_end
        self._saved_work, self._saved_time = self._shared.work_seconds, time.monotonic()

    def _announce_changes(self) -> None:
        engine = self._state.engine
        if changes := self._shared.policy.changes_from(engine.policy):
            log.warning(
                "Partition %d: new %s from offset %d. %s",
                *(self.partition, " and ".join(changes), self._committed, consequences(changes)),
            )
        if engine.pending_edits:
            log.info("Partition %d: %s at offset %d", self.partition, engine.edits.describe(), self._committed)

    async def _with_engine[Result](self, function: Callable[[], Result]) -> Result:
        self._running = self._on(self._shared.learning_threads, function)
        result = await asyncio.shield(self._running)
        self._running = None
        return result

    @staticmethod
    def _on[Result](executor: Executor, function: Callable[..., Result], *arguments: Any) -> asyncio.Future[Result]:
        return asyncio.get_running_loop().run_in_executor(executor, function, *arguments)
