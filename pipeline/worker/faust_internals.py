"""Everything that leans on the private parts of Faust 0.15.6 and aiokafka 0.15, and why."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import faust
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    InconsistentGroupProtocolError,
    InvalidSessionTimeoutError,
    KafkaError,
    TopicAuthorizationFailedError,
)
from faust.tables.manager import TableManager
from faust.tables.recovery import RebalanceAgain, Recovery, ServiceStopped
from faust.transport.drivers import aiokafka as driver

from ...models.errors import DriftwellError
from ..kafka.errors import ForbiddenError

# Faust names a service's log after its class, which would put its chatter among our own lines.
logging.getLogger(__name__).setLevel(logging.ERROR)
_LONGEST_STEP = 20.0  # seconds; a recovery that starts again keeps what it has read
_JOINING_SECONDS, _REMINDER_SECONDS = 10, 300
log = logging.getLogger(__package__)


class _LastError(logging.Handler):
    """Keeps a library's last message."""

    message: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.message = record.getMessage()


class App(faust.App):
    """Faust keeps the group, the agent and the tables, but reads no input and commits no offset."""

    # Set by the worker.
    on_changelog_records: Callable[[str, list[Any]], None]  # given a table's name
    on_recovered: Callable[[int], None]  # given the generation of the group
    on_refused: Callable[[DriftwellError], None]  # given what must end the worker

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, TableManager=_TableManager, **settings)
        self.last_error = _LastError()
        self.transport = _Transport(self.conf.broker_consumer, self)
        # Changelogs are written by confluent-kafka, so that an outage has only one producer to survive.
        self.boot_strategy.enable_kafka_producer = False
        tables: Any = self.tables
        tables._recovery = _Recovery(self, tables, beacon=tables.beacon, loop=tables.loop)

    def _create_directories(self) -> None:
        """The tables are in memory, so no data folder is needed."""

    async def _producer_flush(self, logger: Any) -> None:
        pass

    async def watch_membership(self, cannot_join: Callable[[], bool]) -> None:
        """Report what keeps aiokafka out of the group. It logs most causes, and keeps the rest for its next poll."""
        library_log, seconds = logging.getLogger("aiokafka"), 0
        library_log.addHandler(self.last_error)
        library_log.setLevel(logging.ERROR)
        library_log.propagate = False  # in an outage it says the same many times a second
        while True:
            await asyncio.sleep(1)
            thread = self.consumer._thread  # type: ignore
            if getattr(getattr(thread._consumer, "_coordinator", None), "_pending_exception", None):
                await thread.call_thread(self._take_pending_error, thread._consumer._coordinator)
            seconds = seconds + 1 if cannot_join() else 0
            if not seconds:
                self.last_error.message = None
            elif seconds % _REMINDER_SECONDS == _JOINING_SECONDS and self.last_error.message:
                log.warning("Kafka answers, but the group's client fails: %s", self.last_error.message)

    async def _take_pending_error(self, coordinator: Any) -> None:
        """Faust never makes that poll, and aiokafka would wait for it for ever."""
        try:
            coordinator.check_errors()
        except GroupAuthorizationFailedError:
            self.refuse(ForbiddenError(f"read the group {self.conf.id}"))
        except InvalidSessionTimeoutError:
            self.refuse(DriftwellError("the broker does not allow this session_timeout_seconds"))
        except InconsistentGroupProtocolError:
            self.refuse(DriftwellError(f"the group {self.conf.id} is in use by consumers that are not workers"))
        except KafkaError as error:
            self.last_error.message = repr(error)

    def refuse(self, error: DriftwellError) -> None:
        """End the worker, from any thread."""
        self.loop.call_soon_threadsafe(self.on_refused, error)

    def forget_recovery_except(self, partitions: set[int]) -> None:
        """Have the other partitions read from their start next time. Faust skips that if two rebalances overlap."""
        recovery: Any = self.tables.recovery  # type: ignore
        for changelog in [*recovery.active_offsets]:
            if changelog.partition not in partitions:
                recovery.revoke(changelog)

    async def leave_group(self) -> None:
        """Faust's own way to stop takes seconds, and can hang. Closing the coordinator also bars a rejoin."""
        thread = self.consumer._thread  # type: ignore
        if thread._consumer:
            await thread.call_thread(thread._consumer._coordinator.close)


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    async def on_start(self) -> None:
        # The broker answered a moment ago, so this is an outage and not a wrong address.
        while True:
            try:
                return await super().on_start()
            except KafkaError:
                await self._ensure_consumer().stop()
                await asyncio.sleep(1)

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Each of a recovery's requests queues behind a waiting fetch, and Faust lets that wait for 1.5 s.
        consumer._fetch_max_wait_ms = 50
        return consumer

    async def fetch_only(self, partitions: Any) -> None:
        """aiokafka fetches ahead on every partition that it has not been told to pause."""

        async def choose() -> None:
            consumer = self._ensure_consumer()
            wanted = driver.ensure_aiokafka_TPset(partitions)
            consumer.pause(*consumer.assignment() - wanted)
            consumer.resume(*consumer.assignment() & wanted)

        await self.call_thread(choose)


class _Consumer(driver.Consumer):
    app: Any

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def seek_wait(self, partitions: Any) -> None:
        await self._thread.fetch_only(partitions)  # type: ignore
        await super().seek_wait(partitions)

    async def seek_to_committed(self) -> dict[Any, int]:
        return {}

    async def _getmany(self, active_partitions: Any, timeout: float) -> Any:
        changelogs = set(filter(self._is_changelog_tp, active_partitions))
        if not changelogs:
            await asyncio.sleep(0.25)
            return {}
        try:
            fetched = await super()._getmany(changelogs, 0.25)
        except TopicAuthorizationFailedError as error:
            self.app.refuse(ForbiddenError(f"read {error.args[0]}"))
            return {}
        # Faust takes a third of a millisecond over each record. So fill the tables here, and pass on only
        # the last of each partition, from which it sees how far the recovery has come.
        for partition, records in fetched.items():
            self.app.on_changelog_records(self.app.tables._changelogs[partition.topic].name, records)
        return {partition: records[-1:] for partition, records in fetched.items()}

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust would report, as an error, that nothing is being fetched or committed."""

    verify_recovery_event_path = verify_event_path


class Table(faust.Table):
    def apply_changelog_batch(self, batch: Any) -> None:
        """`_Consumer._getmany` has applied these, and perhaps later changes to the same keys."""


class _TableManager(TableManager):
    async def on_start(self) -> None:
        """Faust would first wait a second for more tables to be declared."""
        await self._update_channels()
        await self.recovery.start()


class _Transport(driver.Transport):
    Consumer = _Consumer  # type: ignore


class _Recovery(Recovery):
    app: Any

    async def _wait(self, coro: Any, timeout: Any = None) -> None:
        # While the broker is away any step may fail, which would end Faust's recovery task for good.
        try:
            await super()._wait(coro, _LONGEST_STEP)
        except (ServiceStopped, TimeoutError, KafkaError) as error:  # the first is also how a timeout looks
            if self.should_stop:
                raise
            await asyncio.sleep(0.5)
            self.signal_recovery_start.set()
            raise RebalanceAgain from error

    async def on_recovery_completed(self, generation_id: int = 0) -> None:
        await super().on_recovery_completed(generation_id)
        # Faust also gets here when its wait for the changelogs' ends has failed.
        if self.need_recovery():
            self.signal_recovery_start.set()
        if not self.signal_recovery_start.is_set():
            await self.app.consumer._thread.fetch_only([])
            self.app.on_recovered(generation_id)
