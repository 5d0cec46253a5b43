"""CDCMS: Chiu and Minku, "A Diversity Framework for Dealing with Multiple Types of Concept Drift Based on
Clustering in the Model Space", IEEE TNNLS, 2020. Line numbers are those of its Algorithm 1.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from ..core.arrays import F64, I64, Array, Records
from ..core.jit import inlined, kernel
from ..core.learner import NO_TRIGGER, Event, require, state
from ..core.platt import answer
from ..core.reasons import pauses
from ..core.rows import NO_CLASS, Answers, Layout, Rows
from ..core.snapshot import stored, stored_record
from ..core.voting import FADED, add_vote, clear, fade
from ..core.window import Window, push
from ..drift.change_point import ALARM_EVIDENCE, ChangePoint, observe_error
from ..drift.detectors import DETECTORS, DRIFT, Detector, DetectorName, observe
from ..drift.monitor import DriftMonitor, ReferenceModel
from ..trees.forest import Forest
from ..trees.leaves import FIRST_OWN, Scratch, exponentiate, learn, predict_leaf
from ..trees.pool import StoredTree, TreeLearner, correctness
from ..trees.sparsity import Sparsity, fill_zeros
from ..trees.splits import finish_row
from .clustering import cluster, describe_clusterer
from .importance import importances
from .memory import Memory

# The ensembles. The new one has the first `ensemble_size` slots and the candidate the next; then come the others.
NEW, OLD, DIVERSE, ALL = range(4)
_MIN_MEASURED = 25
SCORE = stored_record("score", **FADED)
COUNTERS = stored_record("cdcms_counters", rows_left="i8", drifted="?", in_transition="?")


class KernelState(NamedTuple):
    """The parts of `CDCMS` that the kernel reads or changes."""

    forest: Forest
    sparsity: Sparsity
    calibration: F64
    scores: Array  # of the three ensembles
    counters: Array
    detector: Detector
    errors: ChangePoint
    labels_seen: Array
    ring: Rows
    pushed: Array


@kernel
def _run_ensembles(
    model: KernelState, fading: float, pause: int, rows: Rows, start: int, stop: int, answers: Answers, scratch: Scratch
) -> int:
    """Predict and learn rows up to the next trigger (lines 3 to 5, 19 and 35 to 39)."""
    forest, counters = model.forest, model.counters[0]
    size, trees = len(forest.trees) // 3, forest.trees
    slots = len(trees) if counters["in_transition"] else size + 1
    for row in range(max(start, 0), stop):
        label = int(rows.labels[row])
        fill_zeros(model.sparsity, rows, row)
        for slot in range(slots):
            if trees[slot]["root"]:
                predict_leaf(forest, trees[slot]["root"], rows, row, scratch, slot)
        exponentiate(scratch, slots)

        # The trees vote within their ensembles, and the ensembles vote on the answer.
        overall, top_of_new = scratch.classes[FIRST_OWN + ALL], NO_CLASS
        clear(overall)
        for ensemble in range(ALL if counters["in_transition"] else NEW + 1):
            votes, first = scratch.classes[FIRST_OWN + ensemble], ensemble * size + (ensemble > NEW)
            clear(votes)
            for slot in range(first, first + size + (ensemble == NEW)):
                tree = trees[np.uint64(slot)]
                if tree["root"]:
                    weight = 0.0 if slot == size else _weight(tree)  # the candidate does not vote yet
                    top = add_vote(votes, scratch.likelihoods[np.uint64(slot)], weight)
                    if label != NO_CLASS:
                        fade(tree, top == label, fading)
            top_of_ensemble = add_vote(overall, votes, _weight(model.scores[ensemble]))
            top_of_new = top_of_ensemble if ensemble == NEW else top_of_new
            if label != NO_CLASS:
                fade(model.scores[ensemble], top_of_ensemble == label, fading)
        answer(model.calibration, answers, row, overall, label)
        paused = pauses(answers, row)

        if label != NO_CLASS:
            for slot in range(size + 1):
                if trees[slot]["root"]:
                    learn(forest, slot, rows, row, 1, scratch, slot)
            push(model.ring, model.pushed, rows, row)
            counters["drifted"] = observe(model.detector, top_of_new != label) == DRIFT
            model.labels_seen[0] += 1
            counters["rows_left"] -= 1
            due = observe_error(model.errors, answers.predictions[row] != label, model.labels_seen[0], ALARM_EVIDENCE)
            due |= counters["drifted"] or counters["rows_left"] == 0 or model.pushed[0] == pause
            if not finish_row(forest, scratch) or due:
                return row + 1
        if paused:
            return row + 1
    return NO_TRIGGER


@inlined
def _weight(score: Any) -> float:
    """The weight of a vote: the odds of being right, squared. Eq. 1's plain accuracy barely tells good from bad."""
    return ((score["hits"] + 1.0) / (score["trials"] - score["hits"] + 1.0)) ** 2


@stored("CDCMS")
@dataclass(eq=False, kw_only=True)
class CDCMS(TreeLearner):
    """An ensemble of Hoeffding trees with a diverse memory, from which it recovers models after a drift.

    >>> model = CDCMS()
    >>> model.predict_one({"amount": 12.5}) is None
    True
    >>> model.learn_one({"amount": 12.5, "country": "NL"}, "ok")
    >>> model.predict_proba_one({"amount": 14.0})
    {'ok': 1.0}
    """

    ensemble_size: int = 10  # e
    memory_multiplier: int = 10  # r
    window_size: int = 500  # b
    similarity_threshold: float = 0.8  # theta
    fading: float = 0.999
    detector: DetectorName = "adwin"
    clustering: bool = True  # these two, and a memory multiplier of 0, are for ablations
    diverse_ensemble: bool = True
    clusterer: Any = None  # one of scikit-learn's, its name, or a dict of "name" and parameters

    scores: Annotated[Records, SCORE, "3"] = state()  # of the ensembles
    counters: Annotated[Records, COUNTERS, "1"] = state()
    detector_state: Detector = state()
    window: Window = state()
    memory: Memory = state()
    monitor: DriftMonitor = state()
    # Only for events. It is quicker than ADWIN, and sees changes that the ensemble adapts to without an alarm.
    errors: ChangePoint = state(default_factory=ChangePoint.new)
    labels_seen: Annotated[I64, "1"] = state(default_factory=lambda: np.zeros(1, np.int64))
    recall_due: bool = state(default=False)
    best_slot: int = state(default=0)  # at the end of the last window, before any change since
    best_accuracy: float = state(default=0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.ensemble_size <= 50, "ensemble_size", "from 1 to 50")
        require(0 <= self.memory_multiplier <= 20, "memory_multiplier", "from 0 to 20")
        require(10 <= self.window_size <= 10_000, "window_size", "from 10 to 10000")
        require(-1 <= self.similarity_threshold <= 1, "similarity_threshold", "from -1 to 1")
        require(0 < self.fading <= 1, "fading", "above 0 and at most 1")
        require(self.detector in DETECTORS, "detector", f"one of {', '.join(DETECTORS)}")
        if self.clusterer is not None:
            self.clusterer = describe_clusterer(self.clusterer)

        share = self.max_bytes // 16  # the probe is as large as the window, and the encoder has the rest
        self.tree_pool = self._new_tree_pool(max_bytes=6 * share)
        self.memory = Memory(self.ensemble_size * self.memory_multiplier, 4 * share, self.similarity_threshold)
        self.monitor = DriftMonitor(2 * share)
        self.window = Window(self.window_size, share)
        self.counters = np.zeros(1, COUNTERS)
        self._start_new_ensemble()

    def _bind(self, rows: Rows, start: int, stop: int, answers: Answers) -> partial[int]:
        window, detecting = self.window, (self.detector_state, self.errors, self.labels_seen)
        model = KernelState(
            self.tree_pool.forest,
            self.sparsity,
            self.calibration,
            self.scores,
            self.counters,
            *detecting,
            window.ring,
            window.pushed,
        )
        scratch = Scratch.of(self.tree_pool.layout, pairs=self._slot_count, own_votes=ALL + 1)
        pause = window.pushed.item() + window.free_rows()
        if self.monitor.announce_at:
            pause = min(pause, window.pushed.item() + self.monitor.announce_at - self.labels_seen.item())
        return partial(_run_ensembles, model, float(self.fading), pause, rows, start, stop, answers, scratch)

    def _on_trigger(self) -> list[Event]:
        self.tree_pool.reserve()
        self.window.grow()
        rows_left, drifted, _ = self.counters.item()
        events = self._report_alarm(bool(drifted)) if drifted or self.errors.rise else []
        events += self.monitor.announce(self, self.labels_seen.item())
        self.errors = self.errors.grown()
        if drifted:
            self._on_drift()
            if self.monitor.announce_at:  # on a window that has just been cleared
                self.monitor.announce_at = max(self.monitor.announce_at, self.labels_seen.item() + _MIN_MEASURED)
        elif rows_left == 0:
            events += self._end_window()
        return events

    def _end_window(self) -> list[Event]:
        """Lines 7 to 18: every b rows the candidate joins the ensemble, and a fresh one follows it."""
        events = self._review_change() if self.monitor.changing else []
        if self.recall_due:
            self._recover_similar_models()
        else:
            self._admit_candidate()
        if self.counters["in_transition"].item() and not self._new_ensemble_trails():
            self._end_transition()
        self.tree_pool.new_tree(self._candidate)
        self._shrink_to_fit()
        self.counters["rows_left"] = self.window_size
        self.best_accuracy, self.best_slot = max(self._members())
        return events

    def _admit_candidate(self) -> None:
        """Lines 12 to 17: a full ensemble's worst member makes way, and goes to the memory."""
        trees, candidate = self.tree_pool.forest.trees, self._candidate
        if not trees["root"][candidate]:
            return
        members = self._members()
        if len(members) < self.ensemble_size:
            slot = trees["root"].tolist().index(0)
        else:
            _, slot = min(members)
            self.memory.save(self.tree_pool, slot, self.window)
        trees[slot] = trees[candidate]

    def _on_drift(self) -> None:
        """Lines 21 to 33: keep the old ensemble, draw a diverse one from the memory, and start a new one."""
        for _, slot in self._members():
            self.memory.save(self.tree_pool, slot, self.window)
        trees = self.tree_pool.forest.trees
        trees[self._slots(OLD)] = trees[self._slots(NEW)]
        trees[self._slots(NEW)] = trees[self._slots(DIVERSE)] = trees[self._candidate] = 0
        for slot, tree in enumerate(self._representatives(), self._slots(DIVERSE).start):
            self.tree_pool.recover(slot, tree)
        self._start_new_ensemble()
        self.counters["in_transition"] = self.recall_due = True
        self._shrink_to_fit()

    def _report_alarm(self, drifted: bool) -> list[Event]:
        rise, self.errors = self.errors.likeliest_rise(self.labels_seen.item()), ChangePoint.new()
        unreviewed_rows = self.window_size - self.counters["rows_left"].item() if drifted else 0
        trials = max(1, int(self.tree_pool.forest.trees["trials"][self.best_slot]))
        reference = ReferenceModel(self.concept, self.tree_pool.store(self.best_slot), self.best_accuracy, trials)
        return self.monitor.on_alarm(self, rise, unreviewed_rows, reference)

    def _accuracy_of(self, model: StoredTree, rows: int) -> float:
        latest = self.window.latest(rows)
        return int(np.bitwise_count(correctness([(model.forest, 0)], latest, self.tree_pool.layout)).sum()) / len(
            latest.labels
        )

    def _review_change(self) -> list[Event]:
        rows, trees = self.window.latest(self.window_size), [(past.model.forest, 0) for past in self.monitor.references]
        hits = np.bitwise_count(correctness(trees, rows, self.tree_pool.layout)).sum(axis=1).tolist()
        own_hits = round(self._accuracy(NEW) * len(rows.labels))
        return self.monitor.review(self, len(rows.labels), own_hits, hits)

    def _importances(self, model: StoredTree) -> tuple[Array, Array]:
        trees = [(model.forest, 0), (self.tree_pool.forest, max(self._members())[1])]
        before, after = importances(trees, self.window.latest(self.window_size), self.tree_pool.layout)
        return before, after

    def _start_new_ensemble(self) -> None:
        """Lines 30 to 32. The first tree is also the first candidate."""
        self.tree_pool.new_tree(0)
        self.tree_pool.forest.trees["hits"] = self.tree_pool.forest.trees["trials"] = 0
        self.scores = np.zeros(3, SCORE)
        self.detector_state = Detector.named(self.detector)
        self.window.clear()
        self.counters["rows_left"], self.counters["drifted"], self.best_slot = self.window_size, False, 0

    def _representatives(self) -> list[StoredTree]:
        """Lines 27 and 28: the most trained model of each cluster."""
        stored_trees = self.memory.trees
        if not (stored_trees and self.diverse_ensemble):
            return []
        clusters = self._cluster(*self.memory.examine(self.window))
        if len(set(clusters)) <= 1:
            return stored_trees[:: self.memory_multiplier]
        by_training = sorted(zip(clusters, stored_trees, strict=True), key=lambda pair: pair[1].trained)
        return list(dict(by_training).values())[: self.ensemble_size]

    def _recover_similar_models(self) -> None:
        """Lines 9 to 11: b rows after a drift, the most trained models of the new tree's cluster join it."""
        self.recall_due = False
        bits, rows = self.memory.examine(self.window)
        own = correctness([(self.tree_pool.forest, 0)], rows, self.tree_pool.layout)
        *clusters, own_cluster = self._cluster(np.concatenate([bits, own]), rows)
        similar = [index for index, found in enumerate(clusters) if found == own_cluster]
        similar.sort(key=lambda index: -self.memory.trees[index].trained)
        for slot, index in enumerate(similar[: self.ensemble_size - 1], 1):
            self.tree_pool.recover(slot, self.memory.trees[index])
            tree = self.tree_pool.forest.trees[slot]
            tree["hits"], tree["trials"] = np.bitwise_count(bits[index]).sum(), len(rows.labels)

    def _new_ensemble_trails(self) -> bool:
        roots = self.tree_pool.forest.trees["root"]
        rivals = [ensemble for ensemble in (OLD, DIVERSE) if roots[self._slots(ensemble)].any()]
        return self._accuracy(NEW) < min(map(self._accuracy, rivals))

    def _end_transition(self) -> None:
        trees = self.tree_pool.forest.trees
        trees[self._slots(OLD)] = trees[self._slots(DIVERSE)] = 0
        self.counters["in_transition"] = False

    def _shrink_to_fit(self) -> None:
        """Drop trees at the size limit, where fewer that can learn do better than many that cannot."""
        while self.tree_pool.capped:
            members = self._members()
            if self.counters["in_transition"].item():
                self._end_transition()
            elif len(members) > 1:
                self.tree_pool.forest.trees[min(members)[1]] = 0
            else:
                return
            self.tree_pool.resize(self.tree_pool.layout)

    def _cluster(self, bits: Array, rows: Rows) -> list[int]:
        if not self.clustering:
            return [0] * len(bits)
        return cluster(bits, len(rows.labels), self.ensemble_size, self.clusterer).tolist()

    def _slots(self, ensemble: int) -> slice:
        first = ensemble * self.ensemble_size + (ensemble > NEW)
        return slice(first, first + self.ensemble_size)

    @property
    def _candidate(self) -> int:
        return self.ensemble_size

    @property
    def _slot_count(self) -> int:
        return 3 * self.ensemble_size + 1

    def _members(self) -> list[tuple[float, int]]:
        """The accuracy and the slot of each of the new ensemble's trees."""
        trees = self.tree_pool.forest.trees[: self.ensemble_size].tolist()
        return [(hits / max(trials, 1), slot) for slot, (root, *_, hits, trials) in enumerate(trees) if root]

    def _accuracy(self, ensemble: int) -> float:
        hits, trials = self.scores[ensemble].item()
        return hits / max(trials, 1)

    def _resize(self, layout: Layout) -> None:
        super()._resize(layout)
        self.window.resize(layout)
        self.memory.resize(layout)

    def _fits(self, layout: Layout) -> bool:
        trees, probe = [*self.memory.trees, *(past.model for past in self.monitor.references)], self.memory.probe
        return (
            super()._fits(layout)
            and 0 <= self.best_slot <= self.ensemble_size
            and self.window.layout == layout
            and all(type(tree) is StoredTree and tree.forest.layout.fits_in(layout) for tree in trees)
            and (
                probe is None
                or (probe.rows.columns == layout.columns and len(self.memory.bits) == len(self.memory.trees))
            )
        )

    @property
    def concept(self) -> int:
        return self.monitor.current

    @property
    def remembered(self) -> dict[str, int | list[int]]:
        return {"models": len(self.memory.trees), "concepts": [past.concept for past in self.monitor.references]}

    @property
    def nbytes(self) -> int:
        parts = self.window.ring, self.memory, self.monitor
        return super().nbytes + sum(part.nbytes for part in parts)
