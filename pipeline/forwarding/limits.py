"""Fits forwarded records to the timestamps and the size that the input topic accepts."""

import logging
from contextlib import suppress

import orjson
from confluent_kafka import KafkaError

from ..kafka.clients import Header
from ..kafka.cluster import Cluster
from ..kafka.errors import ForbiddenError
from ..kafka.sink import MAX_RECORD_BYTES, Record
from ..partition.fetching import TIMESTAMP_HEADER

log = logging.getLogger(__name__)
_NEAR_MS = 60_000  # a timestamp this near the present is taken to be accepted
_LEAST_BYTES = 1000  # librdkafka takes no lower limit
_BATCH_OVERHEAD = 100  # bytes
_TOO_LARGE = KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE


class TopicLimits:
    """What is known of the input topic's limits. A refusal by the broker tightens them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.max_bytes = self._described_bytes()
        self._ahead_ms: float = _NEAR_MS  # by default, Kafka 4 refuses records dated over an hour ahead
        self._behind_ms: float = float("inf")

    def tighten(self, refusal: int) -> bool:
        """Take note of an error code. False unless that can make the same records fit."""
        before = self.max_bytes, self._ahead_ms, self._behind_ms
        if refusal == KafkaError.INVALID_TIMESTAMP:
            self._ahead_ms = self._behind_ms = _NEAR_MS if self._behind_ms > _NEAR_MS else 0
        elif refusal in _TOO_LARGE:
            described = self._described_bytes()
            self.max_bytes = described if described < self.max_bytes else max(_LEAST_BYTES, self.max_bytes * 3 // 4)
        return before != (self.max_bytes, self._ahead_ms, self._behind_ms)

    def fit_timestamps(self, timestamps: list[int], headers: dict[int, list[Header]], now: int) -> None:
        """Date now the records that would be refused. Their own time goes in a header, where a worker reads it."""
        earliest, latest = now - self._behind_ms, now + self._ahead_ms
        if timestamps and not earliest <= min(timestamps) <= max(timestamps) <= latest:
            for row, timestamp in enumerate(timestamps):
                if timestamp > 0 and not earliest <= timestamp <= latest:
                    headers[row] = [(TIMESTAMP_HEADER, b"%d" % timestamp), *headers.get(row, [])]
                    timestamps[row] = now

    def shrink(self, record: Record) -> Record:
        """A record that is too large loses its producer's headers, and if that is not enough all but its start."""
        key, value, headers = record
        ours = [header for header in headers or [] if header[0].startswith("driftwell.")]
        if len(ours) < len(headers or []):
            log.warning("A record is too large for the input topic, and goes on without its headers")
            return key, value, ours
        log.warning("A record of %d bytes is too large; its start is sent, for a worker to reject", len(value or b""))
        start = (value or b"")[: min(10_000, self.max_bytes // 20)].decode(errors="replace")
        return None, orjson.dumps(f"too large to forward: {start}"), ours

    def _described_bytes(self) -> int:
        limit = MAX_RECORD_BYTES + _BATCH_OVERHEAD
        with suppress(ForbiddenError, KeyError):
            config = self._cluster.topic_config(self._cluster.settings.topic("examples"), fresh=True)
            limit = min(limit, int(config["max.message.bytes"]))
        return max(_LEAST_BYTES, limit - _BATCH_OVERHEAD)
