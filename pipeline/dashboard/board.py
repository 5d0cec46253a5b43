"""All that the dashboard shows of an app."""

import contextlib
import time
from collections import deque

import orjson

from ..engine.policy import Policy
from ..kafka.offsets import Progress
from .keys import Json, Keys, Output, key_text
from .outputs import RecentOutputs

_RECENT_SECONDS = 600
_SAMPLES = 300
_WARNINGS_LISTED, _MAX_INPUT_DRIFTS, _MAX_SCOPES = 5, 1000, 50


class Board:
    """The state behind the page. The follower fills it, and each request reads it."""

    def __init__(self, policy: Policy) -> None:
        self.keys = Keys(positive_of=lambda key: policy.route_of(key).positive)
        self._positives = [route.positive for route in policy.routes if route.positive is not None]
        self.outputs = RecentOutputs(self._positives)
        self.loaded = False
        self.problem: str | None = None
        self._samples: deque[tuple[float, int, int]] = deque(maxlen=_SAMPLES)  # the time, the offsets done, the lag
        self._warnings: deque[Json] = deque(maxlen=_WARNINGS_LISTED)  # they come once, and often concern every key
        self._answers: dict[tuple[int, bytes | None, str], Json] = {}  # the latest event of the latest scopes
        self._waiting: dict[int, int] = {}  # rows, by partition
        self._rows_without_labels = 0  # since the last sign of one
        self._input_drifts: dict[tuple[int, bytes | None, str], Json] = {}  # those that have not ended

    def add_progress(self, partitions: list[Progress]) -> None:
        self._samples.append((time.time(), *map(sum, zip(*partitions, strict=True))))  # type: ignore

    def add_event(self, output: Output) -> None:
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):  # not one of ours
            event = orjson.loads(output.value)
            kind, scope = event["type"], event.get("scope", "key")
            # The time of the input record, where it had one.
            where = {"time": int(event.get("timestamp", output.written)), "partition": output.partition}
            if kind == "warning":
                self._warnings.append(where | {"message": event.get("message")})
            elif kind == "answers":
                self._add_answers((output.partition, output.key, scope), event)
            elif kind == "metrics":
                self._rows_without_labels = 0
            elif kind == "input_drift":
                self._input_drifts.pop(identity := (output.partition, output.key, scope), None)
                if event["state"] == "began" and len(self._input_drifts) < _MAX_INPUT_DRIFTS:
                    self._input_drifts[identity] = event | where | {"key": key_text(output.key)}
            elif event["n"] == 0:  # the key's model has gone
                self._input_drifts.pop((output.partition, output.key, scope), None)
            if scope == "key":
                self.keys.add(output, event, where["time"])

    def _add_answers(self, scope: tuple[int, bytes | None, str], event: Json) -> None:
        self._waiting[scope[0]] = int(event["rows_waiting"])
        self._rows_without_labels = 0 if event["labels"] else self._rows_without_labels + int(event["rows"])
        self._answers.pop(scope, None)
        self._answers[scope] = event
        if len(self._answers) > _MAX_SCOPES:
            del self._answers[next(iter(self._answers))]

    def overview(self) -> Json:
        now, drifts = time.time(), [*reversed(self._input_drifts.values())]
        return {
            "now": int(1000 * now),
            "recent_seconds": _RECENT_SECONDS,
            "loaded": self.loaded,
            "problem": self.problem,
            "samples": list(self._samples),
            "positives": self._positives,
            "rejects": self.outputs.rejects,
            "flagged": self.outputs.flagged,
            "outcomes": self.outputs.outcomes(),
            "answers": list(self._answers.values()),
            "rows_waiting": sum(self._waiting.values()),
            "rows_without_labels": self._rows_without_labels,
            "input_drifts": {"count": len(drifts), "latest": drifts[:_WARNINGS_LISTED]},
            "warnings": list(reversed(self._warnings)),
            "summary": self.keys.summary(int(1000 * (now - _RECENT_SECONDS))),
        }
