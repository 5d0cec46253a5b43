"""The reports, written by the real commands and opened in a real browser."""

import shutil
import subprocess
import tomllib

import numpy as np
import orjson
import pytest
from playwright.sync_api import sync_playwright

from driftwell.models import Droplets
from driftwell.pipeline.evaluation.experiments.statistics import rank
from driftwell.pipeline.evaluation.reports.charts import spheres
from driftwell.pipeline.evaluation.reports.drawing import colour
from tests.pipeline.test_backtest import payments
from tests.rig import DRIFTWELL

MARKUP = "<img src=x onerror=document.title='run'>$a$&amp;"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic", "--disable-sync"])


@pytest.fixture
def report_of(browser, tmp_path):
    """Runs a command, and gives what it printed and its report as a page."""

    def run(*arguments):
        command = [*DRIFTWELL, *map(str, arguments), "--report", tmp_path / "report.html"]
        printed = subprocess.check_output(command, text=True)
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert requests == [(tmp_path / "report.html").as_uri()]
        return printed, page

    return run


def table_under(page, heading, index=0):
    table = page.locator("section", has=page.locator("h2", has_text=heading)).locator("table").nth(index)
    headings, *rows = (row.locator("th, td").all_inner_texts() for row in table.locator("tr").all())
    return {row[0]: dict(zip(headings, row, strict=False)) for row in rows}


def chart_text(page):
    return [text.strip() for text in page.locator("svg text").all_text_contents()]


def assert_readable(page):
    """On a phone and on A4 nothing is cut off, and the charts' text is large enough. Each chart is described."""
    for media, width in ("screen", 390), ("print", 688), ("screen", 1280):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate(
            "[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= e.clientWidth)"
        )
        sizes = "[...document.querySelectorAll('svg text')].filter(e => e.checkVisibility()).map(e => parseFloat(getComputedStyle(e).fontSize) * Math.hypot(e.getScreenCTM().a, e.getScreenCTM().b))"  # noqa: E501
        assert min(page.evaluate(sizes)) >= 9
    assert all(len(text) > 20 for text in page.locator("figure figcaption").all_inner_texts())
    assert not any(text.endswith("%") and float(text[:-1]) > 100 for text in chart_text(page))


def test_a_report_on_fraud_leads_with_the_rare_class_and_says_what_was_run(report_of, tmp_path):
    frame = payments(12)
    frame.loc[:99, "label"] = None
    frame.to_csv(source := tmp_path / "payments.csv", index=False)
    flags = "--time-column", "time", "--label-delay", "2h", "--learner", "htnb"
    printed, page = report_of("evaluate", source, *flags)
    assert printed.split()[:6] == ["source", "learner", "class", "share", "average", "precision"]
    (setting,) = [line for line in printed.splitlines() if line.startswith("threshold = ")]
    assert tomllib.loads(page.locator("pre").inner_text()) == {
        "routes": [{"positive": "fraud"} | tomllib.loads(setting)]
    }
    assert table_under(page, "payments")["htnb"]["class"] == "fraud"
    assert float(table_under(page, "payments", 1)["0.5"]["alerts a day"]) > 1
    assert {"precision", "calibrated", "alerts"} <= set(chart_text(page))
    text = page.locator("body").inner_text()
    for fact in (
        "4,700 of 4,800 rows were scored",
        "100 of 4,800 rows have no label",
        "--label-delay 2h",
        "Driftwell 0.",
    ):
        assert fact in text
    assert_readable(page)


def test_many_classes_each_have_a_colour_and_a_long_name_is_marked_as_cut():
    model, rows = Droplets(), np.random.default_rng(1).random((300, 2))
    svg = spheres("", model.partial_fit(rows, [f"{int(14 * a):02}" + "x" * 40 for a, _ in rows])).svg
    assert svg.count("…") == len({*map(colour, range(14))}) == len({colour(at, pale=True) for at in range(14)}) == 14


def test_an_evaluations_report_has_its_figures_events_and_the_truth(report_of):
    printed, page = report_of("evaluate", "sine1-abrupt", "--learner", "cdcms", "--learner", "htnb", "--json")
    table = table_under(page, "sine1-abrupt")
    for summary in map(orjson.loads, printed.splitlines()):
        row = table[summary["learner"]]
        assert row["accuracy"] == f"{summary['accuracy']:.2%}"
        assert (row["repeat"], row["kappa-t"]) == (
            f"{summary['repeat_baseline']:.2%}",
            f"{summary['temporal_kappa']:.2f}",
        )
    assert {"true drift", "drift", "recurrence", "f3", "f4", "concept 0", "concept 1"} <= set(chart_text(page))


def test_a_users_names_stay_text_and_two_features_get_a_picture(report_of, tmp_path):
    rows = np.random.default_rng(1).random((600, 2))
    lines = [f"{MARKUP},</svg>b,label", *(f"{a},{b},{'<b>up' if a > b else '_down'}" for a, b in rows)]
    (source := tmp_path / f"{MARKUP}.csv").write_text("\n".join(lines))
    _, page = report_of("evaluate", source, "--learner", "droplets")
    assert page.title() == "Driftwell evaluation"
    assert page.locator("img, script, b").count() == 0
    assert page.locator("h2").inner_text() == source.name
    assert {MARKUP, "</svg>b", "<b>up", "_down", "The spheres at the end"} <= set(chart_text(page))


def test_reproduce_cdcms_puts_its_own_runs_beside_the_papers_figures(report_of, tmp_path):
    (data := tmp_path / "data").mkdir()
    subprocess.run(
        [*DRIFTWELL, "generate", "sea1-abrupt", "--limit", "3000", "-o", data / "PowerSupply.csv"], check=True
    )
    printed, page = report_of(
        "reproduce", "cdcms", "--seeds", 2, "--data", data, "--stream", "sine1-abrupt", "--stream", "powersupply"
    )
    runs = [
        subprocess.check_output(
            [*DRIFTWELL, "evaluate", "sine1-abrupt", "--learner", "cdcms", "--json", "--seed", seed]
        )
        for seed in "12"
    ]
    mean = np.mean([100 * orjson.loads(run)["faded_accuracy"] for run in runs])
    assert table_under(page, "Table III")["sine1-abrupt"]["cdcms"] == f"{mean:.2f} 90.25"
    assert f"{mean:.2f} (90.25)" in printed
    assert table_under(page, "Table IV")["powersupply"]["oaue"].endswith(" 16.24")
    assert table_under(page, "Table II:")["f2"]["f1"] == "100.0 100.0"
    assert float(table_under(page, "Ablation")["mean"]["no memory"].split()[0]) < 0
    assert "Not run: kddcup, sensor" in page.content()
    figure = table_under(page, "Figure 2(a)")
    assert (figure["cdcms"]["faded"], figure["dp"]["recurred"]) == (f"{mean:.2f}% 90.25%", "-")
    assert table_under(page, "What reproduced")["Table II's differences"]["reproduced"].startswith("yes")
    assert_readable(page)


def test_reproduce_droplets_finds_that_rule_preserving_memory_beats_a_window(report_of):
    _, page = report_of("reproduce", "droplets", "--seeds", 2, "--stream", "sea-20-drifts")
    assert float(table_under(page, "Figure 2")["sea-20-drifts"]["40 spheres"].split()[0]) > 2
    own, windows = (table_under(page, "Figure 3", index)["same output"]["20 spheres"].split() for index in (0, 1))
    assert float(own[0][:-1]) > float(windows[0][:-1]) and own[1:] == ["58%"]
    assert table_under(page, "What reproduced")["Its gain peaks at 40 to 60 spheres"]["reproduced"] == "yes"
    assert page.locator("figure").count() == 7
    assert_readable(page)


def test_the_ranking_sets_apart_only_what_differs():
    noise = np.random.default_rng(1).normal(size=(30, 4))
    ranking = rank(noise + np.array([5, 5, 0, 0]))
    assert ranking.friedman_p < 1e-6
    assert ranking.among_best == [True, True, False, False]
    assert rank(noise).among_best == [True] * 4
    # Demšar (2006), Table 5: for 4 learners the critical difference in mean rank is 2.569 * sqrt(4 * 5 / (6 * 30)).
    for lead, differs in (25, False), (26, True):
        scores = np.array([[4, 3, 2, 1]] * 20 + [[4, 3, 1, 2]] * 10, float)
        scores[: (30 - lead) // 2, :2] = 3, 4
        scores[29, :2] -= np.array([1, 0]) * (lead % 2)
        assert rank(scores).among_best[1] != differs
    assert rank(noise[:1]).friedman_p is None
