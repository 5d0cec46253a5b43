"""Driftwell beside its peers. Run `python -m benchmarks` from the checkout, on an otherwise idle machine."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from driftwell.generators import open_source
from driftwell.pipeline.kafka.broker import LocalBroker

from . import (
    auto,
    business,
    dashboard,
    droplets,
    entry_point_targets,
    events,
    faults,
    features,
    label_order,
    learners,
    monitors,
    payments,
    pipelines,
    reasons,
    sensor,
    starting,
    state,
    topics,
    wire_formats,
)

cli = typer.Typer(help=__doc__, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
ONE_OF_EACH_FAMILY = ["agr3-gradual", "sea1-abrupt", "sine2-gradual", "sta1-abrupt"]
KAFKA_STREAM = "agr4-gradual"


@contextmanager
def _broker() -> Iterator[LocalBroker]:
    with tempfile.TemporaryDirectory(prefix="driftwell-") as folder, LocalBroker(Path(folder)) as broker:
        yield broker


def _bench(broker: LocalBroker, source: str) -> pipelines.Bench:
    return pipelines.Bench(broker.address, broker.folder, open_source(source))


@cli.callback(invoke_without_command=True)
def headline(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        compare_learners()
        compare_pipelines(brief=True)


@cli.command("learners")
def compare_learners(
    sources: Annotated[list[str] | None, typer.Argument()] = None,
    learner: list[str] | None = None,
    limit: int | None = None,
    forest: Annotated[str | None, typer.Option(help="arf or srp, in place of each learner's usual peer.")] = None,
) -> None:
    """Each learner beside MOA's, on one core."""
    learners.compare(
        sources or ONE_OF_EACH_FAMILY, learner or ["auto", "cdcms", "htnb", "ozabag", "oaue"], limit, forest
    )


cli.command("held-out", help="Accuracy on River's data sets and generators, beside MOA's forests.")(auto.held_out)
cli.command(help="auto without each of its parts, as means over the sources.")(auto.ablation)
cli.command(help="auto beside River's ARF, when one row in 200 is positive.")(auto.rare_classes)
cli.command(help="The longest that a refit holds up a row.")(auto.longest_pause)
cli.command("reasons", help="What explaining 1% of the rows costs.")(reasons.cost_of_reasons)
cli.command("business")(business.accuracy)
cli.command("business-speed")(business.speed)
cli.command("entry-points")(entry_point_targets.everything)
cli.command("label-order")(label_order.compare_feeds)
cli.command("sensor")(sensor.replay_stand_in)


@cli.command("events")
def score_events(learner: list[str] | None = None, seed: int = 2027) -> None:
    """Drift and recurrence events against the generators' truth."""
    events.score(learner or ["auto", "cdcms"], seed)


@cli.command("droplets")
def measure_droplets(sources: Annotated[list[str] | None, typer.Argument()] = None, limit: int | None = None) -> None:
    """Droplets' speed at the paper's settings, and how often it answers and is right on the given sources."""
    droplets.paper_rate()
    if sources:
        droplets.answers(sources, limit)


@cli.command("kafka")
def compare_pipelines(
    source: Annotated[str, typer.Argument()] = KAFKA_STREAM, rows: int = 2_000_000, brief: bool = False
) -> None:
    """One worker's throughput beside Kafka Streams and, unless --brief, the peers in Python."""
    with _broker() as broker:
        pipelines.compare(_bench(broker, source), rows, brief)


@cli.command()
def latency() -> None:
    """From produce to committed prediction, beside Kafka Streams; and the cost of an idle worker."""
    with _broker() as broker:
        pipelines.compare_latency(_bench(broker, KAFKA_STREAM))


@cli.command()
def keys(learner: str = "auto") -> None:
    """Memory, speed and checkpoint traffic with thousands of keys."""
    with _broker() as broker:
        state.many_keys(_bench(broker, KAFKA_STREAM), learner)


@cli.command()
def hand_over() -> None:
    """How long the partitions stand still after SIGTERM and after SIGKILL."""
    with _broker() as broker:
        state.hand_overs(_bench(broker, KAFKA_STREAM))


@cli.command()
def long_run() -> None:
    """Speed, memory and the changelogs' size over 20 million rows."""
    with _broker() as broker:
        state.long_run(_bench(broker, KAFKA_STREAM), broker.folder / "data")


@cli.command()
def late_labels() -> None:
    """Speed and memory with late labels, and forward and replay beside a worker."""
    with _broker() as broker:
        for measure in topics.late_labels, topics.held_memory, topics.feeders:
            measure(_bench(broker, KAFKA_STREAM))


@cli.command()
def formats(source: Annotated[str, typer.Argument()] = KAFKA_STREAM, rows: int = 600_000) -> None:
    """One worker on the same rows as plain messages, as nested records under a route, as Avro and as Protobuf."""
    with _broker() as broker:
        wire_formats.compare(_bench(broker, source), rows)


@cli.command("features")
def time_features(rows: list[int] | None = None, case: list[str] | None = None) -> None:
    """Ids, text, dates, late labels and reasons through each entry point, on 1,000, 50,000 and 500,000 rows."""
    with _broker() as broker:
        features.measure(broker.address, broker.folder, rows or [1000, 50_000, 500_000], case or [])


@cli.command()
def threads() -> None:
    """A worker with a slow learner on four partitions, beside that learner alone."""
    with _broker() as broker:
        pipelines.threads(_bench(broker, KAFKA_STREAM))


@cli.command("payments")
def forward_payments(file: Path) -> None:
    """A gzipped CSV of payments through forward and a worker, with a fraud-only feed and reasons."""
    with _broker() as broker:
        payments.through_forward_and_a_worker(broker.address, broker.folder, file)


@cli.command("starting")
def time_starts() -> None:
    """A first evaluate, which compiles, and a worker's start."""
    with _broker() as broker:
        starting.measure(broker.address, broker.folder)


@cli.command("input-drift")
def input_drift(sources: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """How surely a broken feature is named; and on the sources, the events, their cost and the expected accuracy."""
    monitors.measure(sources or [KAFKA_STREAM])


@cli.command("dashboard")
def watch_dashboard() -> None:
    """What watching the dashboard costs a worker."""
    with _broker() as broker:
        dashboard.cost_of_watching(_bench(broker, KAFKA_STREAM))


@cli.command("faults")
def strike(count: Annotated[int, typer.Option(min=2)] = 300, seed: int = 1, learner: str = "auto") -> None:
    """A long random series of faults, with every output checked. The workers' logs stay in the folder it names."""
    print(logs := Path(tempfile.mkdtemp(prefix="driftwell-faults-")))
    faults.strike(logs, count, seed, learner)


@cli.command()
def first_starts(count: int = 20) -> None:
    """Start new apps on three brokers, with no topic made by hand."""
    with tempfile.TemporaryDirectory(prefix="driftwell-") as folder:
        faults.first_starts(Path(folder), count)


@cli.command()
def large_records() -> None:
    """A worker's peak memory on a backlog of 1,500 records of 1 MB that compress well."""
    with _broker() as broker:
        state.large_records(broker.address, broker.folder)


cli()
