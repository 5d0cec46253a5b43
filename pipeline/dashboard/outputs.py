"""The latest predictions and rejects: which are worth showing, and what share of the input is answered."""

import contextlib
import heapq
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from operator import itemgetter

import orjson

from .keys import Json, Output, key_text

SAMPLED = 100  # records of each partition
_SHOWN = 8
_QUOTED = 20_000  # characters of a reject's value
_PREDICTION = re.compile(rb'"offset":\s*(\d+),.*?"prediction":\s*(null)?')  # there are too many to parse them all


class RecentOutputs:
    def __init__(self, positives: Iterable[object] = ()) -> None:
        self.rejects: list[Json] = []  # these two have the last written first
        self.flagged: list[Json] = []
        self._marks = [b'"reasons":', *(b'"prediction":%b,' % orjson.dumps(label) for label in positives)]
        # By partition and outcome, the offsets of the latest inputs.
        self._offsets: dict[int, dict[str, deque[int]]] = defaultdict(
            lambda: defaultdict(lambda: deque(maxlen=SAMPLED))
        )

    def add_prediction(self, output: Output) -> None:
        if found := _PREDICTION.search(output.value):
            self._offsets[output.partition]["abstained" if found[2] else "answered"].append(int(found[1]))
            if any(mark in output.value for mark in self._marks):
                with contextlib.suppress(ValueError, KeyError, TypeError):  # not one of ours
                    fields = orjson.loads(output.value)
                    shown = {name: fields.get(name) for name in ("id", "prediction", "confidence", "score", "reasons")}
                    shown["id"] = None if shown["id"] is None else str(shown["id"])  # JavaScript rounds long numbers
                    self.flagged = _with(self.flagged, output, shown | {"offset": int(fields["offset"])})

    def add_reject(self, output: Output) -> None:
        with contextlib.suppress(ValueError, KeyError, TypeError):  # not one of ours
            reject = orjson.loads(output.value)
            value, offset = reject["value"], int(reject["offset"])
            shown = {"offset": offset, "reason": str(reject["reason"])[:_QUOTED], "value": value and value[:_QUOTED]}
            shown |= {"base64": "encoding" in reject, "cut": "truncated_from" in reject or len(value or "") > _QUOTED}
            self._offsets[output.partition]["rejected"].append(int(reject.get("rejected_at", offset)))
            self.rejects = _with(self.rejects, output, shown)

    def outcomes(self) -> Counter[str]:
        """How many of each partition's last records were answered, abstained on and rejected."""
        latest = (
            heapq.nlargest(SAMPLED, ((offset, outcome) for outcome, offsets in partition.items() for offset in offsets))
            for partition in self._offsets.values()
        )
        return Counter(outcome for records in latest for _, outcome in records)


def _with(shown: list[Json], output: Output, fields: Json) -> list[Json]:
    newest = fields | {"partition": output.partition, "key": key_text(output.key), "time": output.written}
    return heapq.nlargest(_SHOWN, [newest, *shown], key=itemgetter("time"))
