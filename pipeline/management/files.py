"""Models as files: one learner, as `Learner.save` writes it, or a bundle of all that an app holds."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...models import Learner, SnapshotError
from ...models.core import archive
from ...models.core.snapshot import Blob, pack
from ..engine import Key, LabelJoin, ModelEntry
from ..engine.join import pack_join, unpack_join
from ..engine.key_model import KeyModel
from ..engine.keys import key_from_text, key_to_text


class Partition(NamedTuple):
    """What a bundle holds of one partition."""

    models: dict[Key, ModelEntry]
    join: LabelJoin | None = None
    offset: int | None = None  # of the next record that it needs


class Bundle(NamedTuple):
    """The content of a file that `models export --all` writes."""

    topic: str | None  # the input of the app that it came from
    partitions: list[Partition]


def write_model(entry: ModelEntry, path: Path) -> None:
    entry.copy_of_learner().save(path)


def write_bundle(bundle: Bundle, path: Path) -> None:
    def plain(blobs: list[Blob]) -> list[Any]:
        return [(table, digest, np.frombuffer(data, np.uint8)) for table, digest, data in blobs]

    partitions = [
        {
            "models": [(key_to_text(key), plain(entry.packed())) for key, entry in models.items()],
            "late": plain(pack_join(join) if join else []),
            "offset": offset,
        }
        for models, join, offset in bundle.partitions
    ]
    archive.write({"topic": bundle.topic, "partitions": partitions}, path)


def read_file(path: Path) -> ModelEntry | Bundle:
    """A file of either kind. Every model is opened, so that nothing unreadable can get into a checkpoint."""
    try:
        value = archive.read(path)
        if isinstance(value, Learner):
            return _opened(pack(KeyModel(value)))
        return Bundle(value["topic"], [*map(_partition, value["partitions"])])
    except OSError, SnapshotError:
        raise
    except Exception as error:  # a foreign file can end in any error at all
        raise SnapshotError(f"cannot load {path}: it is damaged, or not a Driftwell model") from error


def _partition(saved: dict[str, Any]) -> Partition:
    def blobs(plain: list[Any]) -> list[Blob]:
        return [Blob(table, digest, data.tobytes()) for table, digest, data in plain]

    models = {key_from_text(key): _opened(blobs(plain)) for key, plain in saved["models"]}
    return Partition(models, unpack_join(blobs(saved["late"])), saved["offset"])


def _opened(blobs: list[Blob]) -> ModelEntry:
    model = ModelEntry(blobs=blobs).live()
    if not (isinstance(model.learner, Learner) and model.learner.nbytes):
        raise TypeError
    return ModelEntry(blobs=pack(model))
