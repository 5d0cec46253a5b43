"""`driftwell models`."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import typer

from ....models import DriftwellError
from ....models.core.limits import MAX_TEXT_LENGTH
from ...engine import MAX_KEY_BYTES, Engine, Key, ModelEntry, learner_name
from ...management.files import Bundle, Partition, read_file, write_bundle, write_model
from ...management.placing import Placement, hashed_partition, is_shared
from ...management.stored_app import StoredApp
from ...settings import Settings
from ..options import say
from .tables import print_table, shown

NO_KEY = "-"  # names the model of the records without a key


class Found(NamedTuple):
    """A model of an app, and where it is."""

    key: Key
    partition: int
    entry: ModelEntry


def list_models(settings: Settings, as_json: bool) -> None:
    with StoredApp(settings) as app:
        models = sorted(_models(app.require()), key=lambda found: (found.key or b"", found.partition))
    summaries = map(_summary, models)
    if as_json:
        for summary in summaries:
            print(orjson.dumps(summary).decode())
    else:
        names = "partition", "learner", "n", "concept", "model_bytes"
        rows = [[_name(found.key), *map(summary.get, names)] for found, summary in zip(models, summaries, strict=True)]
        print_table(["key", "partition", "learner", "labels learnt", "concept", "bytes"], rows)


def show_model(settings: Settings, name: str, partition: int | None) -> None:
    with StoredApp(settings) as app:
        found = _one(app.require(), name, partition)
    learner = found.entry.live().learner
    details = {
        "parameters": learner.get_params(),
        "classes": learner.encoder.classes,
        "numeric": learner.encoder.numeric,
        "categorical": learner.encoder.categorical,
        "importance": learner.feature_importance(),
        "memory": learner.remembered,
    }
    print(orjson.dumps(_summary(found) | details, option=orjson.OPT_INDENT_2).decode())


def export_model(settings: Settings, name: str, partition: int | None, path: Path) -> None:
    with StoredApp(settings) as app:
        found = _one(app.require(), name, partition)
    write_model(found.entry, path)
    print(f"Wrote the model {_name(found.key)} to {path}")


def export_all(settings: Settings, path: Path) -> None:
    with StoredApp(settings) as app:
        parts = [Partition(engine.models, engine.join, offset) for engine, offset in _read(app.require())]
    write_bundle(Bundle(settings.topic("examples"), parts), path)
    held = sum(part.join.held_rows for part in parts if part.join)
    print(f"Wrote {sum(len(part.models) for part in parts):,} models and {held:,} held rows to {path}")


def import_file(settings: Settings, path: Path, name: str | None, partition: int | None, yes: bool) -> None:
    content = read_file(path)
    if isinstance(content, Bundle):
        if name is not None or partition is not None:
            raise DriftwellError(f"{path} holds many models, each with its key, so --key and --partition do not apply")
        with StoredApp(settings) as app:
            return _import_bundle(app, content, yes)
    if name is None:
        raise DriftwellError(f"{path} holds one model; give it a key with --key")
    with StoredApp(settings) as app:
        _import_model(app, content, _key(name), partition, yes)


def _import_model(app: StoredApp, content: ModelEntry, key: Key, partition: int | None, yes: bool) -> None:
    settings = app.settings
    if not is_shared(key, settings.policy) and settings.policy.model_keys([key])[0] != key:
        shared = _name(settings.policy.model_keys([key])[0])
        raise DriftwellError(f"records with this key share their partition's model; import it with --key {shared}")
    app.prepare_for_edits()
    existing = [found.partition for found in _models(app, partition) if found.key == key]
    if partition is not None:
        targets = [partition]
    elif key is None or is_shared(key, settings.policy):
        targets = list(range(app.partitions))
    else:
        targets = existing or [hashed_partition(key, app.partitions)]
    if existing:
        _confirm(f"Replace the model {_name(key)} of the app {settings.app}", yes)
    for target in targets:
        offset = app.edit(target, {key: content}).offset
        print(f"Imported {_name(key)} into partition {target}, from offset {offset} on")


def _import_bundle(app: StoredApp, bundle: Bundle, yes: bool) -> None:
    topic = app.settings.topic("examples")
    app.prepare_for_edits()
    placement, present = Placement(bundle, app.partitions, app.settings.policy), list(_read(app))
    if misplaced := placement.misplaced:
        _confirm(
            f"{misplaced:,} keys were not in the partitions that murmur2 gives them, and their records will find "
            "their models only if producers use it from now on (partitioner=murmur2_random). Import",
            yes,
        )
    if clashes := sum(len(engine.models.keys() & placement.models[engine.partition]) for engine, _ in present):
        _confirm(f"Replace {clashes:,} models of the app {app.settings.app}", yes)
    for engine, offset in present:
        number = engine.partition
        models, join, start = placement.models[number], placement.join(number), placement.start(number, topic)
        if models or join or (offset is None and start is not None):
            edited = app.edit(number, models, join, start)
            if join and edited.had_begun:
                say(f"Partition {number} has had records already, so it keeps its own held rows")
    print(f"Imported {sum(map(len, placement.models)):,} models into {app.partitions} partitions")
    if placement.left_out:
        say(
            f"{placement.left_out:,} models were left out: their partition is gone, or their key had a more trained one"
        )


def reset(settings: Settings, name: str | None, partition: int | None, yes: bool) -> None:
    """Wipe the key of this name, or else the keys that match it as a pattern. Without a name, every key."""
    with StoredApp(settings) as app:
        engines = _read(app.require(), partition)
        places = [(engine.partition, key) for engine, _ in engines for key in {*engine.models, *engine.join.keys}]
        if name is not None:
            matching = [(at, key) for at, key in places if key is not None and fnmatchcase(os.fsdecode(key), name)]
            if not (places := [(at, key) for at, key in places if key == _key(name)] or matching):
                raise DriftwellError(f"the app {settings.app} has no model {shown(name)}; see `driftwell models list`")
        if not places:
            return print("There are no models to reset")
        what = f"the model {_name(places[0][1])}" if len(places) == 1 else f"{len(places):,} models"
        _confirm(f"Wipe {what} of the app {settings.app}, and the rows that are held for labels", yes)
        for number in sorted({at for at, _ in places}):
            wiped = dict.fromkeys(sorted((key for at, key in places if at == number), key=lambda key: key or b""))
            offset = app.edit(number, wiped).offset
            print(f"Reset {len(wiped):,} of the models of partition {number}, from offset {offset} on")


def erase(settings: Settings, feature: str, value: str, yes: bool) -> None:
    if not all(text.isprintable() and len(text) <= MAX_TEXT_LENGTH for text in (feature, value)):
        raise DriftwellError(f"a feature and a value are printable text of up to {MAX_TEXT_LENGTH:,} characters")
    with StoredApp(settings) as app:
        app.require()
        _confirm(f"Erase the profile and the held rows of {feature} {value} from the app {settings.app}", yes)
        for number in range(app.partitions):
            offset = app.edit(number, {}, entities=[(feature, value)]).offset
            print(f"Erased from partition {number}, from offset {offset} on")


def _confirm(question: str, yes: bool) -> None:
    if yes:
        return
    typer.echo(f"{question}? [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        say("")
    if answer.strip().lower() not in ("y", "yes"):
        raise DriftwellError("nothing was changed; answer y, or give --yes")


def _read(app: StoredApp, partition: int | None = None) -> Iterator[tuple[Engine, int | None]]:
    if partition is not None and partition >= app.partitions:
        raise DriftwellError(f"the app has partitions 0 to {app.partitions - 1}")
    with ThreadPoolExecutor(4) as threads:  # most of the time is spent waiting for the broker
        yield from threads.map(app.read, range(app.partitions) if partition is None else [partition])


def _models(app: StoredApp, partition: int | None = None) -> Iterator[Found]:
    for engine, _ in _read(app, partition):
        yield from (
            Found(key, engine.partition, ModelEntry(blobs=entry.packed())) for key, entry in engine.models.items()
        )


def _named(app: StoredApp, name: str, partition: int | None) -> list[Found]:
    key = _key(name)
    if not (models := [found for found in _models(app, partition) if found.key == key]):
        raise DriftwellError(f"the app {app.settings.app} has no model {_name(key)}; see `driftwell models list`")
    return models


def _one(app: StoredApp, name: str, partition: int | None) -> Found:
    found, *others = _named(app, name, partition)
    if others:
        numbers = ", ".join(str(each.partition) for each in (found, *others))
        raise DriftwellError(f"partitions {numbers} each have a model {_name(found.key)}; choose with --partition")
    return found


def _key(name: str) -> Key:
    if len(key := os.fsencode(name)) > MAX_KEY_BYTES:
        raise DriftwellError(f"a key has at most {MAX_KEY_BYTES:,} bytes")
    return None if name == NO_KEY else key


def _name(key: Key) -> str:
    return NO_KEY if key is None else shown(key.decode(errors="backslashreplace"))


def _summary(found: Found) -> dict[str, Any]:
    learner = found.entry.copy_of_learner()  # a copy, so that only one is live at a time
    return {
        "key": None if found.key is None else found.key.decode(errors="backslashreplace"),
        "partition": found.partition,
        "learner": learner_name(learner),
        "n": learner.n_learnt,
        "concept": learner.concept,
        "model_bytes": learner.nbytes,
    }
