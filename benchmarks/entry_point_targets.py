"""The speed targets of the entry points, beside River and MOA. Each function can be run alone; `share` shrinks it."""

import subprocess
import time

import orjson
from river.forest import ARFClassifier

from driftwell.generators import open_source
from driftwell.models import LEARNERS
from driftwell.pipeline.kafka.broker import LocalBroker

from .entry_points import NARROW, PARTS, driftwell, one_by_one, records, scratch, seconds_of, warmed
from .java import MOA_PEERS, java, write_arff
from .pipelines import Bench
from .table import Table

_RIVER_ROWS = {"sine2-abrupt": 40_000, "sea1-abrupt": 40_000, "agr3-abrupt": 10_000}


def _verdict(ratio: float, is_met: bool) -> tuple[str, str]:
    return f"{ratio:.2f}x", "met" if is_met else "MISSED"


def beside_river(share: float = 1) -> None:
    """One row at a time, cdcms and auto are at least 10 times as fast as ARF.

    River compiles its trees' work on numbers, but not on categories, so the streams have both kinds.
    """
    names = warmed([name for name in ("cdcms", "auto") if name in LEARNERS])
    table = Table("one row at a time", "learner", "rows/s", "ARF's rows/s", "ratio", "at least 10x")
    for stream, rows in _RIVER_ROWS.items():
        xs, ys = records(open_source(stream, limit=int(rows * share)))
        nominal = [name for name, value in xs[0].items() if isinstance(value, str)]
        peer = len(xs) / seconds_of(one_by_one, ARFClassifier(seed=1, nominal_attributes=nominal or None), xs, ys)
        for name in names:
            rate = len(xs) / seconds_of(one_by_one, LEARNERS[name](), xs, ys)
            table.add(stream, f"`{name}`", f"{rate:,.0f}", f"{peer:,.0f}", *_verdict(rate / peer, rate >= 10 * peer))


def beside_moa(kdd: str = "kddcup99", learners: list[str] | None = None, limit: int = 10**6) -> None:
    """`evaluate` on KDD, start to finish, takes at most half of MOA's time. MOA is given plain ARFF."""
    with scratch() as folder:
        arff = write_arff(open_source(kdd, limit=limit), folder)
        table = Table("KDD, start to finish", "seconds", "MOA's seconds", "ratio", "at most 0.5x")
        for name in warmed(learners or ["htnb", "ozabag"]):
            task = f"EvaluateInterleavedTestThenTrain -l ({MOA_PEERS[name]}) -s (ArffFileStream -f {arff}) -f {limit}"
            peer = seconds_of(_run_moa, java("moa.DoTask", task))
            ours = seconds_of(driftwell, "evaluate", kdd, "--learner", name, "--limit", limit)
            table.add(f"`{name}`", f"{ours:.1f}", f"{peer:.1f}", *_verdict(ours / peer, ours <= peer / 2))


def _run_moa(command: list[str]) -> None:
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    assert b"classifications correct" in printed, printed  # MOA exits with 0 whatever happens


def replay_beside_worker(kdd: str = "kddcup99", share: float = 1) -> None:
    """`replay` of a file is faster than a worker with the fastest learner. Neither's start-up counts."""
    warmed(["htnb"])
    with scratch() as folder, LocalBroker(folder / "kafka") as broker:
        bench = Bench(broker.address, folder, open_source("sine1-abrupt", limit=1))
        table = Table("file", "`replay`, rows/s", "the worker with `htnb`", "ratio", "over 1x")
        for title, file in (NARROW.heading, NARROW.csv(folder, 6 * share)), ("KDD", kdd):
            with bench.app() as app:
                start_up, whole = (
                    seconds_of(driftwell, "replay", file, "--keys", 8, *limit, app=app)
                    for limit in (["--limit", 1], [])
                )
                ours, topic = sum(app.ends()) / (whole - start_up), app.examples
            worker = bench.throughput("htnb", topic)
            table.add(title, f"{ours:,.0f}", f"{worker:,.0f}", *_verdict(ours / worker, ours > worker))


def ten_times_the_rows(learners: list[str] | None = None, share: float = 1) -> None:
    """Ten times the rows costs ten times the time, and no more: each learner's own, and that of `evaluate` with all."""
    flags = [flag for name in warmed(learners) for flag in ("--learner", name)]
    rows, times = int(50_000 * share), []
    with scratch() as folder:
        file = NARROW.csv(folder, 10 * rows / NARROW.rows)
        for limit in rows, 10 * rows:
            began = time.perf_counter()
            printed = driftwell("evaluate", file, "--json", "--limit", limit, *flags).splitlines()
            whole = time.perf_counter() - began
            times.append({f"`{run['learner']}`": run["seconds"] for run in map(orjson.loads, printed)})
            times[-1]["`evaluate` with all, start to finish"] = whole
    table = Table("seconds", f"{rows:,} rows", f"{10 * rows:,} rows", "ratio", "at most 10x")
    for title, few in times[0].items():
        many = times[1][title]
        table.add(title, f"{few:.3f}", f"{many:.3f}", *_verdict(many / few, many <= 10 * few))


def everything(kdd: str = "kddcup99") -> None:
    """The table of every entry point, and then the targets. `kdd` may be the path of a local copy."""
    for part in PARTS:
        part()
    beside_river()
    beside_moa(kdd)
    replay_beside_worker(kdd)
    ten_times_the_rows()
