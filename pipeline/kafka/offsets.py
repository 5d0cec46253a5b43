"""How far an app has got in its input."""

from typing import NamedTuple

from .cluster import Cluster


class Progress(NamedTuple):
    """The group's committed offset in one partition of the input, and how many offsets follow it."""

    committed: int
    lag: int


def progress(cluster: Cluster, partitions: int) -> list[Progress]:
    places = [(cluster.settings.topic("examples"), partition) for partition in range(partitions)]
    return [
        Progress(position := max(committed.offset, kept.start), max(0, kept.stop - position))
        for committed, kept in zip(cluster.last_offsets(places), cluster.bounds(places), strict=True)
    ]
