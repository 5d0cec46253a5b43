"""Reasons, on streams whose causes are known."""

import numpy as np
import orjson
import pytest

from driftwell.models import LEARNERS, Auto, InvalidInputError
from driftwell.pipeline.engine import Engine, RecordBatch
from driftwell.pipeline.engine.policy import Policy
from tests.engines import new_engine, outputs_of
from tests.samples import fingerprint


def three_causes(count, seed=1):
    """A large amount, one country or a low score each make a row a fraud. Three more features are noise."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        x = {"amount": rng.normal(50, 10), "country": f"c{rng.integers(6)}", "score": rng.normal(600, 50)}
        x |= {"age": rng.uniform(18, 80), "hour": rng.uniform(0, 24), "device": f"d{rng.integers(3)}"}
        cause = str(rng.choice(["amount", "country", "score"])) if rng.random() < 0.09 else None
        if cause:
            x[cause] = {"amount": rng.normal(150, 10), "country": "far", "score": rng.normal(200, 30)}[cause]
        rows.append((x, "fraud" if cause else "ok", cause))
    return zip(*rows, strict=True)


def first_reasons(model, xs, causes, label=None):
    return [(model.explain_one(x, label) or [{}])[0] for x, cause in zip(xs, causes, strict=True) if cause]


@pytest.mark.parametrize("name", LEARNERS)
def test_the_first_reason_is_the_cause_and_asking_changes_nothing(name):
    xs, ys, causes = three_causes(4000)
    model = LEARNERS[name]().partial_fit(xs[:3000], ys[:3000])
    before = fingerprint(model)
    found = first_reasons(model, xs[3000:], causes[3000:], "fraud")
    assert (
        np.mean(
            [reason.get("feature") == cause for reason, cause in zip(found, filter(None, causes[3000:]), strict=True)]
        )
        >= 0.9
    )
    assert {*[*model.feature_importance()][:3]} & {"amount", "country", "score"}
    assert sum(model.feature_importance().values()) == pytest.approx(1, abs=0.01)
    assert fingerprint(model) == before


def test_reasons_are_sorted_and_counted_and_an_abstention_has_none():
    xs, ys, _ = three_causes(3000)
    model, x = Auto(), xs[0] | {"amount": 150.0, "country": "c1", "score": 600.0}
    assert (model.explain_one(x), model.feature_importance()) == ([], {})
    first, *others = model.partial_fit(xs, ys).explain_one(x, count=2)
    assert (first["feature"], first["value"]) == ("amount", 150.0)
    assert first["detail"].startswith("far above the usual for this")
    assert len(others) <= 1 and all(0 < other["effect"] < first["effect"] for other in others)
    assert {*[*model.feature_importance()][:3]} == {"amount", "country", "score"}
    with pytest.raises(InvalidInputError, match="label must be one that the model has learnt"):
        model.explain_one(x, "frod")


@pytest.mark.parametrize(
    ("words", "telling", "space"),
    [([f"w{n}" for n in range(200)], "Refund", " "), ("甲乙丙丁戊己庚辛壬癸子丑寅卯", "退", "")],
)
def test_a_word_is_named(words, telling, space):
    rng, xs = np.random.default_rng(1), []
    ys = (rng.random(3000) < 0.2).tolist()
    for y in ys:
        text = rng.permutation([*rng.choice([*words], 6), *[telling] * y])
        xs.append({"subject": space.join(text), "size": rng.random(), "desk": f"d{rng.integers(4)}"})
    found = first_reasons(Auto().partial_fit(xs[:2500], ys[:2500]), xs[2500:], ys[2500:])
    assert (
        np.mean(
            [(reason.get("feature"), reason.get("detail")) == ("subject", f"the word {telling!r}") for reason in found]
        )
        >= 0.9
    )


def test_a_date_is_one_feature():
    hours = np.random.default_rng(1).integers(24, size=2000).tolist()
    xs = [{"at": f"2024-03-{1 + row % 28:02}T{hour:02}:00:00", "n": row % 7} for row, hour in enumerate(hours)]
    model, x = Auto().partial_fit(xs, [hour < 4 for hour in hours]), {"at": "2024-03-05T02:00:00", "n": 1}
    assert model.explain_one(x, count=1)[0] | {"effect": 0} == {
        "feature": "at",
        "value": x["at"],
        "effect": 0,
        "detail": "its hour",
    }


def answers(route, values, batch, learner="auto"):
    engine, said = Engine(0, policy := Policy(learner=learner, routes=[route])), []
    for start in range(0, len(values), batch):
        some = values[start : start + batch]
        records = RecordBatch.decode(policy, range(start, start + len(some)), [b"k"] * len(some), some, [0] * len(some))
        said += map(orjson.loads, engine.process(records).outputs.predictions.values)
    return said


def with_late_labels(xs, ys, delay):
    values = []
    for row, x in enumerate(xs):
        values += [{"id": row, "x": x}] + [{"id": row - delay, "y": ys[row - delay]}] * (row >= delay)
    return [*map(orjson.dumps, values)]


def test_a_hacked_terminal_is_named_with_its_recent_labels():
    rng, rows = np.random.default_rng(1), 30_000
    terminals = rng.integers(150, size=rows)
    ys = np.where((terminals - np.arange(rows) // 3000 * 4) % 150 < 4, "fraud", "ok").tolist()
    xs = [{"terminal": f"t{n}", "card": f"c{rng.integers(500)}", "amount": rng.random()} for n in terminals]
    said = answers({"positive": "fraud", "explain": 3}, with_late_labels(xs, ys, 100), 5000)[rows // 2 :]
    firsts = [(answer["reasons"] or [{}])[0] for answer in said if answer["prediction"] == ys[answer["id"]] == "fraud"]
    assert len(firsts) > 100
    assert np.mean([reason.get("feature") == "terminal" for reason in firsts]) >= 0.9
    assert np.mean(["'fraud' in about" in reason.get("detail", "") for reason in firsts]) >= 0.8


@pytest.mark.parametrize(
    ("learner", "route", "late"),
    [
        *((name, {"positive": "fraud", "threshold": 0.1}, index % 2) for index, name in enumerate(LEARNERS)),
        ("auto", {"positive": "fraud", "alert_rate": 0.05}, True),
        ("cdcms", {"positive": "fraud"}, False),
        ("auto", {}, True),
    ],
    ids=str,
)
def test_each_flagged_row_gets_the_same_reasons_however_rows_are_batched(learner, route, late):
    xs, ys, _ = three_causes(1500)
    xs = [
        x | {"note": f"a {y} note {row % 7}" if row % 2 else None, "card": f"k{row % 90}"}
        for row, (x, y) in enumerate(zip(xs, ys, strict=True))
    ]
    values = (
        with_late_labels(xs, ys, 50) if late else [orjson.dumps({"x": x, "y": y}) for x, y in zip(xs, ys, strict=True)]
    )
    explained = answers(route | {"explain": 2}, values, 10_000, learner)
    assert explained == answers(route | {"explain": 2}, values, 37, learner)
    flagged = [answer["prediction"] == "fraud" if route else answer["prediction"] is not None for answer in explained]
    assert ["reasons" in answer for answer in explained] == flagged
    assert sum(len(answer.pop("reasons", [])) == 2 for answer in explained) > 3
    assert explained == answers(route, values, 10_000, learner)


@pytest.mark.parametrize("class_count", [3, 4, 6])
def test_the_details_for_many_classes_do_not_depend_on_batches(class_count):
    rng = np.random.default_rng(1)
    records = []
    for customer in rng.integers(40, size=900).tolist():
        queue = customer % class_count if rng.random() < 0.7 else int(rng.integers(class_count))
        records.append({"x": {"size": int(rng.integers(500)), "customer": f"c{customer}"}, "y": f"queue-{queue}"})
    expected = outputs_of(new_engine({"explain": 3}, learner="auto"), records)
    assert "recent labels" in str(expected)
    assert outputs_of(new_engine({"explain": 3}, learner="auto"), records, range(0, 900, 7)) == expected
