"""The stored format of models and checkpoints: arrays and JSON, checked when they are loaded. Nothing in it is run.

A value is written as blobs: one head, and one more for each object whose class names a table of its own.
Blobs name each other by digest, so whoever stores them can skip those that it already has.

    blob    = zstd(header length, header as JSON, array bytes)
    header  = {"format": 2, "value": ..., "sizes": [...]}
    object  = {"$": stored name, "$v": version unless it is 1, field: value, ...}

`migrations.py` says how a stored type may change, and brings old objects up to date.
"""

import dataclasses
import hashlib
import math
import struct
from collections.abc import Callable
from compression import zstd
from functools import cache, cached_property
from typing import Any, NamedTuple, get_type_hints

import numpy as np
import orjson

from ..errors import SnapshotError
from . import migrations
from .arrays import Array
from .type_checks import Check, check_for

FORMAT = 2  # of the blob itself; in format 1 objects had no versions

_TYPES: dict[str, _StoredType] = {}
_TYPE_OF_CLASS: dict[type, _StoredType] = {}
_RECORDS: dict[str, np.dtype[Any]] = dict(migrations.RETIRED_RECORDS)
_RECORD_NAMES: dict[np.dtype[Any], str] = {}
_LENGTH = struct.Struct("<I")
_MALFORMED = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, struct.error


def stored[Class: type](name: str, **stored_as: str) -> Callable[[Class], Class]:
    """Let a dataclass or named tuple be part of a snapshot, under a name that never changes.

    A field that is renamed keeps its stored name through `stored_as`, such as `new_name="old_name"`.
    A loaded object is checked against its annotations (see `arrays.py`), and then by its method `is_valid`, if it
    has one. Between them they must rule out every index that would take a kernel outside an array.

    A class attribute `TABLE` gives its objects blobs of their own. Such a class may also set
    `IMMUTABLE = True`; each of its objects is then packed only once.
    """

    def register(cls: Class) -> Class:
        assert name not in _TYPES and name not in migrations.RENAMED, f"the stored name {name} is taken"
        _TYPES[name] = _TYPE_OF_CLASS[cls] = _StoredType(cls, name, stored_as)
        return cls

    return register


def stored_record(name: str, **fields: Any) -> np.dtype[Any]:
    """Define a record type whose arrays can be part of a snapshot. Its fields may be renamed, and no more."""
    dtype = np.dtype(list(fields.items()), align=True)
    _RECORDS[name], _RECORD_NAMES[dtype] = dtype, name
    return dtype


class _StoredType:
    """How the objects of one class are written and read."""

    def __init__(self, cls: Any, name: str, stored_as: dict[str, str]) -> None:
        self.cls, self.name, self.is_tuple = cls, name, issubclass(cls, tuple)
        self.version = 1 + len(migrations.STEPS.get(name, ()))
        self.tag = {"$": name} | ({"$v": self.version} if self.version > 1 else {})
        attributes = cls._fields if self.is_tuple else [field.name for field in dataclasses.fields(cls)]
        self.attributes = {stored_as.get(attribute, attribute): attribute for attribute in attributes}

    def describe(self, value: object) -> dict[str, Any]:
        return self.tag | {name: getattr(value, attribute) for name, attribute in self.attributes.items()}

    def make(self, fields: dict[str, Any], check: bool) -> Any:
        fields |= {name: self._default(name) for name in self.attributes.values() if name not in fields}
        lengths: dict[str, int] = {}
        for name, passes in self._checks if check else ():
            if not passes(fields[name], lengths):
                raise SnapshotError(f"it is damaged: {self.name}.{name} has the wrong type or shape")
        if self.is_tuple:
            instance = self.cls(**{name: tuple(item) if type(item) is list else item for name, item in fields.items()})
        else:
            instance = object.__new__(self.cls)
            vars(instance).update(fields)
        if check and hasattr(instance, "is_valid") and not instance.is_valid():
            raise SnapshotError(f"it is damaged: the parts of its {self.name} do not fit together")
        return instance

    def _default(self, name: str) -> Any:
        if self.is_tuple:
            default = self.cls._field_defaults.get(name, dataclasses.MISSING)
        else:
            field = self.cls.__dataclass_fields__[name]
            default = field.default_factory() if callable(field.default_factory) else field.default
        if default is dataclasses.MISSING:
            raise SnapshotError(f"it is damaged: {self.name}.{name} is missing")
        return default

    @cached_property
    def _checks(self) -> list[tuple[str, Check]]:
        annotations = get_type_hints(self.cls, include_extras=True)
        return [(name, check_for(annotations[name], not self.is_tuple)) for name in self.attributes.values()]


class Blob(NamedTuple):
    """A part of a snapshot, and the table of a worker's that it belongs in."""

    table: str
    digest: str
    data: bytes


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def pack(value: object) -> list[Blob]:
    """The blobs that hold a value, its head first."""
    parts: dict[str, Blob] = {}
    head = _pack(value, "models", parts)
    return [head, *parts.values()]


def _pack(root: object, table: str, parts: dict[str, Blob]) -> Blob:
    buffers: list[bytes] = []

    def describe(value: Any) -> Any:
        if isinstance(value, np.generic):  # such as a parameter from a search's grid
            return value.item()
        if isinstance(value, np.ndarray):
            buffers.append(_serialize_array(value))
            dtype = _RECORD_NAMES.get(value.dtype) or value.dtype.str
            return {"$": "array", "dtype": dtype, "shape": value.shape, "index": len(buffers) - 1}
        if type(value) not in _TYPE_OF_CLASS:
            raise TypeError(type(value).__name__)
        if value is root or not hasattr(value, "TABLE"):
            return _TYPE_OF_CLASS[type(value)].describe(value)
        blob = _remember(value, getattr(value, "_blob", None) or _pack(value, value.TABLE, parts))
        parts[blob.digest] = blob
        return {"$": "blob", "digest": blob.digest}

    value = orjson.Fragment(orjson.dumps(root, describe, orjson.OPT_PASSTHROUGH_DATACLASS))
    header = orjson.dumps({"format": FORMAT, "value": value, "sizes": [*map(len, buffers)]})
    data = zstd.compress(b"".join([_LENGTH.pack(len(header)), header, *buffers]), level=1)
    return Blob(table, digest_of(data), data)


def _serialize_array(array: Array) -> bytes:
    """The bytes of `array`, with zeros for the padding in its records, where NumPy may leave any bytes of the heap."""
    data = array.tobytes()
    if not array.dtype.names or (mask := _get_field_mask(array.dtype)) is None:
        return data
    records = np.frombuffer(data, np.uint8).reshape(-1, len(mask))
    return (records & mask).tobytes()


@cache
def _get_field_mask(dtype: np.dtype[Any]) -> Array | None:
    """For each byte of a record, 0xFF if it is in a field and 0 if it is padding. None if there is no padding."""
    mask = np.zeros(dtype.itemsize, np.uint8)
    for field_type, offset, *_ in (dtype.fields or {}).values():
        assert field_type.base.names is None, "a stored record cannot contain records"
        mask[offset : offset + field_type.itemsize] = 0xFF
    return None if mask.all() else mask


def _remember(value: Any, blob: Blob) -> Blob:
    if getattr(value, "IMMUTABLE", False):
        value._blob = blob
    return blob


def unpack(digest: str, read: Callable[[str], bytes], check: bool = True) -> Any:
    """The value whose head has this digest. `read` gives a blob's bytes by its digest.

    Leave `check` on, unless this process has packed or checked these very blobs before.
    """
    data = read(digest)
    if digest_of(data) != digest:
        raise SnapshotError("its checksum does not match")
    try:
        plain = memoryview(zstd.decompress(data))
        position = _LENGTH.size + _LENGTH.unpack_from(plain)[0]
        header = orjson.loads(plain[_LENGTH.size : position])
        if header["format"] > FORMAT:
            raise SnapshotError(f"it has format {header['format']}, from a newer Driftwell; this one reads {FORMAT}")
        buffers = []
        for size in header["sizes"]:
            buffers.append(plain[position : position + size])
            position += size
        value = _Reader(buffers, read, check).build(header["value"])
    except (*_MALFORMED, zstd.ZstdError) as error:
        raise SnapshotError("it is damaged, or not a Driftwell model") from error
    _remember(value, Blob(getattr(value, "TABLE", "models"), digest, data))
    return value


class _Reader(NamedTuple):
    """Builds the values that one blob's header describes."""

    buffers: list[memoryview]
    read: Callable[[str], bytes]
    check: bool

    def build(self, value: Any, objects: bool = True) -> Any:
        """Without `objects` it builds only the arrays, which is how a migration sees an object."""
        if type(value) is list:
            return [self.build(item, objects) for item in value]
        if type(value) is not dict:
            return value
        name = value.get("$")
        if name == "array":
            return self._array(value)
        if name is None or not objects:
            return {key: self.build(item, objects) for key, item in value.items()}
        return unpack(value["digest"], self.read, self.check) if name == "blob" else self._object(name, value)

    def _array(self, value: dict[str, Any]) -> Array:
        record = _RECORDS.get(migrations.RENAMED.get(value["dtype"]) or value["dtype"])
        dtype, buffer = record or np.dtype(value["dtype"]), self.buffers[value["index"]]
        is_numeric = dtype.kind in "biuf" and dtype.isnative
        if not (record or is_numeric) or math.prod(map(int, value["shape"])) * dtype.itemsize != len(buffer):
            raise ValueError("not an array of numbers of that size")
        return np.frombuffer(buffer, dtype).reshape(value["shape"]).copy()

    def _object(self, name: str, value: dict[str, Any]) -> Any:
        if name in migrations.RETIRED_CLASSES:
            return None
        kind, version = _TYPES.get(migrations.RENAMED.get(name, name)), value.get("$v", 1)
        if kind is None or version > kind.version:
            raise SnapshotError(f"it holds a {name} of version {version}, which only a newer Driftwell knows")
        if version < kind.version:
            value = self.build(value, objects=False)
            for step in migrations.STEPS[kind.name][version - 1 :]:
                step(value)
        known = kind.attributes.items()  # any other field is a newer writer's, and this reader can do without it
        return kind.make({attribute: self.build(value[key]) for key, attribute in known if key in value}, self.check)
