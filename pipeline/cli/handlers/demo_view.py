"""What the demo shows: a column for each learner. All of it comes from the output topics."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

_RECENT = 1000
_BARS = "▁▂▃▄▅▆▇█"
_COLOURS = {"drift": "red", "recurrence": "green", "new_concept": "cyan", "warning": "yellow"}
_LOG_EVERY = 10_000  # rows, where there is no terminal to redraw
_REJECTS_SHOWN = 5


@dataclass
class Score:
    """One learner's."""

    counts: Counter[str] = field(default_factory=Counter)
    recent: deque[bool | None] = field(default_factory=lambda: deque(maxlen=_RECENT))  # None for an abstention
    history: list[float] = field(default_factory=list)
    last_label: object = None

    def add(self, prediction: object, label: object) -> None:
        self.recent.append(None if prediction is None else prediction == label)
        self.counts["labelled"] += 1
        self.counts["answered"] += prediction is not None
        self.counts["hits"] += prediction == label
        self.counts["repeats"] += label == self.last_label
        self.last_label = label

    def lately(self) -> str:
        recent = list(self.recent)  # the screen is redrawn from another thread
        rows = max(len(recent), 1)
        return f"{recent.count(True) / rows:.1%} right, {recent.count(None) / rows:.1%} abstained"

    def sparkline(self, width: int) -> str:
        shares = self.history[-width:]
        low, high = min(shares, default=0), max(shares, default=0)
        return "".join(_BARS[round((share - low) / ((high - low) or 1) * (len(_BARS) - 1))] for share in shares)

    def share(self, part: str, whole: str = "labelled") -> str:
        return f"{self.counts[part] / max(self.counts[whole], 1):.2%}"


class DemoView:
    def __init__(self, console: Console, learners: list[str], rows: int | None) -> None:
        self._console, self._rows = console, rows
        self._scores = {learner: Score() for learner in learners}
        self.answered = 0  # records, of all keys

    def show(self, role: str, learner: str, message: dict[str, Any]) -> None:
        score = self._scores[learner]
        score.counts[role] += 1
        self.answered += role != "events"
        if role == "predictions":
            if self.answered == 1:
                self._console.print(Text(f"First prediction: {message}"), soft_wrap=True)
            if "y" in message:
                score.add(message["prediction"], message["y"])
            if score.counts[role] % _LOG_EVERY == 0 and not self._console.is_terminal:
                self._line(score.counts[role], learner, "accuracy", f"{score.lately()} over the last 1,000 rows")
        elif role == "rejects":
            if score.counts[role] <= _REJECTS_SHOWN:
                self._line(message["offset"] // len(self._scores) + 1, learner, "reject", message["reason"])
        elif message["type"] == "metrics":
            score.history.append(message["accuracy"])
        elif message["type"] != "answers":
            score.counts[message["type"]] += 1
            self._line(message["n"], learner, message["type"], _describe(message))

    def _line(self, row: int, learner: str, kind: str, text: str) -> None:
        line = Text.assemble(f"row {row:>7,}  {learner:<9}", (f"{kind:<12}", _COLOURS.get(kind, "")), text)
        self._console.print(line, soft_wrap=True)

    def __rich__(self) -> RenderableType:
        width, scores = self._console.width // len(self._scores) - 3, self._scores.values()
        table = Table(box=None, padding=(0, 2, 0, 0))
        for learner in self._scores:
            table.add_column(learner, width=width, no_wrap=True)
        table.add_row(*(score.lately() for score in scores))
        table.add_row(*(score.sparkline(width) for score in scores), style="blue")
        done = self.answered // len(self._scores)
        return Group("", table, ProgressBar(self._rows, done, width=width), f" {done:,} rows")

    def summary(self) -> RenderableType:
        table = Table("", box=None, padding=(0, 2, 0, 0))
        for learner in self._scores:
            table.add_column(learner, justify="right")
        for title, figure in {
            "predictions": lambda score: f"{score.counts['predictions']:,}",
            "rejects": lambda score: f"{score.counts['rejects']:,}",
            "accuracy": lambda score: score.share("hits"),
            "answered": lambda score: score.share("answered"),
            "right when answering": lambda score: score.share("hits", "answered"),
            "repeating the last label": lambda score: score.share("repeats"),
            "drifts": lambda score: str(score.counts["drift"]),
            "recurrences": lambda score: str(score.counts["recurrence"]),
        }.items():
            table.add_row(title, *map(figure, self._scores.values()))
        return Group("", table)


def _describe(event: dict[str, Any]) -> str:
    match event["type"]:
        case "drift" if None not in (event.get("accuracy_before"), event.get("accuracy_after")):
            return f"accuracy went from {event['accuracy_before']:.0%} to {event['accuracy_after']:.0%}"
        case "drift":
            return "errors have risen"
        case "recurrence" if event["concept"] == event["previous"]:
            return f"it is still concept {event['concept']} (similarity {event['similarity']:.2f})"
        case "recurrence":
            return f"concept {event['concept']} is back (similarity {event['similarity']:.2f})"
        case "new_concept":
            return f"this is new: concept {event['concept']}"
    return event["message"]
