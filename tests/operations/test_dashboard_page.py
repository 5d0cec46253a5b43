"""What the dashboard's page says in each situation, in a real browser. The outputs are written straight to a board."""

import time
from contextlib import contextmanager

import orjson
import pytest
from aiohttp import web
from playwright.sync_api import expect

from driftwell.pipeline.dashboard.board import Board
from driftwell.pipeline.dashboard.follower import Follower
from driftwell.pipeline.dashboard.keys import Output
from driftwell.pipeline.kafka.broker import free_port
from driftwell.pipeline.monitoring.health import Health
from driftwell.pipeline.monitoring.metrics import Metrics
from driftwell.pipeline.monitoring.server import new_site, serve
from driftwell.pipeline.settings import Settings
from tests.operations.test_dashboard import MARKUP, browser, column, visit  # noqa: F401

FRAUD = [{"positive": "fraud"}]


class Scene:
    """A board behind a worker's HTTP port, as if 100 records came between two looks at it."""

    def __init__(self, routes):
        settings = Settings(app="shop", routes=routes)
        self.board, self.refusal, self.offset, self._done = Board(settings.policy), None, 0, 0
        self.board.loaded = True

        @web.middleware
        async def refuse(request, handler):
            return web.Response(status=self.refusal) if self.refusal else await handler(request)

        site = new_site(settings, {}, health := Health(1), Metrics(health, []))
        site.middlewares.append(refuse)
        serve(site, "127.0.0.1", port := free_port())
        self.port = port

    @contextmanager
    def watch(self):
        for _ in range(2):
            self._done += 100
            self.board.add_progress([(self._done, 0)])
        yield self.board

    def _output(self, key, **fields):
        self.offset += 1
        value = orjson.dumps({"id": fields.pop("id", None), "partition": 0, "offset": self.offset} | fields)
        return Output(0, key and key.encode(), int(1000 * time.time()), value)

    def event(self, key, kind, n=1000, **fields):
        self.board.add_event(self._output(key, type=kind, n=n, **fields))

    def metrics(self, key, n, accuracy=0.99, frauds=0, caught=0, flagged=0):
        fraud = {
            "label": "fraud",
            "rows": frauds,
            "predicted": flagged,
            "precision": 0,
            "recall": caught / (frauds or 1),
        }
        fields = {"concept": 0, "rows": 1000, "abstention_rate": 0, "model_bytes": 9000, "memory": {}}
        self.event(key, "metrics", n, accuracy=accuracy, classes=[fraud], **fields)

    def answers(self, key=None, scope="partition", **fields):
        fraud = {"label": "fraud", "share": 0.0125, "expected_precision": 0.6, "expected_recall": 0.4}
        usual = {"rows": 10_000, "labels": 900, "rows_waiting": 0, "expected_accuracy": 0.991, "classes": [fraud]}
        self.event(key, "answers", scope=scope, abstention_rate=0, missing_rate=0.02, **usual | fields)

    def predict(self, count, prediction, key="a", **fields):
        for _ in range(count):
            self.board.outputs.add_prediction(self._output(key, prediction=prediction, confidence=0.9, **fields))

    def reject(self, count, value="junk", reason="not JSON", **fields):
        for _ in range(count):
            self.board.outputs.add_reject(self._output("a", reason=reason, value=value, **fields))


@pytest.fixture
def new_scene(monkeypatch):
    def new_scene(routes=()):
        scene = Scene(list(routes))
        monkeypatch.setattr(Follower, "watch", lambda _: scene.watch())
        return scene

    return new_scene


def expect_status(page, tone, text):
    expect(page.locator("#status")).to_contain_text(text)
    expect(page.locator("#status")).to_have_class(tone)
    expect(page.locator("#status")).not_to_contain_text("Loading")


def test_it_is_not_green_while_nothing_is_learnt(new_scene, visit):  # noqa: F811
    scene = new_scene()
    page = visit(scene.port)
    expect_status(page, "", "Waiting for input")
    expect(page.locator("#key .empty")).to_contain_text("shop.examples")
    expect(page.locator("#key .empty pre").last).to_have_text("driftwell replay sine1-abrupt --app shop")
    scene.predict(200, None)
    expect_status(page, "wary", "Every row gets an abstention")
    scene.predict(200, "ok")
    scene.metrics("a", 1000)
    expect_status(page, "good", "Keeping up")
    scene.reject(80)
    expect_status(page, "bad", "80 of the last 100 records were rejected")
    expect(page.locator("#problems")).to_contain_text("not JSON")
    expect(page.locator("#rejected strong")).to_have_text("80")
    scene.predict(100, "ok")
    scene.answers(labels=0)
    expect_status(page, "wary", "Nothing is being learnt")


def test_it_leads_with_the_rare_class_over_enough_rows_and_gives_reasons(new_scene, visit):  # noqa: F811
    scene = new_scene(FRAUD)
    for window in range(1, 21):
        scene.metrics("a", 1000 * window, frauds=2, caught=1 + (window == 20), flagged=4)
    scene.answers(rows_waiting=4321)
    scene.answers(key="a", n=10**6, scope="key", rows_waiting=4321)  # its n counts rows, so what follows is no reset
    scene.metrics("a", 20_500)
    reasons = [{"feature": "terminal", "value": MARKUP, "effect": 2.0, "detail": "4 frauds in the last week"}]
    scene.predict(1, "fraud", id=2**60 + 1, score=0.83, reasons=reasons)
    scene.predict(50, "ok", score=0.01)
    page = visit(scene.port)
    expect(page.locator(".tiles .card:visible").first).to_have_text("Recall of fraud53%21 of 40 caught")
    expect(page.locator("#precision")).to_contain_text("26%21 of 80 alerts right")
    expect(page.locator("#key dl")).to_contain_text("53% (21 of 40)")
    expect(page.locator("#waiting strong")).to_have_text("4,321")
    expect(page.locator("#answers")).to_contain_text("1.25% of the answers; expected precision 60%, recall 40%")
    expect(page.locator("#flagged td")).to_have_count(5)
    expect(page.locator("#flagged td")).to_contain_text(
        ["a", str(2**60 + 1), "fraud, 83%", f"terminal {MARKUP}: 4 frauds in the last week"]
    )
    expect_status(page, "good", "Keeping up")

    for window in range(21, 46):
        scene.metrics("a", 1000 * window, frauds=2)
    scene.event("a", "drift", 46_000, concept=0, among="rare_classes", accuracy_before=0.97, accuracy_after=0)
    expect_status(page, "wary", "Recall of fraud has fallen")
    expect(page.locator("#events li")).to_contain_text(["rare class's rows that stood out went from 97% to 0%"])


def test_a_break_in_the_input_shows_until_it_ends(new_scene, visit):  # noqa: F811
    scene = new_scene()
    scene.metrics("a", 1000)
    scene.event(None, "input_drift", 0, scope="partition", state="began", message="amount is 100 times as large")
    page = visit(scene.port)
    expect_status(page, "wary", "The input has changed")
    expect(page.locator("#problems li")).to_contain_text(["amount is 100 times as large"])
    expect(column(page, 1)).to_have_text(["a"])
    scene.event(None, "input_drift", 0, scope="partition", state="ended", message="amount is as it was")
    expect_status(page, "good", "Keeping up")


def test_a_fallen_key_is_linked_and_a_reset_one_is_marked(new_scene, visit):  # noqa: F811
    scene = new_scene()
    for key in range(55):
        scene.metrics(f"hard-{key}", 1000, 0.6)
    for n, accuracy in enumerate([0.99, 0.99, 0.99, 0.83], 1):
        scene.metrics("best & fallen", 1000 * n, accuracy)
    page = visit(scene.port, "#key=hard-7")
    expect(page.locator("#key h2")).to_have_text("hard-7")
    expect(column(page, 1).first).to_have_text("best & fallen")
    page.click("#problems a")
    expect(page.locator("#key h2")).to_have_text("best & fallen")
    scene.event("best & fallen", "reset", 0, message="The model was reset")
    expect_status(page, "good", "Keeping up")
    expect(page.locator("#events li")).to_contain_text(["The model was reset"])
    page.fill("#search", "best")
    expect(column(page, 3)).to_have_text(["no model"])
    page.evaluate("location.hash = 'key=nobody'")
    expect(page.locator("#key .empty")).to_contain_text("No key named “nobody”")


def test_names_are_searched_and_sorted_as_people_expect_and_the_focus_stays(new_scene, visit):  # noqa: F811
    scene = new_scene()
    for name in "Zebra", "hard-10", "apple", "hard-2", "Café":
        scene.metrics(name, 1000, 0.9)
    page = visit(scene.port)
    page.click("#keys th >> text=Key")
    expect(column(page, 1)).to_have_text(["apple", "Café", "hard-2", "hard-10", "Zebra"])
    page.locator("#keys tbody button").nth(2).focus()
    for key in range(60):
        scene.metrics(f"before-{key}", 1000)
        if key in (0, 59):
            expect(column(page, 1)).to_have_count(min(6 + key, 51))
            assert page.evaluate("document.activeElement.textContent") == "hard-2"
    page.fill("#search", "cafe ")
    expect(column(page, 1)).to_have_text(["Café"])
    page.reload()
    expect(page.locator("#search")).to_have_value("cafe ")
    expect(column(page, 1)).to_have_text(["Café"])


@pytest.mark.parametrize("width", [1280, 390])
def test_rejects_and_events_are_shown_whole_with_their_times(new_scene, visit, width):  # noqa: F811
    scene, long_value, name = new_scene(), "v" * 512, "a-shop-with-a-rather-long-name"
    for hours_ahead, value in (1, "dated ahead"), (-2, long_value):
        scene.reject(1, value, "r" * 400, timestamp=int(1000 * (time.time() + 3600 * hours_ahead)))
    scene.reject(1, "/w==", encoding="base64")
    scene.metrics(name, 1_000_000)
    for n in range(12):
        scene.event(name, "drift", 1_000_000 + n, concept=0, timestamp=1_700_049_600_000)
    page = visit(scene.port, width=width)
    expect(page.locator("#rejects pre")).to_have_text(["/w==", long_value, "dated ahead"])
    expect(page.locator("#rejects tr").nth(1)).to_contain_text("Base64")
    expect(page.locator("#events li")).to_have_count(12)
    expect(page.locator("#events time").first).to_be_visible()
    expect(page.locator("#events time").first).to_contain_text("Nov 2023")
    cut = "node => node.scrollWidth > node.clientWidth || node.scrollHeight > node.clientHeight"
    assert not page.eval_on_selector_all("#rejects td, #rejects pre", f"nodes => nodes.some({cut})")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    expect(page.locator("#abstention-chart .xtick").first).to_be_attached()
    chart = page.locator("#abstention-chart").bounding_box()
    ticks = [tick.bounding_box() for tick in page.locator("#abstention-chart .xtick text:visible").all()]
    assert max(tick["x"] + tick["width"] for tick in ticks) <= chart["x"] + chart["width"]
    if width < 1000:
        assert not page.eval_on_selector("#keys tbody button", cut)
        page.click("#keys tbody button")
        expect(page.locator("#key h2")).to_be_in_viewport()


def test_without_kafka_nothing_is_claimed_and_a_refused_token_asks_to_sign_in(new_scene, visit):  # noqa: F811
    scene = new_scene()
    scene.metrics("a", 1000)
    page = visit(scene.port)
    expect(page.locator("#accuracy strong")).to_have_text("99.0%")
    scene.board.problem = "Kafka does not answer"
    expect_status(page, "bad", "Kafka does not answer")
    expect(page.locator(".tiles .card:visible strong")).to_have_text(["Unknown"] * 5)
    scene.refusal, scene.board.problem = 401, None
    expect_status(page, "bad", "Sign in again")
    scene.refusal = None
    page.click("#status button")
    expect_status(page, "good", "Keeping up")
