"""Metrics, probes and logs, and the rules and the Grafana dashboard that read them."""

import re
import socket
import subprocess
import sys
import time
from collections import Counter

import orjson
import pytest
import yaml

from driftwell.pipeline.kafka.broker import LocalBroker, free_port
from driftwell.pipeline.monitoring import health, metrics
from driftwell.pipeline.partition import Records
from driftwell.pipeline.settings import TABLES, Settings
from driftwell.pipeline.worker.monitor import Monitor
from tests.operations.parts import DEPLOY, ROOT, dashboard_state, fetch, scrape, tool
from tests.rig import App, drifting_values, wait_for

ALERTS, GRAFANA = DEPLOY / "monitoring/alerts.yaml", DEPLOY / "monitoring/grafana.json"
VALUES = drifting_values(26_000, family="sine")
# Dealt to two keys: each gets features and their late label, and then a second label, which is rejected.
LATE = [b'{"id": 1, "x": {"x1": 0.5, "x2": 0.1}}'] * 2 + [b'{"id": 1, "y": "positive"}'] * 4
ODD_KEY = 'a"}\\\n<b>'


def promtool(*arguments, text=None):
    result = subprocess.run([tool("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def served(broker_address, tmp_path_factory):
    """A worker that has answered everything and checkpointed it, with its app and its port."""
    with App(broker_address, tmp_path_factory.mktemp("metrics"), learner="cdcms", checkpoint_seconds=1) as app:
        app.send([*VALUES, b"not JSON", *LATE], keys=2)
        producer = app.producer()
        for value in VALUES[:1000]:
            producer.produce(app.examples, value, ODD_KEY.encode(), 0)
        producer.flush()
        worker = app.worker(http_port=(port := free_port()), log_format="json", stall_seconds=4, metrics_keys=["a*"])
        app.catch_up()
        wait_for(
            lambda: (now := scrape(port))["driftwell_checkpoint_age_seconds"] == now.get("driftwell_lag_records") == 0
        )
        yield app, worker, port


def test_the_metrics_agree_with_the_topics(served):
    app, _, port = served
    scored = [{"y": "positive"} | message for message in app.messages("predictions")]
    events = Counter(event["type"] for event in app.messages("events"))
    assert events["drift"] > 0
    changes = [record for table in TABLES for record in app.records(app.settings.changelog(table))]
    expected = {
        "records_total": 27_007,
        "rejects_total": 3,
        "labels_total": len(scored),
        "correct_total": sum(message["prediction"] == message["y"] for message in scored),
        "abstentions_total": sum(message["prediction"] is None for message in scored),
        "drifts_total": events["drift"],
        "recurrences_total": events["recurrence"],
        "new_concepts_total": events["new_concept"],
        "checkpoint_size_bytes": sum(
            map(len, filter(None, {change.key(): change.value() for change in changes}.values()))
        ),
        "predictions_total": 1000 * events["answers"],
        "models": 3,
        "rows_waiting": 0,
        "ready": 1,
        "stalled": 0,
    }
    found = scrape(port)
    assert {name: found[f"driftwell_{name}"] for name in expected} == expected
    assert found["driftwell_recovery_seconds"] > 0
    assert found["driftwell_latency_seconds_sum"] > 0
    assert all(name.startswith("driftwell_") for name in found)


def test_only_chosen_keys_get_series_and_they_are_guarded_like_the_dashboard(served):
    app, _, port = served
    text = fetch(port, "/metrics").text
    (event,) = [
        orjson.loads(record.value())
        for record in app.records(app.settings.topic("events"))
        if record.key() == ODD_KEY.encode() and b'"metrics"' in record.value()
    ]
    assert rf'driftwell_key_accuracy_ratio{{key="a\"}}\\\n<b>",partition="0"}} {event["accuracy"]}' in text
    assert "key-0" not in text
    assert fetch(port, "/metrics", Host="elsewhere.test").status == 403


@pytest.mark.parametrize(("patterns", "series"), [([], 0), (["*"], metrics.MOST_KEYS)])
def test_keys_get_no_series_by_default_and_never_more_than_a_thousand(patterns, series):
    found = metrics.Metrics(health.Health(1), patterns)
    events = [(b"%d" % key, {"type": "metrics", "accuracy": 1}) for key in range(1500)]
    found.add(0, metrics.BatchFigures(1, None, {}, events), 0)
    assert sum(len(family.samples) for family in found.registry.collect() if "key_accuracy" in family.name) == series
    found.forget(0)
    assert not any(family.samples for family in found.registry.collect() if "key_" in family.name)


def test_the_rare_class_and_the_answers_are_counted_from_events():
    found = metrics.Metrics(health.Health(1), [], {b"named": "fraud"}.get)
    ok, fraud = {"label": "ok", "rows": 950}, {"label": "fraud", "rows": 50, "predicted": 40, "recall": 0.6}
    shares = [{"label": "ok", "share": 0.7}, {"label": "fraud", "share": 0.2}]
    answers = {"rows": 1000, "abstention_rate": 0.1, "missing_rate": 0.25, "expected_accuracy": 0.8, "classes": shares}
    events = [
        (b"named", {"type": "metrics", "rows": 50, "classes": [fraud]}),
        (b"rare", {"type": "metrics", "rows": 1000, "classes": [ok, fraud]}),
        (b"balanced", {"type": "metrics", "rows": 100, "classes": [ok | {"rows": 50}, fraud]}),
        (b"named", {"type": "answers"} | answers),
        *[(None, {"type": "input_drift", "state": state}) for state in ("began", "ended")],
    ]
    found.add(0, metrics.BatchFigures(1, None, {}, events), 0)
    expected = {"rare_labels": 100, "rare_predicted": 80, "rare_caught": 60, "input_drifts": 1, "predictions": 1000}
    expected |= {"predictions_abstained": 100, "predictions_flagged": 200, "predictions_missing": 250}
    assert {name: found.registry.get_sample_value(f"driftwell_{name}_total") for name in expected} == expected


def test_promtool_accepts_the_metrics(served):
    promtool("check", "metrics", text=fetch(served[2], "/metrics").text)


def test_the_rules_grafana_and_the_manual_name_the_metrics_that_exist(served):
    exported, manual = set(scrape(served[2])), (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"driftwell_\w+", ALERTS.read_text() + GRAFANA.read_text())) <= exported
    own = {re.sub("^driftwell_|_(bucket|count|sum)$", "", name) for name in exported if "_process_" not in name}
    assert [name for name in own if f"`{name}`" not in manual] == []


@pytest.mark.deploy
def test_each_alert_fires_when_it_should_and_has_its_advice():
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", cases := ROOT / "tests/operations/alerts_cases.yaml")
    for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]:
        assert f"`{rule['alert']}`" in (ROOT / "docs/operations.md").read_text()
        assert f'alertname="{rule["alert"]}"' in cases.read_text()


def test_grafanas_queries_are_promql(tmp_path):
    queries = [target["expr"] for panel in orjson.loads(GRAFANA.read_text())["panels"] for target in panel["targets"]]
    rules = [
        {"record": f"query{at}", "expr": query.replace("$__rate_interval", "1m")} for at, query in enumerate(queries)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "grafana", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_json_logs_are_json_to_the_last_error(served):
    app, worker, port = served
    lines = [orjson.loads(line) for line in worker.log.splitlines()]
    assert {"time", "level", "logger", "message"} == set(lines[-1])
    assert any(line["message"] == "Ready, with partitions [0, 1]" for line in lines)
    last = orjson.loads(app.worker(http_port=port, log_format="json").error())
    assert (last["level"], last["message"]) == (
        "ERROR",
        f"cannot listen on 127.0.0.1, port {port}: Address already in use",
    )


def test_a_malformed_request_is_not_logged(served):
    _, worker, port = served
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(b"GET / HTTP/1.1\r\nAuthorization: Bearer s3cret\0\r\n\r\n")
        assert b" 400 " in link.recv(1000)
    assert fetch(port, "/healthz").status == 200
    assert "s3cret" not in worker.log


@pytest.mark.kafka
def test_health_fails_for_a_hung_worker_but_not_in_idleness_or_an_outage(tmp_path):
    def stays_alive(*ports):
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline:
            assert [fetch(port, "/healthz").status for port in ports] == [200] * len(ports)
            time.sleep(0.1)

    settings = {"learner": "htnb", "partitions": 1, "checkpoint_work_seconds": 1e-6}
    with (
        LocalBroker(tmp_path) as broker,
        App(broker.address, tmp_path, **settings) as sound,
        App(broker.address, tmp_path, **settings) as doomed,
    ):
        sound_port, doomed_port = free_port(), free_port()
        worker = sound.worker(http_port=sound_port, stall_seconds=8)
        command = [sys.executable, "-P", ROOT / "tests/doomed_worker.py", "hang", "after the chunks"]
        doomed.worker(command, http_port=doomed_port, stall_seconds=2)
        for app in sound, doomed:
            app.send(VALUES[:1], keys=1)
            app.catch_up()
        wait_for(lambda: fetch(doomed_port, "/healthz").status == 200)
        upstream = doomed.producer(transactional_id="upstream")  # its open transaction is not work that waits
        upstream.init_transactions(30)
        upstream.begin_transaction()
        doomed.send(VALUES[:100], keys=1, producer=upstream)
        stays_alive(doomed_port)

        upstream.commit_transaction(30)
        wait_for(lambda: fetch(doomed_port, "/healthz").status == 503)
        assert scrape(doomed_port)["driftwell_lag_records"] in range(1, 102)
        doomed.workers[0].wait_for_log("Stalled")

        sound.send(VALUES, keys=1)
        before = len(worker.log.splitlines())
        broker.kill()
        dashboard_state(sound_port, lambda state: state["problem"] == "Kafka does not answer")
        wait_for(lambda: scrape(doomed_port)["driftwell_broker_reachable"] == 0)
        stays_alive(sound_port, doomed_port)
        worker.wait_for_log("Kafka does not answer")

        broker.start()
        sound.catch_up()
        worker.wait_for_log("Kafka answers again")
        dashboard_state(sound_port, lambda state: state["loaded"] and not state["problem"])
        wait_for(lambda: fetch(sound_port, "/readyz").status == 200)
        assert len(worker.log.splitlines()) - before < 12, worker.log


def test_a_replay_is_alive_while_it_advances_and_ready_when_it_ends(monkeypatch):
    clock = [1.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monitor = Monitor(Settings(stall_seconds=10))

    def replay(offsets):
        """Slowly, with work waiting. Gives (ready, stalled) after each record."""
        monitor.took(0, 0, 5, 0)
        for offset in offsets:
            clock[0] += 6
            monitor.learnt(0, Records(offset, offset + 1, [offset], [b"k"], VALUES[:1], [0], {}), None)
            monitor.health.looked(1000)
            yield monitor.health.ready, monitor.health.stalled

    monitor.assigned({0})
    assert list(replay(range(3))) == [(False, False)] * 3
    monitor.released(0)  # the same records again are no advance
    assert list(replay(range(5))) == [(False, False), (False, True), (False, True), (False, False), (True, False)]
    assert monitor.metrics.registry.get_sample_value("driftwell_recovery_seconds") == 48
    monitor.assigned(None)
    assert not monitor.health.ready


def test_a_stall_is_counted_from_the_first_look_that_finds_work_waiting(monkeypatch):
    clock = [1.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    found, stalled = health.Health(10), []
    for waiting in 5, 5, None, 5, 0, 5, 5:  # the first comes after a long compilation
        clock[0] += 60
        found.looked(waiting)
        stalled.append(found.stalled)
    assert stalled == [False, True, False, False, False, False, True]
