import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwell.generators import PAPER_STREAMS, SourceError, SyntheticStream
from driftwell.generators.synthetic.stream import FAMILIES
from driftwell.pipeline.evaluation.experiments.cdcms import concept_differences
from driftwell.pipeline.evaluation.experiments.cdcms_paper import TABLE_II


def collect(stream, seed=1):
    chunks = list(stream.chunks(seed))
    table = pa.Table.from_batches([chunk.features for chunk in chunks])
    labels = pa.concat_arrays([chunk.labels for chunk in chunks]).to_numpy(zero_copy_only=False)
    columns = {name: table[name].to_numpy() for name in table.column_names}
    return columns, labels == FAMILIES[stream.family].classes[0], np.concatenate([c.concepts for c in chunks])


@pytest.mark.parametrize("name", TABLE_II)
def test_concepts_differ_as_much_as_the_paper_says(name):
    measured = [figure for row in concept_differences(name) for figure in row]
    # Both sides sample a million rows (0.07 points of error between them), and the paper rounds.
    assert measured == pytest.approx([figure for row in TABLE_II[name] for figure in row], abs=0.2)


def test_the_paper_has_twenty_streams():
    assert len(PAPER_STREAMS) == 20
    assert PAPER_STREAMS["agr2-gradual"] == SyntheticStream("agrawal", (7, 4, 6, 5, 2, 9), 20_000, 2000)
    assert PAPER_STREAMS["sine1-abrupt"].drift_points == (20_000, 40_000)


@pytest.mark.parametrize(("family", "concept"), [("sine", 1), ("sea", 5), ("stagger", 1), ("agrawal", 10)])
def test_classes_balance_without_alternating(family, concept):
    _, labels, _ = collect(SyntheticStream(family, [concept], 10_000))
    assert labels.mean() == pytest.approx(0.5, abs=0.02)
    assert np.mean(labels[1:] == labels[:-1]) == pytest.approx(0.5, abs=0.02)


def test_a_recurring_concept_draws_fresh_rows():
    columns, _, _ = collect(PAPER_STREAMS["sine1-abrupt"])
    assert len(np.unique(columns["x1"])) == 60_000


def test_a_gradual_drift_follows_the_sigmoid():
    _, _, concepts = collect(SyntheticStream("sine", (1, 2), width=8000))
    expected = 1 / (1 + np.exp(-4 * (np.arange(40_000) - 20_000) / 8000))
    shares = (concepts == 2).reshape(20, -1).mean(axis=1)
    assert shares == pytest.approx(expected.reshape(20, -1).mean(axis=1), abs=0.03)


def test_sea_flips_a_tenth_of_its_labels():
    columns, labels, _ = collect(SyntheticStream("sea", [1]))
    assert np.mean(labels != (columns["x1"] + columns["x2"] <= 8)) == pytest.approx(0.1, abs=0.01)


def test_agrawal_moves_features_after_labelling():
    columns, labels, _ = collect(SyntheticStream("agrawal", [1]))
    age = columns["age"]
    assert set(age[labels != ((age < 40) | (age >= 60))]) == {*range(37, 43), *range(57, 63)}
    assert (columns["salary"].min(), columns["salary"].max()) == (20_000, 150_000)
    assert not columns["commission"][columns["salary"] > 81_500].any()


@settings(max_examples=20, deadline=None)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.integers(1, 4000), st.integers(0, 99))
def test_each_row_obeys_its_stated_concept(sequence, length, seed):
    columns, labels, concepts = collect(SyntheticStream("sine", sequence, length), seed)
    assert np.array_equal(concepts, np.repeat(sequence, length))
    by_concept = [concept(columns) for concept in FAMILIES["sine"].concepts.values()]
    assert np.array_equal(labels, np.choose(concepts - 1, by_concept))


@pytest.mark.parametrize("arguments", [("cosine", [1]), ("sea", [6]), ("sea", []), ("sea", [1], 0)])
def test_an_impossible_description_is_refused(arguments):
    with pytest.raises(SourceError):
        SyntheticStream(*arguments)
