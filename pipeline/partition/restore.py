"""From a committed offset to a checkpoint to an engine, or to the reason why going on would be a guess."""

import logging
import time

from confluent_kafka import KafkaException

from ...models.errors import DriftwellError, SnapshotError
from ..engine import CheckpointStore, Chunk, Engine, IncompleteError, ModelCache
from ..kafka.errors import is_forbidden
from ..kafka.reading import read_backwards
from ..settings import OUTPUTS, Settings
from .reconciling import Event
from .state import PartitionState, this_build
from .writer import CommittedOffset, PartitionWriter, read_changelogs

log = logging.getLogger(__name__)
_OFFSET_REREADS = 3  # before an offset that seems to be gone is believed to be


class NeedsRepairError(DriftwellError):
    """Going on would lose, repeat or change outputs."""


class UnreadableCheckpointError(NeedsRepairError):
    def __init__(self, partition: int, cause: SnapshotError) -> None:
        super().__init__(
            f"the checkpoint of partition {partition} cannot be read: {cause}. Run the release that wrote it, or give "
            "up this partition's models with `driftwell repair --forget-models`"
        )


class RecordsGoneError(NeedsRepairError):
    def __init__(self, partition: int, position: int) -> None:
        super().__init__(
            f"the models of partition {partition} need the input from offset {position} on, which the topic no longer "
            "has. Raise its retention, then keep the models and skip what is lost with `driftwell repair --skip-lost`"
        )


class OffsetLostError(NeedsRepairError):
    def __init__(self, partition: int, committed: CommittedOffset) -> None:
        what = "is gone" if committed.offset is None else "was moved by another tool"
        super().__init__(
            f"partition {partition} has models, but the group's offset {what}. Run `driftwell repair` to go on "
            "after the last record that was answered"
        )


def restore_partition(
    settings: Settings, partition: int, committed: CommittedOffset, chunks: list[Chunk], cache: ModelCache | None = None
) -> PartitionState:
    """The state as of the checkpoint in force, with the input up to the committed offset still to be replayed.

    `chunks` are the partition's as last seen. If they lack a part of the checkpoint, the changelogs are read.
    """
    store, digest = CheckpointStore(partition, chunks), committed.checkpoint
    if not committed.set_by_driftwell and (store or digest):
        raise OffsetLostError(partition, committed)
    try:
        if digest is None:
            engine, position = Engine(partition, settings.policy, cache), committed.offset or 0
        else:
            try:
                engine, position = store.load(digest, cache)
            except IncompleteError:
                log.info("Partition %d: reading the changelogs again, for a checkpoint written since", partition)
                store = CheckpointStore(partition, read_changelogs(settings, partition))
                engine, position = store.load(digest, cache)
    except SnapshotError as error:
        raise UnreadableCheckpointError(partition, error) from error
    state = PartitionState(settings, store, engine, digest, position)
    state.replay_end = committed.offset or 0
    return state


def take_partition(
    writer: PartitionWriter, chunks: list[Chunk], cache: ModelCache | None = None, start: int | None = None
) -> PartitionState:
    """Fence the partition's earlier writers and restore it. One that has not begun is begun at `start`, if given."""
    settings, partition = writer.cluster.settings, writer.partition
    committed = writer.fence()
    chunks = chunks if committed.set_by_driftwell else read_changelogs(settings, partition)
    # Just after a restart, a broker has been seen to answer that a committed offset does not exist.
    for _ in range(_OFFSET_REREADS):
        if chunks and committed.offset is None:
            log.warning("Partition %d has models but no offset; asking again", partition)
            time.sleep(2)
            committed = writer.committed_offset()
    (kept,) = writer.cluster.bounds([writer.input])

    if not (committed.set_by_driftwell or committed.checkpoint or chunks):
        # An offset comes before any chunk, so that chunks without one are never the work of a crash.
        first = _first_offset(settings, committed.offset if start is None else start, kept)
        writer.commit(first, None)
        committed = CommittedOffset(first, set_by_driftwell=True)
    try:
        state = restore_partition(settings, partition, committed, chunks, cache)
        if state.position < kept.start or state.replay_end > kept.stop:
            raise RecordsGoneError(partition, state.position)
    except UnreadableCheckpointError, RecordsGoneError:
        # Had another worker taken over and moved on meanwhile, this commit would fail instead.
        writer.commit(committed.offset or 0, committed.checkpoint)
        raise
    return state


def prepare_replay(settings: Settings, state: PartitionState, writer: PartitionWriter | None = None) -> None:
    """Check that the replay can be done. With a writer, also fetch the events that it may have to reconcile."""
    if state.position >= state.replay_end:
        return
    if state.engine.policy.avro and not settings.has_schemas:
        raise DriftwellError(
            f"the models of partition {state.engine.partition} must first catch up on input that was read with "
            "schemas. Set schema_registry or protobuf_descriptor_file as before, until the workers have stopped cleanly"
        )
    if writer and state.build != this_build():
        try:
            state.published_events = _events_since(writer, state.position)
        except KafkaException as error:
            if not is_forbidden(error):
                raise
            log.warning(
                "Partition %d was last run by another release or processor. Without Read on %s, an event may repeat",
                *(writer.partition, settings.topic("events")),
            )


def _first_offset(settings: Settings, given: int | None, kept: range) -> int:
    """Where a new app starts. An offset that another tool has given its group comes before `start_at`."""
    if given is None:
        return kept.stop if settings.start_at == "latest" else kept.start
    return min(max(given, kept.start), kept.stop)


def _events_since(writer: PartitionWriter, position: int) -> list[Event]:
    """The events that have been published for the input from this offset on."""
    events = []
    for stretch in read_backwards(writer.cluster, writer.sink.outputs[OUTPUTS.index("events")]):
        ours = [(offset, record) for record in stretch if (offset := writer.get_input_offset(record)) is not None]
        # Only the last run of them: whatever lies before an earlier offset is not of this replay.
        earlier = [index for index, (offset, _) in enumerate(ours) if offset < position]
        events[:0] = [(record.key(), record.value()) for _, record in ours[earlier[-1] + 1 if earlier else 0 :]]
        if earlier:
            break
    return events
