"""Escaping for spreadsheets: text that would run as a formula gets an apostrophe in CSV, and loses it on reading."""

import re

# A spreadsheet that expects another separator also starts a cell after each of those, and takes no notice of quotes.
_CELL_START = r"""((?:^|[;\t\r\n])[ "]*)"""
_FORMULA = r"(?='*[-+=@\t\r])"
_ACTIVE, _ESCAPED = re.compile(_CELL_START + _FORMULA), re.compile(f"{_CELL_START}'{_FORMULA}")


def escaped(text: str) -> str:
    return _ACTIVE.sub(r"\1'", text)


def unescaped(text: str) -> str:
    return _ESCAPED.sub(r"\1", text) if "'" in text else text
