"""`auto` on business streams and with late labels, beside retrained boosters and Vowpal Wabbit.

A folder holds CSV files whose last column is the label. Its `streams.json` gives each one's positive label, delay in
rows, unscored share at the start and metric, and its `peer-scores.tsv` the peers' scores.
"""

import csv
import json
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import orjson
import pandas as pd
from sklearn.metrics import average_precision_score

from driftwell.generators import open_source
from driftwell.pipeline.engine.warm_up import warm_up
from driftwell.pipeline.evaluation import Input, evaluate

from .learners import summary_of
from .table import Table

_PEERS = {"vw": "Vowpal Wabbit", "lightgbm": "LightGBM", "catboost": "CatBoost"}
_RETRAININGS = 20
Spec = dict[str, Any]


def _streams(folder: Path) -> list[tuple[str, Path, Spec]]:
    specs = json.loads((folder / "streams.json").read_text())
    return [(name, folder / f"{name}.csv.gz", spec) for name, spec in specs.items()]


def score(path: Path, spec: Spec, without: str | None = None) -> tuple[float, float]:
    """The stream's metric and the calibration error, from the predictions that `evaluate` writes."""
    labels = pd.read_csv(path).iloc[:, -1]
    with tempfile.TemporaryDirectory() as folder:
        config, output = Path(folder, "driftwell.toml"), Path(folder, "predictions.jsonl")
        config.write_text(f"[[routes]]\npositive = {json.dumps(spec['positive'])}\n" if "positive" in spec else "")
        options = {"target": labels.name, "label_delay": spec["delay"] or None}
        run = evaluate(path, "auto", {"without": without}, config=config, predictions=output, **options)
        first = int(spec["score_from"] * len(labels))
        said, labels = [*map(orjson.loads, output.read_bytes().splitlines()[first:])], labels[first:]
    if "positive" in spec:
        figure = average_precision_score(labels == spec["positive"], [message["score"] or 0.0 for message in said])
    else:
        figure = np.mean(labels == [message["prediction"] for message in said])
    return float(figure), run.summary()["calibration_error"]


def accuracy(folders: list[Path], without: str | None = None) -> None:
    """Average precision or accuracy on each folder's streams, beside the peers' stored scores."""
    for folder in folders:
        with (folder / "peer-scores.tsv").open() as file:
            peers = {row["stream"]: row for row in csv.DictReader(file, delimiter="\t")}
        table, rows = Table("stream", "delay", "`auto`", *_PEERS.values(), "lead", "calibration error"), []
        for name, path, spec in _streams(folder):
            ours, error = score(path, spec, without)
            rows.append((ours, ours - float(peers[name]["best_peer"]), error))
            others = (peers[name][peer] for peer in _PEERS)
            table.add(name, f"{spec['delay']:,}", f"{ours:.4f}", *others, f"{rows[-1][1]:+.4f}", f"{error:.3f}")
        ours, lead, error = map(fmean, zip(*rows, strict=True))
        table.add("mean", "", f"{ours:.4f}", *[""] * len(_PEERS), f"{lead:+.4f}", f"{error:.3f}")


def speed(folder: Path, catboost: bool = False) -> None:
    """Processor time for a row, beside Vowpal Wabbit's. It needs `vowpalwabbit`, and with --catboost `catboost`.

    `auto` and Vowpal Wabbit's Python interface get rows that are already in memory in their own form, and the
    stream's delay. The two that read a file have no delay, since Vowpal Wabbit's reader cannot have one.
    """
    warm_up(["auto"], print)
    headings = (
        "`auto`, µs",
        "VW in Python, µs",
        "ratio",
        "`auto` from CSV, µs",
        "VW's reader, µs",
        "CatBoost, times `auto`",
    )
    table = Table("stream", *headings)
    for name, path, spec in _streams(folder):
        frame = pd.read_csv(path).drop(columns="time", errors="ignore")
        features, labels = frame.iloc[:, :-1], frame.iloc[:, -1]
        classes = (labels == spec["positive"]).to_numpy(int) if "positive" in spec else pd.factorize(labels)[0]
        source = open_source(str(path), target=str(labels.name), label_delay=spec["delay"] or None)
        ours = _seconds(partial(summary_of, "auto", [*map(Input.of, source.chunks())]))
        from_file = _seconds(partial(evaluate, path, "auto", target=labels.name))
        in_python, reader = _vowpal_wabbit(features, classes, spec)
        retrainings = catboost and "text" not in spec and _seconds(partial(_retrain, features, classes, spec))
        micros = [f"{1e6 * seconds / len(frame):.1f}" for seconds in (ours, in_python, from_file, reader)]
        ratios = f"{in_python / ours:.1f}x", f"{retrainings / ours:.0f}x" if retrainings else ""
        table.add(name, *micros[:2], ratios[0], *micros[2:], ratios[1])


def _seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def _vowpal_wabbit(features: pd.DataFrame, classes: np.ndarray, spec: Spec) -> tuple[float, float]:
    """The seconds of one pass through its Python interface, and of one through its own reader."""
    from vowpalwabbit import Workspace  # type: ignore

    def field(name: str, value: Any) -> str:
        if name in spec.get("text", ()):
            return " ".join(re.findall(r"\w+", str(value).lower()))
        if isinstance(value, str):
            return re.sub(r"[\s:|]", "_", value)
        return "" if np.isnan(value) else f"log:{np.arcsinh(value):.4f} bin{np.arcsinh(value):.0f}"

    rows = [" ".join(f"|{name} {field(name, value)}" for name, value in x.items()) for x in features.to_dict("records")]  # type: ignore
    binary, delay = "positive" in spec, spec["delay"]
    examples = [f"{label} {row}" for label, row in zip(2 * classes - 1 if binary else classes + 1, rows, strict=True)]
    options = "--quiet -b 22 " + ("--loss_function logistic" if binary else f"--oaa {classes.max() + 1}")
    model = Workspace(options)

    def one_pass() -> None:
        for number, row in enumerate(rows):
            model.predict(row)
            if number >= delay:
                model.learn(examples[number - delay])

    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "rows.vw")).write_text("\n".join(examples))
        return _seconds(one_pass), _seconds(lambda: Workspace(f"{options} --data {data}").finish())


def _retrain(features: pd.DataFrame, classes: np.ndarray, spec: Spec) -> None:
    """CatBoost on every label known so far, after each twentieth of the stream that is scored."""
    from catboost import CatBoostClassifier  # type: ignore

    categories, step = list(features.select_dtypes(exclude="number")), -(-len(classes) // _RETRAININGS)
    features = features.fillna(dict.fromkeys(categories, ""))
    for start in range(int(spec["score_from"] * len(classes)), len(classes), step):
        model = CatBoostClassifier(150, 0.1, cat_features=categories, thread_count=1, allow_writing_files=False)
        model.fit(features[: start - spec["delay"]], classes[: start - spec["delay"]], verbose=0)
        model.predict_proba(features[start : start + step])
