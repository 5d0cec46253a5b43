"""`auto`: fast and slow boosted trees, neighbours, linear models and entity profiles, under a stacker.

sparse_parts.py and then ensemble.py take each row through them.
This file has the work between rows: alarms, refits and rescaling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from threading import get_ident
from typing import Annotated, ClassVar, Literal, get_args

import numpy as np

from ..core.actions import StepActions
from ..core.arrays import F64, I64, Array, Records, within
from ..core.batch import Batch, Cells
from ..core.bound_call import Typed, call_typed
from ..core.learner import Event, Learner, require, state
from ..core.reasons import TYPICAL, Cause, column_effects
from ..core.rows import Answers, Layout, Rows
from ..core.simd import WIDTH
from ..core.snapshot import stored
from ..drift.change_point import ALARM_EVIDENCE, ChangePoint, ErrorRise
from ..drift.monitor import DriftMonitor
from .booster import Booster
from .boosting import BoostingParameters, boost
from .calibration import KNOT, new_knots
from .class_shares import ClassShares
from .ensemble import BASE_MODELS, COUNTERS, SLOW_TREES, KernelState, Scratch, run_ensemble, shared_scratch
from .history import History
from .linear import Linear
from .memo import memo_bytes
from .neighbours import MAX_ROWS, Neighbours
from .reasons import ExplainedRow, gains_by_column
from .repository import ModelRepository
from .scaling import Scale
from .schedule import Schedule
from .slow_trees import SlowTrees
from .sparse_parts import PreparedRows, SparseParts
from .stacker import Stacker

Part = Literal[
    "trees", "change_point", "memory", "neighbours", "linear", "stacker", "profiles", "sparse_linear", "slow_trees"
]
PARTS = get_args(Part)
_NO_BOOSTER = Booster.blank()
_IMPORTANCE_FADING = 0.9999  # a row
_SCALE_ROWS, _RECALL_ROWS, _REVIEW_ROWS = 256, 256, 512
_NEIGHBOUR_BYTES = 600_000  # each row reads them all, so they must stay in the processor's cache
_MAX_CELLS = 2**20  # rows times classes, which bounds the time of a refit
# The slow trees start once there are so many categories, or labels are so many rows late, or a class has so little of
# an even share, or so many rows have passed without an alarm. Until then the fast trees do as well, at far less cost.
_MANY_CATEGORIES, _LONG_DELAY, _RARE_SHARE, _LONG_CALM = 64, 100, 0.1, 32_768
# The work that a row earns for their fits, in units of about a nanosecond.
_SLOW_WORK, _SLOW_WORK_FOR_NUMBERS, _SLOW_WORK_BY_WEIGHT, _MAX_PAID_CLASSES = 2_000, 250, 5_000, 8
_COLLAPSE = 0.25  # an accuracy that falls below this share of what it was has collapsed


@stored("Auto")
@dataclass(eq=False, kw_only=True)
class Auto(Learner):
    """The most accurate learner, and the default. Its confidence is calibrated.

    >>> model = Auto(min_confidence=0.9)
    >>> model = model.partial_fit([{"amount": 5}, {"amount": 900}] * 50, ["ok", "fraud"] * 50)
    >>> model.predict_one({"amount": 850})
    'fraud'
    >>> model.predict_one({"country": "NL"}) is None
    True
    """

    observes_arrivals: ClassVar[bool] = True

    max_bytes: int = 128 * 2**20
    min_confidence: float = 0.0  # it abstains below this
    history_rows: int = 8192  # the most rows that the trees are fitted on
    without: Part | None = None  # for ablations

    counters: Annotated[Records, COUNTERS, "1"] = state()
    schedule: Schedule = state()
    history: History = state()
    scale: Scale = state()
    importance: Annotated[F64, "feature"] = state()  # the numeric features first
    latest: Booster | None = state(default=None)
    recalled: Booster | None = state(default=None)
    repository: ModelRepository = state()
    neighbours: Neighbours = state()
    linears: list[Linear] = state()
    stacker: Stacker = state()
    calibration: Annotated[Records, KNOT, "knot"] = state(default_factory=new_knots)
    all_errors: ChangePoint = state()
    rare_errors: ChangePoint = state()
    hits_at_fit: int = state(default=0)
    hits_at_review: int = state(default=0)
    sparse: SparseParts = state(default_factory=SparseParts)
    slow: SlowTrees = state(default_factory=SlowTrees)
    shares: ClassShares = state(default_factory=ClassShares.blank)
    delay: Annotated[I64, "1"] = state(default_factory=lambda: np.zeros(1, np.int64))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.min_confidence <= 1, "min_confidence", "from 0 to 1")
        require(1024 <= self.history_rows <= 65_536, "history_rows", "from 1024 to 65536")
        require(self.without in (None, *PARTS), "without", f"one of {', '.join(PARTS)}")
        self.counters, self.schedule = np.zeros(1, COUNTERS), Schedule()
        self.history = History(self.history_rows, 5 * self._budget_share)
        self.scale, self.importance = Scale.unknown(0), np.zeros(0)
        self.repository = ModelRepository(DriftMonitor(4 * self._budget_share))
        self.neighbours = Neighbours.of(self.history.latest(0), self.scale, WIDTH)
        self.linears = [Linear.blank(), Linear.blank()]
        voting = (
            self._lanes(*BASE_MODELS) if self.without == "stacker" else self._lanes("trees", "linear", "neighbours")
        )
        self.stacker = Stacker.of(voting, learning=self._lanes(*BASE_MODELS) * (self.without != "stacker"))
        self.all_errors, self.rare_errors = ChangePoint.new(), ChangePoint.new()
        self.counters["next_trigger"] = 1

    def _lanes(self, *parts: str) -> list[int]:
        return [lane for part in parts if part != self.without for lane in BASE_MODELS[part]]

    def _prepare(self, batch: Batch, order: Array, rows: Rows, actions: StepActions, explaining: bool) -> PreparedRows:
        prepared = self.sparse.prepare(
            batch, order, rows, actions, self.encoder.layout.classes, self._sparse_budgets, explaining
        )
        if self.slow.reserve(0, self.sparse.inputs):
            vars(self).pop("_kernel_state", None)
        return prepared

    def _bind_prepare(self, cells: Cells, rows: Rows) -> tuple[PreparedRows, Callable[[], bool]]:
        classes = self.encoder.layout.classes
        prepared = PreparedRows.blank(rows, self.sparse.inputs, len(self.sparse.linear.class_rows))
        return prepared, self.sparse.bind(cells, prepared, classes, self._sparse_budgets)

    @property
    def _memo_bytes(self) -> int:
        return memo_bytes(self.encoder.layout.classes, self.sparse.inputs)

    def _run(self, rows: PreparedRows, start: int, stop: int, answers: Answers) -> int:
        layout = self.encoder.layout
        scratch = shared_scratch(sum(layout.columns), layout.classes, get_ident())
        return call_typed(run_ensemble, self._kernel_state, scratch, rows, start, stop, answers) or stop

    def _bind(self, rows: PreparedRows, start: int, stop: int, answers: Answers) -> partial[int]:
        layout = self.encoder.layout
        scratch = Scratch.of(sum(layout.columns), layout.classes, for_single_rows=True)
        return partial(run_ensemble, self._kernel_state.value, scratch, rows, start, stop, answers)

    @cached_property
    def _kernel_state(self) -> Typed:
        """The kernel's first argument. Whatever replaces one of its parts must drop it."""
        latest, newest = self.latest or _NO_BOOSTER, self.history.newest
        previous = self.repository.candidates[-1].model if self.repository.candidates else _NO_BOOSTER
        arrays = KernelState(
            self.counters,
            (latest.trees, previous.trees, (self.recalled or _NO_BOOSTER).trees),
            latest.priors,
            (self.slow.booster or _NO_BOOSTER).trees,
            self.scale,
            self.neighbours,
            (self.linears[0], self.linears[1]),
            self.stacker,
            self.calibration,
            self.all_errors,
            self.rare_errors,
            self.shares,
            np.inf if self.without == "change_point" else ALARM_EVIDENCE,
            self.schedule.alarm,
            float(self.min_confidence),
            self.delay,
            newest.ring,
            newest.pushed,
            self.slow.derived,
            self.slow.pending,
        )
        return Typed.of(arrays)

    def _on_trigger(self) -> list[Event]:
        n, _, next_trigger = self.counters.item()
        if n < next_trigger:
            return []
        vars(self).pop("_kernel_state", None)
        events, schedule, monitor, room = [], self.schedule, self.repository.monitor, self.history.reserve()
        if rise := self.all_errors.rise or self.rare_errors.rise:
            events += self._on_alarm(rise, n)
        elif monitor.changing and n - schedule.reviewed >= _REVIEW_ROWS:
            events += self._review(n)
        events += monitor.announce(self, n)
        if not self.slow.started and n >= schedule.rescale and self._wants_slow_trees(n):
            self.slow.start(self.history, n, 6 * self._budget_share)
        if self.slow.started:
            room = min(room, self.slow.advance(self.history, n, self._slow_work, 6 * self._budget_share) - n)
        if n >= schedule.rescale:
            self._rescale(n)
        if n >= schedule.refit:
            self._refit(n)
        self._shrink_to_fit()

        review = monitor.announce_at or (schedule.reviewed + _REVIEW_ROWS if monitor.changing else n + room)
        self.counters["next_trigger"] = next_trigger = min(n + room, schedule.rescale, schedule.refit, review)
        self.slow.reserve(next_trigger - n, self.sparse.inputs)
        self.all_errors, self.rare_errors = self.all_errors.grown(), self.rare_errors.grown()
        return events

    def _on_alarm(self, rise: ErrorRise, n: int) -> list[Event]:
        """Tell the monitor, and restart the trees from the row at which the errors rose."""
        only_rare, monitor = not self.all_errors.rise, self.repository.monitor
        if self.latest and not only_rare:
            rows = self.history.latest(n - rise.began + 1)
            if self.shares.explain(rise, rows.labels, self.latest.predict(rows) != rows.labels):
                self.all_errors = ChangePoint.new()
                return []
        reference = self.repository.interrupt(self._since_alarm)
        events = monitor.on_alarm(self, rise, n - self.schedule.reviewed, reference, only_rare)
        has_collapsed = rise.after < _COLLAPSE * rise.before
        # A bad spell must not cost the weights of a long memory, least of all one that was over long ago.
        if not self.slow.started or (has_collapsed and not self._has_late_labels):
            self.stacker.forget()
        if has_collapsed and monitor.announce_at:
            monitor.announce_at = n  # the answers are about to turn over, which must not happen unannounced
        self.schedule.restart(n, rise.began - 1)
        self.hits_at_review = self.counters["hits"].item()
        self.all_errors, self.rare_errors = ChangePoint.new(), ChangePoint.new()
        self.shares = ClassShares.blank(self.encoder.layout.classes)
        return events

    @property
    def _slow_work(self) -> float:
        """What a row earns for fitting the slow trees: more where they are likely to help, and as they gain weight."""
        base = _SLOW_WORK if self._has_late_labels or self._has_ids else _SLOW_WORK_FOR_NUMBERS
        classes = min(self.encoder.layout.classes, _MAX_PAID_CLASSES) if self._has_late_labels else 1
        return (base + _SLOW_WORK_BY_WEIGHT * self.stacker.share_of(SLOW_TREES)) * max(classes - 1, 1)

    @property
    def _has_late_labels(self) -> bool:
        return self.delay.item() >= _LONG_DELAY

    @property
    def _has_ids(self) -> bool:
        return sum(self.encoder.layout.categories) >= _MANY_CATEGORIES

    def _wants_slow_trees(self, n: int) -> bool:
        priors = self.latest.priors if self.latest and self.latest.rows >= 1024 else np.ones(1)
        return self.without != "slow_trees" and bool(
            self._has_ids
            or self._has_late_labels
            or priors.min() * len(priors) < _RARE_SHARE
            or n - self.schedule.alarm >= _LONG_CALM
        )

    def _accuracy_of(self, model: Booster, rows: int) -> float:
        latest = self.history.latest(rows)
        return float(np.mean(model.predict(latest) == latest.labels))

    def _review(self, n: int) -> list[Event]:
        """Score the present and the reference models on the rows since the last review, for the drift monitor."""
        rows, hits = self.history.latest(n - self.schedule.reviewed), self.counters["hits"].item()
        own_hits = (hits - self.hits_at_review) * len(rows.labels) // (n - self.schedule.reviewed)
        self.schedule.reviewed, self.hits_at_review = n, hits
        return self.repository.monitor.review(self, len(rows.labels), own_hits, self._recall(rows))

    def _recall(self, rows: Rows) -> list[int]:
        """Let the stored model that does best on the rows vote. Returns each reference model's hits."""
        best, reference_hits = self.repository.recall(rows)
        self.recalled = None if self.without == "memory" else best
        return reference_hits

    def _importances(self, model: Booster) -> tuple[Array, Array]:
        latest, layout = self.latest or _NO_BOOSTER, self.encoder.layout
        return _resized(model.gains, model.trees.numeric, layout), _resized(latest.gains, latest.trees.numeric, layout)

    def _rescale(self, n: int) -> None:
        self.schedule.rescaled(n)
        changed = self.scale.update(self.history.latest(_SCALE_ROWS).numbers)
        if changed or self._neighbour_capacity() != len(self.neighbours.labels):
            self._rebuild_neighbours(self.neighbours)

    def _neighbour_capacity(self) -> int:
        """How many rows the neighbours must be able to hold by the next rescaling."""
        affordable = min(2 * self._budget_share, _NEIGHBOUR_BYTES) // (4 * len(self.importance) + 2) - WIDTH
        wanted = 1 << (self.schedule.rescale - 1).bit_length()
        return max(WIDTH, min(wanted, MAX_ROWS, 1 << affordable.bit_length() - 1))

    def _rebuild_neighbours(self, earlier: Neighbours | None) -> None:
        self.neighbours = Neighbours.of(
            self.history.latest(self._neighbour_capacity()), self.scale, self._neighbour_capacity(), earlier
        )

    def _refit(self, n: int) -> None:
        schedule, layout, hits = self.schedule, self.encoder.layout, self.counters["hits"].item()
        rows = self.history.latest(min(n - schedule.start, self.history_rows, _MAX_CELLS // layout.classes))
        same_concept = self._since_alarm
        if same_concept:
            self.repository.retire(same_concept, hits - self.hits_at_fit, n - schedule.fitted)
        if schedule.alarm and (not same_concept or n - schedule.alarm < _REVIEW_ROWS):
            self._recall(rows.last(_RECALL_ROWS))

        parameters = BoostingParameters.within(self._budget_share // 2, layout.classes)
        earlier = _resized(same_concept.gains, same_concept.trees.numeric, layout) if same_concept else None
        self.latest = boost(rows, parameters, self.scale, self.importance, earlier, seed=n)
        self.importance = self.importance * _IMPORTANCE_FADING ** (n - schedule.fitted) + self.latest.gains
        self.neighbours.set_weights(self.importance, layout.numeric, n - schedule.fitted)
        schedule.refitted(n, self.latest)
        self.hits_at_fit = hits

    @classmethod
    def compile_refits(cls) -> None:
        rows = Rows(np.arange(128.0).reshape(64, 2), np.zeros((64, 0), np.uint16), np.arange(64, dtype=np.int32) // 32)
        (scale := Scale.unknown(2)).update(rows.numbers)
        boost(rows, BoostingParameters(), scale, np.ones(2), None, seed=0).predict(rows)

    def erase_profiles(self, entities: I64) -> bool:
        return self.sparse.profiles.erase(entities)

    def _shrink_to_fit(self) -> None:
        while self._dense_bytes > 15 * self._budget_share and (self.repository.forget_one() or self.recalled):
            self.recalled = None

    def _resize(self, layout: Layout) -> None:
        vars(self).pop("_kernel_state", None)
        narrower = self.history.newest.layout
        self.history.resize(layout)
        self.sparse.add_classes(layout.classes)
        self.shares = self.shares.resized(layout.classes)
        self.linears = [linear.resized(layout, self._budget_share) for linear in self.linears]
        if layout.columns != narrower.columns:
            self.scale = self.scale.resized(layout.numeric)
            self.importance = _resized(self.importance, narrower.numeric, layout)
            self._rebuild_neighbours(None)
            self.neighbours.set_weights(self.importance, layout.numeric, 0)
        self.schedule.rescale = self.counters["next_trigger"] = self.counters["n"].item() + 1
        self.slow.reserve(1, 0)
        self._shrink_to_fit()

    def _fits(self, layout: Layout) -> bool:
        boosters = (
            self.latest,
            self.recalled,
            *self.repository.boosters,
            *(past.model for past in self.repository.candidates),
        )
        return (
            all(
                type(booster) is Booster and booster.trees.fit_in(layout) for booster in boosters if booster is not None
            )
            and self.history.newest.layout == layout
            and len(self.calibration) == len(new_knots())
            and len(self.scale.centres) == layout.numeric
            and len(self.importance) == len(self.neighbours.weights) == sum(layout.columns)
            and within(self.neighbours.labels, 0, max(layout.classes, self.neighbours.added.item() == 0))
            and [linear.fits(layout) for linear in self.linears] == [True, True]
            and len(self.shares.classes) == layout.classes
            and len(self.sparse.linear.class_rows) in (0, layout.classes)
            and self.slow.fits(layout)
        )

    def _typical_numbers(self) -> F64:
        return self.scale.centres + np.outer(1.25 * TYPICAL, self.scale.spreads)  # those are mean absolute deviations

    def _causes(self, inputs: PreparedRows, position: int, cells: Cells, source: int, target: int) -> list[Cause]:
        row, table = ExplainedRow.of(inputs, position, cells, source, target, self.encoder), self.sparse.profiles
        prepare = partial(row.variants, table=table, pages=self.slow.sample.pages)
        latest = self.latest or _NO_BOOSTER
        prior = dict(zip(latest.trees.classes.tolist(), latest.priors.tolist(), strict=True)).get(target, 0.0)
        effects = column_effects(self, inputs.rows, position, target, prepare)
        return [row.cause(column, effect, table, self.encoder, prior) for column, effect in effects]

    def _importance(self) -> F64:
        """The gains of the fast and the slow trees, by the weight of their votes."""
        fast, slow = self.importance / (self.importance.sum() or 1), self.slow.booster
        if not slow:
            return fast
        gains = gains_by_column(
            slow.gains, (slow.trees.numeric, slow.trees.categorical), self.sparse.profiles, self.encoder
        )
        weight = sum(map(self.stacker.share_of, self._lanes("slow_trees", "sparse_linear")))
        return (1 - weight) * fast + weight * gains / (gains.sum() or 1)

    @property
    def _since_alarm(self) -> Booster | None:
        """The latest booster, if it was fitted after the last alarm."""
        return self.latest if self.schedule.fitted >= self.schedule.alarm else None

    @property
    def _budget_share(self) -> int:
        """A 32nd of `max_bytes`. The dense parts get 16, the profiles 5, the sparse model 5 and the slow trees 6."""
        return int(min(self.max_bytes, 2**40)) // 32

    @property
    def _sparse_budgets(self) -> tuple[int, int]:
        budget = 5 * self._budget_share
        return budget * (self.without != "profiles"), budget * (self.without != "sparse_linear")

    @property
    def concept(self) -> int:
        return self.repository.monitor.current

    @property
    def remembered(self) -> dict[str, int | list[int]]:
        monitor = [reference.concept for reference in self.repository.monitor.references]
        return {"models": len(self.repository.boosters), "concepts": monitor}

    @property
    def nbytes(self) -> int:
        return self._dense_bytes + self.sparse.nbytes + self.slow.nbytes + self.shares.classes.nbytes

    @property
    def _dense_bytes(self) -> int:
        parts = self.encoder, self.history, self.repository, self.neighbours, self.latest, self.recalled
        arrays = *(linear.weights for linear in self.linears), self.all_errors.errors, self.rare_errors.errors
        return sum(part.nbytes for part in (*parts, *arrays) if part is not None) + 48 * len(self.importance) + 1024


def _resized(by_feature: Array, numeric: int, layout: Layout) -> Array:
    """A value for each feature, in a wider layout. It was made with `numeric` numeric features; new ones get zero."""
    if len(by_feature) == sum(layout.columns):
        return by_feature
    wide = np.zeros(sum(layout.columns))
    wide[:numeric] = by_feature[:numeric]
    wide[layout.numeric :][: len(by_feature) - numeric] = by_feature[numeric:]
    return wide
