"""The recipe of docs/kdd.md, on a synthetic stream in place of the log: two learners, read by a stock Faust app."""

import os
import re
import sys
from ast import literal_eval

from tests.operations.parts import ROOT
from tests.rig import App, Worker, wait_for


def test_a_stock_faust_app_counts_both_learners_answers(broker_address, tmp_path):
    (settings,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "kdd.md").read_text(), re.S)
    (config := tmp_path / "kdd.toml").write_text(settings)
    with App(broker_address, tmp_path, app="kdd", partitions=1) as app:
        app.worker(config=str(config))
        for key in "cdcms", "droplets":
            assert app.run("replay", "sine1-abrupt", "--limit", 2000, "--config", config, "--key", key).returncode == 0
        app.catch_up()
        command = [
            sys.executable,
            ROOT / "examples" / "faust_consumer.py",
            "--datadir",
            tmp_path,
            "worker",
            "--without-web",
        ]
        app.workers.append(consumer := Worker(command, os.environ | {"BOOTSTRAP": broker_address}, tmp_path / "log"))

        def counts():
            found = {key: literal_eval(text) for key, text in re.findall(r"(\w+) (\{.*\})", consumer.log)}
            assert consumer.running, consumer.log
            return [sum(outcomes.values()) for outcomes in found.values()] == [2000, 2000] and found

        outcomes = wait_for(counts)
    assert outcomes["cdcms"]["abstained"] == 1 < outcomes["droplets"]["abstained"]
    assert outcomes["cdcms"]["right"] > 1600
