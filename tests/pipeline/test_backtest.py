"""Backtests with times and late labels, and that a worker gives what they give."""

import csv
from datetime import UTC, datetime
from itertools import accumulate

import numpy as np
import orjson
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from driftwell.generators import open_source
from driftwell.models import DriftwellError
from driftwell.models.core.batch import WORD
from driftwell.pipeline.evaluation import Input, evaluate
from driftwell.pipeline.evaluation.backtest import Backtest
from tests.rig import wait_for

DAY, START, ROWS_A_DAY = 86_400, 1_700_006_400, 400
SETTINGS = {"hold_seconds": 7.5 * DAY, "routes": [{"label_on_expiry": "ok", "positive": "fraud"}]}


def payments(days=30, seed=1):
    rng, count = np.random.default_rng(seed), days * ROWS_A_DAY
    fraud = rng.random(count) < 0.03
    return pd.DataFrame(
        {
            "id": [f"p{at}" for at in range(count)],
            "time": START + np.arange(count) * DAY // ROWS_A_DAY,
            "shop": rng.choice([*"abcde"], count),
            "amount": rng.normal(2.5 * fraud, 1).round(2),
            "age": rng.normal(-1.5 * fraud, 1).round(2),
            "label": np.where(fraud, "fraud", "ok"),
        }
    )


@pytest.fixture
def file(tmp_path):
    def write(frame, name="rows.csv"):
        writers = {"csv": frame.to_csv, "parquet": frame.to_parquet}
        if name.endswith("jsonl"):
            frame.to_json(tmp_path / name, orient="records", lines=True, date_format="iso")
        else:
            writers[name.split(".")[1]](tmp_path / name, index=False)
        return str(tmp_path / name)

    return write


@pytest.fixture
def config(tmp_path):
    def write(*route, hold=7.5 * DAY):
        (path := tmp_path / "app.toml").write_text("\n".join([f"hold_seconds = {hold}", "[[routes]]", *route]))
        return path

    return write


def records(source, **options):
    for chunk in open_source(source, **options).chunks():
        messages = chunk.to_messages()
        yield from zip(map(orjson.loads, messages.values), messages.times.tolist(), strict=True)


def lines(path):
    return [*map(orjson.loads, path.read_bytes().splitlines())]


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet", "rows.jsonl"])
@pytest.mark.parametrize("spelling", ["seconds", "milliseconds", "dates"])
def test_a_time_column_is_the_records_time_and_no_feature(file, name, spelling):
    frame = payments(1).drop(columns="id")
    times = {"seconds": frame.time, "milliseconds": frame.time * 1000, "dates": pd.to_datetime(frame.time, unit="s")}
    found = list(records(file(frame.assign(time=times[spelling]), name), time_column="time"))
    assert [time for _, time in found] == (1000 * frame.time).tolist()
    assert set(found[0][0]["x"]) == {"shop", "amount", "age"}


def test_a_time_column_may_hold_a_spreadsheets_days(file):
    frame = payments(1).drop(columns="id")
    found = records(file(frame.assign(time=25_569 + frame.time / DAY)), time_column="time")
    assert [time for _, time in found] == (1000 * frame.time).tolist()


def test_a_file_of_messages_has_its_times_in_timestamp(tmp_path):
    moment = datetime.fromtimestamp(START, UTC).isoformat()
    messages = [{"x": [1], "y": 1, "timestamp": 5000}, {"x": [1]}, {"x": [1], "timestamp": moment}]
    (path := tmp_path / "rows.jsonl").write_bytes(b"\n".join(map(orjson.dumps, messages)))
    assert list(records(str(path))) == [({"x": [1], "y": 1}, 5000), ({"x": [1]}, -1), ({"x": [1]}, 1000 * START)]


def test_each_label_is_sent_at_its_time_within_a_seeded_range(file):
    options = {"time_column": "time", "id_column": "id", "label_delay": "1d..3d"}
    found = list(records(path := file(payments(6)), **options))
    times = [time for _, time in found]
    sent = {message["id"]: time for message, time in found if "x" in message}
    delays = np.array([time - sent[message["id"]] for message, time in found if "x" not in message]) / 1000 / DAY
    assert times == sorted(times) and len(delays) == len(sent)
    assert (delays.min(), delays.mean(), delays.max()) == pytest.approx((1, 2, 3), abs=0.04)
    assert list(records(path, **options)) == found != list(records(path, **options, seed=2))


def test_one_wrong_date_does_not_bring_the_labels_early(file):
    frame = payments(4)
    frame.loc[100, "time"] += 900 * DAY
    found = list(records(file(frame), time_column="time", id_column="id", label_delay="2d"))
    assert all("x" in message for message, _ in found[: 2 * ROWS_A_DAY])


@pytest.mark.parametrize("name", ["labels.csv", "labels.jsonl", "labels.parquet"])
def test_labels_come_alike_from_a_delay_a_column_of_times_and_a_file_of_their_own(file, name):
    frame, options = payments(4), {"time_column": "time", "id_column": "id"}
    expected = list(records(file(frame), **options, label_delay="1d"))
    timed = frame.assign(known=frame.time + DAY)
    assert list(records(file(timed), **options, label_time_column="known")) == expected
    labels = file(timed[["id", "label", "known"]], name)
    for rows in file(frame, "both.csv"), file(frame.drop(columns="label"), "features.jsonl"):
        found = records(rows, **options, labels=labels, label_time_column="known")
        assert list(found) == expected


def test_a_list_of_reported_ids_with_a_reversal_is_scored_by_its_last_word(file, config):
    frame = payments(12)
    reports = frame[frame.label == "fraud"].assign(time=frame.time + DAY)[["id", "time", "label"]]
    reports = pd.concat([reports, reports[:5].assign(time=reports.time[:5] + DAY, label="ok")])
    settings = config('label_on_expiry = "ok"', hold=3 * DAY)
    run = evaluate(frame.drop(columns="label"), "htnb", config=settings, time_column="time", labels=file(reports))
    summary, frauds = run.summary(), (frame.label == "fraud").sum()
    assert [(entry["label"], entry["rows"]) for entry in summary["classes"]] == [
        ("ok", 4805 - frauds),
        ("fraud", frauds - 5),
    ]
    assert summary["rejects"] == 0


def test_scores_are_those_of_the_predictions_and_baselines_know_only_labels_that_had_arrived(file, tmp_path):
    frame = payments(10).drop(columns=["id", "time"])
    frame["label"] = frame.label.where(frame.index < 1000, frame.label.map({"ok": "fraud", "fraud": "ok"}))
    summary = evaluate(frame, "htnb", label_delay=48, score_from=100, predictions=tmp_path / "out").summary()
    ys, said = frame.label.tolist(), [message["prediction"] for message in lines(tmp_path / "out")]
    lead = list(accumulate(1 if y == "ok" else -1 for y in ys))
    majority = list(accumulate(lead, lambda was, now: "ok" if now > 0 else "fraud" if now < 0 else was, initial=""))
    assert summary["scored"] == 3900
    assert summary["accuracy"] == np.mean([said[at] == ys[at] for at in range(100, 4000)])
    assert summary["repeat_baseline"] == np.mean([ys[at - 49] == ys[at] for at in range(100, 4000)])
    assert summary["majority_baseline"] == np.mean([majority[at - 48] == ys[at] for at in range(100, 4000)])


def test_the_curve_is_drawn_at_the_row_that_was_predicted():
    timeline = evaluate("sine1-abrupt", "htnb", label_delay=5000, limit=24_000).timeline
    before, after = (np.interp(row, timeline.rows, timeline.faded) for row in (19_900, 21_500))
    assert before > 0.8 > 0.4 > after


def test_late_labels_that_a_file_holds_as_records_are_scored_as_if_they_had_been_scheduled(file, tmp_path):
    options = {"time_column": "time", "id_column": "id", "label_delay": "1h..9h"}
    path = file(payments(5))
    messages = [message | {"timestamp": time} for message, time in records(path, **options)]
    (tmp_path / "topic.jsonl").write_bytes(b"\n".join(map(orjson.dumps, messages)))
    summaries = [
        run.summary() for run in (evaluate(path, "htnb", **options), evaluate(tmp_path / "topic.jsonl", "htnb"))
    ]
    assert summaries[0] | dict.fromkeys(aside := ("source", "seconds", "rows_per_second")) == summaries[
        1
    ] | dict.fromkeys(aside)


@pytest.mark.parametrize("learner", ["auto", "cdcms"])
@pytest.mark.parametrize("warm", [False, True])
def test_a_feed_of_only_frauds_is_as_good_as_complete_labels(file, config, tmp_path, learner, warm):
    route = ['positive = "fraud"']
    if warm:
        evaluate(payments(15, seed=2), learner, ignore=["id", "time"]).learners[0].save(tmp_path / "seed")
        route.append('start_from = "seed"')
    common = {"time_column": "time", "id_column": "id", "score_from": "0d" if warm else "18d"}
    chosen, path = None if warm else learner, file(payments())
    complete = evaluate(path, chosen, config=config(*route), label_delay="7d", **common).summary()
    settings = config(*route, 'label_on_expiry = "ok"', hold=7 * DAY)
    feed = evaluate(
        path, chosen, config=settings, label_delay="1d..7d", report_only="fraud", predictions=tmp_path / "out", **common
    )
    assert feed.summary()["average_precision"] > 0.95 * complete["average_precision"] > 0.5
    found = lines(tmp_path / "out")
    alerts = np.reshape([message["prediction"] == "fraud" for message in found], (-1, ROWS_A_DAY)).sum(axis=1)
    assert alerts.max() <= 3 * np.median(alerts[12:])
    first = 0 if warm else 18 * ROWS_A_DAY
    expected = average_precision_score((payments().label == "fraud")[first:], [m["score"] for m in found[first:]])
    assert feed.summary()["average_precision"] == pytest.approx(expected)


@pytest.mark.parametrize("ascending", [False, True])
def test_daily_files_of_labels_score_the_same_whatever_their_order(file, ascending):
    frame = payments(10)
    labels = frame.assign(time=(frame.time // DAY + 1) * DAY - 1)[["id", "time", "label"]]
    files = file(labels, "a.csv"), file(labels.sort_values(["time", "label"], ascending=[True, ascending]), "b.csv")
    plain, by_outcome = (evaluate(frame, "cdcms", time_column="time", labels=name).summary() for name in files)
    assert by_outcome["average_precision"] == plain["average_precision"] > 0.3


TIMED = {"time_column": "time", "id_column": "id"}
EXPIRY = 'label_on_expiry = "ok"'


@pytest.mark.parametrize(
    ("route", "hold", "options", "cause"),
    [
        ("", DAY, TIMED | {"label_delay": "3d"}, "after their rows had expired; raise hold_seconds"),
        ("", DAY, {"label_delay": "3d"}, "no time; see --time-column"),
        ("", DAY, {"label_delay": 10**6}, "every row was answered before"),
        ("", DAY, {"label_delay": "7d..1d"}, "the lower first"),
        ("", DAY, {"label_delay": "soon"}, "expected rows or a duration"),
        ("", DAY, TIMED | {"report_only": "fraud"}, "label_on_expiry"),
        ("", DAY, {"score_from": "1d"}, "no times"),
        ("", DAY, TIMED | {"score_from": "90d"}, "no labelled row for --score-from"),
        ("", DAY, {"time_column": "shop"}, "line 2, column 'shop': '.' is not a date"),
        (EXPIRY, DAY, {"report_only": "fraud"}, "its rows have no time"),
        (EXPIRY, 90 * DAY, TIMED | {"report_only": "fraud"}, "no row is older than hold_seconds"),
        (EXPIRY, DAY, TIMED | {"report_only": "Fraud"}, "no row has the label 'Fraud'"),
        ('schema = { shop = "number" }', DAY, {}, "no valid rows"),
    ],
)
def test_a_run_that_can_learn_nothing_fails_says_why_and_spares_its_output_file(
    file, config, tmp_path, route, hold, options, cause
):
    (out := tmp_path / "out").write_text("earlier")
    with pytest.raises(DriftwellError, match=cause):
        evaluate(file(payments(8)), "htnb", config=config(route, hold=hold), predictions=out, **options)
    assert out.read_text() == "earlier" and not list(tmp_path.glob(".*"))


def test_sources_and_learners_side_by_side_score_as_each_does_alone():
    backtest, names = Backtest(None, ["htnb", "cdcms"], {}), ["sea1-abrupt", "agr2-abrupt", "sta1-abrupt"]
    together = backtest.run([backtest.open(name, limit=25_000, label_delay=50) for name in names])
    untimed = {"seconds": 0, "rows_per_second": 0}
    for name, runs in zip(names, together, strict=True):
        for learner, run in zip(backtest.learners, runs, strict=True):
            assert run.summary() | untimed == evaluate(name, learner, limit=25_000, label_delay=50).summary() | untimed


def test_a_run_that_rejects_most_rows_fails(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text('{"x": [1], "y": 1}\n' * 4 + '{"x": 1, "y": 1}\n' * 6)
    with pytest.raises(DriftwellError, match="has 6 rejected rows of 10; the first was row 5: x: expected"):
        evaluate(path, "htnb")


def test_a_column_that_is_declared_text_is_split_into_words(tmp_path):
    with (path := tmp_path / "rows.csv").open("w") as output:
        csv.writer(output).writerows(
            [["s", "label"], *([f"{['up', 'down'][at % 2]}-{at}", at % 2] for at in range(900))]
        )
    policy = evaluate(path, "htnb", text=["s"]).policy
    batch = Input.of(next(open_source(str(path), text=["s"]).chunks()), policy).parts[0].records.content.batch
    assert np.count_nonzero(batch.cells.features & WORD) == 3 * 900


@pytest.mark.smoke
@pytest.mark.parametrize("timed", [True, False])
def test_a_worker_gives_the_predictions_of_evaluate_through_a_crash(new_app, file, tmp_path, timed):
    frame = payments(20).assign(till=lambda rows: rows.index % 7)
    flags = ["--target", "label", "--id-column", "id", "--categorical", "till", "--key-column", "shop"]
    late = ["--time-column", "time", "--label-delay", "1d..7d", "--report-only", "fraud"]
    source = file(frame), *flags, *(late if timed else ["--ignore", "time", "--label-delay", "300..700"])
    with new_app(**(SETTINGS if timed else {}), checkpoint_work_seconds=0.01) as app:
        evaluated = app.run("evaluate", *source, "--predictions", tmp_path / "out")
        assert evaluated.returncode == 0, evaluated
        assert app.run("replay", *source).stdout.startswith("Sent ")
        worker = app.worker()
        wait_for(lambda: sum(app.committed()) > 0, pause=0.002)
        worker.kill()
        app.worker()
        app.catch_up()
        fields = "prediction", "confidence", "score", "timestamp"
        live, backtest = (
            {message["id"]: [*map(message.get, fields)] for message in messages}
            for messages in (app.messages("predictions"), lines(tmp_path / "out"))
        )
        assert len(live) == len(frame) and live == backtest
        assert {"fraud", "ok"} <= {prediction for prediction, *_ in live.values()}


def test_week_late_labels_are_learnt_with_default_settings(file):
    summary = evaluate(file(payments()), "htnb", id_column="id", time_column="time", label_delay="7d").summary()
    assert summary["rejected_labels"] == 0
    assert summary["labels_learnt"] >= 22 * ROWS_A_DAY


@pytest.mark.parametrize(("learner", "is_used"), [("htnb", True), ("ozabag", False)])
def test_a_named_learner_starts_from_a_routes_model_of_its_kind_and_otherwise_says_so(learner, is_used, tmp_path):
    evaluate("sea1-abrupt", "htnb", limit=500).learners[0].save(tmp_path / "history.model")
    config = tmp_path / "driftwell.toml"
    config.write_text('[[routes]]\nstart_from = "history.model"')
    messages = []
    backtest = Backtest(config, [learner], {}, say=messages.append)
    ((run,),) = backtest.run([backtest.open("sea1-abrupt", limit=100)])
    assert run.learners[0].n_learnt == 100 + 500 * is_used
    assert any("history.model holds htnb" in message for message in messages) != is_used
