"""The tutorial's commands, run in bash as they are written, against the tests' broker."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig import App

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()


@pytest.mark.smoke
def test_the_tutorial_runs_and_prints_what_it_shows(broker_address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables, assignments, printed = os.environ | {"PATH": path, "DRIFTWELL_BOOTSTRAP": broker_address}, "", ""
    with App(broker_address, tmp_path, app="fraud", partitions=1) as app:
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL, re.S | re.M)[1:]:  # but the install
            if language == "toml":
                Path("fraud.toml").write_text(block)
            for command in re.findall(r"^\$ (.*)", block, re.M):
                if re.match(r"\w+=", command):
                    assignments += f"{command}\n"
                elif command.startswith("driftwell worker"):
                    app.worker(config="fraud.toml").ready()
                elif command != "driftwell broker":
                    if command.startswith("driftwell tail"):
                        app.catch_up()
                    script = ["bash", "-eo", "pipefail", "-c", assignments + command]
                    printed += subprocess.check_output(script, env=variables, stderr=subprocess.STDOUT, text=True)

    for line in re.findall(r"^(?:id,|p\d+,|Sent ).*", TUTORIAL, re.M):
        assert line in printed
    shown, found = (float(re.search(r"fraud +[\d.]+% +(0\.\d+)", text)[1]) for text in (TUTORIAL, printed))
    assert abs(found - shown) < 0.05
    assert re.search(r'"id":"p84803".*"prediction":"fraud".*"reasons":\[\{"feature":"terminal".*recent labels', printed)
    assert re.search(r"\"input_drift\".*'amount' has values about 100 times as large", printed)
