"""One partition of an app as Kafka holds it: its input, its committed offset, its checkpoint and its outputs.

The worker, `repair` and `models` all restore it with `restore_partition` and write to it with `PartitionWriter`.
"""

from .fetching import Fetcher, Records, latest_batches
from .restore import NeedsRepairError, restore_partition, take_partition
from .state import Answers, PartitionState
from .writer import CommittedOffset, PartitionWriter

__all__ = [
    "Answers",
    "CommittedOffset",
    "Fetcher",
    "NeedsRepairError",
    "PartitionState",
    "PartitionWriter",
    "Records",
    "latest_batches",
    "restore_partition",
    "take_partition",
]
