"""Fills the board from the group's offsets and the output topics, for as long as somebody watches.

So any worker can show the whole app, and one that nobody watches has no thread, client or memory for it.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from ...models.errors import DriftwellError
from ..kafka.clients import TIMEOUT, new_consumer
from ..kafka.cluster import Cluster
from ..kafka.errors import ForbiddenError, UnreachableError, is_forbidden
from ..kafka.offsets import progress
from ..settings import Settings
from .board import Board
from .keys import Output
from .outputs import SAMPLED

UNWATCHED_SECONDS = 60.0
_PERIOD = 1.0  # seconds
_PAST_EVENTS = 120_000  # read at first, and the furthest that it falls behind before it skips
_EVENTS_AT_A_TIME = 1500  # after that, so that a flood of them cannot slow the worker
_PREDICTIONS_AT_A_TIME = 2000  # the latest; it skips the others


class Follower:
    """Keeps a board up to date on a thread of its own."""

    def __init__(self, settings: Settings, partition_counts: dict[str, int]) -> None:
        self.settings, self._counts = settings, partition_counts
        self._lock = threading.Lock()
        self._board: Board | None = None
        self._watched_at = 0.0

    @contextmanager
    def watch(self) -> Iterator[Board]:
        """The board holds still during the block."""
        with self._lock:
            self._watched_at = time.monotonic()
            if self._board is None:
                self._board = Board(self.settings.policy)
                threading.Thread(target=self._follow, args=[self._board], name="dashboard", daemon=True).start()
            yield self._board

    @property
    def _watched(self) -> bool:
        return time.monotonic() < self._watched_at + UNWATCHED_SECONDS

    def _follow(self, board: Board) -> None:
        events = _Tail(self.settings.topic("events"), board.add_event, self._lock)
        rejects = _Tail(self.settings.topic("rejects"), board.outputs.add_reject, self._lock)
        predictions = _Tail(self.settings.topic("predictions"), board.outputs.add_prediction, self._lock)
        try:
            while self._watched:
                try:
                    self._keep_up(board, events, rejects, predictions)
                except UnreachableError:
                    board.problem = "Kafka does not answer"
                except (KafkaException, DriftwellError) as error:
                    board.problem = f"Kafka: {error.args[0].str()}" if isinstance(error, KafkaException) else str(error)
                    time.sleep(_PERIOD)
        finally:
            self._board = None

    def _keep_up(self, board: Board, events: _Tail, rejects: _Tail, predictions: _Tail) -> None:
        limits, may_read_predictions = {"queued_max_messages_kbytes": 4096}, True
        with (
            Cluster(self.settings) as cluster,
            closing(new_consumer(self.settings, fetch_wait_max_ms=20, **limits)) as consumer,
        ):
            while self._watched:
                reached = progress(cluster, self._counts[self.settings.topic("examples")])
                with self._lock:
                    board.add_progress(reached)
                kept = self._bounds(cluster, events.topic)
                events.read(consumer, kept, _PAST_EVENTS // len(kept), _EVENTS_AT_A_TIME if board.loaded else None)
                # Each transaction's marker takes an offset too.
                rejects.read(consumer, self._bounds(cluster, rejects.topic), 2 * SAMPLED)
                if may_read_predictions:
                    may_read_predictions = self._read_predictions(cluster, consumer, predictions)
                board.loaded, board.problem = True, None
                time.sleep(_PERIOD)

    def _read_predictions(self, cluster: Cluster, consumer: Consumer, predictions: _Tail) -> bool:
        """False if the ACLs forbid it. The page then does without."""
        try:
            kept = self._bounds(cluster, predictions.topic)
            predictions.read(consumer, kept, max(2 * SAMPLED, _PREDICTIONS_AT_A_TIME // max(1, sum(map(bool, kept)))))
        except (ForbiddenError, KafkaException) as error:
            if isinstance(error, KafkaException) and not is_forbidden(error):
                raise
            consumer.unassign()
            return False
        return True

    def _bounds(self, cluster: Cluster, topic: str) -> list[range]:
        return cluster.bounds([(topic, partition) for partition in range(self._counts[topic])])


class _Tail:
    """The end of one topic. Nothing is fetched between calls."""

    def __init__(self, topic: str, add: Callable[[Output], None], lock: threading.Lock) -> None:
        self.topic, self._add, self._lock = topic, add, lock
        self._positions: dict[int, int] = {}

    def read(self, consumer: Consumer, kept: list[range], depth: int, most: int | None = None) -> None:
        """What is new among the last `depth` offsets of each partition, up to `most` offsets in all."""
        news = {
            partition: range(max(self._positions.get(partition, 0), offsets.start, offsets.stop - depth), offsets.stop)
            for partition, offsets in enumerate(kept)
        }
        news = {partition: offsets for partition, offsets in news.items() if offsets}
        if not news:
            return
        if most:
            news = {partition: offsets[: 1 + most // len(news)] for partition, offsets in news.items()}
        consumer.assign([TopicPartition(self.topic, partition, offsets.start) for partition, offsets in news.items()])
        deadline = time.monotonic() + TIMEOUT
        while news:
            if messages := consumer.consume(500, 0.02):
                deadline = time.monotonic() + TIMEOUT
            elif time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            with self._lock:
                finished = [message.partition() for message in messages if self._finishes(message, news)]
            if finished:
                consumer.incremental_unassign([TopicPartition(self.topic, partition) for partition in finished])  # type: ignore

    def _finishes(self, message: Any, news: dict[int, range]) -> bool:
        """Pass a message on if it is wanted. True if its partition has nothing more to give."""
        error, partition = message.error(), message.partition()
        if error and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if partition not in news:
            return False
        if not error and message.offset() in news[partition]:
            self._add(Output(partition, message.key(), message.timestamp()[1], message.value() or b""))
            self._positions[partition] = message.offset() + 1
        if error or message.offset() + 1 >= news[partition].stop:
            self._positions[partition] = news.pop(partition).stop
            return True
        return False
