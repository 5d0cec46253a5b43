"""Keeps a task running on each partition that is assigned to this worker."""

import asyncio
import logging
from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException

from ..kafka.errors import code_of, raise_if_permanent, reason_of
from ..partition.state import StageError
from .task import PartitionTask, Shared

log = logging.getLogger(__name__)
_RESTART_SECONDS = 1.0
_HAND_OVER_SECONDS = 20.0
_FLUSH_SECONDS = 2.0
_FENCED = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH}


def _log_rollback(partition: int, reason: str) -> None:
    log.warning("Partition %d: going back to its last commit: %s", partition, reason)


class Tasks:
    """`stop` is called with an error that a new task would meet again."""

    def __init__(self, shared: Shared, stop: Callable[[BaseException], None]) -> None:
        self._shared, self._stop = shared, stop
        self._supervisors: dict[int, asyncio.Task[None]] = {}
        self.running: dict[int, PartitionTask] = {}  # those that have been restored
        self._assigned = False

    def start(self, partitions: set[int]) -> None:
        self._assigned = True
        if not partitions:
            log.info("Ready, with no partitions")
        for partition in partitions - self._supervisors.keys():
            self._supervisors[partition] = asyncio.create_task(self._supervise(partition))

    async def hand_over(self) -> None:
        self._assigned = False
        supervisors = dict(self._supervisors)
        for partition, supervisor in supervisors.items():
            if task := self.running.get(partition):
                task.hand_over()
            else:
                supervisor.cancel()
        if supervisors:
            await asyncio.wait(supervisors.values(), timeout=_HAND_OVER_SECONDS)
            for supervisor in supervisors.values():
                supervisor.cancel()
            await asyncio.wait(supervisors.values())
        self._supervisors.clear()

    async def _supervise(self, partition: int) -> None:
        """A commit that fails may or may not have happened. Restoring the partition again is how to find out."""
        complained = False
        isolate_until = 0
        fencing_reason = None  # it is logged unless the cause turns out to be `driftwell models`
        try:
            while self._assigned:
                task = PartitionTask(self._shared, partition)
                try:
                    await task.restore(isolate_until)
                    if fencing_reason and not task.was_edited:
                        _log_rollback(partition, fencing_reason)
                    fencing_reason = None
                    self.running[partition], complained = task, False
                    if self._assigned and self.running.keys() == self._supervisors.keys():
                        log.info("Ready, with partitions %s", sorted(self.running))
                    await task.run()
                except KafkaException as error:
                    raise_if_permanent(error, f"partition {partition}'s work")
                    self._shared.monitor.metrics.retakes.inc()
                    if code_of(error) in _FENCED and not fencing_reason:
                        fencing_reason = reason_of(error)
                    elif not complained:
                        _log_rollback(partition, reason_of(error))
                        complained = True
                except StageError as error:
                    self._shared.monitor.metrics.retakes.inc()
                    log.warning(
                        "Partition %d: going back to its last commit to isolate a record", partition, exc_info=True
                    )
                    isolate_until = error.isolate_until
                finally:
                    self.running.pop(partition, None)
                    closed = task.close()
                del task
                # Were the process to end first, a superseded checkpoint would stay behind half deleted.
                await asyncio.wait([closed], timeout=_FLUSH_SECONDS)
                await asyncio.sleep(_RESTART_SECONDS if self._assigned else 0)
        except Exception as error:
            self._stop(error)
