"""Finding a producer's last transaction where Kafka has left it open, and ending it the way that it went."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException

from .clients import Place
from .cluster import Cluster
from .errors import failure, is_forbidden
from .markers import write_markers
from .reading import read_backwards

_PATIENCE = 2.0  # seconds, for the transactions of other producers in the same partition


class Positions(NamedTuple):
    """Relates a producer's records to its committed offsets, by a number that grows with each transaction."""

    committed: int  # the offsets cover the records below this position, and no others
    of_record: Callable[[Any], int | None]  # None for another producer's


class LastRecord(NamedTuple):
    offset: int
    position: int


class Evidence(NamedTuple):
    """What one output partition shows of a producer."""

    written: LastRecord | None  # whatever became of its transaction
    published: LastRecord | None  # to readers of committed records
    open_from: int | None  # the offset at which those readers are held up


class Markers(NamedTuple):
    """End markers that have to be written."""

    commit: bool
    places: list[Place]
    offsets: bool  # whether the group's offsets need one too


def missing_markers(evidence: Mapping[Place, Evidence], committed: int, decided: bool) -> list[Markers]:
    """The markers that Kafka has lost. Unless the offsets are `decided`, later ones than `committed` are open."""
    still_open: dict[Place, int] = {}
    seen_committed = seen_aborted = False  # of a transaction after the committed offsets
    for place, (written, published, open_from) in evidence.items():
        if written and open_from is not None and written.offset >= open_from:
            still_open[place] = written.position
        elif written and written.position >= committed:
            seen_aborted |= written != published
        seen_committed |= published is not None and published.position >= committed

    # A transaction with offsets is whole. So unless one of its partitions shows an abort, it is safe to commit.
    commit_latest = not decided and (seen_committed or not seen_aborted)
    markers = []
    for commit in True, False:
        places = [place for place, position in still_open.items() if (position < committed or commit_latest) == commit]
        markers.append(Markers(commit, places, not decided and commit == commit_latest))
    return [marker for marker in markers if marker.places or marker.offsets]


def end_hanging_transaction(
    cluster: Cluster, name: str, outputs: list[Place], positions: Positions, decided: bool
) -> bool:
    """Write the markers that the producer `name`, which has just been fenced, lacks. True if that fenced it again."""
    open_from = _open_from(cluster, outputs)
    if decided and not open_from:
        return False
    try:
        evidence = {
            place: Evidence(
                last_record(cluster, place, positions.of_record, committed=False),
                last_record(cluster, place, positions.of_record),
                open_from.get(place),
            )
            for place in outputs
        }
    except KafkaException as error:
        if not is_forbidden(error):
            raise
        reason = "a transaction is still open. If that lasts, run `driftwell repair`, with Read on the outputs"
        raise failure(KafkaError._STATE, reason) from error
    markers = missing_markers(evidence, positions.committed, decided)
    for commit, places, offsets in markers:
        write_markers(cluster.settings, name, places, cluster.group if offsets else None, commit)
    return bool(markers)


def last_record(
    cluster: Cluster, place: Place, position_of: Callable[[Any], int | None], committed: bool = True
) -> LastRecord | None:
    """The last record in a partition that has a position."""
    for stretch in read_backwards(cluster, place, committed):
        last = None
        for record in stretch:
            if (position := position_of(record)) is not None:
                last = LastRecord(record.offset(), position)
        if last:
            return last
    return None


def _open_from(cluster: Cluster, outputs: list[Place]) -> dict[Place, int]:
    """The offsets at which readers of committed records stay held up."""
    ends, deadline = cluster.ends(outputs, committed=False), time.monotonic() + _PATIENCE
    while True:
        stable = cluster.ends(outputs)
        held = {place: offset for place, offset, end in zip(outputs, stable, ends, strict=True) if offset < end}
        if not held or time.monotonic() > deadline:
            return held
        time.sleep(0.02)
