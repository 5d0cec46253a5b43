"""A summary's figures as tables of text, which the terminal and the report both show."""

from collections.abc import Sequence
from statistics import median
from typing import Any, NamedTuple

import orjson

Summary = dict[str, Any]
_RARE = 0.2  # a positive class's share of the rows
_MOST_CLASSES = 10  # of one run; --json has all
_WITHOUT_DETECTOR = ("htnb", "ozabag", "oaue")
_WITH_VERDICTS = ("auto", "cdcms")


class Figures(NamedTuple):
    """A table whose rows are each about one run."""

    headings: Sequence[str]
    rows: list[tuple[Summary, list[str]]]


def _cell(value: Any, style: str) -> str:
    return "-" if value is None else format(value, style)


def _table(summaries: Sequence[Summary], columns: dict[str, tuple[str, str]]) -> Figures:
    rows = [(run, [_cell(run.get(name), style) for name, style in columns.values()]) for run in summaries]
    return Figures(list(columns), rows)


def has_rare_class(summary: Summary) -> bool:
    return summary["average_precision"] is not None and summary["positive_rate"] <= _RARE


def overview(summaries: Sequence[Summary]) -> Figures:
    """A learner that never gives some kind of event has a dash for it."""
    columns = {
        "rows": ("rows", ",.0f"),
        "accuracy": ("accuracy", ".2%"),
        "balanced": ("balanced_accuracy", ".2%"),
        "faded": ("faded_accuracy", ".2%"),
        "abstained": ("abstention_rate", ".1%"),
        "majority": ("majority_baseline", ".2%"),
        "repeat": ("repeat_baseline", ".2%"),
        "kappa-t": ("temporal_kappa", ".2f"),
        "drifts": ("drifts", ",.0f"),
        "recurred": ("recurrences", ",.0f"),
        "rows/s": ("rows_per_second", ",.0f"),
    }
    shown = [dict(run) for run in summaries]
    for run in shown:
        if run["learner"] in _WITHOUT_DETECTOR:
            run["drifts"] = None
        if not any(name in run["learner"] for name in _WITH_VERDICTS):
            run["recurrences"] = None
    return _table(shown, columns)


def coverage(summaries: Sequence[Summary]) -> Figures:
    columns = {"rows": "rows", "scored": "scored", "unlabelled": "unlabelled", "rejected rows": "rejected_rows"}
    columns |= {"rejected labels": "rejected_labels", "labels learnt": "labels_learnt"}
    shown = [run | {"rejected_rows": run["rejects"] - run["rejected_labels"]} for run in summaries]
    return _table(shown, {heading: (name, ",") for heading, name in columns.items()})


def ranking(summaries: Sequence[Summary]) -> Figures:
    columns = {"class": ("class", "s"), "share": ("positive_rate", ".2%")}
    columns |= {"average precision": ("average_precision", ".3f"), "ROC AUC": ("roc_auc", ".3f")}
    shown = [run | {"class": str(run["positive"])} for run in summaries if run["positive"] is not None]
    return _table(shown, columns | {"log loss": ("log_loss", ".4f")})


def thresholds(summaries: Sequence[Summary]) -> Figures:
    timed, rows = all(run["days"] for run in summaries), []
    for run in summaries:
        for entry in run["thresholds"]:
            threshold = f"{entry['threshold']:g}{' (best F1)' * (entry['threshold'] == run['best_f1_threshold'])}"
            alerts = f"{entry['alerts_per_day']:,.1f}" if timed else f"{entry['alerts']:,}"
            shares = _cell(entry["precision"], ".1%"), _cell(entry["recall"], ".1%")
            rows.append((run, [threshold, *shares, alerts, f"{entry['alert_rate']:.2%}"]))
    return Figures(["threshold", "precision", "recall", "alerts a day" if timed else "alerts", "of all rows"], rows)


def settings_for(summary: Summary) -> str | None:
    """The lines of a settings file that apply the threshold with the best F1."""
    best = [entry for entry in summary["thresholds"] if entry["threshold"] == summary["best_f1_threshold"]]
    if not best:
        return None
    label, rate = orjson.dumps(summary["positive"]).decode(), float(f"{min(best[0]['alert_rate'], 0.99):.2g}")
    return f"[[routes]]\npositive = {label}\nthreshold = {best[0]['threshold']:g}  # or alert_rate = {rate:g}"


def classes(summaries: Sequence[Summary], most: int = _MOST_CLASSES) -> Figures:
    rows = []
    for run in summaries:
        for entry in run["classes"][:most]:
            shares = _cell(entry["precision"], ".2%"), _cell(entry["recall"], ".2%")
            rows.append((run, [str(entry["label"]), f"{entry['rows']:,}", *shares]))
        if (more := len(run["classes"]) - most) > 0:
            rows.append((run, [f"and {more} more (--json)", "", "", ""]))
    return Figures(["class", "rows", "precision", "recall"], rows)


def events(summaries: Sequence[Summary]) -> Figures:
    rows = []
    for run in summaries:
        if found := run.get("events"):
            delays = [change["delay"] for change in found["changes"] if change["delay"] is not None]
            cells = [
                f"{len(delays)} of {len(found['changes'])}",
                f"{median(delays):,.0f}" if delays else "-",
                str(found["false_alarms"]),
                f"{found['right_recurrence_events']} of {found['recurrence_events']}",
                f"{found['recognised_returns']} of {found['returns']}",
            ]
            rows.append((run, cells))
    return Figures(["changes found", "median delay", "false alarms", "recurrences right", "returns recognised"], rows)
