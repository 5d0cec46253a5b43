"""A snapshot as one file: a zip archive of its blobs, named by digest, with the head first."""

import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

from ..errors import SnapshotError
from .snapshot import pack, unpack

_MARK = b"driftwell"


def write(value: object, path: Path) -> None:
    blobs = pack(value)
    # Written beside the target and then renamed, so that a failure spares the file that was there.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with zipfile.ZipFile(draft, "w") as archive:
            archive.comment = _MARK
            for blob in blobs:
                archive.writestr(zipfile.ZipInfo(blob.digest), blob.data)
        draft.replace(path)


def read(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.comment != _MARK:
                raise SnapshotError("it is not a Driftwell model")
            return unpack(archive.namelist()[0], archive.read)
    except (zipfile.BadZipFile, LookupError, EOFError, RuntimeError, ValueError, zlib.error) as error:
        raise SnapshotError(f"cannot load {path}: it is damaged, or not a Driftwell model") from error
    except SnapshotError as error:
        raise SnapshotError(f"cannot load {path}: {error}") from error
