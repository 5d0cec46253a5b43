"""The forwarder's loop: read, merge, and commit each batch with the sources' offsets in one transaction."""

import gc
import logging
import math
import secrets
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from statistics import median_low

from confluent_kafka import KafkaException, TopicPartition

from ...models.errors import DriftwellError
from ..kafka.clients import TIMEOUT
from ..kafka.cluster import Cluster, despite_a_silent_broker
from ..kafka.errors import code_of, raise_if_permanent, reason_of
from ..kafka.sink import BY_KEY, OutputBatch, TransactionalSink
from ..kafka.topics import ensure_input
from ..settings import OUTPUTS, Settings
from .keys import Rekeyer
from .limits import TopicLimits
from .merging import Merged, take_due
from .progress import Progress, mark_transaction, positions
from .sources import Sources

log = logging.getLogger(__name__)
_TOPIC_CHECK_SECONDS = 30.0
_RENEWAL_SECONDS = 3600.0  # Kafka forgets offsets that are not committed again within a week
_RETRY_SECONDS = 1.0


class Forwarder:
    """Keys records by `field`, gives them all the key `constant`, or with neither leaves their keys."""

    def __init__(self, settings: Settings, topics: list[str], field: str | None, constant: bytes | None) -> None:
        self._settings, self._topics, self._field = settings, list(dict.fromkeys(topics)), field
        self._examples = settings.topic("examples")
        if own := {*topics} & {self._examples, *map(settings.topic, OUTPUTS)}:
            raise DriftwellError(f"{own.pop()} is the app's own topic, so forwarding it would never end")
        self._name = f"{settings.app}-forward"  # its group and its transactional id
        self._rekeyer = Rekeyer(settings.policy, field, constant)  # it outlasts errors, with the ids that it knows
        self._progress = Progress(forwarder=secrets.token_hex(8))
        self._has_committed = False
        self.sent = self.keyless = 0

    def run(self, follow: bool) -> None:
        """A commit that fails may or may not have happened. Starting again is how to find out."""
        gc.set_threshold(500_000, 10, 10)  # a batch is many short-lived containers and no cycles
        with Cluster(self._settings, self._name) as cluster:
            self._limits, complained_at = despite_a_silent_broker(partial(self._prepare, cluster)), None
            while True:
                try:
                    if self._forward(cluster, follow):
                        return
                except KeyboardInterrupt:
                    return
                except KafkaException as error:
                    if not self._limits.tighten(code_of(error)):
                        raise_if_permanent(error, "the forwarder's work")
                    if complained_at != self.sent:
                        log.warning("Going back to the last commit: %s", reason_of(error))
                    complained_at = self.sent
                    time.sleep(_RETRY_SECONDS)

    def _prepare(self, cluster: Cluster) -> TopicLimits:
        self._source_partitions(cluster)
        ensure_input(cluster)
        return TopicLimits(cluster)

    def _source_partitions(self, cluster: Cluster) -> list[tuple[str, int]]:
        counts = {topic: cluster.partition_count(topic) for topic in self._topics}
        if missing := [topic for topic, count in counts.items() if not count]:
            if self._has_committed:  # a broker that is starting may not know it yet
                cluster.bounds([(missing[0], 0)])
            raise DriftwellError(f"there is no topic {missing[0]}")
        return [(topic, number) for topic, count in counts.items() for number in range(count)]

    def _forward(self, cluster: Cluster, follow: bool) -> bool:
        """Returns True at the topics' end unless it is to follow them, and False if they get more partitions."""
        inputs = self._source_partitions(cluster)
        # Being fenced does not tell: a coordinator also fences a producer whose transaction has timed out.
        if self._has_committed and Progress.of(cluster.last_offsets(inputs)).forwarder not in self._own_ids:
            raise DriftwellError("another forwarder has taken over")
        outputs = [(self._examples, number) for number in range(cluster.partition_count(self._examples))]
        with (
            closing(TransactionalSink(cluster, self._name, outputs, inputs, self._limits.max_bytes)) as sink,
            closing(Sources(cluster, self._rekeyer)) as sources,
        ):
            offsets = sink.open(partial(positions, self._name))
            self._progress = Progress.of(offsets)._replace(forwarder=self._progress.forwarder)
            sources.start(offsets)
            self._commit(sink, Merged.empty(), self._next_progress(sources))  # so an earlier forwarder gives way
            self._has_committed = True
            sources.recall_ids(self._progress.time)
            log.info("Forwarding %s to %s", ", ".join(self._topics), self._examples)
            return self._copy(cluster, sources, sink, follow)

    @property
    def _own_ids(self) -> tuple[str, str]:
        return self._progress.forwarder, ""  # offsets that are gone, or were reset, have no id

    def _copy(self, cluster: Cluster, sources: Sources, sink: TransactionalSink, follow: bool) -> bool:
        """One commit runs on a thread while the next batch is read."""
        thread, commit = ThreadPoolExecutor(1, "forwarder"), Future[None]()
        commit.set_result(None)
        buffers, known = sources.buffers.values(), self._rekeyer.known
        committed = [buffer.next_offset for buffer in buffers]
        committed_at = checked_at = time.monotonic()
        try:
            while True:
                sources.read()
                now, last = time.monotonic(), not follow and all(buffer.at_end for buffer in buffers)
                merged = take_due(buffers, known, self._settings.early_label_seconds, math.inf if last else now)
                if merged.timestamps:
                    # Neither the latest nor a future time, or one stray date would have every id forgotten.
                    sent_up_to = min(median_low(merged.timestamps[:101]), round(1000 * time.time()))
                    self._progress = self._progress._replace(time=sent_up_to)
                    known.forget_as_of(sent_up_to)
                offsets = [buffer.next_offset for buffer in buffers]
                if offsets != committed or now > committed_at + _RENEWAL_SECONDS:
                    commit.result()
                    commit = thread.submit(self._commit, sink, merged, self._next_progress(sources))
                    committed, committed_at = offsets, now
                check_due = now > checked_at + _TOPIC_CHECK_SECONDS
                if last or check_due or commit.done():
                    commit.result()
                    if last:
                        return True
                    sink.poll()
                if check_due:
                    checked_at = now
                    if self._source_partitions(cluster) != list(sources.buffers):
                        return False
        finally:
            wait([commit], TIMEOUT)  # a transaction that is left open would hold up the workers
            thread.shutdown(wait=False)

    def _next_progress(self, sources: Sources) -> tuple[int, list[TopicPartition]]:
        """The next transaction's number and offsets. By the clock, the numbers also grow across a reset group."""
        transaction = max(self._progress.transaction + 1, time.time_ns() // 1000)
        self._progress = self._progress._replace(transaction=transaction)
        return transaction, sources.offsets(self._progress.metadata)

    def _commit(self, sink: TransactionalSink, merged: Merged, progress: tuple[int, list[TopicPartition]]) -> None:
        (keys, values, timestamps, all_headers), (transaction, offsets) = merged, progress
        headers = {row: some for row, some in enumerate(all_headers) if some} if any(all_headers) else {}
        self._limits.fit_timestamps(timestamps, headers, round(1000 * time.time()))
        mark_transaction(self._name, transaction, keys, headers)
        sink.commit(
            [OutputBatch(self._examples, BY_KEY, keys, values, headers, timestamps, self._limits.shrink)], offsets
        )
        if self._field and (keyless := keys.count(None)):
            if not self.keyless:
                log.warning(
                    "Some records have neither %s nor the id of a record that had it, and go on without a key. "
                    "Check --key, and the route's id and label",
                    self._field,
                )
            self.keyless += keyless
        self.sent += len(keys)
