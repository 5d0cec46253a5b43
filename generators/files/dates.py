"""Dates as features: the moment, and its place in the year, the month, the week and the day."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow as pa

from ..chunks import pc
from ..errors import SourceError
from .columns import ODD_VALUE_ADVICE, Converter, map_distinct, refuse
from .numbers import Notation, without_missing

ISO = "ISO 8601"

_DAYS = [
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
    *(mark.join(order) for mark in "/.-" for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))),
    *("%d/%m/%y", "%m/%d/%y"),
]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_TIMES_TYPE = pa.struct({"seconds": pa.float64(), "clock": pa.timestamp("s")})
_DATE_NAME = re.compile(r"((?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:date|datetime|timestamp)(?![a-z])")
_SERIAL_1970, _SERIAL_2100, _LAST_SECOND = 25_569.0, 73_051.0, 253_402_300_799.0
_SERIALS_2000_TO_2050 = 36_526.0, 54_789.0
_JAVA_FIELDS = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "EEEE": "%A", "E": "%a"},
    **{"H": "%H", "K": "%I", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "Z": "%z", "X": "%z"},
    **{"z": "%Z", "D": "%j"},
}
# Hours east of UTC. CST is the American one, as in Java. IST and BST name several zones, and are refused.
_ZONES = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9}
_ZONES |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "HST": -10}
_ZONES |= {"KST": 9, "SGT": 8, "HKT": 8, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_ZONE = re.compile(rf"(?<![A-Z])({'|'.join(_ZONES)})(?![A-Z])([-+]\d\d:?\d\d)?")


def date_features(seconds: pa.Array, clock: pa.Array) -> pa.StructArray:
    """A date's five features. `seconds` count from 1970, and `clock` holds timestamps that show the local time."""
    parts = {
        "seconds": seconds,
        "month": pc.month(clock),
        "day": pc.day(clock),
        "weekday": pc.day_of_week(clock, count_from_zero=False),
        "hour": pc.add(pc.hour(clock), pc.divide(pc.minute(clock), 60.0)),
    }
    return pa.StructArray.from_arrays([part.cast(pa.float64()) for part in parts.values()], list(parts))


def date_converter(pattern: str) -> Converter:
    def convert(values: pa.Array) -> pa.Array:
        seconds, clock = map_distinct(without_missing(values), partial(_times, pattern=pattern), _TIMES_TYPE).flatten()
        return date_features(seconds, clock)

    return convert


def are_serial_dates(name: str, values: pa.Array, notation: Notation, is_time: bool) -> bool:
    """Whether a column that is named as dates are, or that `is_time`, holds a spreadsheet's count of days."""
    if not ((is_named := _DATE_NAME.search(name)) or is_time):
        return False
    days = notation.plain(values.filter(notation.matches(values))).cast(pa.float64())
    lowest, highest = pc.min_max(days).as_py().values()
    first, last = (_SERIAL_1970, _SERIAL_2100) if is_named else _SERIALS_2000_TO_2050  # or they may be seconds
    return lowest >= first and highest < last


def from_serial(days: pa.Array) -> pa.Array:
    seconds = pc.round(pc.multiply(pc.subtract(days, _SERIAL_1970), 86_400.0))
    refuse(days.cast(pa.string()), pc.greater(pc.abs(seconds), _LAST_SECOND), f"is not a date; {ODD_VALUE_ADVICE}")
    return date_features(seconds, seconds.cast(pa.int64()).cast(pa.timestamp("s")))


def from_java(pattern: str) -> str:
    """Translate the SimpleDateFormat pattern that an ARFF file declares."""

    def translate(match: re.Match[str]) -> str:
        if match[1] is not None:
            return match[1]
        if field := _JAVA_FIELDS.get(match[0]) or _JAVA_FIELDS.get(match[2]):
            return field
        raise SourceError(f"cannot read {match[0]!r} in the date format {pattern!r}")

    translated = re.sub(r"'([^']*)'|([A-Za-z])\2*", translate, pattern)
    return translated if "%p" in translated else translated.replace("%I", "%H")  # no AM or PM: a 24-hour clock


def detect_pattern(name: str, sample: list[str], day_first: bool | None) -> str | None:
    """The pattern that most of a column's distinct values follow, if they are dates."""
    patterns = [ISO, *(day + time for day in _DAYS for time in _TIMES)]
    dated = [text for text in sample if re.match(r"\w+[-/. ]\w+[-/., ]+\d", text)]
    if len(dated) <= len(sample) / 2:
        return None
    ends = (dated[0], dated[-1])
    likely = [pattern for pattern in patterns if any(_read(text, pattern) is not None for text in ends)]
    readings = {pattern: [_read(text, pattern) for text in dated] for pattern in likely}
    best = min(readings, key=lambda pattern: readings[pattern].count(None), default=None)
    if best is None or readings[best].count(None) > len(dated) / 2:
        return None
    rivals = [pattern for pattern in readings if readings[pattern].count(None) == readings[best].count(None)]
    if day_first is not None:
        return min(rivals, key=lambda pattern: pattern.startswith("%d") != day_first)
    if any(readings[rival] != readings[best] for rival in rivals):
        raise SourceError(
            f"column {name!r}: {dated[0]!r} may have the day or the month first; say --day-first or --month-first"
        )
    return best


def _read(text: str, pattern: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text) if pattern == ISO else _strptime(text, pattern)
    except ValueError, re.error:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _strptime(text: str, pattern: str) -> datetime:
    """Python's own, which takes neither hour 0 on a 12-hour clock nor the names of zones."""
    if "%I" in pattern:
        text = re.sub(r"(?<![\d:+])00?(?=:\d\d)", "12", text, count=1)
    if "%Z" in pattern:
        text = _ZONE.sub(lambda zone: zone[2] or f"{_ZONES[zone[1]]:+03}00", text)
    return datetime.strptime(text, pattern.replace("%Z", "%z"))


def _times(text: str, pattern: str) -> tuple[float, int]:
    if (moment := _read(text, pattern)) is None:
        raise ValueError(f"is not a date in the column's format, {pattern}; {ODD_VALUE_ADVICE}")
    seconds = moment.timestamp()
    return seconds, int(seconds // 1 + (moment.utcoffset() or timedelta()).total_seconds())
