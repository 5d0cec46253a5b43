"""The operator's way forward when a worker has stopped rather than guess. Sound partitions are left alone."""

from collections.abc import Iterator
from contextlib import closing, suppress

from ...models.errors import SnapshotError
from ..engine import CheckpointStore, Chunk, Engine
from ..kafka.cluster import Cluster
from ..kafka.hanging import last_record
from ..kafka.topics import ensure_all
from ..partition import CommittedOffset, PartitionState, PartitionWriter, restore_partition
from ..partition.restore import RecordsGoneError, UnreadableCheckpointError
from ..partition.writer import read_changelogs
from ..settings import Settings


def repair(settings: Settings, skip_lost: bool, forget_models: bool) -> Iterator[str]:
    """Repair each partition that needs it, and say what was done."""
    with Cluster(settings) as cluster:
        counts = ensure_all(cluster)
        for partition in range(counts[settings.topic("examples")]):
            with closing(PartitionWriter(cluster, counts, partition)) as writer:
                if done := _repair_partition(settings, writer, skip_lost, forget_models):
                    yield f"partition {partition}: {done}"


def _repair_partition(settings: Settings, writer: PartitionWriter, skip_lost: bool, forget_models: bool) -> str | None:
    partition, found = writer.partition, writer.fence()
    chunks, (kept,) = read_changelogs(settings, partition), writer.cluster.bounds([writer.input])
    if not (found.set_by_driftwell or chunks):
        return None
    committed = found if found.set_by_driftwell else _rebuilt_offset(writer, chunks)

    done, answered = [], committed.offset or 0
    try:
        if not (found.set_by_driftwell or committed.checkpoint):
            raise UnreadableCheckpointError(partition, SnapshotError("none of its checkpoints is whole"))
        state = restore_partition(settings, partition, committed, chunks)
        try:
            state.engine.check_models()
        except SnapshotError as error:
            raise UnreadableCheckpointError(partition, error) from error
    except UnreadableCheckpointError:
        if not forget_models:
            raise
        blank = Engine(partition, settings.policy)
        state = PartitionState(settings, CheckpointStore(partition, chunks), blank, None, answered)
        done.append("forgot its models")
    answered = max(answered, position := state.position)
    if position < kept.start or answered > kept.stop:
        if not skip_lost:
            raise RecordsGoneError(partition, position)
        answered = min(max(answered, kept.start), kept.stop)
        done.append(
            f"its models never learn offsets {position} to {answered - 1}" if position < answered else "rewound"
        )

    if done:
        state.position = state.replay_end = answered
        checkpoint = state.checkpoint()
        writer.commit(answered, checkpoint.digest, checkpoint=checkpoint)
    elif not found.set_by_driftwell:
        writer.commit(answered, state.digest)
    else:
        return None
    return "; ".join([*done, f"goes on at offset {answered}"])


def _rebuilt_offset(writer: PartitionWriter, chunks: list[Chunk]) -> CommittedOffset:
    """What the lost offset was, as far as the outputs and the whole checkpoints show it."""
    store = CheckpointStore(writer.partition, chunks)
    whole = []
    for digest in (manifests := store.manifests()):
        with suppress(SnapshotError):
            whole.append((store.load(digest)[1], digest))
    answers = [last_record(writer.cluster, place, writer.get_input_offset) for place in writer.sink.outputs]
    answered = max((answer.position + 1 for answer in answers if answer), default=0)
    # One beyond the last answer may never have been committed.
    safe = [(position, digest) for position, digest in whole if position <= answered]
    _, digest = max(safe, default=min(whole, default=(0, manifests[0] if manifests else None)))
    return CommittedOffset(answered, True, digest)
