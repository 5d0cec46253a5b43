"""Parsing numbers in either notation, and the words for a missing value."""

from dataclasses import dataclass

import pyarrow as pa

from ..chunks import pc
from .columns import ODD_VALUE_ADVICE, blank, finite, refuse

_MISSING = pa.array(["", "?", "na", "n/a", "#n/a", "nan", "-nan", "+nan", "null"])
PADDED = r"^0\d+$"
_SPACES = " '\u00a0\u202f\u2019"  # what else may stand between thousands


def without_missing(values: pa.Array) -> pa.Array:
    """Blank the words that stand for a missing value among numbers, dates or booleans."""
    return blank(values, pc.is_in(pc.ascii_lower(values), _MISSING))


def are_padded_codes(values: pa.Array) -> bool:
    """Whether some values are digits with a zero in front, and none has a fraction: postcodes, say."""
    padded, others = (pc.match_substring_regex(values, pattern).true_count for pattern in (PADDED, r"\d[.,]\d|^-\d"))
    return padded > 0 and not others


@dataclass(frozen=True)
class Notation:
    """A way to write numbers: its decimal mark, and the mark between thousands."""

    decimal: str
    thousands: str

    def matches(self, values: pa.Array) -> pa.Array:
        whole = rf"(\d+|[1-9]\d{{0,2}}([{self.thousands}{_SPACES}]\d{{3}})+)"
        digits = rf"({whole}([{self.decimal}]\d*)?|[{self.decimal}]\d+)(e[-+]?\d+)?"
        return pc.match_substring_regex(values, f"(?i)^[-+\u2212]?({digits}|inf|infinity)$")

    def plain(self, values: pa.Array) -> pa.Array:
        """Respell as `-1234.5`."""
        values = without_missing(values)
        refuse(values, pc.invert(self.matches(values)), f"is not a number, unlike the rest; {ODD_VALUE_ADVICE}")
        values = pc.replace_substring_regex(values, f"[{self.thousands}{_SPACES}]", "")
        return pc.replace_substring(pc.replace_substring(values, self.decimal, "."), "\u2212", "-")

    def parse(self, values: pa.Array) -> pa.Array:
        if self.decimal == ".":
            try:
                return finite(values.cast(pa.float64()))
            except pa.ArrowInvalid:
                pass  # a missing value, grouped digits or a mistake: look closer
        return finite(self.plain(values).cast(pa.float64()))


POINT = Notation(decimal=".", thousands=",")
COMMA = Notation(decimal=",", thousands=".")
