"""One learner's run over one source, through the worker's own engine."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, BinaryIO

import numpy as np

from ...generators.chunks import Messages
from ...generators.delay import Span
from ...generators.synthetic.description import Stream
from ...generators.synthetic.incremental import IncrementalStream
from ...models import Learner
from ...models.core.actions import REPORT, TRAIN
from ...models.core.arrays import Array
from ...models.core.batch import UNLABELLED, from_records
from ...models.core.learner import Event
from ...models.core.rows import NO_CLASS
from ..engine import Engine, Policy, learner_name, with_key
from ..engine.encode import encode
from ..engine.engine import Run
from ..engine.join import join_keys
from .classes import Baselines, Classes
from .clock import working_seconds
from .event_scores import SCORED, score_events
from .inputs import Input, Part
from .scorecard import Answered, Scorecard, share
from .timeline import MARKED, Timeline
from .truth import PendingTruth


@dataclass
class Evaluation:
    """Give it each chunk of the source with `feed`, and then ask for its `summary`."""

    source: str
    policy: Policy
    predictions: BinaryIO | None = None
    events: BinaryIO | None = None
    truth: Stream | None = None  # of a synthetic source's drifts
    score_from: Span | None = None
    first_reject: str | None = None
    warnings: list[Event] = field(default_factory=list)
    input_drifts: list[dict[str, Any]] = field(default_factory=list)  # where each break of the input began
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.engines: dict[int, Engine] = {}  # by partition
        self._classes, self._baselines, self._pending = Classes(), Baselines(), PendingTruth()
        self._scorecard = Scorecard(self._classes.labels)
        self._concept_events: list[Event] = []
        self._seconds, self._expected_hits, self._first_time = 0.0, 0.0, 0

    @property
    def learners(self) -> list[Learner]:
        """The models as they now are, one for each key."""
        return [entry.live().learner for engine in self.engines.values() for entry in engine.models.values()]

    @property
    def scorecard(self) -> Scorecard:
        if self._pending:
            self._score(self._pending.resolved())
        return self._scorecard

    @property
    def timeline(self) -> Timeline:
        return self.scorecard.timeline

    def feed(self, rows: Input) -> None:
        first, runs = self.counts["records"], []
        for partition, places, records in rows.parts:
            engine = self.engines[partition] = self.engines.get(partition) or Engine(partition, self.policy)
            records.offsets = range(first, first + len(places)) if len(rows.parts) == 1 else (first + places).tolist()
            began = working_seconds()
            runs.append(engine.run(records))
            self._seconds += working_seconds() - began
        if self.predictions or self.events:
            self._write(rows.parts, runs)
        self._observe(rows, runs)

    def summary(self) -> dict[str, Any]:
        """The figures that `driftwell evaluate --json` prints."""
        counts, scorecard = self.counts, self.scorecard
        summary = {
            "source": self.source,
            "learner": "+".join(sorted(set(map(learner_name, self.learners)))) or self.policy.learner,
            "rows": counts["rows"],
            "scored": scorecard.rows,
            "unlabelled": counts["unlabelled"],
            "rejects": counts["rejected rows"] + counts["rejected labels"],
            "rejected_labels": counts["rejected labels"],
            "labels_learnt": counts["learnt"],
            "drifts": counts["drift"],
            "recurrences": counts["recurrence"],
            "input_drifts": self.input_drifts,
            "expected_accuracy": share(self._expected_hits, counts["rows with an expectation"]),
            "seconds": self._seconds,
            "rows_per_second": share(counts["rows"], self._seconds),
        } | scorecard.summary()
        summary["warnings"] = list(dict.fromkeys(" ".join(event["message"].split()) for event in self.warnings))
        if self.truth and not isinstance(self.truth, IncrementalStream):  # that has no changes to find
            summary["events"] = score_events(self._concept_events, self.truth, counts["learnt"])
        return summary

    def _write(self, parts: list[Part], runs: list[Run]) -> None:
        outputs = [encode(run.results, run.records, part.partition, {}) for part, run in zip(parts, runs, strict=True)]
        for topic, file in enumerate([self.predictions, self.events]):
            if file:
                lines = []
                for part, (rows, values, keys, _) in zip(parts, map(itemgetter(topic), outputs), strict=True):
                    lines += zip(part.rows[list(rows)].tolist(), map(with_key, values, keys, strict=True), strict=True)
                file.writelines(map(itemgetter(1), sorted(lines, key=itemgetter(0))))

    def _observe(self, rows: Input, runs: list[Run]) -> None:
        """Put the partitions' results back into the order of the source, and score them."""
        pieces = defaultdict(list)
        for part, run in zip(rows.parts, runs, strict=True):
            for name, column in self._columns(part, run, isinstance(rows.chunk, Messages)).items():
                pieces[name].append(column)
        found = {name: np.concatenate(columns) for name, columns in pieces.items()}
        reported, reported_at = found.pop("reported"), found.pop("reported at")
        if len(runs) > 1:
            order, label_order = found["place"].argsort(), reported_at.argsort(kind="stable")
            found = {name: column[order] for name, column in found.items()}
            reported, reported_at = reported[label_order], reported_at[label_order]
        is_label, answered = found["is label"], found["answered"]
        numbers = np.maximum(self.counts["rows"] + (~is_label).cumsum() - 1, 0)  # a label has that of the row before
        self._count(rows.parts, runs, numbers, is_label)
        self._scorecard.timeline.add_concepts(numbers[answered], found["concepts"][answered])

        truth = found["labels"]
        if isinstance(rows.chunk, Messages) and rows.chunk.truth is not None:
            given = from_records([{}] * len(truth), rows.chunk.truth)
            valid = np.where(given.cells.labels < 0, UNLABELLED, given.cells.labels)
            truth = np.where(valid == UNLABELLED, truth, self._classes.indices(valid, given.labels))
        baselines = self._baselines.predict(found["place"], reported, reported_at)
        columns = found["predictions"], found["confidence"], found["scores"], found["positive"]
        scored = Answered(numbers, found["times"], truth, *columns, *baselines).take(answered)
        if "ids" not in found:
            return self._score(
                scored._replace(truth=np.where(scored.truth == NO_CLASS, found["otherwise"][answered], scored.truth))
            )
        own = is_label & (truth == found["labels"]) & (truth != NO_CLASS)
        ids = found["ids"][answered]
        if self._pending or ((ids != 0) & (scored.truth == NO_CLASS)).any():
            self._pending.add_rows(scored, ids, found["otherwise"][answered])
        else:
            self._score(scored)
        if self._pending or rows.chunk.truth is None:  # type: ignore
            self._pending.add_labels(found["ids"][own], numbers[own], truth[own])

    def _columns(self, part: Part, run: Run, may_have_labels: bool) -> dict[str, Array]:
        """What the scores need of one partition's records, and of the labels that its models were told of."""
        records, results, work = run.records, run.results, run.work
        content, indices = records.content, self._classes.indices
        is_label, has_id, answered = (
            np.zeros(len(records), bool),
            np.zeros(len(records), bool),
            records.has_features.copy(),
        )
        is_label[content.label_only], has_id[list(content.ids)], answered[list(results.rejects)] = True, True, False
        labels = content.batch.cells.labels.copy()
        labels[list(content.batch.invalid)] = UNLABELLED
        labels[~(answered | is_label)] = UNLABELLED
        # Where only one outcome is reported, the last report would be a foolish baseline.
        reports = work.rows_with(
            TRAIN if any(route.label_on_expiry is not None for route in self.policy.routes) else REPORT
        )
        reports = reports[~np.isin(work.record_of[reports], list(results.rejects))] if results.rejects else reports
        routes = [self.policy.route_of(key) for key in records.model_keys]

        def of_routes(setting: str) -> Array:
            named = from_records([{}] * len(routes), [getattr(route, setting) for route in routes])
            return indices(named.cells.labels, named.labels)[records.model_of]

        columns = {
            "place": part.rows,
            "is label": is_label,
            "answered": answered,
            "times": records.times,
            "labels": indices(labels, content.batch.labels),
            "predictions": indices(results.predictions.labels * answered, results.labels),
            "confidence": results.predictions.confidence,
            "concepts": results.predictions.concepts,
            "scores": results.predictions.scores,
            "positive": of_routes("positive"),
            "otherwise": np.where(has_id, of_routes("label_on_expiry"), np.int32(NO_CLASS)),
            "reported": indices(work.batch.cells.labels[reports], work.batch.labels),
            "reported at": part.rows[work.record_of[reports]],
        }
        return columns | ({"ids": join_keys(records)[0] * has_id} if may_have_labels else {})

    def _count(self, parts: list[Part], runs: list[Run], numbers: Array, is_label: Array) -> None:
        rejects, events = [], []
        for part, run in zip(parts, runs, strict=True):
            results = run.results
            rejects += [(part.rows[row], reason, is_label[part.rows[row]]) for row, reason in results.rejects.items()]
            rejects += [(part.rows[row], reason, True) for row, _, reason in results.late_rejects]
            events += [(part.rows[row], event) for row, _, event in results.events]
            self.counts["learnt"] += len(run.learnt)
        if rejects and not self.first_reject:
            row, reason, of_label = min(rejects)
            self.first_reject = f"{'the label after ' * bool(of_label)}row {numbers[row] + 1:,}: {reason}"
        self.counts.update("rejected labels" if of_label else "rejected rows" for *_, of_label in rejects)
        self.counts["too late"] += sum("(hold_seconds)" in reason for _, reason, _ in rejects)
        self.counts.update(records=len(numbers), rows=int((~is_label).sum()), labels=int(is_label.sum()))
        for row, event in sorted(events, key=itemgetter(0)):
            self.counts[kind := event["type"]] += 1
            if kind == "warning":
                self.warnings.append(event)
            if kind == "input_drift" and event["state"] == "began":
                self.input_drifts.append({"row": int(numbers[row]), "message": event["message"]})
            if kind == "answers":
                self.counts["rows with an expectation"] += event["rows"]
                self._expected_hits += event["rows"] * event["expected_accuracy"]
            if kind in MARKED:
                self._scorecard.timeline.marks.append((int(numbers[row]), kind))
            if kind in SCORED and self.truth:
                self._concept_events.append(event)

    def _score(self, rows: Answered) -> None:
        chosen = rows.truth != NO_CLASS
        self.counts["unlabelled"] += int((~chosen).sum())
        self.counts["predicted"] += int((rows.predictions != NO_CLASS).sum())
        self.counts["timed"] += int((rows.times > 0).sum())
        if not self._first_time and len(times := rows.times[rows.times > 0][:5]):
            self._first_time = int(times[0] if (np.diff(times) >= 0).all() else np.median(times))
        if self.score_from and self.score_from.is_time:
            chosen &= (rows.times > 0) & (rows.times >= self._first_time + self.score_from.amount)
        elif self.score_from:
            chosen &= rows.rows >= self.score_from.amount
        self._scorecard.add(rows.take(chosen))
