"""The manifests on a real Kubernetes API server, and the Compose file. `check_image.py` runs what they start."""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import orjson
import pytest
import trustme
import yaml

from driftwell.pipeline.kafka.broker import free_port
from driftwell.pipeline.settings import load_settings
from tests.operations.parts import DEPLOY, documented_acls, manifests, tool, variables_of
from tests.rig import wait_for

pytestmark = pytest.mark.deploy


def pod_templates(objects):
    owners = [
        found["spec"].get("jobTemplate", found)
        for found in objects
        if found["kind"] in ("Deployment", "Job", "CronJob")
    ]
    return [owner["spec"]["template"] for owner in owners]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Talks to an API server and its etcd, both on loopback. There is no node, so nothing runs."""
    folder, token, port = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(), free_port()
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    trustme.CA().private_key_pem.write_to_path(folder / "accounts.key")
    servers = {
        "etcd": f"--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients} "
        f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}",
        "kube-apiserver": f"--etcd-servers={clients} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=. "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens "
        "--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key "
        "--service-account-issuer=test --disable-admission-plugins=ServiceAccount",
    }
    connection = f"--server=https://127.0.0.1:{port} --token={token} --certificate-authority=apiserver.crt"
    command = [tool("kubectl"), *connection.split(), "--cache-dir=cache", f"--kubeconfig={os.devnull}"]

    def run(*arguments, text=None):
        return subprocess.run([*command, *arguments], input=text, cwd=folder, capture_output=True, text=True)

    with ExitStack() as stack, (folder / "log").open("wb") as log:
        for name, flags in servers.items():
            server = subprocess.Popen([tool(name), *flags.split()], cwd=folder, stdout=log, stderr=log)
            stack.enter_context(server)
            stack.callback(server.kill)
        wait_for(lambda: server.poll() is not None or run("get", "--raw=/readyz").returncode == 0)
        assert server.poll() is None, (folder / "log").read_text()[-2000:]
        yield run


@pytest.mark.parametrize("folder", ["base", "overlays/development", "overlays/strimzi", "overlays/keda"])
def test_the_manifests_apply_and_their_pods_are_admitted_as_restricted(kubectl, folder):
    namespace = folder.split("/")[-1]
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}

    def apply(*objects):
        flags = "--namespace", namespace, "--validate=strict", "--warnings-as-errors", "--filename=-"
        return kubectl("apply", *flags, text=yaml.safe_dump_all(objects))

    def pod(name, template):
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": template["spec"]}

    # Strimzi and KEDA are not here to define their own kinds.
    objects = [found for found in manifests(folder) if found["kind"] not in ("KafkaUser", "ScaledObject")]
    templates = pod_templates(objects)
    pods = [pod(f"pod-{number}", template) for number, template in enumerate(templates)]
    result = apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}, *objects, *pods
    )
    assert result.returncode == 0, result.stderr

    del templates[0]["spec"]["securityContext"]
    assert "violates PodSecurity" in apply(pod("unrestricted", templates[0])).stderr


@pytest.mark.parametrize("folder", ["overlays/development", "overlays/strimzi", "overlays/keda"])
def test_each_containers_variables_and_file_are_settings(folder, monkeypatch):
    objects = manifests(folder)
    for pod in (template["spec"] for template in pod_templates(objects)):
        assert pod["enableServiceLinks"] is False
        for name, value in variables_of(pod["containers"][0], objects).items():
            monkeypatch.setenv(name, value)
        assert load_settings(DEPLOY / "kubernetes/base/driftwell.toml").bootstrap != "127.0.0.1:9092"


def test_the_backups_command_exports_the_models(new_app, tmp_path):
    (job,) = [found for found in manifests("overlays/development") if found["kind"] == "CronJob"]
    *shell, line = pod_templates([job])[0]["spec"]["containers"][0]["command"]
    line = line.replace("/etc/driftwell", str(DEPLOY / "kubernetes/base")).replace("/backups", str(tmp_path))
    with new_app(learner="htnb") as app:
        app.create_topics()
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run([*shell, line], env=app.variables() | path, check=True)
    assert len(list(tmp_path.glob("*day.models"))) == 1


def test_strimzis_user_has_the_documented_acls():
    (user,) = [found for found in manifests("overlays/strimzi") if found["kind"] == "KafkaUser"]
    granted = {
        (acl["resource"]["type"], acl["resource"]["name"] + "*" * ("prefix" in acl["resource"].values()), operation)
        for acl in user["spec"]["authorization"]["acls"]
        for operation in acl["operations"]
    }
    creating = {("topic", name, "Create") for resource, name, _ in documented_acls() if resource == "topic"}
    reading = {("topic", f"driftwell.{role}", "Read") for role in ("predictions", "events", "rejects")}
    forwarding = {("group", "driftwell-forward", "Read"), ("transactionalId", "driftwell-forward", "Write")}
    assert granted == documented_acls() | creating | reading | forwarding | {("topic", "driftwell.examples", "Write")}


@pytest.mark.parametrize("is_layered", [False, True])
def test_the_jobs_get_strimzis_certificates(tmp_path, is_layered):
    overlays = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes") / "overlays"
    if is_layered:
        directory = overlays / "production"
        directory.mkdir()
        kustomization = {"resources": ["../strimzi"], "components": ["../strimzi/certificates"]}
    else:
        directory = overlays / "strimzi"
        kustomization = yaml.safe_load((directory / "kustomization.yaml").read_text())
    kustomization["resources"] += ["../../replay", "../../backup"]
    (directory / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    templates = pod_templates(manifests(directory))
    assert len(templates) == 3
    for template in templates:
        volumes = {volume.pop("name"): volume for volume in template["spec"]["volumes"]}
        assert {"tmp", "config"} < volumes.keys()
        assert list(volumes["tls"]) == ["projected"]
        sources = volumes["tls"]["projected"]["sources"]
        paths = [item["path"] for source in sources for item in source["secret"]["items"]]
        assert paths == ["ca.crt", "user.crt", "user.key"]


def test_each_driftwell_container_has_a_cpu_limit():
    containers = [template["spec"]["containers"][0] for template in pod_templates(manifests("overlays/development"))]
    limits = [container["resources"]["limits"] for container in containers if container["name"] == "driftwell"]
    assert ["cpu" in limit for limit in limits] == [True] * 3


def test_keda_watches_the_workers_kafka_and_alone_sets_their_number():
    kinds = {found["kind"]: found for found in manifests("overlays/keda")}
    assert kinds["ScaledObject"]["spec"]["triggers"][0]["metadata"]["bootstrapServers"] == "kafka.kafka.svc:9092"
    assert kinds["ScaledObject"]["spec"]["scaleTargetRef"]["name"] == kinds["Deployment"]["metadata"]["name"]
    assert "replicas" not in kinds["Deployment"]["spec"]


def test_compose_has_kafka_two_workers_and_a_replay_and_insists_on_a_token(monkeypatch):
    command = [tool("docker-compose"), "--file", DEPLOY / "compose.yaml", "config", "--format", "json"]
    assert "at least 16 characters" in subprocess.run(command, capture_output=True, text=True).stderr
    monkeypatch.setenv("DRIFTWELL_DASHBOARD_TOKEN", "sixteen letters!")
    services = orjson.loads(subprocess.check_output(command))["services"]
    assert sorted(services) == ["kafka", "replay", "worker", "worker-2"]
    for name, port in {"worker": "8080", "worker-2": "8081"}.items():
        assert [entry["published"] for entry in services[name]["ports"]] == [port]
        assert services[name].get("deploy", {}).get("replicas", 1) == 1
    assert services["worker-2"]["environment"] == services["worker"]["environment"]
    assert [name for name, service in services.items() if "build" in service] == ["worker"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    for name, value in services["worker"]["environment"].items():
        monkeypatch.setenv(name, value)
    assert services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"] == f"PLAINTEXT://{load_settings().bootstrap}"
