"""The commands that need no broker, as real processes."""

import os
import socket
import subprocess
import sys

import orjson
import pytest

from driftwell.models import DriftwellError
from driftwell.pipeline.settings import load_settings
from tests.rig import DRIFTWELL


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def driftwell(command, **variables):
    return subprocess.run([*DRIFTWELL, *command.split()], capture_output=True, text=True, env=os.environ | variables)


def lines_of(text):
    return [orjson.loads(line) for line in text.splitlines()]


def assert_one_line(result, cause):
    assert result.returncode != 0
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1
    assert cause in result.stderr


def test_help_loads_nothing_heavy():
    program = "import sys, driftwell.pipeline.cli.main; print({'numpy', 'faust', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
    assert "evaluate" in driftwell("--help").stdout


@pytest.mark.slow
def test_a_generated_file_of_each_kind_is_evaluated_as_its_name_is(tmp_path):
    for ending in "csv", "arff.gz", "jsonl":
        assert driftwell(f"generate agr1-abrupt -o rows.{ending} --seed 4 --limit 3000").returncode == 0
    printed = driftwell("evaluate agr1-abrupt rows.csv rows.arff.gz rows.jsonl --seed 4 --limit 3000 --json").stdout
    summaries = lines_of(printed)
    assert len(summaries) == 4
    assert len({(summary["rows"], summary["accuracy"], summary["faded_accuracy"]) for summary in summaries}) == 1


def test_the_summary_follows_from_the_predictions_and_events(tmp_path):
    result = driftwell("evaluate sine1-abrupt --json --predictions p.jsonl --events e.jsonl")
    (summary,), predictions = lines_of(result.stdout), lines_of((tmp_path / "p.jsonl").read_text())
    hits, labels = [row["prediction"] == row["y"] for row in predictions], [row["y"] for row in predictions]
    right, seen, samples = 0, 0, []
    for hit in hits:
        right, seen = hit + 0.999 * right, 1 + 0.999 * seen
        samples.append(right / seen)
    assert [row["offset"] for row in predictions] == list(range(60_000))
    assert predictions[0]["key"] is None
    assert summary["accuracy"] == sum(hits) / 60_000
    assert summary["faded_accuracy"] == pytest.approx(sum(samples[499::500]) / 120)
    assert summary["abstention_rate"] == sum(row["prediction"] is None for row in predictions) / 60_000
    assert summary["repeat_baseline"] == sum(map(str.__eq__, labels, labels[1:], strict=False)) / 60_000
    kinds = [event["type"] for event in lines_of((tmp_path / "e.jsonl").read_text())]
    assert (summary["drifts"], summary["recurrences"]) == (kinds.count("drift"), kinds.count("recurrence")) == (2, 1)


def test_each_learner_takes_the_parameters_that_it_has_and_a_name_stays_text(tmp_path):
    driftwell("generate sea1-abrupt -o [bold]rows.csv --limit 900")
    table = driftwell("evaluate [bold]rows.csv --learner htnb --learner cdcms --set window_size=50").stdout
    assert [line.split()[:3] for line in table.split("\n\n")[0].splitlines()[2:]] == [
        ["[bold]rows.csv", name, "900"] for name in ("htnb", "cdcms")
    ]
    assert table.count("[bold]rows.csv") == 8  # and once for each class and for the score


def test_evaluate_says_what_it_rejected(tmp_path):
    (tmp_path / "rows.jsonl").write_text(
        '{"x": {"a": 1}, "y": 1}\n{"x": {"a": 1}, "y": [1]}\n{"x": {"a": 1}, "y": 1}\n'
    )
    result = driftwell("evaluate rows.jsonl --json")
    assert "rejected 1 rows; the first was row 2: y: expected" in result.stderr
    assert lines_of(result.stdout)[0]["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate absent.csv", "absent.csv: no such file"),
        ("demo absent.csv", "absent.csv: no such file"),
        ("evaluate sea1-abrupt --learner oak", "unknown learner 'oak'"),
        ("evaluate sea1-abrupt --set windows=5", "no parameter 'windows'"),
        ("evaluate sea1-abrupt --set window_size=many", "window_size"),
        ("evaluate sea1-abrupt --predictions no/folder", "No such file"),
        ("evaluate sea1-abrupt --predictions same --events same", "different files"),
        ("worker --config absent.toml", "absent.toml"),
        ("worker --app a/b", "app:"),
        ("tail nonsense", "nonsense"),
        ("replay", "Missing argument"),
    ],
)
def test_a_mistake_gives_one_line(command, cause):
    assert_one_line(driftwell(command), cause)


@pytest.mark.slow
def test_an_unreachable_broker_gives_one_line():
    with socket.socket() as closed:  # bound, so that nobody else can listen there
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        commands = [
            [*DRIFTWELL, *words.split(), "--bootstrap", address]
            for words in ("worker", "replay sea1-abrupt", "tail events")
        ]
        for process in [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]:
            stderr = process.communicate(timeout=60)[1]
            assert_one_line(
                subprocess.CompletedProcess([], process.returncode, "", stderr), f"no Kafka broker answers at {address}"
            )


def test_a_port_in_use_gives_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_one_line(driftwell(f"broker --port {taken.getsockname()[1]}"), "cannot listen on port")


def test_without_java_it_says_so(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = f"https://127.0.0.1:{closed.getsockname()[1]}/index.json"
        result = driftwell("demo", PATH="", JAVA_HOME="", CJDK_INDEX_URL=index, CJDK_CACHE_DIR=str(tmp_path))
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("error: Kafka needs Java 17")


def test_flags_beat_variables_and_variables_beat_the_file(tmp_path, monkeypatch):
    (config := tmp_path / "app.toml").write_text(
        'learner = "cdcms"\napp = "file"\npartitions = 3\nmax_keys = 9\n[parameters]\nfading = 0.9\nwindow_size = 20'
    )
    for name, value in {"APP": "variable", "PARTITIONS": "5", "PARAMETERS__WINDOW_SIZE": "30"}.items():
        monkeypatch.setenv(f"DRIFTWELL_{name}", value)
    settings = load_settings(config, app="flag", bootstrap=None, parameters={"ensemble_size": "4"})
    assert (settings.app, settings.partitions, settings.max_keys) == ("flag", 5, 9)
    assert settings.policy.parameters == {"fading": 0.9, "window_size": 30, "ensemble_size": 4}


def test_an_unknown_setting_is_named(tmp_path, monkeypatch):
    (config := tmp_path / "app.toml").write_text("bootstarp = 1")
    with pytest.raises(DriftwellError, match="unknown setting bootstarp"):
        load_settings(config)
    monkeypatch.setenv("DRIFTWELL_LERNER", "htnb")
    with pytest.raises(DriftwellError, match="unknown setting DRIFTWELL_LERNER"):
        load_settings()


ROUTES = """
learner = "cdcms"

[parameters]
window_size = 100
fading = 0.9

[[routes]]
keys = "fast-*"
learner = "htnb"
parameters = { grace_period = 50 }

[[routes]]
keys = "*-[0-9]"
parameters = { window_size = 200 }
"""


def test_the_first_route_that_matches_a_key_chooses_its_learner(tmp_path):
    (config := tmp_path / "app.toml").write_text(ROUTES)
    policy = load_settings(config).policy
    fast, numbered, *others = map(policy.new_learner, map(policy.route_of, [b"fast-1", b"slow-1", b"Fast-\xff", None]))
    assert (type(fast).__name__, fast.grace_period) == ("HoeffdingTree", 50)
    assert [(model.window_size, model.fading) for model in (numbered, *others)] == [(200, 0.9), (100, 0.9), (100, 0.9)]

    (tmp_path / "rows.jsonl").write_text('{"key": "fast-1", "x": [1], "y": 1}\n')
    assert lines_of(driftwell("evaluate rows.jsonl --config app.toml --json").stdout)[0]["learner"] == "htnb"


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("grace_period", "grace", "route 'fast-*': htnb has no parameter 'grace'"),
        ("learner =", "lerner =", "routes.0.lerner"),
    ],
)
def test_a_mistake_in_a_route_is_named(tmp_path, right, wrong, cause):
    (tmp_path / "app.toml").write_text(ROUTES.replace(right, wrong))
    assert_one_line(driftwell("worker --config app.toml"), cause)
