"""The lag monitor, which asks Kafka how much input is waiting. On a thread of its own, it also sees a hung worker."""

import logging
import time
from typing import NoReturn

from confluent_kafka import KafkaError, KafkaException

from ..kafka.cluster import Cluster
from ..kafka.errors import ForbiddenError, RefusedError, UnreachableError, code_of, reason_of
from ..kafka.oauth import TokenError
from ..kafka.offsets import progress
from ..kafka.topics import check_input_count
from .monitor import Monitor

log = logging.getLogger(__name__)
_PERIOD = 5.0  # seconds
_REFUSALS_BELIEVED = 3  # a broker that is starting may not know its users yet


class LagMonitor:
    def __init__(self, cluster: Cluster, partitions: int, monitor: Monitor) -> None:
        self._cluster, self._settings, self._partitions, self._monitor = cluster, cluster.settings, partitions, monitor
        self._failures = self._refusals = 0  # in a row
        self._answered_at = time.monotonic()
        self._reported: set[int] = set()
        self._stalled = False

    def run(self) -> NoReturn:
        """Raises what must end the worker."""
        health = self._monitor.health
        while True:
            health.looked(self._waiting())
            if health.stalled and not self._stalled:
                log.error("Stalled: records have waited for %g s and none was answered", self._settings.stall_seconds)
            self._stalled = health.stalled
            time.sleep(min(_PERIOD, self._settings.stall_seconds / 4))

    def _waiting(self) -> int | None:
        """How many records wait for this worker, which is all while it has no assignment. Paused ones do not count."""
        try:
            # An open connection outlives its password, so a worker that is in trouble tries a new one.
            if self._failures or not self._monitor.health.ready:
                Cluster(self._settings).close()
            lags = dict(enumerate(lag for _, lag in progress(self._cluster, self._partitions)))
            check_input_count(self._cluster, self._partitions)
        except (KafkaException, RefusedError, UnreachableError, TokenError) as error:
            return self._note_failure(error)
        if self._failures > 1:
            log.info("Kafka answers again, after %.0f s", time.monotonic() - self._answered_at)
        self._failures, self._refusals, self._answered_at = 0, 0, time.monotonic()
        assignment = self._monitor.assignment
        self._report({partition: lags[partition] for partition in assignment or ()})
        waiting = (lags.keys() if assignment is None else assignment) - self._monitor.paused
        return sum(lags[partition] for partition in waiting)

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, KafkaException) and code_of(error) == KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise ForbiddenError(f"read the group {self._settings.app}") from error
        self._refusals = self._refusals + 1 if isinstance(error, RefusedError) else 0
        if self._refusals == _REFUSALS_BELIEVED:
            raise error
        self._failures += 1
        if self._failures != 2:  # one alone may be a coordinator or a leader that has moved
            return
        if isinstance(error, KafkaException):  # a new connection has just had an answer
            log.warning("Kafka answers, but not for all of the input or its group: %s", reason_of(error))
        elif isinstance(error, UnreachableError):
            log.warning("Kafka does not answer at %s; waiting for it", self._settings.bootstrap)
        else:
            log.warning("Cannot connect to Kafka: %s", error)

    def _report(self, lags: dict[int, int]) -> None:
        gauge = self._monitor.metrics.lag
        for partition in self._reported - lags.keys():
            gauge.remove(partition)
        for partition, lag in lags.items():
            gauge.labels(partition).set(lag)
        self._reported = set(lags)
