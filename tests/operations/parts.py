"""What the tests of operations share."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import orjson
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from driftwell.pipeline.kafka.broker import free_port
from driftwell.pipeline.monitoring.health import Health
from driftwell.pipeline.monitoring.metrics import Metrics
from driftwell.pipeline.monitoring.server import new_site, serve
from driftwell.pipeline.settings import Settings
from tests.rig import wait_for

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def tool(name):
    path = os.pathsep.join([str(Path(sys.prefix, "tools", "bin")), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed; run deploy/install-tools")


def fetch(port, path, method="GET", **headers):
    """The response, whatever its status, with its `text`."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    try:
        response = build_opener(ProxyHandler({})).open(
            Request(f"http://127.0.0.1:{port}{path}", headers=headers, method=method), timeout=30
        )
    except HTTPError as refusal:
        response = refusal
    with response:
        response.text = response.read().decode()
    return response


def scrape(port):
    """Each metric's sum over its labels."""
    sums = {}
    for family in text_string_to_metric_families(fetch(port, "/metrics").text):
        for sample in family.samples:
            sums[sample.name] = sums.get(sample.name, 0) + sample.value
    return sums


def site_alone(app, **settings):
    """A worker's HTTP port without the worker. It listens on loopback whatever `http_host` says."""
    settings = Settings(**app.given | settings)
    metrics = Metrics(health := Health(1), settings.metrics_keys)
    serve(new_site(settings, app.create_topics(), health, metrics), "127.0.0.1", port := free_port())
    return port


def dashboard_state(port, condition, query=""):
    def ask():
        state = orjson.loads(fetch(port, f"/api/state?{query}").text)
        return condition(state) and state

    return wait_for(ask, what="the dashboard")


def documented_acls():
    """(resource, name, operation), as docs/security.md lists them."""
    rows = re.findall(
        r"^\| (group|topic|transactionalId) \| `(.+)` \| (.+) \|$", (ROOT / "docs/security.md").read_text(), re.M
    )
    return {(resource, name, operation) for resource, name, operations in rows for operation in operations.split(", ")}


def manifests(folder):
    return list(
        yaml.safe_load_all(subprocess.check_output([tool("kubectl"), "kustomize", DEPLOY / "kubernetes" / folder]))
    )


def variables_of(container, objects):
    """Those that a container gets from its own list and from ConfigMaps."""
    maps = {found["metadata"]["name"]: found["data"] for found in objects if found["kind"] == "ConfigMap"}
    sources = [maps[source["configMapRef"]["name"]] for source in container["envFrom"] if "configMapRef" in source]
    own = {entry["name"]: entry["value"] for entry in container.get("env", [])}
    return {name: value for source in sources for name, value in source.items()} | own
