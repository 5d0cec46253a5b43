"""The stored format: old files open, new fields do no harm, and damage gives an error."""

import json
import subprocess
import sys
from compression import zstd
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from driftwell.models import CDCMS, LEARNERS, HoeffdingTree, Learner, SnapshotError
from driftwell.models.core import migrations, snapshot
from tests.models.saved_models import PAYMENT_ROWS, RELEASES, describe, get_release_directory, make_payments, rows
from tests.samples import fingerprint, reloaded, synthetic


def assert_opens_whole(path, xs, ys):
    model = Learner.load(path.with_suffix(".driftwell"))
    expected = json.loads(path.with_suffix(".json").read_text())
    assert fingerprint(reloaded(model)) == fingerprint(model)
    actual = describe(model, xs, ys)
    assert (actual["held"], actual["events"]) == (expected["held"], expected["events"])
    np.testing.assert_allclose(actual["probabilities"], expected["probabilities"], atol=1e-3)
    assert actual["hits"] >= 0.99 * expected["hits"]
    return model


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", LEARNERS)
def test_a_released_model_opens_whole_and_continues_learning(name, release):
    model = assert_opens_whole(get_release_directory(release) / name, *rows())
    assert type(model) is LEARNERS[name]


def test_a_released_auto_with_ids_and_text_completes_its_slow_fit():
    path = get_release_directory("0.3.0") / "auto-payments"
    xs, ys = make_payments(PAYMENT_ROWS)
    assert_opens_whole(path, xs, ys)

    model = Learner.load(path.with_suffix(".driftwell"))
    previous_booster = model.slow.booster
    fit_rows = slice(model.n_learnt, model.slow.fit.next_step + 256 * model.slow.fit.steps)
    model.partial_fit(xs[fit_rows], ys[fit_rows])
    assert model.slow.booster is not previous_booster
    assert model.forget_entity("card", "c7")


@pytest.fixture
def saved(tmp_path):
    CDCMS().partial_fit(*synthetic("sine", [1, 2], 1500)).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:900] + bytes(8) + data[908:], lambda _: b"a,b\n1,2\n"],
    ids=["cut short", "overwritten", "foreign"],
)
def test_a_damaged_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(SnapshotError, match="damaged, or not a Driftwell model"):
        CDCMS.load(saved)


@pytest.mark.parametrize("data", [b"", b"not zstd", zstd.compress(b"\2\0\0\0[]")])
def test_a_foreign_blob_with_the_right_digest_is_refused(data):
    with pytest.raises(SnapshotError, match="damaged"):
        snapshot.unpack(snapshot.digest_of(data), lambda _: data)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda forest: forest._replace(weights=forest.weights.astype("f4")), "Forest.weights has the wrong type"),
        (lambda forest: forest._replace(blocks=forest.blocks[:-1]), "Forest.blocks has the wrong type or shape"),
        (lambda forest: forest._replace(blocks=forest.blocks + 999), "parts of its Forest"),
        (lambda forest: forest._replace(trees=np.tile(forest.trees, 2)), "parts of its Forest"),
        (lambda forest: HoeffdingTree().fit([[1]], [0]).tree_pool.forest, "parts of its HoeffdingTree"),
    ],
)
def test_the_error_names_the_damaged_part(damage, reason):
    tree = HoeffdingTree().partial_fit(*synthetic("sine", [1], 1500))
    tree.tree_pool.forest = damage(tree.tree_pool.forest)
    with pytest.raises(SnapshotError, match=reason):
        reloaded(tree)


@pytest.mark.slow
def test_no_damage_to_a_models_state_crashes_the_process():
    run = subprocess.run(
        [sys.executable, "-m", "tests.models.damage", "40"], cwd=Path(__file__).parents[2], timeout=600
    )
    assert run.returncode == 0


def test_a_newer_format_is_refused(saved, monkeypatch):
    monkeypatch.setattr(snapshot, "FORMAT", 0)
    with pytest.raises(SnapshotError, match="from a newer Driftwell"):
        CDCMS.load(saved)


def test_another_learners_file_is_refused(saved):
    with pytest.raises(SnapshotError, match="holds a CDCMS, not a HoeffdingTree"):
        HoeffdingTree.load(saved)


def test_a_parameter_of_a_looser_type_is_kept():
    assert reloaded(CDCMS(max_bytes=1e7, fading=1).fit([[1]], [0])).max_bytes == 10**7


@dataclass
class Old:
    count: int


@dataclass
class Extended:
    count: int
    extra: list = field(default_factory=list)


@dataclass
class Renamed:
    rows: int


def carried(value, reader, writers_steps=(), readers_steps=(), **stored_as):
    """Written by one release and read by another, each with its own class under one stored name."""

    def release(patch, cls, steps, **stored_as):
        patch.setattr(snapshot, "_TYPES", {})
        patch.setitem(migrations.STEPS, "Thing", steps)
        snapshot.stored("Thing", **stored_as)(cls)

    with pytest.MonkeyPatch.context() as patch:
        release(patch, type(value), writers_steps)
        (blob,) = snapshot.pack(value)
        release(patch, reader, readers_steps, **stored_as)
        return snapshot.unpack(blob.digest, lambda _: blob.data)


def test_a_new_field_gets_its_default_and_an_older_reader_skips_it():
    assert carried(Old(3), Extended) == Extended(3, [])
    assert carried(Extended(3, [CDCMS().tree_pool]), Old) == Old(3)  # that reader does not know a TreePool


def test_a_class_and_its_fields_can_be_renamed_with_no_change_of_format():
    assert carried(Old(3), Renamed, rows="count") == Renamed(3)
    with pytest.raises(SnapshotError, match=r"Thing\.rows is missing"):
        carried(Old(3), Renamed)


def test_a_migration_runs_once_and_stops_an_older_reader():
    steps = [migrations.renaming(lambda fields: fields.update(rows=2 * fields["rows"]), count="rows")]
    assert carried(Old(3), Renamed, readers_steps=steps) == Renamed(6)
    assert carried(Renamed(6), Renamed, steps, steps) == Renamed(6)
    with pytest.raises(SnapshotError, match="only a newer Driftwell"):
        carried(Renamed(6), Old, writers_steps=steps)
