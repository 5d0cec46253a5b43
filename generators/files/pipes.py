"""A pipe that can be read more than once."""

import io
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import IO, Any

_BUFFER_BYTES = 1 << 18


class Spool:
    """A pipe whose bytes so far are kept in a temporary file. It is read no further than a reader asks."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe: Any = pipe
        self._kept, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._kept.close)
        weakref.finalize(self, pipe.close)

    def open(self) -> io.BufferedReader:
        position = 0

        def read(size: int) -> bytes:
            nonlocal position
            with self._lock:
                self._kept.seek(position)
                if not (data := self._kept.read(size)):
                    self._kept.write(data := self._pipe.read(size))
            position += len(data)
            return data

        return buffered(read)


class _Raw(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def buffered(read: Callable[[int], bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Raw(read), _BUFFER_BYTES)
