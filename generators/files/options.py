"""What a user can say about a file. Whatever is left out is worked out from the file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..errors import SourceError

FORMATS = ("csv", "arff", "parquet", "jsonl")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    target: str | None = None
    ignore: Sequence[str] = ()
    key_column: str | None = None
    id_column: str | None = None
    time_column: str | None = None
    label_time_column: str | None = None
    text: Sequence[str] = ()  # columns that hold free text
    # What the file holds: labelled rows, one half of a join by id, or records that only the routes can read.
    part: Literal["rows", "features", "labels", "records"] = "rows"
    categorical: Sequence[str] = ()  # columns that hold categories, whatever they look like
    missing: Sequence[str] = ()  # more words that stand for a missing value
    format: str | None = None
    encoding: str | None = None
    day_first: bool | None = None
    # The rest are for CSV.
    column_names: Sequence[str] = ()  # for a file of so many columns without a header
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int = 0

    def __post_init__(self) -> None:
        for name in "ignore", "categorical", "text", "missing":
            value = getattr(self, name) or ()
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not _can_separate(self.separator):
            raise SourceError(f"--separator must be one ASCII character, or tab; got {self.separator!r}")
        if self.decimal not in (None, ".", ","):
            raise SourceError(f"--decimal must be . or , but got {self.decimal!r}")
        if self.format not in (None, *FORMATS):
            raise SourceError(f"--format must be one of {', '.join(FORMATS)}; got {self.format!r}")
        if self.skip_lines < 0:
            raise SourceError(f"--skip-lines must be 0 or more, got {self.skip_lines}")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise SourceError(f"--encoding: {self.encoding!r} is not a known text encoding") from error


def _can_separate(mark: str) -> bool:
    return len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0'
