"""The Prometheus metrics of one worker. They are counted a batch at a time, and only once it is committed."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib.metadata import version
from operator import itemgetter

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from ...models.core.batch import Label
from ...models.core.learner import Event
from ..engine import Key
from .health import Health

MOST_KEYS = 1000  # with series of their own
_LATENCY_BUCKETS = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600
_COUNTS = {
    "records": "Input records answered.",
    "rejects": "Input records rejected.",
    "labels": "Labels scored against their predictions.",
    "correct": "Labels that were predicted rightly. Accuracy is the rate of these over that of labels.",
    "abstentions": "Labels whose prediction was an abstention.",
    "input_drifts": "Breaks in the features that have begun.",
    "predictions": "Predictions that answers events have summed up.",
    "predictions_abstained": "Those of them that were abstentions.",
    "predictions_flagged": "Those of them that were of a route's positive label.",
    "predictions_missing": "The sum of their shares of missing features.",
    "predictions_expected_correct": "How many of them are expected to be right.",
    "rare_labels": "Labels of the rare class, as metrics events have summed them up.",
    "rare_predicted": "Labelled rows that were predicted to be of the rare class.",
    "rare_caught": "Labels of the rare class that were predicted rightly.",
}
_GAUGES = {
    "rows_waiting": "Rows that wait for a label.",
    "input_breaks": "Breaks in the features that have begun and not ended.",
    "models": "Keys that have a model.",
}
_RARE_SHARE = 0.1  # without a positive label, the smallest class is the rare one if it has less than this share
_EVENT_COUNTS = {
    "drift": ("drifts", "Drifts detected."),
    "recurrence": ("recurrences", "Drifts that led back to a known concept."),
    "new_concept": ("new_concepts", "Drifts that led to a new concept."),
    "warning": ("warnings", "Warning events, each of which names a likely mistake in the input."),
}


@dataclass
class BatchFigures:
    end: int  # they count once this offset is committed
    timestamp: float | None  # of its first record, in seconds
    counts: dict[str, int]  # by the names in _COUNTS
    events: list[tuple[Key, Event]] = field(default_factory=list)


class Metrics:
    """`positive_of` gives the positive label of a key's route, if it has one."""

    def __init__(
        self, health: Health, key_patterns: list[str], positive_of: Callable[[Key], Label | None] = lambda _: None
    ) -> None:
        self._positive_of = positive_of
        disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        ProcessCollector("driftwell", registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "driftwell", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, "driftwell", registry=registry)

        gauge("build_info", "The release.", "version").labels(version("driftwell")).set(1)
        gauge("ready", "1 once the partitions are recovered.").set_function(lambda: health.ready)
        gauge("stalled", "1 while work is waiting and none gets done.").set_function(lambda: health.stalled)
        gauge("broker_reachable", "1 if Kafka answered the last look.").set_function(lambda: health.broker_answers)
        self._counts = {name: counter(name, meaning) for name, meaning in _COUNTS.items()}
        self._events = {kind: counter(*described) for kind, described in _EVENT_COUNTS.items()}
        self._latency = Histogram(
            "driftwell_latency_seconds",
            "From the timestamp of a batch's first record until its prediction is committed.",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self._gauges = {name: gauge(name, meaning, "partition") for name, meaning in _GAUGES.items()}
        self.max_keys = gauge("max_keys", "The most models that a partition may have.")
        self.lag = gauge("lag_records", "Input offsets that wait for this worker.", "partition")
        self.checkpoint_age = gauge(
            "checkpoint_age_seconds", "For how long the checkpoint has been behind the committed offset.", "partition"
        )
        self.checkpoint_size = gauge("checkpoint_size_bytes", "The size of the checkpoint in force.", "partition")
        self.checkpoint_traffic = counter("checkpoint_written_bytes", "Written to the changelogs.")
        self.recovery = gauge("recovery_seconds", "The last recovery, from joining or losing a partition until ready.")
        self.retakes = counter("retakes", "Times that a partition went back to its last commit.")

        self.key_patterns = key_patterns
        self._key_accuracy = gauge(
            "key_accuracy_ratio", "In the last metrics event of a chosen key.", "partition", "key"
        )
        self._key_drifts = counter("key_drifts", "Drifts of a chosen key.", "partition", "key")
        self._keys: set[tuple[int, str]] = set()

    def add(self, partition: int, figures: BatchFigures, now: float) -> None:
        for name, count in figures.counts.items():
            self._counts[name].inc(count)
        for key, event in figures.events:
            for name, count in _counts_in(event, self._positive_of(key)):
                self._counts[name].inc(count)
        for kind, count in Tally(event["type"] for _, event in figures.events).items():
            if kind in self._events:
                self._events[kind].inc(count)
        if figures.timestamp is not None:
            self._latency.observe(max(0, now - figures.timestamp))
        if self.key_patterns:
            for key, event in figures.events:
                self._add_for_key((partition, (key or b"").decode(errors="backslashreplace")), event)

    def set_gauges(self, partition: int, levels: dict[str, int]) -> None:
        for name, level in levels.items():
            self._gauges[name].labels(partition).set(level)

    def forget(self, partition: int) -> None:
        """Its next owner reports on it."""
        of_keys = self._key_accuracy, self._key_drifts
        for family in self.checkpoint_age, self.checkpoint_size, *self._gauges.values(), *of_keys:
            family.remove_by_labels({"partition": str(partition)})
        self._keys = {labels for labels in self._keys if labels[0] != partition}

    def _add_for_key(self, labels: tuple[int, str], event: Event) -> None:
        if labels not in self._keys:
            if len(self._keys) >= MOST_KEYS or not any(fnmatchcase(labels[1], keys) for keys in self.key_patterns):
                return
            self._keys.add(labels)
        self._key_drifts.labels(*labels).inc(event["type"] == "drift")
        if event["type"] == "metrics":
            self._key_accuracy.labels(*labels).set(event["accuracy"])


def _counts_in(event: Event, positive: Label | None) -> Iterator[tuple[str, float]]:
    """What an event adds to the counters, by their names."""
    classes = event.get("classes", [])
    named = [entry for entry in classes if repr(entry["label"]) == repr(positive)]  # as true is not the label 1
    if event["type"] == "input_drift":
        yield "input_drifts", event["state"] == "began"
    elif event["type"] == "answers":
        yield "predictions", (rows := event["rows"])
        yield "predictions_abstained", round(rows * event["abstention_rate"])
        yield "predictions_flagged", round(rows * sum(entry["share"] for entry in named))
        yield "predictions_missing", rows * event["missing_rate"]
        yield "predictions_expected_correct", rows * event["expected_accuracy"]
    elif event["type"] == "metrics" and classes:
        if (
            positive is None
            and (smallest := min(classes, key=itemgetter("rows")))["rows"] < _RARE_SHARE * event["rows"]
        ):
            named = [smallest]
        for entry in named:
            yield "rare_labels", entry["rows"]
            yield "rare_predicted", entry["predicted"]
            yield "rare_caught", round(entry["rows"] * (entry["recall"] or 0))
