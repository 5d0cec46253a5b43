"""The Faust tables `models`, `memory` and `windows`, which hold the chunks of the checkpoints."""

from collections.abc import Iterable
from typing import Any

import faust

from ..engine import Chunk, key_prefix
from ..settings import TABLES


class Tables:
    """The three tables. Faust recovers them from the changelogs, which each task's `PartitionWriter` writes."""

    def __init__(self, app: faust.App, partitions: int) -> None:
        self._tables: dict[str, Any] = {
            name: app.Table(name, key_type=bytes, value_type=bytes, partitions=partitions, recovery_buffer_size=16)
            for name in TABLES
        }

    def chunks(self, partition: int) -> list[Chunk]:
        prefix = key_prefix(partition)
        return [chunk for chunk in self._all() if chunk.key.startswith(prefix)]

    def apply(self, changes: Iterable[Chunk]) -> None:
        stores = {name: table.data for name, table in self._tables.items()}
        for table, key, value in changes:
            if value is None:
                stores[table].pop(key, None)
            else:
                stores[table][key] = value

    def keep_only(self, partitions: Iterable[int]) -> None:
        prefixes = tuple(map(key_prefix, partitions))
        self.apply([chunk._replace(value=None) for chunk in self._all() if not chunk.key.startswith(prefixes)])

    def _all(self) -> list[Chunk]:
        return [Chunk(name, *item) for name, table in self._tables.items() for item in table.data.data.items()]
