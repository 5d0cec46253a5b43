"""Dates among a record's values, which become the same five numbers as a file's column of dates."""

import re
from datetime import UTC, datetime

DATE_PARTS = "month", "day", "weekday", "hour"
_looks_like_a_date = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d)").match


def date_numbers(text: str) -> tuple[float, ...] | None:
    """For an ISO 8601 date or time: its seconds since 1970, and then the DATE_PARTS of its local time."""
    if not _looks_like_a_date(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return seconds, moment.month, moment.day, moment.isoweekday(), moment.hour + moment.minute / 60
