"""`driftwell replay`."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from ....generators import Source
from ....generators.replay import replay
from ...kafka.clients import client_settings
from ...kafka.cluster import Cluster
from ...kafka.topics import ensure_input
from ...settings import Settings


def replay_to_app(
    source: Source, settings: Settings, key: str | None, keys: int | None, rate: float | None
) -> Iterator[int]:
    with Cluster(settings) as cluster:
        ensure_input(cluster)
    name = Path(source.name).name.split(".")[0] if key is None else key
    names = [f"{name}-{number}" for number in range(keys)] if keys and keys > 1 else [name]
    return replay(
        source,
        client_settings(settings) | {"compression.type": settings.compression},
        settings.topic("examples"),
        [name.encode(errors="surrogateescape") for name in names],
        keep_own_keys=key is None and keys is None,
        rate=rate,
    )


def replay_with_progress(
    source: Source, settings: Settings, key: str | None, keys: int | None, rate: float | None
) -> None:
    bursts, sent, console = replay_to_app(source, settings, key, keys, rate), 0, Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=source.rows and source.rows * (2 if source.schedule else 1))
        for count in bursts:
            sent += count
            progress.update(task, completed=sent)
    print(f"Sent {sent:,} {'records' if source.schedule else 'rows'} to {settings.topic('examples')}")
