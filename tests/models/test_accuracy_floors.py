"""Each learner's accuracy on our own generators, so that a loss shows without any outside data."""

import numpy as np
import pytest

from driftwell.generators import MovingRBF, RotatingHyperplane, SyntheticStream
from driftwell.models import LEARNERS

STREAMS = {
    "agrawal": SyntheticStream("agrawal", [4, 2, 4], 6000),
    "sine": SyntheticStream("sine", [1, 2, 3], 6000, width=1000),
    "sea": SyntheticStream("sea", [5, 1, 4], 6000),
    "rbf": MovingRBF(rows=12_000, features=10, classes=5, centroids=30, spread=0.2),
    "hyperplane": RotatingHyperplane(rows=12_000, features=6, noise=0.05),
}
# In per cent, in the order of STREAMS: a point under what was measured. First the accuracy on the answered rows.
ACCURACY_FLOORS = {
    "auto": [91.3, 93.9, 88.3, 85.0, 89.8],
    "cdcms": [78.0, 87.9, 85.1, 53.4, 88.4],
    "droplets": [91.3, 95.2, 87.9, 96.4, 90.4],
    "htnb": [77.3, 64.8, 82.5, 51.8, 85.2],
    "ozabag": [77.7, 69.8, 83.3, 52.1, 86.0],
    "oaue": [77.6, 84.2, 85.1, 53.5, 87.9],
    "ddd": [77.1, 88.3, 85.0, 52.9, 86.4],
    "dp": [77.3, 83.7, 84.7, 51.8, 85.2],
    "rcd": [77.3, 75.9, 84.8, 51.8, 85.2],
}
# Then the share of rows that are answered. Droplets abstains outside its spheres.
COVERAGE_FLOORS = {name: [99.9] * 5 for name in LEARNERS} | {"droplets": [21.2, 81.5, 67.3, 6.0, 50.8]}


@pytest.fixture(scope="module")
def rows():
    chunks = [list(stream.chunks(1)) for stream in STREAMS.values()]
    return [
        (
            [x for chunk in some for x in chunk.features.to_pylist()],
            [y for chunk in some for y in chunk.labels.to_pylist()],
        )
        for some in chunks
    ]


@pytest.mark.parametrize("name", LEARNERS)
def test_no_learner_falls_under_its_floors(name, rows):
    cases = zip(STREAMS, rows, ACCURACY_FLOORS[name], COVERAGE_FLOORS[name], strict=True)
    for stream, (xs, ys), accuracy_floor, coverage_floor in cases:
        predictions = LEARNERS[name]().test_then_train(xs, ys).predictions
        is_correct = [prediction == y for prediction, y in zip(predictions, ys, strict=True) if prediction is not None]
        assert 100 * np.mean(is_correct) >= accuracy_floor, stream
        assert 100 * len(is_correct) / len(ys) >= coverage_floor, stream
