import numpy as np
import pytest

from driftwell.generators import ConceptSequence, MovingRBF, SourceError, SyntheticStream, open_source

SEA = 'family = "sea"\nconcepts = [1, 5, 2]\n'


def test_each_drift_has_its_own_point_and_width(save):
    source = open_source(save(SEA + "rows = 30_000\ndrift_points = [700, 20_000]\nwidths = [1, 6000]", "a.toml"))
    assert source.stream == ConceptSequence("sea", [1, 5, 2], 30_000, (700, 20_000), (1, 6000))
    concepts = np.concatenate([chunk.concepts for chunk in source.chunks()])
    assert np.array_equal(np.flatnonzero(concepts == 1), np.arange(700))
    expected = 1 / (1 + np.exp(-4 * (np.arange(30_000) - 20_000) / 6000))
    assert (concepts == 2).reshape(15, -1).mean(axis=1) == pytest.approx(
        expected.reshape(15, -1).mean(axis=1), abs=0.03
    )


@pytest.mark.parametrize("width", [1, 300])
def test_even_drifts_give_the_same_rows_however_they_are_described(width):
    (even,) = SyntheticStream("sine", (1, 3, 1), 500, width).chunks(4)
    (listed,) = ConceptSequence("sine", (1, 3, 1), 1500, (500, 1000), (width, width)).chunks(4)
    assert even.to_messages() == listed.to_messages()


def test_a_file_can_describe_each_kind_of_stream(save):
    assert open_source(save(SEA + "width = 9", "A.TOML")).stream == SyntheticStream("sea", [1, 5, 2], width=9)
    assert open_source(save('family = "rbf"\nspeed = 0', "a.toml")).stream == MovingRBF(speed=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "family must be one of sine, .*hyperplane$"),
        ("family = [1]", r"family must be .*got \[1\]"),
        ("family =", "not valid TOML"),
        (b"\xff", "not valid TOML"),
        ('family = "sea"', "concepts is missing"),
        ('family = "sea"\nconcepts = 1', "concepts must be a list"),
        ('family = "sea"\nconcepts = [6]', "concepts must be a whole number from 1 to 5, got 6"),
        (SEA + "drift_points = [1, 2]", "rows is missing"),
        (SEA + "rows = 9\ndrifts = [1, 2]", "unknown field 'drifts'; .* drift_points"),
        (SEA + "rows = 9\ndrift_points = [3]", "drift_points must have one entry fewer than concepts: 2, not 1"),
        (SEA + "rows = 9\ndrift_points = [3, 9]", "drift_points must be a whole number from 1 to 8, got 9"),
        (SEA + "rows = 9\ndrift_points = [3, 3]", "must rise"),
        (SEA + "rows = 9\ndrift_points = [3, 4]\nwidths = [2]", "widths must have one entry fewer"),
        (SEA + "width = 1.5", "width must be a whole number"),
        ('family = "rbf"\nclasses = 11', "centroids must be a whole number from 11"),
        ('family = "rbf"\nrows = true', "rows must be a whole number"),
        ('family = "hyperplane"\nnoise = nan', "noise must be a number from 0 to 1"),
        ('family = "hyperplane"\ncentroids = 3', "unknown field 'centroids'"),
    ],
)
def test_a_faulty_description_is_refused_in_one_line(save, text, message):
    with pytest.raises(SourceError, match=rf"\A.*a\.toml: .*{message}.*\Z"):
        open_source(save(text, "a.toml"))


def test_an_absent_description_is_refused(tmp_path):
    with pytest.raises(SourceError, match=r"absent\.toml: no such file"):
        open_source(str(tmp_path / "absent.toml"))
