"""Processes share the work of compiling."""

import os
import subprocess
import sys

import pytest

from driftwell.pipeline.cores import usable_cores


def start(program, cache):
    variables = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.Popen([sys.executable, "-c", program], env=variables, stdout=subprocess.PIPE, text=True)


def test_of_two_processes_that_need_a_kernel_one_compiles_it(tmp_path):
    program = """
from numba.core import event
from driftwell.models.core.text import split_words
with event.install_recorder("numba:compile") as recorder:
    split_words(["red shoes"])
print(bool(recorder.buffer))"""
    processes = [start(program, tmp_path) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in processes) == ["False\n", "True\n"]


@pytest.mark.slow
@pytest.mark.skipif(usable_cores() < 2, reason="there is no core for a helper")
def test_a_helper_compiles_what_is_needed_later_and_ends_with_the_block(tmp_path):
    program = f"""
import pathlib, psutil
from driftwell.models.core.text import split_words
from driftwell.pipeline.engine.warm_up import compiling
from tests.rig import wait_for
cache = pathlib.Path({str(tmp_path)!r})
with compiling(["htnb"], print):
    split_words(["red shoes"])
    compiled_count = len(list(cache.rglob("*.nbc")))
    wait_for(lambda: len(list(cache.rglob("*.nbc"))) > compiled_count)
print(psutil.Process().children())"""
    assert start(program, tmp_path).communicate()[0] == "Compiling htnb; this happens once\n[]\n"


@pytest.mark.parametrize(
    ("job", "packages"),
    [
        ("refits:auto", {"models.auto"}),
        ("refits:htnb", set()),  # it has no refits
        ("monitors", {"pipeline.engine.monitors"}),
        ("join", {"pipeline.engine.join"}),
        ("htnb", {"models.trees"}),
    ],
)
@pytest.mark.slow
def test_each_job_of_a_helper_compiles_or_loads_the_kernels_of_its_packages(job, packages):
    program = f"""
import runpy, sys
from numba.core.dispatcher import Dispatcher
sys.argv[1:] = [{job!r}]
runpy.run_module("driftwell.pipeline.engine.warm_up", run_name="__main__")
for name, module in list(sys.modules.items()):
    for value in vars(module).values() if name.startswith("driftwell.") else ():
        if isinstance(value, Dispatcher) and value.signatures:
            print(value.__module__.removeprefix("driftwell.").rpartition(".")[0])"""
    loaded_packages = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert loaded_packages >= packages
    assert ("models.auto" in loaded_packages) == ("auto" in job)
