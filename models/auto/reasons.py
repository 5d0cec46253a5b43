"""`auto`'s part in explaining a prediction: what a feature does through its profile and the sparse linear model."""

import math
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..core.arrays import F32, F64, I64, U8, Array
from ..core.batch import CATEGORICAL, WORD, Cells, Label, token_of
from ..core.encoder import Encoder
from ..core.jit import kernel
from ..core.reasons import MIN_EFFECT, VARIANTS, Cause
from ..core.rows import Rows
from . import profiles
from .long_sample import SamplePage
from .profiles import Profiles
from .quantising import MISSING, dequantised, quantised
from .sparse_linear import RATES
from .sparse_parts import SPARSE_INPUTS, PreparedRows

_NOWHERE = -1
_VALUES = [*map(float, map(getattr(dequantised, "py_func", dequantised), range(256)))]  # with the JIT on or off
_UNUSUAL = 2.5  # an input of a number that is 2.5 mean deviations from its entity's usual


class ExplainedRow(NamedTuple):
    """One of a step's rows, with what the sparse parts made of it. Make it with `of`."""

    derived: U8
    sparse_predictions: F32  # [class, rate]
    target: int  # the class that is explained
    tokens: list[int]  # of the encoder's columns
    sparse_effects: dict[int, float]  # by feature token: its terms' sum in the sparse model's score of the target
    words: dict[int, tuple[float, float]]  # by feature token: the greatest effect of a word, and its hash

    @classmethod
    def of(
        cls, prepared: PreparedRows, row: int, cells: Cells, source: int, target: int, encoder: Encoder
    ) -> ExplainedRow:
        predictions, effects, words = prepared.sparse_predictions[row], defaultdict(float), {}
        middle = predictions[:, RATES // 2].tolist()
        # The effects were recorded for the sparse model's likeliest class, which with two classes gives both.
        if any(middle) and (sign := 1 if middle.index(max(middle)) == target else -(len(middle) == 2)):
            own = slice(*cells.starts[source : source + 2])
            columns = cells.features[own], cells.values[own], sign * prepared.cell_effects[own]
            for token, value, effect in zip(*(column.tolist() for column in columns), strict=True):
                effects[token & ~WORD] += effect
                if token & WORD and effect > words.get(token & ~WORD, (0.0,))[0]:
                    words[token & ~WORD] = effect, value
        return cls(prepared.derived[row], predictions, target, column_tokens(encoder), effects, words)

    def variants(self, rows: Rows, columns: I64, table: Profiles, pages: list[SamplePage]) -> PreparedRows:
        """The inputs for the variants in `rows`. A varied feature loses its sparse terms, and gets others' profiles."""
        out = PreparedRows.blank(rows, len(self.derived), len(self.sparse_predictions))
        if len(self.derived):
            tokens = [self.tokens[column] for column in columns.tolist()]
            entities, numbers = table.tokens.tolist(), table.numbers.tolist()
            places = [_index(entities if token & CATEGORICAL else numbers, token) for token in tokens]
            effects = np.array([self.sparse_effects.get(token, 0.0) for token in tokens])
            others = _other_classes_inputs(pages[-1], self.target) if pages else np.zeros((VARIANTS, 0), np.uint8)
            varied = np.array(tokens, np.int64), np.array(places, np.int64), effects
            _fill_variants(self.derived, self.sparse_predictions, self.target, *varied, others, out)
        return out

    def cause(self, column: int, effect: float, table: Profiles, encoder: Encoder, prior: float) -> Cause:
        """`prior` is the target's share of the recent rows."""
        token, names = self.tokens[column], encoder.numeric + encoder.categorical
        if effect < MIN_EFFECT:
            return Cause(names[column], effect)
        if token in self.words:
            return Cause(names[column], effect, word=self.words[token][1])
        entities, detail = table.tokens.tolist(), None
        inputs = self.derived[SPARSE_INPUTS:].reshape(-1, profiles.INPUTS).tolist()
        if token in entities:
            label = encoder.classes[self.target]
            own = inputs[entities.index(token)]
            detail = _label_detail(own, table, label, len(encoder.classes), prior) or _activity_detail(own)
        elif (number := _index(table.numbers.tolist(), token)) != _NOWHERE:
            bytes_ = ((own[profiles.DEVIATIONS + number], entity) for own, entity in zip(inputs, entities, strict=True))
            known = [(_VALUES[byte], entity) for byte, entity in bytes_ if byte != MISSING and entity in self.tokens]
            deviation, entity = max(known, key=lambda pair: abs(pair[0]), default=(0.0, 0))
            if abs(deviation) >= _UNUSUAL:
                side = "above" if deviation > 0 else "below"
                detail = f"far {side} the usual for this {names[self.tokens.index(entity)]}"
        return Cause(names[column], effect, detail)


def column_tokens(encoder: Encoder) -> list[int]:
    return [*map(token_of, encoder.numeric), *(token_of(name) | CATEGORICAL for name in encoder.categorical)]


def _index(tokens: list[int], token: int) -> int:
    return tokens.index(token) if token in tokens else _NOWHERE


def _label_detail(inputs: list[int], table: Profiles, label: Label, classes: int, prior: float) -> str | None:
    """An entity's recent labels, counted back from the odds in its profile."""
    # The last slot counts all further labels together, so it describes a class only if there is just one.
    *own_slots, _ = table.clock["labels"][0].tolist()
    slot = _index(own_slots, token_of(label))
    if slot == _NOWHERE and classes == profiles.LABEL_SLOTS:
        slot = len(own_slots)
    if inputs[profiles.LABEL_COUNT] == MISSING or slot == _NOWHERE:
        return None
    if slot == 1 or classes == 2:
        byte, sign = inputs[profiles.LABEL_RATE + profiles.MEDIUM], 1 if slot == 1 else -1
    else:
        byte, sign = inputs[profiles.OTHER_LABEL_RATES + max(slot - 1, 0)], 1
    lift, total = sign * _VALUES[byte], math.exp(_VALUES[inputs[profiles.LABEL_COUNT]])
    odds, strength = math.exp(lift) * prior / (1 - prior + 1e-9), profiles.PRIOR_ROWS[profiles.MEDIUM]
    count = min(round(odds / (1 + odds) * (total + strength) - prior * strength), round(total))
    if byte == MISSING or lift < 0.5 or count < 1:
        return None
    return f"{label!r} in about {count:,} of its {round(total):,} recent labels"


def _activity_detail(inputs: list[int]) -> str | None:
    if inputs[profiles.FREQUENCY] == MISSING:
        return "not seen before" if inputs[profiles.LABEL_RATE] != MISSING else None
    lately, usual = (math.exp(_VALUES[inputs[profiles.VELOCITY + span]]) for span in range(2))
    is_burst = lately >= 1.5 and lately > usual / 10  # its half-life is a thirty-second of the other's
    return f"a burst, of about {round(lately):,} more rows just before" if is_burst else None


@lru_cache(maxsize=16)
def _other_classes_inputs(page: SamplePage, target: int) -> U8:
    """The derived inputs of some sampled rows that are not of the target class."""
    rows = np.flatnonzero(page.rows.labels != target)
    return page.derived[np.resize(rows[-VARIANTS:], VARIANTS)] if len(rows) else np.zeros((VARIANTS, 0), np.uint8)


@kernel
def _fill_variants(
    derived: U8, predictions: F32, target: int, tokens: I64, places: I64, effects: F64, others: U8, out: PreparedRows
) -> None:
    """`places` has each varied feature's index among the profiles' features or numbers."""
    classes = len(predictions)
    for copy in range(len(out.derived)):
        varied, own = copy // VARIANTS, out.derived[copy]
        for index in range(len(derived)):
            own[index] = derived[index]
            if varied < len(tokens) and places[varied] != _NOWHERE and SPARSE_INPUTS <= index < others.shape[1]:
                entity, part = divmod(index - SPARSE_INPUTS, profiles.INPUTS)
                is_own_profile = entity == places[varied] and part < profiles.DEVIATIONS
                if is_own_profile if tokens[varied] & CATEGORICAL else part == profiles.DEVIATIONS + places[varied]:
                    own[index] = others[copy % VARIANTS, index]
        effect = effects[varied] if varied < len(tokens) else 0.0
        for rate in range(RATES if classes else 0):
            factor = math.exp(-min(max(effect, -20.0), 20.0))
            total = 1.0 + predictions[target, rate] * (factor - 1.0)
            for label in range(classes):
                scaled = predictions[label, rate] * (factor if label == target else 1.0)
                out.sparse_predictions[copy, label, rate] = scaled / total
        for label in range((1 if classes == 2 else min(classes, SPARSE_INPUTS)) if effect else 0):
            probability = min(out.sparse_predictions[copy, label, RATES // 2], 1.0)
            own[label] = quantised(math.log((probability + 1e-6) / (1 + 1e-6 - probability)))


def gains_by_column(gains: Array, fitted: tuple[int, int], table: Profiles, encoder: Encoder) -> F64:
    """A booster's gains, with those of each profile under its feature. `fitted` counts its numeric and categorical."""
    tokens, found = column_tokens(encoder), np.zeros(sum(encoder.layout.columns))
    found[: fitted[0]] = gains[: fitted[0]]
    found[encoder.layout.numeric :][: fitted[1]] = gains[fitted[0] : sum(fitted)]
    derived = gains[sum(fitted) :]
    for index, entity in enumerate(table.tokens.tolist()):
        own = derived[SPARSE_INPUTS + index * profiles.INPUTS :][: profiles.INPUTS]  # a fit omits unused last inputs
        owners = [entity] * profiles.DEVIATIONS + table.numbers.tolist()
        for token, gain in zip(owners, own.tolist(), strict=False):
            if token in tokens:
                found[tokens.index(token)] += gain
    # The sparse model's inputs are shared among the categories and texts, which is what it mostly reads.
    found[encoder.layout.numeric :] += derived[:SPARSE_INPUTS].sum() / max(len(encoder.categorical), 1)
    return found
