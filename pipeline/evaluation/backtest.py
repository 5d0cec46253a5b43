"""A whole backtest: from a source and settings to finished evaluations, or to the reason why the run is worthless."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO

from ...generators import Source, SourceError, open_source
from ...generators.delay import Span
from ...models import LEARNERS, DriftwellError, Learner
from ...models.core.learner import Event
from ..cores import usable_cores
from ..engine import Policy, Route, learner_name
from ..engine.decode import decode
from ..engine.routes import LOCATIONS
from ..settings import load_settings
from .inputs import Input
from .run import Evaluation

Say = Callable[[str], object]
_ROWS_TO_TRY = 200
_MOST_BREAKS_NAMED = 5
_MANY_CLASSES = 100


def evaluate(
    source: Any,
    learner: str | None = None,
    parameters: dict[str, Any] | None = None,
    *,
    config: str | Path | None = None,
    score_from: int | str | None = None,
    predictions: str | Path | None = None,
    events: str | Path | None = None,
    **options: Any,
) -> Evaluation:
    """Do what `driftwell evaluate` does, for one source and one learner.

    `source` is a name, a path or a data frame. The other arguments are the command's options, with underscores, such
    as `time_column="time"` and `label_delay="1d..7d"`. The result has the figures of `--json` as its `summary()`, and
    the trained models as its `learners`.

    >>> evaluate("sea1-abrupt", "htnb", limit=2000, label_delay=100).summary()["rows"]
    2000
    """
    backtest = Backtest(config and Path(config), [learner] if learner else [], parameters or {}, score_from)  # type: ignore
    with ExitStack() as stack:
        if not isinstance(source, str | Path):
            source = stack.enter_context(_as_file(source))
        files = [path and stack.enter_context(replacing(Path(path))) for path in (predictions, events)]
        return next(backtest.run([backtest.open(str(source), **options)], *files))[0]  # type: ignore


@contextmanager
def _as_file(frame: Any) -> Iterator[Path]:
    import pyarrow as pa
    import pyarrow.parquet

    table = pa.Table.from_pandas(frame, preserve_index=False) if hasattr(frame, "iloc") else pa.table(frame)
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.parquet.write_table(table, path := Path(folder, "rows.parquet"))
        yield path


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block succeeds. A pipe or a device is written at once."""
    if path.exists() and (not path.is_file() or path.is_relative_to("/dev")):
        with path.open("wb") as file:
            yield file
        return
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".driftwell-") as folder:
        with (draft := Path(folder, path.name)).open("wb") as file:
            yield file
        draft.replace(path)


def open_for_routes(name: str, routes: Sequence[Route], **options: Any) -> tuple[Source, bool]:
    """The source, and whether it is a file of the very records that the routes describe. Those stay as they are."""
    reshapes = any(options.get(option) is not None for option in ("target", "label_delay", "labels", "report_only"))
    if any(route.sets(*LOCATIONS) for route in routes) and not reshapes and Path(name).is_file():
        with suppress(SourceError):
            source = open_source(name, **options, part="records")
            sample = next(source.read()).head(_ROWS_TO_TRY).to_messages()
            content = decode(sample.values, sample.keys or [None] * len(sample), Policy().with_routes(list(routes)))
            if 2 * len(content.batch.invalid) < len(sample):
                return source, True
    return open_source(name, **options), False


@dataclass
class Backtest:
    """Runs one or more learners over sources. Each takes the parameters that it has; one that none has is an error."""

    config: Path | None
    learners: Sequence[str]  # in place of those of the settings
    parameters: dict[str, Any]
    score_from: int | str | None = None
    say: Say = len
    policies: dict[str, list[Policy]] = field(default_factory=dict)  # for each source that has been opened

    def __post_init__(self) -> None:
        self._score_from = None if self.score_from is None else Span.parse(self.score_from, "--score-from")
        own = {name: set(LEARNERS[name].parameter_types()) for name in LEARNERS.keys() & self.learners}
        known, self._settings = set().union(*own.values()), []
        for learner in dict.fromkeys(self.learners or [None]):
            others = known - own.get(learner or "", set())
            parameters = {name: value for name, value in self.parameters.items() if name not in others}
            self._settings.append(load_settings(self.config, learner=learner, parameters=parameters))

    def open(self, name: str, **options: Any) -> Source:
        routes, self._categorical = self._settings[0].routes, options.get("categorical") or ()
        source, as_records = open_for_routes(name, routes, **options)
        if source.label_note:
            self.say(f"{source.name}: {source.label_note}")
        if not as_records and any(route.sets(*LOCATIONS) for route in routes):
            self.say(f"{source.name} says for itself where its features, label and id lie, so the routes are not asked")
        unused = (() if as_records else LOCATIONS) + (("learner", "parameters") if self.learners else ())
        routes = [route.without(*unused) for route in routes]
        if texts := options.get("text"):
            schema = dict.fromkeys([texts] if isinstance(texts, str) else texts, "text")
            routes = [Route(**route.model_dump() | {"schema": route.types | schema}) for route in [*routes, Route()]]
        if options.get("report_only") is not None and all(route.label_on_expiry is None for route in routes):
            raise DriftwellError(
                "with --report-only a model hears of one outcome alone and can learn nothing; give --config a route "
                "with label_on_expiry"
            )
        policies = [settings.policy.with_routes(routes) for settings in self._settings]
        self.policies[source.name] = [*map(self._drop_other_learners, policies)] if self.learners else policies
        return source

    def _drop_other_learners(self, policy: Policy) -> Policy:
        """`policy` without the routes' saved models that are not of its learner, or that this run has yet to save."""
        routes = []
        for route in policy.routes:
            if route.start_from:
                path = Path(route.start_from)
                saved = learner_name(Learner.load(path)) if path.exists() else None
                if saved != policy.learner:
                    cause = f"holds {saved}" if saved else "does not exist"
                    self.say(f"{policy.learner} starts untrained, because start_from {path} {cause}")
                    route = route.without("start_from")
            routes.append(route)
        return policy.with_routes(routes)

    def run(self, sources: Sequence[Source], *files: BinaryIO | None) -> Iterator[list[Evaluation]]:
        """For each source in turn, one evaluation for each learner. `files` take the predictions and the events.

        Sources and learners run side by side, since the kernels release the interpreter's lock.
        """
        cores = usable_cores()
        by_source, by_learner = ThreadPoolExecutor(cores), ThreadPoolExecutor(cores)

        def feed(source: Source) -> list[Evaluation]:
            """The learners go through the source together, so that it is read once."""
            policies, partitions = self.policies[source.name], self._settings[0].partitions
            runs = [
                Evaluation(source.name, one, *files, truth=source.stream, score_from=self._score_from)
                for one in policies
            ]
            for chunk in source.chunks():
                rows = Input.of(chunk, policies[0], partitions)  # they differ only in their learners
                list((by_learner.map if len(runs) > 1 else map)(Evaluation.feed, runs, repeat(rows)))
            return runs

        try:
            map_sources = by_source.map if len(sources) > 1 else map
            yield from map(self._judged, sources, map_sources(feed, sources), strict=True)
        finally:
            for threads in by_source, by_learner:
                threads.shutdown(wait=False, cancel_futures=True)

    def _judged(self, source: Source, runs: list[Evaluation]) -> list[Evaluation]:
        """Say what is worth knowing of finished runs, or raise why they are worthless."""
        for run in runs:
            run.warnings[:] = [event for event in run.warnings if not self._is_settled(event, source)]
        summaries = [run.summary() for run in runs]
        for warning in dict.fromkeys(warning for summary in summaries for warning in summary["warnings"]):
            self.say(f"{source.name}: warning: {warning}")
        for run, summary in zip(runs, summaries, strict=True):
            if problem := _why_worthless(run, summary, source):
                raise DriftwellError(f"{source.name} {problem}")
        for note in dict.fromkeys(note for run in runs for note in notes_on(run)):
            self.say(f"{source.name}: {note}")
        return runs

    def _is_settled(self, warning: Event, source: Source) -> bool:
        """A table's reader, or --categorical, makes numbers text only on purpose."""
        return warning["cause"] == "numbers_as_text" and (source.is_table or warning["feature"] in self._categorical)


def notes_on(run: Evaluation) -> Iterator[str]:
    """What the figures alone would hide."""
    counts = run.counts
    if rejected := [
        f"{counts[f'rejected {kind}']:,} {kind}" for kind in ("rows", "labels") if counts[f"rejected {kind}"]
    ]:
        yield f"rejected {' and '.join(rejected)}; the first was {run.first_reject}"
    if early := sum(engine.join.early_labels for engine in run.engines.values()):
        yield f"{early:,} labels never met their features"
    for drift in run.input_drifts[:_MOST_BREAKS_NAMED]:
        yield f"input drift at row {drift['row'] + 1:,}: {drift['message']}"
    if (more := len(run.input_drifts) - _MOST_BREAKS_NAMED) > 0:
        yield f"the input drifted {more:,} more times; --json lists them"
    labels = run.scorecard.labels
    if len(labels) > _MANY_CLASSES and all(type(label) is int for label in labels):
        yield f"the label has {len(labels):,} different numbers, so it looks continuous; each is learnt as a class"
    if counts["unlabelled"]:
        yield f"{counts['unlabelled']:,} of {counts['rows']:,} rows have no label, so they are not scored"


def _why_worthless(run: Evaluation, summary: dict[str, Any], source: Source) -> str | None:
    counts, policy = run.counts, run.policy
    hold = f"hold_seconds ({min(policy.hold_times):,.0f})"
    if counts["rejected rows"] == counts["rows"]:
        return f"has no valid rows; {run.first_reject or 'none has features'}"
    if 2 * counts["rejected rows"] > counts["rows"]:
        return f"has {counts['rejected rows']:,} rejected rows of {counts['rows']:,}; the first was {run.first_reject}"
    if 2 * counts["too late"] > counts["labels"]:
        late = f"{counts['too late']:,} labels of {counts['labels']:,}"
        return f"has {late} that came after their rows had expired; raise {hold}"
    if run.score_from and not summary["scored"]:
        needs_time = run.score_from.is_time and not counts["timed"]
        return f"has no {'times (see --time-column)' if needs_time else 'labelled row'} for --score-from"
    learnt = {repr(label) for learner in run.learners for label in learner.encoder.classes}
    is_late, classes = bool(counts["labels"]), len(summary["classes"])
    if policy.seeds and not is_late:
        return None
    expires = any(route.label_on_expiry is not None for route in policy.routes)
    if is_late and expires and not counts["learnt"]:
        cause = f"no row is older than {hold}" if counts["timed"] else "its rows have no time (see --time-column)"
        return f"teaches nothing: with label_on_expiry rows are learnt when they expire, and {cause}"
    if source.schedule and not is_late and (only := source.schedule.report_only) is not None:
        return f"teaches nothing: no row has the label {only!r} of --report-only"
    if not (is_late or learnt):
        is_joined = source.schedule and source.schedule.labels is not None
        return f"teaches nothing: {'no id of --labels is among its rows' if is_joined else 'no row has a label'}"
    if is_late and not counts["learnt"] and not policy.seeds:
        return f"teaches nothing: {run.first_reject or 'its labels are all of one class, or met no row'}"
    if is_late and len(learnt) < min(2, classes):
        return f"teaches nothing: of its {classes} classes only {min(learnt)} reached a model in time"
    if is_late and not counts["predicted"]:
        return "teaches nothing in time: every row was answered before the first label had been learnt"
    return None
