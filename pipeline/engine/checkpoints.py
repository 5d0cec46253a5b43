"""Checkpoints: one partition's engine as chunks in the three tables.

    manifest  the offset, the policy, the observers' state, and the digests of pages, held rows, seeds and edits
    page      for up to 128 keys, the digests of each one's blobs
    chunk     up to 512 KB of a blob, under the key  partition/digest/owner/index/count

Everything is named by its digest, so what has not changed is not written again. The owner in a key keeps a
worker that has lost the partition from overwriting or deleting what its successor wrote.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from ...models.core.migrations import upgrade_manifest, upgrade_page_entry
from ...models.core.snapshot import Blob, digest_of, pack, unpack
from ...models.errors import SnapshotError
from .cache import ModelCache, ModelEntry
from .engine import Engine
from .join import pack_join, unpack_join
from .keys import key_from_text, key_to_text
from .policy import Policy

CHUNK_BYTES = 512 * 1024
_KEYS_ON_A_PAGE = 128
_MANIFEST = "manifest"  # goes before the owner in its key, so that `repair` can find it


class Chunk(NamedTuple):
    """One record of a changelog."""

    table: str
    key: bytes
    value: bytes | None  # None deletes it


class Checkpoint(NamedTuple):
    """The changes to the tables that store an engine's present state."""

    digest: str  # of its manifest
    writes: list[Chunk]
    deletions: list[Chunk]  # only once it has been committed
    nbytes: int  # of all its blobs, written now or before


class IncompleteError(SnapshotError):
    """A blob is not among the chunks at hand."""


def key_prefix(partition: int) -> bytes:
    return b"%d/" % partition


class CheckpointStore:
    """The chunks of one partition, as one owner knows them."""

    def __init__(self, partition: int, chunks: Iterable[Chunk]) -> None:
        self.extra: Any = None  # what the caller saved with the checkpoint that was last loaded
        self.partition = partition
        self._owner = secrets.token_hex(6)
        self._chunks: dict[str, list[Chunk]] = defaultdict(list)  # by digest
        for chunk in chunks:
            self._chunks[chunk.key.split(b"/")[1].decode()].append(chunk)
        # Only these can be relied on: any other may be about to be deleted by an earlier owner.
        self._committed: dict[str, int] = {}  # with their sizes

    def __bool__(self) -> bool:
        return bool(self._chunks)

    @property
    def nbytes(self) -> int:
        """The size of the checkpoint that was last loaded or saved."""
        return sum(self._committed.values())

    def manifests(self) -> list[str]:
        return [digest for digest, chunks in self._chunks.items() if _MANIFEST.encode() in chunks[0].key]

    def load(self, digest: str, cache: ModelCache | None = None) -> tuple[Engine, int]:
        """The engine, with every model still serialized, and the offset of the next record that it needs."""
        named: dict[str, int] = {}

        def blob(digest: str) -> Blob:
            named[digest] = len((found := self._blob(digest)).data)
            return found

        manifest = upgrade_manifest(unpack(digest, lambda digest: blob(digest).data))
        policy, unknown_settings = Policy.from_stored(manifest["policy"])
        engine = Engine(self.partition, policy, cache)
        engine.unknown_settings = unknown_settings
        for page in manifest["pages"]:
            entries = unpack(page, lambda digest: blob(digest).data)
            for key, digests, last_seen, has_label in map(upgrade_page_entry, entries):
                entry = ModelEntry(blobs=[*map(blob, digests)], last_seen=last_seen, has_label=has_label)
                engine.models[key_from_text(key)] = entry
        for key, digests in manifest["edits"]:
            engine.edits.add({key_from_text(key): ModelEntry(blobs=[*map(blob, digests)]) if digests else None})
        engine.edits.erasures = [(feature, value) for feature, value in manifest["erasures"]]
        engine.models.erased = manifest["erased"]
        engine.unannounced = [(key_from_text(key), event) for key, event in manifest["unannounced"]]
        engine.monitors = manifest["monitors"] or engine.monitors
        engine.checks = manifest["inspector"] or engine.checks
        engine.policy.use_seeds({file: [*map(blob, digests)] for file, digests in manifest["seeds"]})
        engine.join = unpack_join([*map(blob, manifest["late"])])
        engine.clock = manifest["clock"] or engine.rebuild_clock()
        self._committed = named
        self.extra = orjson.loads(manifest["extra"])
        return engine, manifest["offset"]

    def save(self, engine: Engine, offset: int, extra: Any = None) -> Checkpoint:
        """What to write for a checkpoint. If it is then not committed, this store must not be used again."""
        blobs: dict[str, Blob] = {}

        def keep(packed: list[Blob]) -> list[str]:
            blobs.update((blob.digest, blob) for blob in packed)
            return [blob.digest for blob in packed]

        entries = [
            (key_to_text(key), keep(entry.packed()), entry.last_seen, entry.has_label)
            for key, entry in engine.models.items()
        ]
        pages = [keep(pack(entries[at : at + _KEYS_ON_A_PAGE]))[0] for at in range(0, len(entries), _KEYS_ON_A_PAGE)]
        edits = [*engine.edits.resets.items(), *engine.edits.imports.items()]
        manifest: dict[str, Any] = {
            "offset": offset,
            "policy": engine.policy.model_dump(),
            "pages": pages,
            "edits": [(key_to_text(key), entry and keep(entry.packed())) for key, entry in edits],
            "erasures": engine.edits.erasures,
            "erased": engine.models.erased,
            "unannounced": [(key_to_text(key), event) for key, event in engine.unannounced],
            "monitors": engine.monitors,
            "clock": engine.clock,
            "seeds": [(file, keep(seed)) for file, seed in engine.policy.seeds.items()],
            "late": keep(pack_join(engine.join)),
            "inspector": engine.checks,
            "extra": orjson.dumps(extra).decode(),
        }
        digest = keep(pack(manifest))[0]

        writes = []
        for blob in blobs.values():
            if blob.digest not in self._committed:
                chunks = list(self._cut(blob, f"{_MANIFEST}-{self._owner}" if blob.digest == digest else self._owner))
                self._chunks[blob.digest] += chunks
                writes += chunks
        unused = [self._chunks.pop(old) for old in self._chunks.keys() - blobs.keys()]
        self._committed = {blob.digest: len(blob.data) for blob in blobs.values()}
        deletions = [Chunk(chunk.table, chunk.key, None) for old in unused for chunk in old]
        return Checkpoint(digest, writes, deletions, self.nbytes)

    def _cut(self, blob: Blob, owner: str) -> Iterator[Chunk]:
        starts = range(0, len(blob.data), CHUNK_BYTES)
        for index, start in enumerate(starts):
            key = key_prefix(self.partition) + f"{blob.digest}/{owner}/{index}/{len(starts)}".encode()
            yield Chunk(blob.table, key, blob.data[start : start + CHUNK_BYTES])

    def _blob(self, digest: str) -> Blob:
        copies: dict[bytes, dict[int, bytes]] = defaultdict(dict)
        for table, key, value in self._chunks.get(digest, []):
            *_, owner, index, count = key.split(b"/")
            pieces = copies[owner]
            pieces[int(index)] = value or b""
            if len(pieces) == int(count):
                data = b"".join(pieces[index] for index in sorted(pieces))
                if digest_of(data) == digest:
                    return Blob(table, digest, data)
        raise IncompleteError(f"its part {digest} is missing or damaged")
