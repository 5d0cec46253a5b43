"""Which of an input record's headers its prediction or reject gets."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from ..engine import Outputs
from ..kafka.clients import Header

MAX_HEADER_BYTES = 16 * 1024  # of one output, so that it fits in Kafka whatever its input carried
_BYTES_OF_A_HEADER = 10  # besides its name and value
# These say how the input's value is encoded, or are Driftwell's own, and would be false of an output.
_NEVER_COPIED = ("__*", "content-*", "contenttype", "ce_*", "apicurio.*", "driftwell.*")
HeadersByRow = dict[int, list[Header]]


def output_headers(
    outputs: Outputs, headers: Mapping[int, list[Header]], patterns: list[str]
) -> tuple[HeadersByRow, HeadersByRow, HeadersByRow]:
    """The headers of the predictions, events and rejects, given those of the input's rows."""
    copied = {row: some for row, given in headers.items() if (some := _copied(given, tuple(patterns)))}
    if not copied:
        return {}, {}, {}
    predictions, _, rejects = outputs
    return (
        {index: copied[row] for index, row in enumerate(predictions.rows) if row in copied},
        {},
        {
            index: copied[row]
            for index, row in enumerate(rejects.rows)
            if row in copied and b'"rejected_at":' not in rejects.values[index]  # that is an earlier record's reject
        },
    )


def _copied(headers: list[Header], patterns: tuple[str, ...]) -> list[Header]:
    copied, room = [], MAX_HEADER_BYTES
    for name, value in headers:
        size = _BYTES_OF_A_HEADER + 4 * len(name) + len(value or b"")
        if size <= room and _is_wanted(name, patterns):
            copied.append((name, value))
            room -= size
    return copied


@lru_cache(maxsize=1024)
def _is_wanted(name: str, patterns: tuple[str, ...]) -> bool:
    wanted = any(fnmatchcase(name, pattern) for pattern in patterns)
    return wanted and not any(fnmatchcase(name.lower(), pattern) for pattern in _NEVER_COPIED)
