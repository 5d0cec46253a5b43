"""One value under two types: a label as 1 and "1", a category as a number, a boolean as 0 or 1.

A model warns when it learns such a pair. In Python, where the type often depends on the container, a value whose
meaning is plain is first given the type that the model has learnt.
"""

import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np

from .arrays import Array, Bools
from .batch import CATEGORICAL, UNLABELLED, Batch, Cells, Label, token_of
from .encoder import Encoder
from .rows import Layout

_BOOLEANS, _BITS = (False, True), (0, 1)
_BOOLEAN_TOKENS = [*map(token_of, _BOOLEANS)]


def clash_warnings(encoder: Encoder, before: Layout) -> Iterator[dict[str, Any]]:
    """The warning events for the class and the features that an encoder has gained since it had a layout."""
    if len(encoder.classes) > before.classes:
        *known, new = encoder.classes
        spelling = _plain_spelling(new)
        for old in [label for label in known if _plain_spelling(label) == spelling][:1]:
            message = f"The labels {old!r} and {new!r} are learnt as two classes. If they are one, send one spelling"
            yield {"type": "warning", "cause": "similar_labels", "feature": None, "message": message}
    new_names = {*encoder.numeric[before.numeric :], *encoder.categorical[len(before.categories) :]}
    for name in sorted(new_names.intersection(encoder.categorical).intersection(encoder.numeric)):
        message = (
            f"x.{name} has come both as a number and as text or a boolean, and the two are learnt as separate "
            "features. If they mean the same, send one type"
        )
        yield {"type": "warning", "cause": "feature_of_two_types", "feature": name, "message": message}


def _plain_spelling(label: Label) -> str:
    text = unicodedata.normalize("NFKC", str(label)).strip()
    text = text.casefold() if len(text) > 1 else text  # one-letter codes use case to tell classes apart
    return {"false": "0", "true": "1"}.get(text, text.removesuffix(".0"))


def with_learnt_labels(batch: Batch, classes: list[Label]) -> Batch:
    """The batch with 0 and 1 as False and True, or the reverse, for as long as a model knows only the other pair."""
    if not {int, bool} <= set(map(type, [*classes, *batch.labels.values()])):
        return batch
    labels = batch.cells.labels.copy()
    known = classes or [batch.labels[token] for token in labels[labels != UNLABELLED][:1].tolist()]
    for own, other in (_BOOLEANS, _BITS), (_BITS, _BOOLEANS):
        tokens = {token_of(label): label for label in own}
        if tokens.keys() >= set(map(token_of, known)):
            before_a_third = np.isin(labels, [UNLABELLED, *map(token_of, own + other)]).cumprod(dtype=bool)
            for token, label in zip(tokens, other, strict=True):
                labels[before_a_third & (labels == token_of(label))] = token
            return batch._replace(cells=batch.cells._replace(labels=labels), labels=batch.labels | tokens)
    return batch


def other_type_tokens(encoder: Encoder) -> set[int]:
    """The feature tokens of the names that a model knows, but only with the other type."""
    own = {*map(token_of, encoder.numeric), *(token_of(name) | CATEGORICAL for name in encoder.categorical)}
    return {token ^ CATEGORICAL for token in own} - own


def doubtful_cells(batch: Batch, encoder: Encoder) -> Bools | None:
    """The cells whose name has the other type in the model or elsewhere in the batch. None if there are none."""
    starts, features, values, _ = batch.cells
    if batch.invalid or not len(features) or not (encoder.categorical or np.bitwise_or.reduce(features) & CATEGORICAL):
        return None
    present, width = ~np.isnan(values), max(int(starts[1]), 1)
    repeats = np.zeros(len(features), bool)  # most rows have the names of the row before, which need no sorting
    repeats[width:] = (features[width:] == features[:-width]) & present[:-width]
    given, suspects = set(np.unique(features[present & ~repeats]).tolist()), other_type_tokens(encoder)
    clashing = [token for token in given if token in suspects or token ^ CATEGORICAL in given]
    return np.isin(features, clashing) & present if clashing else None


def may_convert(cells: Cells) -> Bools:
    """Which cells hold a whole number or a boolean."""
    return np.where(cells.features & CATEGORICAL, np.isin(cells.values, _BOOLEAN_TOKENS), cells.values % 1 == 0)


def with_own_cells(batch: Batch) -> Batch:
    """A copy that `convert` may change. A batch's values can be the caller's own array."""
    return batch._replace(cells=Cells._make(map(np.copy, batch.cells)))


def convert(batch: Batch, places: Array, encoder: Encoder) -> list[str]:
    """Give some cells, in place, the only type that the model knows for their name. Returns the names that resist.

    A boolean becomes 0 or 1. A whole number becomes a boolean or its digits, if the model has learnt that category.
    """
    (_, features, values, _), resisting = batch.cells, []
    for token in sorted(other_type_tokens(encoder).intersection(features[places].tolist())):
        own, name = places[features[places] == token], batch.names[token & ~CATEGORICAL]
        distinct, indices = np.unique(values[own], return_inverse=True)
        if token & CATEGORICAL:
            converted = np.select([distinct == boolean for boolean in _BOOLEAN_TOKENS], _BITS, np.nan)
        else:
            converted = _known_categories(distinct, name, encoder)
        done = ~np.isnan(converted[indices])
        features[own[done]], values[own[done]] = token ^ CATEGORICAL, converted[indices[done]]
        resisting += [] if done.all() else [name]
    return resisting


def _known_categories(numbers: Array, name: str, encoder: Encoder) -> Array:
    """The token of each number as one of a feature's learnt categories, or NaN."""
    column, order, found = encoder.categorical.index(name), np.arange(len(numbers)), np.full(len(numbers), np.nan)
    digits = [token_of(str(int(number))) if number.is_integer() else np.nan for number in numbers.tolist()]
    for tokens in np.select([numbers == bit for bit in _BITS], _BOOLEAN_TOKENS, np.nan), np.array(digits, float):
        features = np.full(len(numbers), token_of(name) | CATEGORICAL)
        rows, *_ = encoder.encode(Cells(np.arange(len(numbers) + 1), features, tokens, order * UNLABELLED), order, 0)
        found = np.where(rows.codes[:, column] < encoder.vocabulary.columns["used"][column], tokens, found)
    return found
