"""The demo always names its dashboard, and opens it only for somebody at a screen."""

import os
import pty
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.operations.parts import dashboard_state
from tests.rig import DRIFTWELL, wait_for

pytestmark = pytest.mark.kafka
NEEDS_DISPLAY = pytest.mark.skipif(sys.platform == "darwin", reason="a Mac always has a display")


@contextmanager
def run_demo(directory, has_terminal, display):
    """Yields the dashboard's address once it shows all rows. The browser writes its argument to `opened`."""
    browser = directory / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" >{directory}/opened\n')
    browser.chmod(0o755)
    controller, terminal = pty.openpty()
    stdout = terminal if has_terminal else subprocess.DEVNULL
    command = [*DRIFTWELL, "demo", "--learner", "htnb", "--limit", "2000", "--rate", "100000", "--stay"]
    variables = os.environ | {"DISPLAY": display, "WAYLAND_DISPLAY": "", "BROWSER": str(browser), "TERM": "dumb"}
    with subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=variables) as process:
        try:
            progress_prefixes = "Starting", "Compiling", "Downloading"
            line = next(line for line in process.stderr if not line.startswith(progress_prefixes))
            assert line.startswith("Dashboard: "), line + process.stderr.read()
            address, port = re.search(r"(http://127.0.0.1:(\d+)/)", line).groups()
            dashboard_state(
                port, lambda state: [(key["name"], key["n"]) for key in state["keys"]["rows"]] == [("htnb", 2000)]
            )
            yield address
        finally:
            process.terminate()
    os.close(controller)
    os.close(terminal)


def test_on_a_terminal_with_a_display_the_demo_opens_its_dashboard(tmp_path):
    opened = tmp_path / "opened"
    with run_demo(tmp_path, has_terminal=True, display=":none") as address:
        assert wait_for(lambda: opened.exists() and opened.read_text()) == address + "\n"


@NEEDS_DISPLAY
@pytest.mark.parametrize(("has_terminal", "display"), [(False, ":none"), (True, "")])
def test_without_a_terminal_or_a_display_the_demo_starts_no_browser(tmp_path, has_terminal, display):
    with run_demo(tmp_path, has_terminal, display):
        assert not (tmp_path / "opened").exists()
