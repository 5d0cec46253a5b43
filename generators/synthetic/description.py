"""A synthetic stream that a user describes in a TOML file."""

import tomllib
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from ..errors import SourceError
from .incremental import INCREMENTAL, IncrementalStream
from .stream import FAMILIES, ConceptSequence, SyntheticStream

Stream = SyntheticStream | ConceptSequence | IncrementalStream


def read_description(path: Path) -> Stream:
    try:
        return _stream_of(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise SourceError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise SourceError(f"{path}: not valid TOML: {error}") from None
    except SourceError as error:
        raise SourceError(f"{path}: {error}") from None


def _stream_of(given: dict[str, Any]) -> Stream:
    family, families = given.get("family"), [*FAMILIES, *INCREMENTAL]
    if family not in families:
        found = "" if family is None else f", got {family!r}"
        raise SourceError(f"family must be one of {', '.join(families)}{found}")
    if family in INCREMENTAL:
        kind = INCREMENTAL[given.pop("family")]
    else:
        kind = ConceptSequence if given.keys() & {"rows", "drift_points", "widths"} else SyntheticStream
    defaults = {field.name: field.default for field in fields(kind)}
    for name in given:
        if name not in defaults:
            raise SourceError(f"unknown field {name!r}; this kind of stream has {', '.join(defaults)}")
    for name, default in defaults.items():
        if default is MISSING and name not in given:
            raise SourceError(f"{name} is missing")
    return kind(**given)
