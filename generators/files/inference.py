"""What the columns of a CSV file hold, judged from a sample of each."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from ..chunks import pc
from ..errors import SourceError
from .columns import ODD_VALUE_ADVICE, Converter, map_distinct, refuse, whole_labels
from .dates import are_serial_dates, date_converter, detect_pattern, from_serial
from .formulas import unescaped
from .numbers import COMMA, PADDED, POINT, Notation, are_padded_codes, without_missing
from .options import ReadOptions
from .roles import Roles

_BOOLEANS = {"true": True, "false": False}
_NON_NUMBER_SHARE = 0.05
_FEW_VALUES = 20
_COMMA_IN_DOUBT = "may have a decimal or a thousands comma; say --decimal , or --decimal ."
_HAS_UNIT = (
    "is a number with a unit, a sign or another notation; write it like -1234.5, or use --categorical or --ignore"
)
_NUMBER_WITH_UNIT = r"^\(?[-+]?\p{Sc}?\s?-?\d[\d.,]*(\s?[%\p{Sc}]|\s[\pL°/]{1,5}|[-)])?$"


def infer_converters(roles: Roles, samples: dict[int, pa.Array], options: ReadOptions) -> dict[int, Converter]:
    present = {
        place: without_missing(sample).drop_null()
        for place, sample in samples.items()
        if place not in roles.categorical
    }
    if options.decimal:
        usual, evident = POINT if options.decimal == "." else COMMA, {}
    else:
        # A column of whole numbers, or of values like 1.250, takes the notation that the others show.
        evident = {place: notation for place, values in present.items() if (notation := _evident_notation(values))}
        usual = next(iter(evident.values())) if len(set(evident.values())) == 1 else None
    converters = {
        place: _converter(roles.names[place], values, evident.get(place, usual), options, is_label=place == roles.label)
        for place, values in present.items()
    }
    return {place: converters.get(place) or _categories(sample) for place, sample in samples.items()}


def kind_of(cells: Sequence[str]) -> str | None:
    """Roughly what most cells are: "number", "boolean" or "text". None if all are missing."""
    values = without_missing(pa.array(cells, pa.string())).drop_null()
    if len(values) == 0:
        return None
    if max(POINT.matches(values).true_count, COMMA.matches(values).true_count) > len(values) / 2:
        return "number"
    return "boolean" if _are_booleans(values).true_count > len(values) / 2 else "text"


def _converter(
    name: str, values: pa.Array, known: Notation | None, options: ReadOptions, *, is_label: bool
) -> Converter | None:
    """The converter for booleans, numbers or dates. None for categories."""
    if len(values) == 0:
        return None if is_label else (known or POINT).parse
    if _are_booleans(values).false_count == 0:
        return lambda column: map_distinct(without_missing(column), _boolean, pa.bool_())
    if are_padded_codes(values) and pc.match_substring_regex(values, r"^\d+$").true_count > len(values) / 2:
        return None
    notation = known or POINT
    if _are_numbers(values, notation, is_label=is_label):
        if not known:
            _refuse_any(name, values, r"^.?\d+,\d{3}$", _COMMA_IN_DOUBT)
        if is_label:
            return partial(_number_labels, notation=notation)
        if are_serial_dates(name, values, notation, name in (options.time_column, options.label_time_column)):
            return lambda column: from_serial(notation.parse(column))
        return notation.parse
    if is_label:
        return None
    if pattern := detect_pattern(name, values.unique().to_pylist(), options.day_first):
        return date_converter(pattern)
    # A few sizes such as "36 months" are categories. Amounts would be useless as such.
    is_amount = len(values.unique()) > _FEW_VALUES or has_fraction(values)
    if is_amount and pc.match_substring_regex(values, _NUMBER_WITH_UNIT).false_count == 0:
        odd = values.filter(pc.invert(notation.matches(values)))
        _refuse_any(name, odd, r"^[^.]*\.?[^.]*$", _HAS_UNIT)
    return None


def _are_numbers(values: pa.Array, notation: Notation, *, is_label: bool) -> bool:
    """Whether any text among the values is a mistake to be named, and not a category such as "3+"."""
    matches = notation.matches(values)
    numbers, non_numbers = values.filter(matches), values.filter(pc.invert(matches))
    if len(non_numbers) == 0 or len(non_numbers) >= len(numbers):
        return len(non_numbers) == 0
    if is_label:
        return has_fraction(numbers)
    is_placeholder = len(non_numbers.unique()) <= 2 and len(numbers.unique()) > _FEW_VALUES
    return is_placeholder or len(non_numbers) <= max(1, _NON_NUMBER_SHARE * len(values))


def _number_labels(values: pa.Array, notation: Notation) -> pa.Array:
    reason = "has a zero in front, unlike the first labels; name the column with --categorical to keep 01 apart from 1"
    refuse(values, pc.match_substring_regex(values, PADDED), reason)
    return whole_labels(notation.plain(values))


def has_fraction(values: pa.Array) -> bool:
    return pc.match_substring_regex(values, r"\d[.,]\d").true_count > 0


def _refuse_any(name: str, values: pa.Array, pattern: str, reason: str) -> None:
    if found := values.filter(pc.match_substring_regex(values, pattern))[:1].to_pylist():
        raise SourceError(f"column {name!r}: {found[0]!r} {reason}")


def _evident_notation(values: pa.Array) -> Notation | None:
    point, comma = POINT.matches(values).true_count, COMMA.matches(values).true_count
    if point == comma or max(point, comma) <= len(values) / 2:
        return None
    if point > comma:
        return POINT
    return COMMA if pc.match_substring(values, ",").true_count else None  # 192.168.100.200 shows nothing


def _are_booleans(values: pa.Array) -> pa.BooleanArray:
    return pc.is_in(pc.ascii_lower(values), pa.array(list(_BOOLEANS)))


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"is not true or false, unlike the rest; {ODD_VALUE_ADVICE}")
    return _BOOLEANS[text.lower()]


def _categories(sample: pa.Array) -> Converter:
    """The converter for categories. Spellings that differ only in case or Unicode form become the commonest one."""
    spellings: dict[str, str] = {}
    for text, _ in Counter(sample.drop_null().to_pylist()).most_common():
        spellings.setdefault(_folded(text), text)

    def category(text: str) -> str | None:
        return (
            None if text in ("", "?") else unescaped(unicodedata.normalize("NFC", spellings.get(_folded(text), text)))
        )

    return lambda column: map_distinct(column, category, pa.string())


def _folded(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    return text.casefold() if len(text) > 1 else text  # one-letter codes use case to tell classes apart
