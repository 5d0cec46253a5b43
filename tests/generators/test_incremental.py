import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from driftwell.generators import MovingRBF, RotatingHyperplane, open_source


def table(stream, seed=1):
    chunks = list(stream.chunks(seed))
    points = np.vstack([np.column_stack(chunk.features.columns) for chunk in chunks])
    return points, np.concatenate([chunk.labels.to_pylist() for chunk in chunks])


@pytest.mark.parametrize("kind", [MovingRBF, RotatingHyperplane])
def test_a_seed_fixes_rows_in_the_unit_cube_with_balanced_classes(kind):
    stream = kind(rows=12_345, features=4, classes=5, speed=0.01)
    points, labels = table(stream)
    assert points.shape == (12_345, 4)
    assert 0 <= points.min() <= points.max() <= 1
    assert np.unique(labels, return_counts=True)[1] / 12_345 == pytest.approx([0.2] * 5, abs=0.025)
    assert np.array_equal(points, table(stream)[0])
    assert not np.array_equal(points, table(stream, seed=2)[0])


@pytest.mark.parametrize("kind", [MovingRBF, RotatingHyperplane])
def test_noise_is_the_share_of_wrong_labels(kind):
    clean, noisy = (table(kind(rows=20_000, classes=3, noise=noise))[1] for noise in (0, 0.2))
    assert np.mean(clean != noisy) == pytest.approx(0.2, abs=0.01)


def test_a_centroid_moves_at_its_speed_and_never_jumps():
    points, labels = table(MovingRBF(rows=25_000, centroids=2, spread=0, speed=0.001))
    rows = np.flatnonzero(labels == "class1")
    speeds = np.linalg.norm(np.diff(points[rows], axis=0), axis=1) / np.diff(rows)
    assert np.median(speeds) == pytest.approx(0.001)
    assert speeds.min() < 0.00099 < speeds.max() < 0.00101  # a bounce shortens a step


def test_the_plane_turns_at_its_speed():
    points, labels = table(RotatingHyperplane(rows=21_000, features=3, speed=0.00005))
    first, last = (LogisticRegression().fit(points[part], labels[part]) for part in (slice(1000), slice(20_000, None)))
    cosine = first.coef_[0] @ last.coef_[0] / np.linalg.norm(first.coef_) / np.linalg.norm(last.coef_)
    assert np.arccos(cosine) == pytest.approx(1, abs=0.1)


def test_they_open_by_name_and_have_no_drift_points():
    assert open_source("RBF").stream == MovingRBF()
    source = open_source("hyperplane", limit=7)
    assert (source.rows, sum(map(len, source.chunks())), source.stream.drift_points) == (7, 7, ())
