"""Runs jobs on every core, with a progress bar."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.progress import track

from ...cores import usable_cores


def _leave_ctrl_c_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def run_all[Job, Result](function: Callable[[Job], Result], jobs: Sequence[Job], title: str) -> list[Result]:
    cores = usable_cores()
    with multiprocessing.get_context("spawn").Pool(min(cores, len(jobs)), _leave_ctrl_c_to_the_parent) as pool:
        return list(track(pool.imap(function, jobs), title, len(jobs), console=Console(stderr=True)))
