"""The learning stage: it gives keys their models, and each model its rows of a training batch."""

from collections import OrderedDict
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ...models import LEARNERS
from ...models.core.actions import ARRIVE, NO_TIME, TRAIN
from ...models.core.arrays import I64, Array
from ...models.core.learner import Event
from ...models.core.snapshot import pack
from .batches import group_rows
from .cache import ModelCache, ModelEntry
from .failures import ENVIRONMENT_ERRORS, describe_failure
from .key_model import KeyModel
from .keys import Key
from .policy import Policy
from .results import RaisedEvent, Results, TrainingBatch, warning_event
from .routes import Route
from .training import run_model


class Sweep(NamedTuple):
    """A search for idle keys."""

    row: int  # of the record after which it takes place
    watermark: int
    live_time: int  # the watermark, or its value before the backfill that is under way


class Models(dict[Key, ModelEntry]):
    """One partition's models, by key."""

    def __init__(self, cache: ModelCache) -> None:
        self.cache = cache
        self.erased: I64 = np.zeros((0, 2), np.int64)  # the entities that no model may bring back
        self.isolates_held_rows = False  # see `_run_isolating`
        self._maybe_unlabelled: OrderedDict[Key, None] = OrderedDict()  # in the order of their creation

    def __setitem__(self, key: Key, entry: ModelEntry) -> None:
        super().__setitem__(key, entry)
        if not entry.has_label:
            self._maybe_unlabelled[key] = None

    def learn(self, work: TrainingBatch, span: slice, policy: Policy, results: Results, seen_at: Array | None) -> None:
        """Put what becomes of a span of the rows in `results`. A key with no model abstains.

        `seen_at` has the time of each record, if idle keys are to expire.
        """
        start = span.start
        if len(self) + len(work.model_keys) > policy.max_keys:
            for row, key in self._find_first_labels(work, span):
                self._learn_span(work, slice(start, row), policy, results, seen_at)
                start = row
                if key not in self and not self._evict_unlabelled(policy.max_keys - 1):
                    break
        self._learn_span(work, slice(start, span.stop), policy, results, seen_at)

    def _find_first_labels(self, work: TrainingBatch, span: slice) -> list[tuple[int, Key]]:
        """The first row in `span` that trains each key that has had no label, in order."""
        rows = np.flatnonzero(work.actions.actions[span] & TRAIN) + span.start
        groups = group_rows(rows, work.model_of, work.model_keys)
        return sorted((int(rows[0]), key) for key, rows in groups.items() if key not in self or not self[key].has_label)

    def _evict_unlabelled(self, max_count: int) -> bool:
        """Remove models whose keys have had no label, the oldest first. Returns whether `max_count` is reached."""
        while len(self) > max_count and self._maybe_unlabelled:
            key, _ = self._maybe_unlabelled.popitem(last=False)
            entry = self[key]
            if entry.has_label is None:
                entry.has_label = self.labels_learnt(key) > 0
            if not entry.has_label:
                self.replace(key, None)
        return len(self) <= max_count

    def _learn_span(
        self, work: TrainingBatch, span: slice, policy: Policy, results: Results, seen_at: Array | None
    ) -> None:
        groups = group_rows(work.actions.actions[span].nonzero()[0] + span.start, work.model_of, work.model_keys)
        self._create_models(work, groups, policy, results)
        for key, rows in groups.items():
            route = policy.route_of(key)
            if entry := self.get(key):
                model = self.cache.acquire(entry)
                if self.isolates_held_rows:
                    _run_isolating(entry, key, policy, work, rows, results)
                elif run_model(model, key, route, policy, work, rows, results):
                    entry.blobs = None
                self.cache.release(entry)
                if not entry.has_label and (work.actions.actions[rows] & TRAIN).any():
                    entry.has_label = True
                if seen_at is None:
                    entry.last_seen = NO_TIME
                else:
                    entry.last_seen = max(entry.last_seen, int(seen_at[work.record_of[rows]].max()))
            elif route.positive is not None:
                results.predictions.scores[rows] = np.nan

    def expire_idle(self, sweep: Sweep, idle_seconds: float) -> list[tuple[Key, Event]]:
        """Remove the models that have had no row for so long. One that has no time yet starts its wait."""
        idle, message = [], f"The model had had no record for {idle_seconds:,.0f} seconds, and was removed"
        for key, entry in self.items():
            if entry.last_seen == NO_TIME:
                entry.last_seen = sweep.live_time
            if sweep.watermark - entry.last_seen > 1000 * idle_seconds:
                idle.append(key)
        for key in idle:
            self.replace(key, None)
        return [(key, {"type": "expiry", "n": 0, "message": message}) for key in idle]

    def labels_learnt(self, key: Key) -> int:
        if not (entry := self.get(key)):
            return 0
        count = self.cache.acquire(entry).learner.n_learnt
        self.cache.release(entry)
        return count

    def erase_profiles(self, entry: ModelEntry, entities: I64) -> bool:
        """Remove the profiles of `entities`, as `hash_entity` gives them, from a model. Returns whether it had any."""
        if not len(entities):
            return False
        had_profile = self.cache.acquire(entry).learner.erase_profiles(entities)
        if had_profile:
            entry.blobs = None
        self.cache.release(entry)
        return had_profile

    def replace(self, key: Key, entry: ModelEntry | None) -> None:
        """Give a key another model, or none."""
        self._maybe_unlabelled.pop(key, None)
        if old := self.pop(key, None):
            self.cache.discard(old)
        if entry:
            self[key] = ModelEntry(blobs=entry.packed())  # a copy, as other partitions may be given the same
            self.erase_profiles(self[key], self.erased)

    def close(self) -> None:
        for entry in self.values():
            self.cache.discard(entry)

    def _create_models(self, work: TrainingBatch, groups: dict[Key, Array], policy: Policy, results: Results) -> None:
        """A key gets its model with its first label, or with its first row if the model can already use that."""
        newcomers = []
        for key in [key for key in groups if key not in self]:
            rows, route = groups[key], policy.route_of(key)
            labelled = rows[work.actions.actions[rows] & TRAIN > 0].tolist()
            if route.start_from or LEARNERS[route.learner or policy.learner].observes_arrivals:
                newcomers.append((int(rows[0]), labelled, key, route))
            elif labelled:
                newcomers.append((labelled[0], labelled, key, route))
        newcomers.sort(key=itemgetter(0))
        room, limit = max(0, policy.max_keys - len(self)), f"its limit of {policy.max_keys:,} (max_keys)"
        for *_, key, route in newcomers[:room]:
            self[key] = new_model(route, policy)
            if route.start_from:
                self.erase_profiles(self[key], self.erased)
        for _, labelled, *_ in newcomers[room:]:
            results.rejects |= dict.fromkeys(labelled, f"a new key, but the partition is at {limit}")
        for row, _, key, _ in newcomers[room : room + 1]:
            message = f"The partition has {limit}, so a new key gets a model only in place of one without labels. "
            message += "Raise that, or set idle_seconds"
            results.events.append(RaisedEvent(row, key, warning_event(0, "max_keys", None, message)))


def _run_isolating(
    entry: ModelEntry, key: Key, policy: Policy, work: TrainingBatch, rows: Array, results: Results
) -> None:
    """`run_model` for one row at a time. A held row that raises an exception is refused, and leaves no trace."""
    for index, row in enumerate(rows.tolist()):
        blobs = entry.packed()
        try:
            run_model(entry.live(), key, policy.route_of(key), policy, work, rows[index : index + 1], results)
            entry.blobs = pack(entry.live())
        except ENVIRONMENT_ERRORS:
            raise
        except Exception as error:
            if work.actions.actions[row] & ARRIVE:
                raise
            entry.model = None
            entry.blobs = blobs
            results.rejects[row] = describe_failure(error)
            results.learnt_before_reject[row] = entry.live().learner.n_learnt


def new_model(route: Route, policy: Policy) -> ModelEntry:
    """What a new key of this route starts with."""
    if route.start_from:
        return ModelEntry(blobs=policy.seeds[route.start_from], has_label=False)
    return ModelEntry(KeyModel(policy.new_learner(route)), has_label=False)
