"""Opening files, plain or compressed."""

import bz2
import codecs
import gzip
import io
import lzma
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from ..errors import SourceError
from .pipes import Spool, buffered

STANDARD_INPUT = Path("-")


class _Codec(NamedTuple):
    magic: bytes
    wrap: Callable[[Any, str], Any]  # takes a file and a mode


def _arrow_stream(name: str, file: IO[bytes], mode: str) -> Any:
    return (pa.CompressedInputStream if mode == "rb" else pa.CompressedOutputStream)(file, name)


def _gzip(file: IO[bytes], mode: str) -> Any:
    """A gzip stream. Arrow reads much faster than Python, but writes only at the slowest level."""
    return _arrow_stream("gzip", file, mode) if mode == "rb" else gzip.open(file, mode, compresslevel=6)


_CODECS = {
    ".gz": _Codec(b"\x1f\x8b", _gzip),
    ".bz2": _Codec(b"BZh", bz2.open),
    ".xz": _Codec(b"\xfd7zXZ", lzma.open),
    ".zst": _Codec(b"\x28\xb5\x2f\xfd", partial(_arrow_stream, "zstd")),
}


def format_ending(path: Path) -> str:
    """The ending that names the format: `.csv` for `Rows.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _CODECS else path).suffix.lower()


class Content:
    """A file, a pipe or standard input, which can be opened any number of times."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        if path == STANDARD_INPUT:
            if os.isatty(0):
                raise SourceError("is a terminal; pipe the rows in, or name a file")
            self._open = Spool(open(0, "rb", closefd=False)).open  # noqa: SIM115
        elif path.is_fifo():
            self._open = Spool(path.open("rb")).open
        elif path.is_file():
            self._open = partial(path.open, "rb")
        else:
            raise SourceError("is a directory" if path.is_dir() else "is not a regular file")
        with self._open() as file:
            # The content decides, because browsers unpack downloads and keep the name.
            if not (beginning := file.read(8)):
                raise SourceError("is empty")
        self._codec = next((codec for codec in _CODECS.values() if beginning.startswith(codec.magic)), None)
        is_utf16 = beginning.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # Excel's "Unicode text"
        encoding = codecs.lookup(encoding or ("utf-16" if is_utf16 else "utf-8")).name
        self._encoding = "utf-8-sig" if encoding == "utf-8" else encoding

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        with self._open() as file:
            if not self._codec:
                yield file
                return
            with self._codec.wrap(file, "rb") as stream:
                yield buffered(stream.read)  # or every line of text would cost a call into the codec's Python

    @contextmanager
    def open_text(self, errors: str = "strict") -> Iterator[IO[str]]:
        with self.open_bytes() as stream, io.TextIOWrapper(stream, self._encoding, errors) as text:
            yield text


@contextmanager
def create(path: Path) -> Iterator[IO[bytes]]:
    codec = _CODECS.get(path.suffix.lower())
    with path.open("wb") as file, codec.wrap(file, "wb") if codec else file as stream:
        yield stream


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """Turn whatever a file can cause into one line that starts with its name."""
    name = "standard input" if path == STANDARD_INPUT else path
    try:
        yield
    except SourceError as error:
        raise SourceError(f"{name}: {error}") from None
    except UnicodeError as error:
        expected = getattr(error, "encoding", "utf-16").upper()
        raise SourceError(f"{name}: not {expected} text; name its encoding with --encoding, such as cp1252") from error
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or f"damaged or cut short ({' '.join(str(error).split())})"
        raise SourceError(f"{name}: {reason}") from error
