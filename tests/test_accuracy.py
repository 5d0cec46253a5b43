"""The learners on the CDCMS paper's own files and on real streams, against its Table III and MOA."""

import csv
import json

import numpy as np
import pytest

from benchmarks.business import score
from driftwell.pipeline.evaluation import evaluate
from tests.shared_data import DATA, needs_data

pytestmark = [pytest.mark.accuracy, needs_data]


def faded_accuracies(names, learners):
    """In per cent, as [learner, stream]."""
    runs = (evaluate(DATA / "paper-streams" / f"{name}.arff.gz", learner) for name in names for learner in learners)
    return 100 * np.array([run.summary()["faded_accuracy"] for run in runs]).reshape(20, len(learners)).T


def test_the_papers_accuracy_is_reached_with_one_set_of_defaults():
    with (DATA / "peer-accuracy.tsv").open() as file:
        paper = {
            row["stream"]: float(row["paper_cdcms"])
            for row in csv.DictReader(file, delimiter="\t")
            if row["paper_cdcms"]
        }
    cdcms, htnb = faded_accuracies(paper, ["cdcms", "htnb"])
    assert cdcms.mean() >= 88.92
    assert (cdcms - list(paper.values())).min() >= -1.5
    assert htnb.mean() >= 76.22 - 0.5


def test_auto_is_level_with_the_best_peer_on_every_stream_and_far_ahead_on_average():
    with (DATA / "peer-accuracy.tsv").open() as file:
        peers = list(csv.DictReader(file, delimiter="\t"))
    runs = [evaluate(next(DATA.glob(f"[pr]*/{peer['stream']}*.gz")), "auto").summary() for peer in peers]
    ours = 100 * np.array([run["faded_accuracy"] for run in runs[:20]] + [run["accuracy"] for run in runs[20:]])
    assert ours[:20].mean() >= 94.8
    assert ours[20:].mean() >= 79.6
    assert (ours - [float(peer["best_peer"]) for peer in peers]).min() >= -0.3
    assert np.mean([run["calibration_error"] for run in runs[20:]]) < 0.03


def test_each_baseline_comes_within_a_point_and_a_half_of_the_papers_mean():
    paper = {"ozabag": 77.81, "dp": 86.29, "oaue": 88.51, "rcd": 86.77, "ddd": 87.16}
    names = sorted(path.name.removesuffix(".arff.gz") for path in (DATA / "paper-streams").glob("*.arff.gz"))
    means = dict(zip(paper, faded_accuracies(names, paper).mean(axis=1), strict=True))
    assert {learner: mean for learner, mean in means.items() if mean < paper[learner] - 1.5} == {}


@pytest.mark.parametrize(("folder", "tolerance"), [("business", 0.01), ("late", 0.005)])
def test_auto_is_level_with_retrained_boosters_and_vowpal_wabbit(folder, tolerance):
    with (DATA / folder / "peer-scores.tsv").open() as file:
        peers = {row["stream"]: float(row["best_peer"]) for row in csv.DictReader(file, delimiter="\t")}
    specs = json.loads((DATA / folder / "streams.json").read_text())
    ours = {name: score(DATA / folder / f"{name}.csv.gz", spec) for name, spec in specs.items()}
    assert {name: found for name, (found, _) in ours.items() if found < peers[name] - tolerance} == {}
    assert np.mean([error for _, error in ours.values()]) < 0.02
    if folder == "business":
        # LightGBM with hand-built features has 0.628. Ours is 0.64 to 0.68, by the first row and the processor.
        assert ours["handbook"][0] >= 0.63
        assert np.mean([found for found, _ in ours.values()]) >= 0.575  # another processor rounds otherwise
