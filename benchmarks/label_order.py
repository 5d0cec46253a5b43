"""What the order of late labels costs in accuracy."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from driftwell.pipeline.evaluation import evaluate

WEEK = 7 * 86_400


def measure(
    frame: pd.DataFrame, learner: str | None, folder: Path, *route: str, **options: object
) -> tuple[float, str]:
    """The average precision, and the most alerts on a day beside the median's, at a threshold of 0.3."""
    lines = [f"hold_seconds = {WEEK}", "[[routes]]", "positive = 1", "threshold = 0.3", *route]
    (config := folder / "app.toml").write_text("\n".join(lines))
    run = evaluate(frame, learner, config=config, time_column="time", target=frame.columns[-1], **options)
    positive, _ = run.scorecard.positive()
    days = sorted({day for day, _ in run.scorecard.alerts_by_day})
    alerts = [run.scorecard.alerts_by_day[day, positive] for day in days]
    return run.summary()["average_precision"], f"alerts a day: median {np.median(alerts):.0f}, most {max(alerts)}"


def compare(title: str, ours: tuple[float, str], reference: tuple[float, str]) -> None:
    print(f"{title}: {ours[0]:.3f} against {reference[0]:.3f} ({ours[0] / reference[0]:.1%}); {ours[1]}", flush=True)


def compare_feeds(file: str, learner: list[str] | None = None) -> None:
    """A fraud-only feed beside complete labels, and daily label files in two orders.

    FILE is a CSV file of payments in order of time, with the columns `time` and, last, a label that is 1 for fraud.
    """
    frame = pd.read_csv(file, parse_dates=["time"])
    label, history = frame.columns[-1], frame.time < frame.time[0] + pd.Timedelta(days=21)
    feed = {"label_delay": "1d..7d", "report_only": 1}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for each in learner or ("auto", "cdcms"):
            complete = measure(frame, each, folder, label_delay="7d", score_from="7d")
            only_frauds = measure(frame, each, folder, "label_on_expiry = 0", score_from="7d", **feed)
            compare(f"{each}, frauds only, from cold", only_frauds, complete)

            evaluate(frame[history], each, time_column="time", target=label).learners[0].save(folder / "seed")
            complete = measure(frame[~history], None, folder, 'start_from = "seed"', label_delay="7d")
            only_frauds = measure(frame[~history], None, folder, 'start_from = "seed"', "label_on_expiry = 0", **feed)
            compare(f"{each}, frauds only, with start_from", only_frauds, complete)

            rows = frame.reset_index(names="id")
            labels = rows[["id", label]].assign(time=rows.time.dt.floor("D") + pd.Timedelta(days=1))
            scores = []
            for order in labels.sort_values(["time", label]), labels:
                order.to_parquet(folder / "labels.parquet", index=False)
                scores.append(measure(rows, each, folder, labels=folder / "labels.parquet", score_from="7d"))
            compare(f"{each}, daily files sorted by outcome", *scores)
