"""Fetching, compiling and starting the Java peers. It needs Maven and JDK 25."""

import os
import subprocess
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import orjson
import platformdirs
import pyarrow as pa

from driftwell.generators import Rows, Source, write_source

SOURCES = Path(__file__).parent / "peers"
FORESTS = {"arf": "meta.AdaptiveRandomForest -s 10", "srp": "meta.StreamingRandomPatches -s 10"}
# What each of our learners is measured against.
MOA_PEERS = {
    "auto": "meta.OnlineAccuracyUpdatedEnsemble",
    "cdcms": "meta.OnlineAccuracyUpdatedEnsemble",
    "droplets": "lazy.SAMkNN",
    "htnb": "trees.HoeffdingTree -l NB",
    "ozabag": "meta.OzaBag -l (trees.HoeffdingTree -l NB) -s 10",
    "oaue": "meta.OnlineAccuracyUpdatedEnsemble -l (trees.HoeffdingTree -l NB) -n 10 -w 500",
}


@cache
def _classpath() -> str:
    folder = platformdirs.user_cache_path("driftwell") / f"peers-{zlib.crc32((SOURCES / 'pom.xml').read_bytes()):08x}"
    if not folder.exists():
        fetch = ["mvn", "-q", "dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        subprocess.run(fetch, cwd=SOURCES, check=True)
    classpath = f"{folder}{os.pathsep}{folder}/*"
    subprocess.run(["javac", "--release", "25", "-cp", classpath, "-d", folder, *SOURCES.glob("*.java")], check=True)
    return classpath


def write_arff(source: Source, folder: Path) -> Path:
    """MOA classifies only if the label is nominal, so integer labels become text."""

    def chunks() -> Iterator[Rows]:
        return (Rows(chunk.features, chunk.labels.cast(pa.string())) for chunk in source.chunks())

    write_source(Source(source.name, source.rows, chunks), path := folder / "rows.arff")
    return path


def run_moa(arff: Path, learner: str, runs: int = 1) -> list[dict]:
    """The `accuracy` and `rows_per_second` of each run."""
    return [*map(orjson.loads, subprocess.check_output(java("Moa", arff, learner, runs)).splitlines())]


def java(main: str, *arguments: object) -> list[str]:
    return ["java", "-cp", _classpath(), main, *map(str, arguments)]
