"""Fetches the input, and passes each partition's batches through Faust's agent to its task's queue."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from confluent_kafka import KafkaError, KafkaException

from ..kafka.errors import failure
from ..partition import Fetcher, Records
from .task import PartitionTask, Shared

_SLOW_SECONDS = 0.5  # for which the other partitions wait for a busy one, once
_AGENT_SECONDS = 5.0
# A batch has a fixed cost. Without a pause after a small round, rounds would take the processor from the commits.
_SMALL_ROUND_BYTES, _LINGER_SECONDS = 2**15, 0.012


@dataclass(eq=False)
class Delivery:
    """One event for the agent: a batch for a task."""

    task: PartitionTask
    records: Records
    done: asyncio.Event = field(default_factory=asyncio.Event)

    def enqueue(self) -> None:
        self.task.enqueue(self.records)
        self.done.set()


class Dispatcher:
    """The owner of the input's consumer.

    It fetches one round ahead of the tasks, so batches grow with the load. A task that keeps it waiting is slow, and is
    not waited for again until it has caught up. Its records collect in its queue, and it is paused while that is full.
    """

    def __init__(self, shared: Shared, tasks: dict[int, PartitionTask]) -> None:
        self._tasks, self._fetcher = tasks, Fetcher(shared.settings, shared.decoder)
        self._fetching: dict[int, PartitionTask] = {}
        self._slow: set[int] = set()

    async def run(self, send: Callable[[Delivery], Awaitable[object]]) -> None:
        thread = ThreadPoolExecutor(1, "fetcher")
        try:
            while True:
                await self._wait_for_room()
                stops, starts = self._choose_partitions()
                if stops or starts:
                    await asyncio.wrap_future(thread.submit(self._fetcher.change, stops, starts))
                fetched = await asyncio.wrap_future(thread.submit(self._fetcher.fetch, self._slow))
                await self._deliver(fetched, send)
                size = sum(records.nbytes for records in fetched.values() if isinstance(records, Records))
                if 0 < size < _SMALL_ROUND_BYTES:
                    await asyncio.sleep(_LINGER_SECONDS)
        finally:
            thread.submit(self._fetcher.close)
            thread.shutdown(wait=False)

    async def _wait_for_room(self) -> None:
        awaited = [task for task in self._fetching.values() if task.partition not in self._slow]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SLOW_SECONDS):
                for task in awaited:
                    await task.queue_is_empty.wait()
        self._slow |= {task.partition for task in awaited if not task.queue_is_empty.is_set()}

    def _choose_partitions(self) -> tuple[list[int], dict[int, int]]:
        """The partitions to stop fetching, and those to start, with their offsets."""
        old = self._fetching
        self._fetching = new = {
            number: task for number, task in self._tasks.items() if task.active and task.queued.has_room.is_set()
        }
        stops = [number for number, task in old.items() if new.get(number) is not task]
        return stops, {number: task.queued_end for number, task in new.items() if old.get(number) is not task}

    async def _deliver(
        self, fetched: dict[int, Records | KafkaException], send: Callable[[Delivery], Awaitable[object]]
    ) -> None:
        deliveries = []
        for partition, records in fetched.items():
            task = self._fetching[partition]
            if isinstance(records, KafkaException):
                task.fail(records)
            elif task.active:
                if task.is_idle:
                    self._slow.discard(partition)
                deliveries.append(Delivery(task, records))
                await send(deliveries[-1])
        for delivery in deliveries:
            # A rebalance empties Faust's queues, so `done` may never come.
            deadline = asyncio.get_running_loop().time() + _AGENT_SECONDS
            while delivery.task.active and not delivery.done.is_set():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.1):
                        await delivery.done.wait()
                if not delivery.done.is_set() and asyncio.get_running_loop().time() > deadline:
                    delivery.task.fail(failure(KafkaError._STATE, "a batch was lost on its way"))
