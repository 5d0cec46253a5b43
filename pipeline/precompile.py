"""Compile kernels into the installation, so that a new container compiles nothing.

usage: python -m driftwell.pipeline.precompile [LEARNER | TARGET]...

Without names it compiles every learner, for each target of this architecture that this processor can run.
"""

import os
import subprocess
import sys

from ..models import LEARNERS
from ..models.core.kernel_cache import BUNDLED, TARGETS, can_run

_WARM_UP = """
import sys
from driftwell.pipeline.decoders import warm_up_formats
from driftwell.pipeline.engine.warm_up import warm_up
from driftwell.pipeline.evaluation import evaluate

warm_up(sys.argv[1:], print)
warm_up_formats()
evaluate("agr1-abrupt", sys.argv[1], limit=1000, label_delay=10)
"""


def precompile(names: list[str]) -> None:
    if unknown := set(names) - {*LEARNERS, *TARGETS}:
        sys.exit(f"error: {min(unknown)} is none of {', '.join([*LEARNERS, *TARGETS])}")
    learners = [name for name in names if name in LEARNERS] or list(LEARNERS)
    processes = []
    for target in [name for name in names if name in TARGETS] or TARGETS:
        if not can_run(target):  # compiling a kernel takes running it
            print(f"This processor cannot run {target}, so processors that can will use the next best target")
            continue
        variables = {"NUMBA_CPU_NAME": target, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(BUNDLED / target)}
        processes.append(
            subprocess.Popen([sys.executable, "-P", "-c", _WARM_UP, *learners], env=os.environ | variables)
        )
    if {process.wait() for process in processes} - {0}:
        sys.exit("error: the kernels could not be compiled")


if __name__ == "__main__":
    precompile(sys.argv[1:])
