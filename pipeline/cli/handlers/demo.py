"""`driftwell demo`: a broker, a worker and a replay, watched through the output topics."""

import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
import webbrowser
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from rich.console import Console
from rich.live import Live

from ....generators import Messages, Source, SyntheticStream
from ....models import LEARNERS, DriftwellError
from ...engine import Route
from ...engine.warm_up import warm_up
from ...kafka.broker import LocalBroker, free_port
from ...kafka.cluster import Cluster
from ...kafka.reading import read
from ...kafka.topics import ensure_all
from ...settings import OUTPUTS, Settings
from ..source_options import SourceOptions
from .demo_view import DemoView
from .replay import replay_to_app

_RECURRING = SyntheticStream("sine", (1, 2, 3, 1, 2, 3), rows_per_concept=12_000)
_WATCHABLE_RATE = 6_000  # rows a second
_LAST_LOOK_SECONDS = 2.5  # for an open dashboard to show the end


def run_demo(
    name: str | None,
    learners: list[str],
    reading: SourceOptions,
    rate: float | None,
    stay: bool,
    say: Callable[[str], object],
) -> None:
    if name is None:
        rows = min(_RECURRING.rows, reading.limit or sys.maxsize)
        source = Source("sine", rows, partial(_RECURRING.chunks, reading.seed), reading.limit)
        rate = rate or _WATCHABLE_RATE
    else:
        source = reading.open(name)
    learners = list(dict.fromkeys(learners))
    if unknown := set(learners) - set(LEARNERS):
        raise DriftwellError(f"unknown learner {min(unknown)!r}; choose from {', '.join(LEARNERS)}")

    # Compiling in a thread swaps the warning filters, and may drop the one that `requests` adds on import.
    warnings.filterwarnings("ignore", module="urllib3")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="driftwell-")))
        compiled = ThreadPoolExecutor(1).submit(warm_up, learners, say)  # while Kafka starts
        broker = stack.enter_context(LocalBroker(folder, say=say))
        compiled.result()
        # Nothing comes from the user's variables, which may describe a real app.
        routes = [Route(keys=learner, learner=learner) for learner in learners]
        settings = Settings.model_construct(
            bootstrap=broker.address, partitions=1, learner=learners[0], routes=routes, http_port=free_port()
        )
        with Cluster(settings) as cluster:
            ensure_all(cluster)
        say("Starting a worker")
        check_worker = stack.enter_context(_worker(settings, folder / "worker.log"))
        while not check_worker():
            time.sleep(0.05)
        dashboard = f"http://{settings.http_host}:{settings.http_port}/"
        say(f"Dashboard: {dashboard}{'' if stay else ' (until the stream ends; --stay keeps it)'}")
        if opened := _has_a_screen():
            threading.Thread(target=webbrowser.open, args=[dashboard], daemon=True).start()
        _watch(source, settings, rate, check_worker)
        if stay:
            say(f"\nStill running; Ctrl-C ends it. Try: driftwell tail events --bootstrap {broker.address}")
            while True:
                check_worker()
                time.sleep(0.5)
        if opened:
            time.sleep(_LAST_LOOK_SECONDS)


def _has_a_screen() -> bool:
    """Without a display, a text browser would take over the terminal."""
    display = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return sys.stdout.isatty() and bool(display)


@contextmanager
def _worker(settings: Settings, log: Path) -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether the worker is ready, and raises if it has stopped."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("DRIFTWELL_")}
    variables["DRIFTWELL_ROUTES"] = orjson.dumps([route.model_dump() for route in settings.routes]).decode()
    flags = ["--bootstrap", settings.bootstrap, "--learner", settings.learner, "--http-port", str(settings.http_port)]
    with log.open("wb") as output:
        command = [sys.executable, "-P", "-m", "driftwell.pipeline", "worker", *flags]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=variables)

    def check() -> bool:
        if process.poll() is not None:
            raise DriftwellError(f"the worker stopped: {''.join(log.read_text().splitlines()[-1:])}")
        return "Ready" in log.read_text()

    try:
        yield check
    finally:
        process.kill()
        process.wait()


def _once_for_each(learners: list[str], source: Source) -> Source:
    """Each row under each learner's name, which is the key that is routed to it."""

    def chunks() -> Iterator[Messages]:
        for chunk in source.chunks():
            values = [value for value in chunk.to_messages().values for _ in learners]
            yield Messages(values, [learner.encode() for learner in learners] * len(chunk))

    return Source(source.name, None, chunks)


def _watch(source: Source, settings: Settings, rate: float | None, check_worker: Callable[[], bool]) -> None:
    learners = settings.learners
    bursts = replay_to_app(_once_for_each(learners, source), settings, None, None, rate and rate * len(learners))
    outcome: list[int | Exception] = []

    def send() -> None:
        try:
            outcome.append(sum(bursts))
        except Exception as error:
            outcome.append(error)

    threading.Thread(target=send, daemon=True).start()
    view = DemoView(console := Console(highlight=False), learners, source.rows)
    roles = {settings.topic(role): role for role in OUTPUTS}
    starts = [TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in roles]

    def show(records: list[Any]) -> None:
        for record in records:
            if key := record.key():  # an event about the whole partition has none
                view.show(roles[record.topic()], key.decode(), orjson.loads(record.value()))
            starts[list(roles).index(record.topic())].offset = record.offset() + 1

    with Live(view, console=console, transient=True, refresh_per_second=8):
        for records in read(settings, starts, follow=True):
            show(records)
            check_worker()
            if outcome and isinstance(outcome[0], Exception):
                raise outcome[0]
            if outcome == [view.answered]:
                break
        for records in read(settings, starts):  # the last events may come after the last prediction
            show(records)
    console.print(view.summary())
