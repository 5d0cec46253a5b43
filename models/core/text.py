"""Free text, split into hashed words.

A word is a run of letters, marks and digits. Any other visible character is a word by itself, and so is each
character of a script that is written without spaces. Case and compatibility forms are folded.
"""

import re
import sys
import unicodedata
from collections.abc import Sequence

import numpy as np

from .arrays import Array
from .jit import kernel

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han
_UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af]"
_is_unspaced = re.compile(_UNSPACED).match
_find_word_break = re.compile(rf"\S\s+\S|{_UNSPACED}{{2}}").search
_UNKNOWN, _SEPARATOR, _LETTER, _ALONE = range(4)
_KINDS = np.zeros(sys.maxunicode + 1, np.uint8)  # by code point, filled in as characters are met
_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


class Text(str):
    """A string that is declared to be free text, however short it is."""

    __slots__ = ()


class Category(str):
    """A string that is declared to be a category, even if it looks like a sentence or a date."""

    __slots__ = ()


def is_text(value: object) -> bool:
    """Whether a feature's value is to be learnt word by word, as well as whole."""
    if not isinstance(value, str) or isinstance(value, Category):
        return False
    return isinstance(value, Text) or _find_word_break(value) is not None


def split_words(texts: Sequence[str]) -> tuple[Array, Array]:
    """Returns `starts` and `words`: text i has the 52-bit hashes `words[starts[i] : starts[i + 1]]`."""
    folded = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
    characters = np.frombuffer("".join(folded).encode("utf-32-le", "surrogatepass"), np.uint32)
    ends = np.fromiter(map(len, folded), np.int64, len(folded)).cumsum()
    starts, words = np.zeros(len(texts) + 1, np.int64), np.empty(len(characters))
    while not _split(characters, ends, _KINDS, starts, words):
        for code in np.unique(characters[_KINDS[characters] == _UNKNOWN]).tolist():
            _KINDS[code] = _kind_of(chr(code))
    return starts, words[: starts[-1]]


def _kind_of(character: str) -> int:
    if character.isspace() or unicodedata.category(character) in ("Cc", "Cf"):
        return _SEPARATOR
    return _LETTER if unicodedata.category(character)[0] in "LMN" and not _is_unspaced(character) else _ALONE


@kernel
def _split(characters: Array, ends: Array, kinds: Array, starts: Array, words: Array) -> bool:
    """Returns false if it met a character whose kind is unknown."""
    position = count = 0
    for text in range(len(ends)):
        word, previous = np.uint64(0), _SEPARATOR
        while position < ends[text]:
            character, position = characters[position], position + 1
            kind = np.int64(kinds[character])
            if kind == _UNKNOWN:
                return False
            if kind != _SEPARATOR:
                if kind == _ALONE or previous != _LETTER:
                    word, count = np.uint64(_FNV_BASIS), count + 1
                word = (word ^ np.uint64(character)) * np.uint64(_FNV_PRIME)
                words[count - 1] = np.int64(word >> np.uint64(12))
            previous = kind
        starts[text + 1] = count
    return True
