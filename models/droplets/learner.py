"""Droplets: Loeffel, Marsala and Detyniecki, "Memory management for data streams subject to concept drift",
ESANN, 2016. The rule is our reading of the paper's text; docs/droplets.md lists where we depart from it.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, NamedTuple

import numpy as np

from ..core import platt
from ..core.arrays import F64, Array, Records
from ..core.batch import Label
from ..core.jit import inlined, kernel
from ..core.learner import NO_TRIGGER, Event, Learner, require, state
from ..core.reasons import VARIANTS, pauses
from ..core.rows import NO_CLASS, Answers, Layout, Rows
from ..core.snapshot import stored, stored_record
from ..core.voting import clear
from ..core.window import Window, push
from ..drift.detectors import DETECTORS, DRIFT, Detector, DetectorName, observe
from ..drift.monitor import DriftMonitor
from .metric import Metric, measure
from .ranking import Scratch, unit_ball, words_for
from .rule import Rule, classify, learn, replay
from .scaling import by_relevance, default_radius, unit_range
from .spheres import SphereStore

MemoryName = Literal["rule-preserving", "window", "full"]
MEMORIES = ("rule-preserving", "window", "full")
COUNTERS = stored_record("droplets_counters", seen="i8", drifted="?")

RECENT_ROWS = 1_000
RADIUS_ROWS = 256  # the newest rows, from which the radius is estimated
MAX_RESCALE_GAP = 2_048  # rows between two rescalings
_UNLIMITED = 2**62
_INSIDE = 4.0  # the margin of an answer inside a sphere, for its calibration; a guess has none


class SphereView(NamedTuple):
    """The spheres in the features' own units, the oldest first. Columns are in the order of `encoder.numeric`."""

    centres: Array  # [sphere, numeric feature]
    radii: Array  # [sphere, numeric feature]; infinite along a feature that the distance leaves out
    labels: list[Label]


class KernelState(NamedTuple):
    """What the kernel changes beside the spheres."""

    counters: Array
    detector: Detector
    ring: Rows
    pushed: Array
    calibration: F64
    votes: F64  # scratch


@inlined
def _answer(model: KernelState, answers: Answers, row: int, guess: int, inside: bool, label: int) -> None:
    """Abstain outside the spheres, but leave the probabilities of the guess."""
    clear(model.votes)
    if guess != NO_CLASS:
        model.votes[guess] = 1.0
    if guess == NO_CLASS or len(model.votes) == 1:
        platt.answer(model.calibration, answers, row, model.votes, label)
    else:
        platt.answer_with_margin(model.calibration, answers, row, model.votes, guess, _INSIDE * inside, 0.0, label)
    if not inside:
        answers.predictions[row], answers.confidence[row] = NO_CLASS, 0.0


@kernel
def _run_spheres(
    rule: Rule, model: KernelState, due: int, rows: Rows, start: int, stop: int, answers: Answers, scratch: Scratch
) -> int:
    spheres, counters = rule.spheres, model.counters[0]
    for row in range(start, stop):
        measure(spheres, rule.metric, rows.numbers[row], rows.codes[row], scratch.squares)
        guess, inside = classify(spheres, scratch)
        _answer(model, answers, row, guess, inside, int(rows.labels[row]))
        paused = pauses(answers, row)
        if rows.labels[row] != NO_CLASS:
            learn(rule, rows, row, counters["seen"], scratch)
            push(model.ring, model.pushed, rows, row)
            counters["seen"] += 1
            # The guess is judged even where it abstains, so that a change in the radius is no drift.
            counters["drifted"] = observe(model.detector, guess != rows.labels[row]) == DRIFT
            if counters["drifted"] or counters["seen"] == due or spheres.used[0] == len(spheres.labels) < rule.limit:
                return row + 1
        if paused:
            return row + 1
    return NO_TRIGGER


@stored("Droplets")
@dataclass(eq=False, kw_only=True)
class Droplets(Learner):
    """A sphere around each remembered row. It answers inside a sphere, and abstains elsewhere.

    >>> model = Droplets().partial_fit([{"amount": 10}, {"amount": 90}], ["ok", "fraud"])
    >>> model.predict_one({"amount": 12})
    'ok'
    >>> model.predict_one({"amount": 500}) is None
    True
    >>> model.predict([{"amount": 500}]).tolist()
    ['fraud']
    """

    memory: MemoryName = "rule-preserving"
    max_spheres: int = 1_000  # MNO
    radius: float | None = None  # R0, with features in unit range; None takes the scale and R0 from the data
    warm_up_rows: int = 100
    volume_samples: int = 1_000  # M
    detector: DetectorName = "adwin"
    seed: int = 0

    store: SphereStore = state()
    window: Window = state()
    metric: Metric = state()
    new_radius: float = state()  # the R0 in use
    counters: Annotated[Records, COUNTERS, "1"] = state()
    detector_state: Detector = state()
    next_rescale: int = state(default=1)  # a count of labelled rows
    calibration: Annotated[F64, "class 7"] = state(default_factory=platt.new_table)
    monitor: DriftMonitor = state(default_factory=DriftMonitor)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.memory in MEMORIES, "memory", f"one of {', '.join(MEMORIES)}")
        require(1 <= self.max_spheres <= 1_000_000, "max_spheres", "from 1 to 1000000")
        require(self.radius is None or 1e-9 <= self.radius <= 1e9, "radius", "from 1e-9 to 1e9, or left out")
        require(2 <= self.warm_up_rows <= 10_000, "warm_up_rows", "from 2 to 10000")
        require(1 <= self.volume_samples <= 100_000, "volume_samples", "from 1 to 100000")
        require(self.detector in DETECTORS, "detector", f"one of {', '.join(DETECTORS)}")
        require(0 <= self.seed < 2**32, "seed", "from 0 to 4294967295")

        limits = (_UNLIMITED, _UNLIMITED) if self.memory == "full" else (self.max_spheres, self.max_bytes // 2)
        self.store = SphereStore(*limits, self._words)
        self.window = Window(max(RECENT_ROWS, self.warm_up_rows), self.max_bytes // 4)
        self.metric, self.new_radius = Metric.empty(), float(self.radius or 1.0)
        self.counters = np.zeros(1, COUNTERS)
        self.detector_state = Detector.named(self.detector)

    def spheres(self) -> SphereView:
        """A copy of the spheres. Features have their own scales, so each is an ellipsoid in these units."""
        slots, scales = self.store.oldest_first(), self.metric.scales
        numbers, _, labels = self.store.centres(slots)
        with np.errstate(divide="ignore", over="ignore"):
            radii = self.store.spheres.radii[slots, None] / scales
        centres = np.where(np.isnan(numbers), self.metric.imputed, numbers)
        return SphereView(centres, radii, [self.encoder.classes[label] for label in labels.tolist()])

    def _bind(self, rows: Rows, start: int, stop: int, answers: Answers) -> partial[int]:
        model = KernelState(
            self.counters,
            self.detector_state,
            self.window.ring,
            self.window.pushed,
            self.calibration,
            np.empty(len(self.calibration)),
        )
        due = min(self.next_rescale, self._seen + self.window.free_rows())
        rule, scratch = self._rule()
        return partial(_run_spheres, rule, model, due, rows, start, stop, answers, scratch)

    def _rule(self) -> tuple[Rule, Scratch]:
        store = self.store
        preserving = self.memory == "rule-preserving" and store.capacity == store.limit  # until then nothing is ranked
        ball = unit_ball(self.volume_samples, len(self.metric.axes), self.seed) if preserving else unit_ball(0, 0, 0)
        rule = Rule(store.spheres, self.metric, ball, self.new_radius, store.limit, preserving)
        return rule, Scratch.of(store.capacity, ball)

    def _on_trigger(self) -> list[Event]:
        events = self._on_alarm() if self.counters["drifted"].item() else []
        if self._seen == self.next_rescale:
            self._rescale()
            self._schedule_rescale()
        self.window.grow()
        self.store.grow()
        return events

    def _on_alarm(self) -> list[Event]:
        """Report a drift and rescale soon: the rule adapts by itself, but other features may matter now."""
        self.detector_state, self.counters["drifted"] = Detector.named(self.detector), False
        seen = self._seen
        if seen <= self.warm_up_rows:
            return []
        if events := self.monitor.on_plain_alarm(seen, numbers_concepts=False):
            self._rescale_soon()
        return events

    def _rescale(self) -> None:
        """Estimate the scale and the radius again, and rebuild the spheres to fit."""
        recent = self.window.latest(self.window.size)
        if self.radius is None:
            self.metric = by_relevance(self._with_older_centres(recent))
            # Not the spheres alone: a radius that is too wide thins them out, and would then widen further.
            reference_rows = self._with_older_centres(self.window.latest(max(self.store.limit, 2)))
            self.new_radius = default_radius(reference_rows, self.metric, self.window.latest(RADIUS_ROWS)) or 1.0
        else:
            # After the warm-up, only a feature that is new or was constant can still get a scale.
            warm = self._seen > self.warm_up_rows
            fixed = self.metric if warm else Metric.empty().resized(self.store.layout)
            metric = unit_range(recent, fixed, most_axes=self.max_bytes // (32 * self.volume_samples))
            if warm and all(
                map(np.array_equal, (metric.scales, metric.mismatches), (fixed.scales, fixed.mismatches), strict=True)
            ):
                return
            self.metric = metric
        self._rebuild(recent)

    def _with_older_centres(self, recent: Rows) -> Rows:
        """The recent rows, which may all be of one class, and the centres of the spheres from before them."""
        births = self.store.spheres.births[: len(self.store)]
        older = self.store.centres(np.flatnonzero(births < self._seen - len(recent.labels)))
        return Rows.concatenate([older, recent])

    def _rebuild(self, recent: Rows) -> None:
        """Learn the whole stream again while the window still holds it, and after that the spheres' centres."""
        rows, births = recent, np.arange(len(recent.labels))
        if len(births) < self._seen:
            slots = self.store.oldest_first()
            rows, births = self.store.centres(slots), self.store.spheres.births[slots]
        self.store.clear(len(births))
        rule, scratch = self._rule()
        replay(rule, rows, births, scratch)

    def _schedule_rescale(self) -> None:
        # A rebuild costs as much as a row for each sphere, so a large memory waits longer.
        seen = self._seen
        due = seen + min(seen, max(MAX_RESCALE_GAP, len(self.store)))
        self.next_rescale = min(due, self.warm_up_rows) if seen < self.warm_up_rows else due

    def _rescale_soon(self) -> None:
        self.next_rescale = min(self.next_rescale, self._seen + max(RADIUS_ROWS, len(self.store) // 4))

    def _resize(self, layout: Layout) -> None:
        if layout.columns != self.store.layout.columns:
            self.metric = self.metric.resized(layout)
            self._rescale_soon()
        self.store.resize(layout)
        self.window.resize(layout)
        self.calibration = platt.resized(self.calibration, layout.classes)

    def _fits(self, layout: Layout) -> bool:
        return (
            self.store.layout == self.window.layout == layout
            and len(self.calibration) == layout.classes
            and self.store.words == self._words
            and (len(self.metric.scales), len(self.metric.mismatches)) == layout.columns
            and 0 < self.new_radius < np.inf
        )

    def _typical_numbers(self) -> F64:
        numbers = np.sort(self.window.latest(16 * VARIANTS).numbers, axis=0)
        return numbers[(2 * np.arange(VARIANTS) + 1) * len(numbers) // (2 * VARIANTS)]

    @property
    def _words(self) -> int:
        """The 64-bit words that each sphere needs for its sample points."""
        return words_for(self.volume_samples) if self.memory == "rule-preserving" else 0

    @property
    def _seen(self) -> int:
        """The number of labelled rows. Unlike `n_learnt`, it is up to date in the middle of a step."""
        return self.counters["seen"].item()

    @property
    def remembered(self) -> dict[str, int | list[int]]:
        return {"spheres": len(self.store)}

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.encoder, self.store, self.window.ring, self.calibration, *self.metric))
