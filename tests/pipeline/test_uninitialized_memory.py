"""No uninitialised byte reaches a snapshot: it is the same whatever fresh memory contains."""

import numpy as np
import pytest

from driftwell.models import LEARNERS
from driftwell.models.core import snapshot
from driftwell.pipeline.engine import CheckpointStore
from tests.engines import new_engine, outputs_of
from tests.samples import fingerprint, unruly


def fill_new_arrays(monkeypatch, byte):
    """Make NumPy's uninitialised arrays start full of `byte`."""

    def wrap(allocate):
        def allocate_filled(*arguments, **options):
            array = allocate(*arguments, **options)
            if not array.dtype.hasobject:
                array.ravel("K").view(np.uint8).fill(byte)
            return array

        return allocate_filled

    monkeypatch.setattr(np, "empty", wrap(np.empty))
    monkeypatch.setattr(np, "empty_like", wrap(np.empty_like))


def compute_checkpoint_digests(learner):
    """The digests of a few checkpoints of an engine that has every stage in use."""
    route = {"label_on_expiry": False, "positive": True, "alert_rate": 0.2, "explain": 1}
    engine = new_engine(route, learner=learner, hold_seconds=100, idle_seconds=1000)
    records = []
    for row, (x, y) in enumerate(zip(*unruly(3400), strict=True)):
        records.append(({"id": row, "x": x | {"note": f"word{row % 9} and more"}}, b"k", row))
        if y:
            records.append(({"id": row - 5, "y": y}, b"k", row))
    digests = []
    for start, stop in (0, 7), (7, 300), (300, 2900), (2900, len(records)):
        outputs_of(engine, records[start:stop])
        digests.append(CheckpointStore(0, []).save(engine, stop).digest)
    return digests


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_checkpoint_does_not_depend_on_the_content_of_fresh_memory(learner):
    digests = []
    for byte in 0x00, 0x5A:
        with pytest.MonkeyPatch.context() as monkeypatch:
            fill_new_arrays(monkeypatch, byte)
            digests.append(compute_checkpoint_digests(learner))
    assert digests[0] == digests[1]


@pytest.mark.parametrize("dtype", snapshot._RECORD_NAMES, ids=snapshot._RECORD_NAMES.values())
def test_the_padding_of_a_record_is_stored_as_zeros(dtype):
    dirty = np.full(3 * dtype.itemsize, 0x01, np.uint8).view(dtype)
    clean = np.zeros(3, dtype)
    for field in dtype.names:
        clean[field] = dirty[field]
    assert fingerprint(dirty) == fingerprint(clean)
    assert fingerprint(dirty[::2]) == fingerprint(clean[:2])
