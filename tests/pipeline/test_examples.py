"""The programs in examples/, run as their reader would."""

import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import orjson
import pytest

from tests.rig import wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_producer_and_the_consumer(new_app):
    with new_app(learner="htnb") as app:
        app.worker()
        subprocess.run([sys.executable, EXAMPLES / "produce.py", app.settings.bootstrap, app.examples], check=True)
        app.catch_up()
        command = sys.executable, EXAMPLES / "consume.py", app.settings.bootstrap, app.settings.topic("predictions")
        consumer = app.worker(command).wait_for_log("\n", 2000)
        lines = [line.split() for line in consumer.log.splitlines()]
        assert [line[:2] for line in lines] == [["b'boiler-1'", str(number)] for number in range(2000)]
        assert {line[2] for line in lines[1000:]} == {"hot", "fine"}


@pytest.mark.chaos
def test_payments_and_chargebacks_stay_exact_when_the_forwarder_and_the_worker_are_killed(new_app, tmp_path):
    config = tomllib.loads((EXAMPLES / "payments" / "driftwell.toml").read_text())
    with new_app(**config, checkpoint_work_seconds=0.1) as app:
        paid, disputed = f"{app.name}.payments", f"{app.name}.chargebacks"
        subprocess.run(
            [sys.executable, EXAMPLES / "payments" / "simulate.py", app.settings.bootstrap, paid, disputed], check=True
        )
        forward = "forward", paid, disputed, "--key", "country"
        doomed = app.worker([sys.executable, "-P", Path(__file__).parents[1] / "doomed_forwarder.py", *forward])
        assert doomed.process.wait(90) == -9, doomed.log
        payments, chargebacks, forwarded = map(app.records, (paid, disputed, app.examples))
        rest = app.run(*forward, "--no-follow")
        assert 0 < len(forwarded) < 120_000
        assert rest.stdout.startswith(f"Forwarded {len(payments + chargebacks) - len(forwarded):,} "), rest
        assert "without a key" not in rest.stdout

        worker = app.worker()
        wait_for(lambda: sum(app.committed()) > 10_000, pause=0.002)
        worker.kill()

        checked = app.run("worker", "--check").stdout
        assert "held for a label" in checked and "late labels" in checked and "warning" not in checked, checked
        assert [line.split()[:2] for line in checked.splitlines()[-4:]] == [
            ["amount", "number"],
            ["card.age_days", "number"],
            ["card.present", "category"],
            ["merchant.mcc", "category"],
        ]
        app.worker()
        app.catch_up()

        forwarded = app.records(app.examples)
        country = {message["id"]: message["country"].encode() for message in map(loaded, payments)}
        assert Counter((record.key(), record.value(), record.timestamp()) for record in forwarded) == Counter(
            (country[(message := loaded(record)).get("payment_id", message["id"])], record.value(), record.timestamp())
            for record in payments + chargebacks
        )
        for partition in range(app.partitions):
            times = [record.timestamp()[1] for record in forwarded if record.partition() == partition]
            assert times == sorted(times)
        counts = app.assert_exact()
        assert (counts["predictions"], counts["rejects"]) == (120_000, 0)
        assert [event for event in app.messages("events") if event["type"] == "warning"] == []

        day, out = tmp_path / "day.jsonl", tmp_path / "predictions.jsonl"
        subprocess.run([sys.executable, EXAMPLES / "payments" / "simulate.py", "--file", day], check=True)
        backtest = orjson.loads(app.run("evaluate", day, "--score-from", "12h", "--json", "--predictions", out).stdout)
        live, expected = (
            {message["id"]: (message["prediction"], message["score"]) for message in messages}
            for messages in (app.messages("predictions"), map(orjson.loads, out.read_bytes().splitlines()))
        )
        assert live == expected

        frauds = {message["payment_id"] for message in map(loaded, chargebacks)}
        flagged = {message["id"] for message in app.messages("predictions") if message["prediction"] == "fraud"}
        frauds, flagged = ({name for name in names if name >= "pay_060000"} for names in (frauds, flagged))
        assert len(frauds & flagged) > 0.8 * max(len(frauds), len(flagged)) > 200
        assert backtest["classes"][1]["recall"] == len(frauds & flagged) / len(frauds)


def loaded(record):
    return orjson.loads(record.value())
