"""How long a first `evaluate` and a worker's start take."""

import os
import subprocess
import time
from pathlib import Path

from tests.rig import DRIFTWELL, App, wait_for

from .table import Table


def measure(address: str, folder: Path) -> None:
    table, variables = Table("", "seconds"), os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    for title in "the first evaluate, with no kernels", "the second":
        began = time.monotonic()
        subprocess.run([*DRIFTWELL, "evaluate", "sea1-abrupt"], env=variables, capture_output=True, check=True)
        table.add(title, f"{time.monotonic() - began:.1f}")
    with App(address, folder, partitions=12) as app:
        app.worker().ready().terminate()  # the topics exist, and the kernels are compiled
        app.send([b'{"x": [1]}'], keys=1)
        began = time.monotonic()
        app.worker()
        wait_for(lambda: sum(app.committed()), pause=0.02)
        table.add("a worker's first answer, with kernels", f"{time.monotonic() - began:.1f}")
