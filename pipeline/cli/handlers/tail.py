"""`driftwell tail`."""

import sys
from typing import Any

from ....models.errors import DriftwellError
from ...engine import with_key
from ...kafka.cluster import Cluster
from ...kafka.reading import read
from ...partition.fetching import last_starts
from ...settings import Settings

_LAST_FEW = 20  # offsets of each partition


def print_topic(settings: Settings, role: str, from_start: bool, follow: bool) -> None:
    with Cluster(settings) as cluster:
        starts = last_starts(cluster, topic := settings.topic(role), None if from_start else _LAST_FEW)
    if not starts:
        raise DriftwellError(f"there is no topic {topic}; start a worker first, or name its app with --app")
    records: list[Any]
    for records in read(settings, starts, follow):
        sys.stdout.buffer.writelines(with_key(record.value(), record.key()) for record in records if record.value())
        sys.stdout.buffer.flush()
