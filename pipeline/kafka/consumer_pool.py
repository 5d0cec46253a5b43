"""Long-lived consumers for threads to borrow. One cannot be shared, as its calls wait for each other."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer

_WAIT_SECONDS = 0.25  # for a consumer that is in use, before another is made
_MOST_IDLE = 2
_CLOSE_AFTER_SECONDS = 20.0  # a request that has timed out may still be under way


class ConsumerPool:
    """Usually one consumer. It grows while calls are slow, so that one that hangs holds up no other."""

    def __init__(self, new_consumer: Callable[[], Consumer]) -> None:
        self._new_consumer, self._changed = new_consumer, threading.Condition()
        self._idle: list[Consumer] = []
        self._retired: list[tuple[float, Consumer]] = []  # each with the time at which to close it
        self._borrowed = 0

    @contextmanager
    def borrow(self) -> Iterator[Consumer]:
        """After a failure all are replaced, since one can go on looking for a leader or coordinator that has moved."""
        with self._changed:
            self._changed.wait_for(lambda: self._idle or not self._borrowed, _WAIT_SECONDS)
            consumer = self._idle.pop() if self._idle else self._new_consumer()
            self._borrowed += 1
        is_sound = False
        try:
            yield consumer
            is_sound = True
        finally:
            self._give_back(consumer, is_sound)

    def close(self) -> None:
        with self._changed:
            consumers = [*self._idle, *(consumer for _, consumer in self._retired)]
            self._idle, self._retired = [], []
        for consumer in consumers:
            consumer.close()

    def _give_back(self, consumer: Consumer, is_sound: bool) -> None:
        with self._changed:
            now, idle, kept = time.monotonic(), [*self._idle, consumer], _MOST_IDLE * is_sound
            self._idle, self._borrowed = idle[:kept], self._borrowed - 1
            due = [old for at, old in self._retired if at < now]
            self._retired = self._retired[len(due) :] + [(now + _CLOSE_AFTER_SECONDS, old) for old in idle[kept:]]
            self._changed.notify()
        for old in due:
            old.close()
