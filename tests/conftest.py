import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from driftwell.models import LEARNERS
from driftwell.pipeline.engine.warm_up import warm_up
from driftwell.pipeline.kafka.broker import LocalBroker
from tests.rig import App

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("DRIFTWELL_")]:
    del os.environ[variable]
# Hundreds of short processes follow. Python should compile each module once, and Java need not optimise.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1"

SHARED_BROKER = pytest.StashKey[LocalBroker]()
MARKERS_BY_FIXTURE = {"broker_address": "kafka", "cluster": "kafka", "browser": "browser"}


def create_shared_broker(data_directory):
    return LocalBroker(data_directory, log_cleaner_backoff_ms=500)


def pytest_configure(config):
    """Start one broker and compile the kernels once, for all of xdist's processes."""
    if not config.getoption("numprocesses", None):
        return
    stack = ExitStack()
    config.add_cleanup(stack.close)
    data_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="driftwell-tests-"))
    broker = create_shared_broker(Path(data_directory))
    stack.callback(broker.kill)
    broker.launch()
    warm_up(LEARNERS, print)
    broker.wait_until_up()
    config.stash[SHARED_BROKER] = broker


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["broker_address"] = node.config.stash[SHARED_BROKER].address


def pytest_itemcollected(item):
    for fixture_name, marker in MARKERS_BY_FIXTURE.items():
        if fixture_name in item.fixturenames:
            item.add_marker(marker)


@pytest.fixture(scope="session")
def broker_address(request, tmp_path_factory):
    """The address of the broker that all tests share. A test that stops or configures a broker starts its own."""
    if worker_input := getattr(request.config, "workerinput", None):
        yield worker_input["broker_address"]
    else:
        with create_shared_broker(tmp_path_factory.mktemp("kafka")) as broker:
            yield broker.address


@pytest.fixture
def new_app(broker_address, tmp_path):
    return lambda **settings: App(broker_address, tmp_path, **settings)


@pytest.fixture
def app(new_app):
    with new_app() as app:
        yield app
