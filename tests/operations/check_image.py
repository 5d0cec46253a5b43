"""The image without a container engine: the Dockerfile's own steps, then the manifests' own commands and probes.

It installs every dependency afresh and needs root, to become the image's user, so it runs only when named:
pytest tests/operations/check_image.py
"""

import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import orjson
import polars
import pytest

from driftwell.models.core.kernel_cache import TARGETS
from driftwell.pipeline.kafka.broker import free_port
from tests.operations.parts import DEPLOY, ROOT, fetch, manifests, scrape, variables_of
from tests.rig import wait_for

PYTHON = Path(sys.executable).resolve()  # stands in for the base image's
KERNELS = f"auto {[*TARGETS][-1]}"  # all of them would take many minutes
IS_PYTHON_PUBLIC = all(path.stat().st_mode & stat.S_IXOTH for path in (PYTHON, *PYTHON.parents))
pytestmark = pytest.mark.skipif(
    os.geteuid() or not IS_PYTHON_PUBLIC, reason=f"needs root, and that any user can run {PYTHON}"
)


class Image:
    """Its files are root's and its processes are not, so they can write only to its /tmp."""

    def __init__(self, root):
        self.root, self.variables = root, {}
        root.chmod(0o755)
        for folder in "src", "tmp", "bin", "etc/driftwell":
            (root / folder).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        (root / "bin/python").symlink_to(PYTHON)
        lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
        for instruction, rest in re.findall(r"^([A-Z]+) (.*)", lines, re.M):
            self._follow(instruction, self.inside(rest))

    def inside(self, text):
        return re.sub(r"(?<![\w/])/(opt|tmp|etc|src)\b", rf"{self.root}/\1", text)

    def _follow(self, instruction, rest):
        if instruction == "COPY" and not rest.startswith("--from"):
            subprocess.run(["cp", "-r", *rest.split()[:-1], self.folder / rest.split()[-1]], cwd=ROOT, check=True)
        elif instruction == "RUN":
            variables = {"PATH": f"{self.root}/bin:{os.environ['PATH']}", "KERNELS": KERNELS}
            subprocess.run(rest, shell=True, cwd=self.folder, env=os.environ | variables, umask=0o022, check=True)
        elif instruction == "WORKDIR":
            self.folder = Path(rest)
        elif instruction == "ENV":
            self.variables |= dict(pair.split("=") for pair in shlex.split(rest.replace(":$PATH", "")))
        elif instruction == "USER":
            self.user = int(rest.split(":")[0])
        elif instruction == "ENTRYPOINT":
            self.entrypoint = orjson.loads(rest)
            shutil.rmtree(self.root / "src")  # the first stage is left behind

    def start(self, arguments, variables, **options):
        command = [*self.entrypoint, *map(self.inside, arguments)]
        identity = {"user": self.user, "group": self.user, "extra_groups": []}
        return subprocess.Popen(command, env=self.variables | variables, cwd=self.folder, **identity, **options)


@pytest.fixture(scope="module")
def image():
    with tempfile.TemporaryDirectory(prefix="driftwell-image-") as root:
        yield Image(Path(root))


def list_kernels(directory):
    return sorted("/".join(file.parts[-3:]) for file in directory.rglob("*.nbc"))


def test_the_manifests_worker_and_replay_run_as_the_images_user(image, broker_address, tmp_path):
    objects, port = manifests("overlays/development"), free_port()
    named = {found["metadata"]["name"]: found for found in objects if found["kind"] in ("Deployment", "Job")}
    pod, job = (named[name]["spec"]["template"]["spec"] for name in ("driftwell", "driftwell-replay"))
    (container,), (replay,) = pod["containers"], job["containers"]
    assert pod["securityContext"]["runAsUser"] == image.user != 0
    assert [mount["mountPath"] for mount in container["volumeMounts"] if not mount.get("readOnly")] == ["/tmp"]
    shutil.copy(DEPLOY / "kubernetes/base/driftwell.toml", image.inside("/etc/driftwell"))

    variables = variables_of(container, objects)
    assert container["ports"] == [{"name": "http", "containerPort": int(variables["DRIFTWELL_HTTP_PORT"])}]
    # Only the addresses differ, to keep it all on loopback.
    here = {"DRIFTWELL_BOOTSTRAP": broker_address, "DRIFTWELL_HTTP_HOST": "127.0.0.1", "DRIFTWELL_HTTP_PORT": str(port)}
    log = tmp_path / "worker.log"

    def probe(name):
        assert worker.poll() is None, log.read_text()
        try:
            return fetch(port, container[f"{name}Probe"]["httpGet"]["path"]).status
        except OSError:
            return None

    with log.open("wb") as output:
        worker = image.start(container["args"], variables | here, stdout=output, stderr=output)
    try:
        startup = container["startupProbe"]
        wait_for(lambda: probe("startup") == 200, startup["periodSeconds"] * startup["failureThreshold"])
        wait_for(lambda: probe("liveness") == 200 and probe("readiness") == 200, 300)
        assert image.start([*replay["args"], "--limit", "2000"], variables_of(replay, objects) | here).wait(120) == 0
        wait_for(lambda: scrape(port)["driftwell_records_total"] == 2000)
        assert {fetch(port, path).status for path in ("/", "/static/main.js", "/static/plotly.js")} == {200}
        worker.terminate()
        assert worker.wait(pod["terminationGracePeriodSeconds"]) == 0
    finally:
        worker.kill()
    messages = [orjson.loads(line)["message"] for line in log.read_text().splitlines()]
    assert not [message for message in messages if "Compiling" in message]
    assert messages[-1] == "Stopped"
    # A package's kernels are copied when it is imported, and JSON records need no decoder.
    cached = list_kernels(Path(image.variables["NUMBA_CACHE_DIR"]))
    bundled = list_kernels(Path(image.inside("/opt/driftwell/kernels")))
    assert cached == [path for path in bundled if "pipeline.decoders" not in path] != []


def test_what_was_trimmed_is_not_missed_and_there_is_no_java(image):
    rows = polars.DataFrame({"day": ["2024-01-01", "2024-01-02"] * 50, "size": range(100), "label": ["a", "b"] * 50})
    rows.write_csv(image.inside("/tmp/rows.csv"), separator=";")
    rows.write_parquet(image.inside("/tmp/rows.parquet"))
    for command in (
        "generate sea1-abrupt -o /tmp/rows.arff.gz",
        "evaluate /tmp/rows.csv /tmp/rows.parquet /tmp/rows.arff.gz",
    ):
        process = image.start([*command.split(), "--limit", "100"], {}, stderr=subprocess.PIPE, text=True)
        assert "Compiling" not in process.communicate(timeout=300)[1] and process.returncode == 0
    files = [file for file in Path(image.inside("/opt")).rglob("*") if file.is_file()]
    assert not [file for file in files if file.suffix == ".jar" or file.name in ("java", "jgo")]
    print(f"The install takes {sum(file.lstat().st_size for file in files) / 1e6:.0f} MB")
