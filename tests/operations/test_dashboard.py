"""The dashboard of real workers in a real browser, who may see it, and its bounds."""

import threading
from base64 import b64encode

import orjson
import pytest
from playwright.sync_api import expect

from driftwell.pipeline.dashboard import follower
from driftwell.pipeline.dashboard.keys import Keys, Output
from driftwell.pipeline.kafka.broker import free_port
from tests.operations.parts import dashboard_state, fetch, site_alone
from tests.pipeline.test_reports import browser  # noqa: F401
from tests.rig import App, drifting_values, wait_for

MARKUP = "<img src=x onerror=document.title='run'><b>%{y}</b>&amp;"
TOKEN = "a token: sixteen+"
expect.set_options(timeout=60_000)


def metrics_event(n, accuracy, labels=("a", "b")):
    classes = [{"label": label, "rows": 500, "precision": accuracy, "recall": accuracy} for label in labels]
    fields = {"concept": 0, "rows": 1000, "abstention_rate": 0, "classes": classes, "model_bytes": 9000, "memory": {}}
    return orjson.dumps({"type": "metrics", "n": n, "accuracy": accuracy} | fields)


@pytest.fixture(autouse=True)
def soon_unwatched(monkeypatch):
    monkeypatch.setattr(follower, "UNWATCHED_SECONDS", 3)
    yield
    monkeypatch.setattr(follower, "UNWATCHED_SECONDS", 0)
    wait_for(lambda: not following())


def following():
    return any(thread.name == "dashboard" for thread in threading.enumerate())


@pytest.fixture
def visit(browser):  # noqa: F811
    """Opens a port's page. No script may fail or break the security policy, and no other address be asked."""
    context, faults = browser.new_context(http_credentials={"username": "anyone", "password": TOKEN}), []

    def open_page(port, fragment="", width=1280):
        page, address = context.new_page(), f"http://127.0.0.1:{port}/"
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(address + fragment)
        return page

    yield open_page
    context.close()
    assert faults == []


def column(page, number):
    return page.locator(f"#keys tbody td:nth-child({number})")


def test_a_worker_shows_the_whole_app_live_and_markup_stays_text(new_app, visit):
    with new_app(learner="cdcms", dashboard_token=TOKEN) as app:
        names, producer = {}, app.producer()
        for value in map(orjson.loads, drifting_values(24_000, family="sine")):
            value["y"] = names.setdefault(value["y"], f"{MARKUP}{len(names)}")
            producer.produce(app.examples, orjson.dumps(value), MARKUP.encode(), 0)
        for value in drifting_values(2000, family="sea"):
            producer.produce(app.examples, value, None, 1)
        producer.produce(app.examples, MARKUP.encode(), b"\xff" + MARKUP.encode(), 1)
        producer.flush()
        shown = app.worker(http_port=(port := free_port()))
        app.worker().ready()
        wait_for(lambda: "partitions [0]" in shown.log or "partitions [1]" in shown.log)
        app.catch_up()

        page = visit(port)
        expect(column(page, 1)).to_have_text(["(no key, partition 1)", MARKUP])
        expect(page.locator("#key h2")).to_have_text("(no key, partition 1)")  # the weakest is chosen at first
        expect(page.locator("#lag strong")).to_have_text("0")
        expect(page.locator("#rejects td").nth(1)).to_have_text("\\xff" + MARKUP)
        expect(page.locator("#rejects td").nth(4)).to_have_text(MARKUP)

        page.locator("#keys tbody button").last.click()
        expect(page.locator("#key h2")).to_have_text(MARKUP)
        events = [event for event in app.messages("events") if event["partition"] == 0]
        windows = [event for event in events if event["type"] == "metrics"]
        plotted = "id => document.getElementById(id).data.map(({x, y}) => ({x, y}))"
        accuracy, *marks = page.evaluate(plotted, "accuracy-chart")
        assert accuracy["y"] == [window["accuracy"] for window in windows]
        for kind, trace in zip(["drift", "recurrence", "new_concept"], marks, strict=True):
            assert trace["x"] == [event["n"] for event in events if event["type"] == kind] != []
        assert page.evaluate(plotted, "abstention-chart")[0]["y"] == [window["abstention_rate"] for window in windows]
        recalls = sorted((entry["label"], entry["recall"]) for entry in windows[-1]["classes"])
        assert [trace["y"][-1] for trace in page.evaluate(plotted, "recall-chart")] == [share for _, share in recalls]
        expect(page.locator("#recall-chart path.js-line")).to_have_count(2)
        expect(page.locator("#classes .line")).to_contain_text([label for label, _ in recalls])
        expect(page.locator("#concepts .concept")).to_have_text(["0", "1", "2", "0"])
        expect(page.locator("#memory")).to_contain_text(f"{windows[-1]['memory']['models']} stored models")
        page.hover("#recall-chart")
        assert (page.locator("img").count(), page.title()) == (1, f"{app.name} · Driftwell")

        app.send(drifting_values(3000), keys=1)
        expect(column(page, 1)).to_have_count(3)
        expect(page.locator("#throughput strong")).not_to_have_text("0")
        shown.kill()
        expect(page.locator("#status")).to_contain_text("The worker does not answer")


def test_ten_thousand_keys_are_searched_and_sorted(app, visit):
    port, producer, topic = site_alone(app), app.producer(), app.settings.topic("events")
    for key in range(10_000):
        producer.produce(topic, metrics_event(1000, 0.5 + (key * 7 + 1) % 10_000 / 20_000), b"shop-%d" % key, key % 2)
    drift = {"type": "drift", "n": 1500, "concept": 0, "began": 1400, "accuracy_before": 0.9, "accuracy_after": 0.6}
    features = [{"name": MARKUP, "before": 0.1, "after": 0.7}]
    verdict = {"type": "new_concept", "n": 1900, "concept": 1, "previous": 0, "features": features}
    for key, timestamp, value in [
        (b"shop-20", 2000, orjson.dumps(drift)),
        (b"shop-20", 2000, orjson.dumps(verdict)),
        (b"shop-30", 1000, orjson.dumps(drift)),
        (b"young", 1, orjson.dumps({"type": "warning", "n": 3, "message": MARKUP})),
        *((b"foreign", 1, value) for value in (None, b"[]", b'{"type": "metrics", "n": 1}')),
    ]:
        producer.produce(topic, value, key, 0, timestamp=timestamp)
    producer.flush()
    app.send([b"{}"] * 70)

    page = visit(port)
    expect(page.locator("#keys .note")).to_contain_text("The first 50 of 10,001 keys")
    expect(page.locator("#lag strong")).to_have_text("70")
    expect(column(page, 1).first).to_have_text("shop-2857")
    page.click("th >> text=Accuracy")
    expect(column(page, 1).first).to_have_text("shop-5714")
    page.click("th >> text=Last drift")
    expect(column(page, 1).nth(1)).to_have_text("shop-30")
    column(page, 1).first.click()
    expect(page.locator("#events li")).to_contain_text(
        [f"{MARKUP} 10% → 70%", "from 90% to 60%, beginning at label 1,400"]
    )
    page.fill("#search", "SHOP-999")
    expect(column(page, 1)).to_have_count(11)
    page.fill("#search", "young")
    expect(column(page, 3)).to_have_text(["\N{EN DASH}"])
    column(page, 1).click()
    expect(page.locator("#events li")).to_contain_text([MARKUP])
    expect(page.locator("#warnings li")).to_contain_text([MARKUP])

    for n in 2000, 3000:
        producer.produce(topic, metrics_event(n, 0.2), b"shop-5714", 0)
    producer.flush()
    page.fill("#search", "shop-5714")
    expect(page.locator("#keys td.wary")).to_have_text("20.0%")


def test_it_follows_only_while_watched_and_misses_nothing_in_a_burst(app):
    port, producer = site_alone(app), app.producer(transactional_id=app.name)
    assert fetch(port, "/").status == fetch(port, "/metrics").status == 200
    assert not following()
    dashboard_state(port, lambda state: state["loaded"])
    producer.init_transactions(30)
    for keys, end in (range(9000, 9900), producer.abort_transaction), (range(3000), producer.commit_transaction):
        producer.begin_transaction()
        for key in keys:
            producer.produce(app.settings.topic("events"), metrics_event(1000, 0.9), b"%d" % key, key % 2)
        producer.flush()
        end(30)
    dashboard_state(port, lambda state: state["summary"]["count"] >= 3000)
    assert dashboard_state(port, bool, "search=9001")["keys"]["found"] == 0
    wait_for(lambda: not following())


def test_histories_shorten_and_then_silent_keys_go_to_keep_within_the_budget():
    keys = Keys(max_bytes=500_000)

    def add(names, turns):
        for turn in turns:
            for name in names:
                keys.add(Output(0, name, 0, event := metrics_event(1000 * turn, 0.9)), orjson.loads(event), 0)
                assert keys.nbytes <= 500_000
        assert sum(len(value) for history in keys.histories.values() for _, value in history.events) < keys.nbytes
        return [history.detail() for history in keys.histories.values()]

    details = add([b"%d" % key for key in range(50)], range(1, 201))
    assert len(details) == 50
    assert all(5 < len(detail["series"]["n"]) < 200 and detail["n"] == 200_000 for detail in details)
    details = add([b"new-%d" % key for key in range(1000)], [9])
    assert 100 < len(details) < 1000
    assert details[-1]["name"] == "new-999"
    assert add([b"new-999"], [1])[-1]["series"]["n"] == [1000]  # a model that was reset starts a new history


@pytest.fixture(scope="module")
def quiet_app(broker_address, tmp_path_factory):
    with App(broker_address, tmp_path_factory.mktemp("access")) as app:
        yield app


def statuses(port, **headers):
    """Of the dashboard's parts, and of what is public."""
    paths = ["/", "/api/state", "/static/main.js"], ["/healthz", "/metrics"]
    return [{fetch(port, path, **headers).status for path in some} for some in paths]


def test_on_loopback_other_sites_get_nothing(quiet_app):
    port = site_alone(quiet_app)
    for host in "localhost", "127.0.0.1", "[::1]":
        assert statuses(port, Host=f"{host}:{port}") == [{200}, {200}]
    for host in "rebound.test", "127.0.0.1.rebound.test", "localhost.rebound.test", "[", "":
        assert statuses(port, Host=host) == [{403}, {200}]
    assert fetch(port, "/api/state", Sec_Fetch_Site="cross-site").status == 403
    policy = fetch(port, "/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_off_loopback_the_dashboard_needs_a_token_and_the_probes_do_not(quiet_app):
    assert statuses(site_alone(quiet_app, http_host="0.0.0.0")) == [{403}, {200}]
    port = site_alone(quiet_app, http_host="0.0.0.0", dashboard_token=TOKEN)
    for wrong in "", "Bearer ", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer \xff", TOKEN:
        assert statuses(port, Authorization=wrong) == [{401}, {200}]
    for right in f"Bearer {TOKEN}", f"Basic {b64encode(f'me:{TOKEN}'.encode()).decode()}":
        assert statuses(port, Authorization=right, Host="driftwell.test") == [{200}, {200}]


def test_nothing_can_be_changed_and_no_other_file_read(quiet_app):
    port = site_alone(quiet_app)
    paths, methods = ["/", "/api/state", "/metrics", "/healthz"], ["POST", "PUT", "PATCH", "DELETE"]
    assert {fetch(port, path, method).status for path in paths for method in methods} == {405}
    assert {fetch(port, path).status for path in ("/static/../routes.py", "/static/%2e%2e/routes.py", "/table/")} == {
        404
    }
    assert fetch(port, "/api/state?order=nonsense").status == 400
