"""Reading the topics that are to be forwarded, none far ahead of the others."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from confluent_kafka import Message, TopicPartition

from ...models.errors import DriftwellError
from ..decoders import SCHEMA_HEADER, RegistryAwayError, ValueDecoder, find_topic_header
from ..engine import Value
from ..kafka.clients import Place, new_consumer
from ..kafka.cluster import Cluster
from ..kafka.reading import assign, consume, read
from ..partition import Records
from .keys import MOST_IDS, Rekeyer
from .merging import Merged, SourceBuffer

log = logging.getLogger(__name__)
_MOST_WAITING_RECORDS, _MOST_WAITING_BYTES = 400_000, 2**27  # in all buffers
_LEAST_IN_A_BUFFER = 2_000


class Sources:
    """The owner of the sources' consumer, with a buffer for each of their partitions."""

    def __init__(self, cluster: Cluster, rekeyer: Rekeyer) -> None:
        self._cluster, self._settings, self._rekeyer = cluster, cluster.settings, rekeyer
        self._decoder = ValueDecoder(cluster.settings)
        self._consumer = new_consumer(
            cluster.settings, group_id=cluster.group, auto_offset_reset="error", fetch_wait_max_ms=50
        )
        self.buffers: dict[Place, SourceBuffer] = {}

    def start(self, committed: list[TopicPartition]) -> None:
        known_topics = {entry.topic for entry in committed if entry.offset >= 0}
        places = [(entry.topic, entry.partition) for entry in committed]
        for entry, kept in zip(committed, self._cluster.bounds(places), strict=True):
            offset = entry.offset
            if offset < 0:  # a partition that is added later is read whole
                is_skipped = self._settings.start_at == "latest" and entry.topic not in known_topics
                offset = kept.stop if is_skipped else kept.start
            elif not kept.start <= offset <= kept.stop:
                raise DriftwellError(
                    f"{entry.topic} no longer has offset {offset} of partition {entry.partition}, which is to be "
                    f"forwarded next. To skip it, reset the offsets of the group {self._cluster.group}"
                )
            self.buffers[entry.topic, entry.partition] = SourceBuffer(offset)
        assign(self._consumer, self.offsets(""))

    def close(self) -> None:
        self._consumer.close()

    def offsets(self, metadata: str) -> list[TopicPartition]:
        """The offsets of the first records that have not been taken from the buffers."""
        return [TopicPartition(*place, buffer.next_offset, metadata) for place, buffer in self.buffers.items()]

    def read(self) -> None:
        """Add what has arrived to the buffers."""
        self._pause_full_buffers()
        by_place: dict[Any, list[Message]] = defaultdict(list)
        for message in consume(self._consumer, 0.1):
            by_place[message.topic(), message.partition()].append(message)
        for place, messages in by_place.items():
            if place in self.buffers:
                self._extend(self.buffers[place], place[0], messages)

    def recall_ids(self, sent_up_to: int) -> None:
        """Read from the input topic which key each id was given, unless this process has done so before."""
        if not self._rekeyer.uses_ids or self._rekeyer.has_recalled:
            return
        topic = self._settings.topic("examples")
        latest = sent_up_to if sent_up_to > 0 else round(1000 * time.time())  # it may follow another app's forwarder
        since = max(0, latest - round(1000 * max(self._settings.hold_times)))
        places = [(topic, partition) for partition in range(self._cluster.partition_count(topic))]
        starts = []
        for place, offset, end in zip(
            places, self._cluster.offsets_at(places, since), self._cluster.ends(places), strict=True
        ):
            # Each id has a row and perhaps a label, so earlier records hold only ids that would not be kept.
            min_offset = end - 2 * MOST_IDS
            starts.append(TopicPartition(*place, min_offset if 0 <= offset < min_offset else offset))
        for messages in read(self._settings, starts):
            records = Records.of(messages)
            self._rekeyer.recall(records.keys, self._decode(records, topic), latest)
        self._rekeyer.has_recalled = True

    def _extend(self, buffer: SourceBuffer, topic: str, messages: list[Any]) -> None:
        records = Records.of(messages, buffer.position)
        buffer.position, buffer.at_end = records.end, bool(messages[-1].error())
        if not records.offsets:
            return
        decoded = self._decode(records, topic) if self._rekeyer.reads_values else records.values
        values, headers = list(records.values), [None] * len(records.values)
        keys = self._rekeyer.rekey(records.keys, values, decoded, records.timestamps[-1], time.monotonic())
        for row, some in records.headers.items():
            stale = ("driftwell.", SCHEMA_HEADER) if values[row] is not records.values[row] else "driftwell."
            headers[row] = [header for header in some if not header[0].startswith(stale)]  # type: ignore
        if self._settings.schema_registry:
            encoded_topic = topic.encode()
            for row, value in enumerate(values):
                is_unchanged = value is records.values[row]
                if is_unchanged and (header := find_topic_header(value, records.headers.get(row, []), encoded_topic)):
                    headers[row] = [header, *(headers[row] or [])]  # type: ignore
        buffer.extend(records.offsets, Merged(keys, values, records.timestamps, headers), records.nbytes)  # type: ignore

    def _pause_full_buffers(self) -> None:
        most_records = max(_LEAST_IN_A_BUFFER, _MOST_WAITING_RECORDS // len(self.buffers))
        for place, buffer in self.buffers.items():
            share = max(len(buffer.offsets) / most_records, buffer.nbytes * len(self.buffers) / _MOST_WAITING_BYTES)
            # A buffer keeps its last few records until it has seen what follows them.
            full = share > (0.5 if buffer.paused else 1) and len(buffer.offsets) > 4
            if buffer.paused != full:
                (self._consumer.pause if full else self._consumer.resume)([TopicPartition(*place)])
                buffer.paused = full

    def _decode(self, records: Records, topic: str) -> Sequence[Value]:
        """All topics wait for the registry, since going on with some would spoil the order."""
        complained = False
        while True:
            try:
                return self._decoder.decode(records.values, records.headers, topic, records.schema_errors)
            except RegistryAwayError as error:
                if not complained:
                    log.warning("Paused: %s", error)
                complained = True
                time.sleep(1)
