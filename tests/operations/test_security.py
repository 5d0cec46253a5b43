"""Workers and commands on a broker that has a listener for each kind of security, and ACLs."""

import re
import shlex
import ssl
import subprocess
import sys
import time

import pytest
import trustme
from confluent_kafka import KafkaException, admin
from cryptography.hazmat.primitives import serialization

from driftwell.models import DriftwellError
from driftwell.pipeline.kafka.broker import LocalBroker, free_port
from driftwell.pipeline.kafka.cluster import Cluster
from driftwell.pipeline.kafka.markers import write_markers
from driftwell.pipeline.kafka.security import tls_context
from driftwell.pipeline.kafka.topics import ensure_all, replication_of
from driftwell.pipeline.settings import Settings, load_settings
from driftwell.pipeline.worker.lag import LagMonitor
from driftwell.pipeline.worker.monitor import Monitor
from tests.operations import tokens
from tests.operations.parts import dashboard_state, documented_acls, fetch
from tests.rig import DRIFTWELL, App, drifting_values, wait_for

PASSWORD, WRONG = "s3cret, with = signs", "s3cret but wrong"
LISTENERS = {"OPEN": "PLAINTEXT", "TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"}
VALUES = drifting_values(3000)


class SecureBroker(LocalBroker):
    """Clients without a name may do anything, as may `mutual` and `admin`."""

    def __init__(self, folder):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        client = authority.issue_cert("client.test", common_name="mutual")
        client.cert_chain_pems[0].write_to_path(folder / "client.pem")
        (folder / "client.key").write_bytes(pkcs8(client, serialization.BestAvailableEncryption(PASSWORD.encode())))
        server = authority.issue_cert("127.0.0.1")
        (folder / "server.pem").write_bytes(
            pkcs8(server, serialization.NoEncryption()) + server.cert_chain_pems[0].bytes()
        )
        (folder / "password").write_text(PASSWORD + "\n")

        ports = {name: free_port() for name in [*LISTENERS, "CONTROLLER"]}
        self.addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        module = "org.apache.kafka.common.security"
        logins = {
            "plain": f'{module}.plain.PlainLoginModule required user_admin="{PASSWORD}";',
            "oauthbearer": f'{module}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="a";',
            **dict.fromkeys(["scram-sha-256", "scram-sha-512"], f"{module}.scram.ScramLoginModule required;"),
        }
        super().__init__(
            folder,
            ports["OPEN"],
            listeners=",".join(f"{name}://{address}" for name, address in self.addresses.items()),
            advertised_listeners=",".join(f"{name}://{self.addresses[name]}" for name in LISTENERS),
            listener_security_protocol_map=",".join(map(":".join, LISTENERS.items())) + ",CONTROLLER:PLAINTEXT",
            controller_quorum_voters=f"1@{self.addresses['CONTROLLER']}",
            inter_broker_listener_name="OPEN",
            ssl_keystore_type="PEM",
            ssl_keystore_location=folder / "server.pem",
            ssl_truststore_type="PEM",
            ssl_truststore_location=folder / "ca.pem",
            ssl_principal_mapping_rules="RULE:^.*CN=([a-z]+).*$/$1/",
            listener_name_mutual_ssl_client_auth="required",
            sasl_enabled_mechanisms=",".join(logins).upper(),
            listener_name_clear_oauthbearer_connections_max_reauth_ms=3_600_000,  # a session ends with its token
            authorizer_class_name="org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            super_users="User:ANONYMOUS;User:mutual;User:admin",
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
                for listener in ("sasl", "clear")
                for mechanism, login in logins.items()
            },
        )

    def client(self, kind, **changes):
        trusting = {"tls_ca_file": str(self.folder / "ca.pem")}
        login = {"sasl_username": "admin", "sasl_password": PASSWORD}
        certificate = {
            "tls_cert_file": str(self.folder / "client.pem"),
            "tls_key_file": str(self.folder / "client.key"),
            "tls_key_password_file": str(self.folder / "password"),
        }
        listener, settings = {
            "TLS": ("TLS", trusting),
            "mutual TLS": ("MUTUAL", trusting | certificate),
            "PLAIN": ("SASL", trusting | login | {"sasl_mechanism": "PLAIN"}),
            "OAUTHBEARER": ("SASL", trusting | {"oauth_token_callable": "tests.operations.tokens:like_msk"}),
            "SCRAM-SHA-512": ("SASL", trusting | login),
            "SCRAM-SHA-256 without TLS": ("CLEAR", login | {"sasl_mechanism": "SCRAM-SHA-256", "tls": False}),
        }[kind]
        given = {"bootstrap": self.addresses[listener]} | settings | changes
        return {name: value for name, value in given.items() if value is not None}

    def set_password(self, user, password=PASSWORD):
        client = admin.AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        for mechanism in admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512:
            change = admin.UserScramCredentialUpsertion(
                user, admin.ScramCredentialInfo(mechanism, 4096), password.encode()
            )
            client.alter_user_scram_credentials([change])[user].result()

    def allow(self, app, acls, user=None):
        """Gives the settings of that user, who is by default named after the app."""
        user = user or app.name

        def binding(resource, name, operation):
            kind, operation = (re.sub("(?<=[a-z])(?=[A-Z])", "_", word).upper() for word in (resource, operation))
            pattern, name = (
                "PREFIXED" if name.endswith("*") else "LITERAL",
                name.rstrip("*").replace("driftwell", app.name),
            )
            return admin.AclBinding(kind, name, pattern, f"User:{user}", "*", operation, "ALLOW")

        for answer in app.admin.create_acls([binding(*acl) for acl in set(acls)]).values():
            answer.result()
        self.set_password(user)
        return self.client("SCRAM-SHA-512", sasl_username=user)


def pkcs8(certificate, encryption):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


def create_topics(**settings):
    with Cluster(Settings(**settings)) as kafka:
        return ensure_all(kafka)


def run_as(user, app, *arguments):
    command = [*DRIFTWELL, *map(str, arguments)]
    result = subprocess.run(command, env=app.variables(**user), capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SecureBroker(tmp_path_factory.mktemp("secure")) as cluster:
        cluster.set_password("admin")
        yield cluster


@pytest.fixture
def app(cluster, tmp_path):
    with App(cluster.address, tmp_path, learner="htnb", partitions=1) as app:
        yield app


def test_workers_hand_a_model_on_over_each_kind_of_security(cluster, app):
    """SCRAM-SHA-512 is what the tests of ACLs use."""
    for turn, kind in enumerate(["TLS", "mutual TLS", "PLAIN", "SCRAM-SHA-256 without TLS"]):
        app.send(VALUES[500 * turn : 500 * (turn + 1)], keys=1)
        worker = app.worker(**cluster.client(kind))
        app.catch_up()
        worker.terminate()
        assert f"took {min(turn, 1)} models at offset {500 * turn}," in worker.log
        assert "s3cret" not in worker.log
    assert app.assert_exact()["predictions"] == 2000
    assert not any(b"s3cret" in path.read_bytes() for path in cluster.folder.glob(f"data/{app.name}*/*.log"))


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("PLAIN", {"sasl_password": WRONG}, "refused the login of admin.*Invalid username or password"),
        ("TLS", {"tls_ca_file": None, "tls": True}, "TLS with Kafka failed.*certificate verify failed"),
        ("mutual TLS", dict.fromkeys(["tls_cert_file", "tls_key_file", "tls_key_password_file"]), "certificate"),
        ("mutual TLS", {"tls_key_password_file": None, "tls_key_password": WRONG}, "tls_key_password is wrong"),
        ("mutual TLS", {"tls_key_password_file": None}, "tls_key_password is wrong"),
        ("OAUTHBEARER", {"oauth_token_callable": "secrets:token_hex"}, "refused the login of the OAuth token"),
        ("OAUTHBEARER", {"oauth_token_callable": "absent:token"}, "oauth_token_callable failed .ModuleNotFound"),
        ("OAUTHBEARER", {"oauth_token_callable": None, "oauth_token_command": "ls /s3cret"}, "ended with status"),
        ("TLS", {"tls_ca_file": WRONG}, "tls_ca_file does not name a PEM certificate"),
        ("SCRAM-SHA-256 without TLS", {"tls": None}, "TLS"),  # no password is sent in the clear unasked
    ],
)
def test_wrong_credentials_are_named_and_never_quoted(cluster, kind, changes, cause):
    with pytest.raises(DriftwellError, match=cause) as refusal:
        Cluster(Settings(**cluster.client(kind, **changes)))
    assert "s3cret" not in str(refusal.value)


def test_lost_markers_can_be_written_over_tls_and_with_a_workers_acls(cluster, app):
    for user in cluster.client("mutual TLS"), cluster.allow(app, documented_acls()):
        with app.writer() as writer:
            writer.fence()
            name = f"{app.name}-{app.examples}-0"
            write_markers(Settings(**app.given | user), name, writer.sink.outputs, app.name, commit=True)
            with pytest.raises(KafkaException, match="fenced"):
                writer.commit(0, None)


def test_tokens_from_a_callable_and_from_a_command(cluster, app):
    command = {"oauth_token_callable": None, "oauth_token_command": shlex.join([sys.executable, tokens.__file__])}
    assert set(create_topics(**app.given | cluster.client("OAUTHBEARER")).values()) == {1}
    app.send(VALUES[:100], keys=1)
    app.worker(**cluster.client("OAUTHBEARER", **command))
    app.catch_up()
    assert app.assert_exact()["predictions"] == 100


def test_a_worker_renews_its_tokens_by_client_credentials(cluster, app):
    with tokens.endpoint(PASSWORD, lifetime=6) as endpoint:
        login = {"bootstrap": cluster.addresses["CLEAR"], "tls": False, "oauth_extensions": {"logicalCluster": "a"}}
        login |= {"oauth_token_url": endpoint.url, "oauth_client_id": "admin", "oauth_scope": "kafka"}
        with pytest.raises(DriftwellError, match="oauth_token_url answers with HTTP status 401"):
            Cluster(Settings(**login, oauth_client_secret=WRONG))
        worker = app.worker(**login, oauth_client_secret=PASSWORD).ready()
        first_expiry = endpoint.expiries[-1]
        wait_for(lambda: time.time() > first_expiry)
        app.send(VALUES[:100], keys=1)
        app.catch_up()
        assert app.assert_exact()["predictions"] == 100
        assert endpoint.expiries[-1] > first_expiry
        assert "s3cret" not in worker.log


def test_certificates_are_checked_no_more_strictly_than_by_librdkafka(monkeypatch):
    """Python 3.13 makes its contexts like this one, and Strimzi's certificates fail them."""
    (strict := ssl.create_default_context()).verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda cafile: strict)
    context = tls_context(Settings(tls=True))
    assert (context.verify_flags & ssl.VERIFY_X509_STRICT, context.check_hostname) == (0, True)


def test_a_failure_of_the_groups_client_alone_is_reported(cluster, app):
    program = (
        "import ssl; from driftwell.pipeline.worker import app; from driftwell.pipeline.cli.main import main;"
        "app.tls_context = lambda _: ssl.create_default_context(); main()"
    )
    worker = app.worker([sys.executable, "-P", "-c", program, "worker"], **cluster.client("TLS"))
    assert "certificate verify failed" in worker.wait_for_log("the group's client fails").log


def test_a_broker_under_another_name_than_its_certificates_is_refused(cluster):
    with pytest.raises(DriftwellError, match="certificate verify failed"):
        Cluster(Settings(**cluster.client("TLS", bootstrap=cluster.addresses["TLS"].replace("127.0.0.1", "localhost"))))


def test_a_wrong_password_ends_a_worker_with_one_line(cluster, app):
    worker = app.worker(**cluster.client("SCRAM-SHA-512", sasl_password=WRONG))
    assert worker.error().startswith("error: Kafka refused the login of admin")
    assert worker.log.count("\n") == 1
    assert "s3cret" not in worker.log


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sasl_password": WRONG}, "needs both sasl_username and sasl_password"),
        ({"sasl_username": "a", "sasl_password_file": WRONG}, "sasl_password_file does not name a readable"),
        ({"sasl_username": "a", "sasl_password": WRONG, "sasl_password_file": "a"}, "not both"),
        ({"sasl_username": "a", "sasl_password": [WRONG]}, "sasl_password: "),
        ({"sasl_mechanism": "OAUTHBEARER"}, "needs one of oauth_token_url"),
        ({"oauth_token_url": "https://127.0.0.1", "oauth_client_secret": WRONG}, "go together"),
        (
            {"oauth_token_url": "http://127.0.0.1", "oauth_client_id": "a", "oauth_client_secret": WRONG},
            "must be https",
        ),
        ({"tls_cert_file": "a"}, "needs both tls_cert_file and tls_key_file"),
        ({"tls": False, "tls_ca_file": "a"}, "would be ignored"),
        ({"dashboard_token": "s3cret"}, "at least 16 characters"),
        ({"bootstrap": "me:s3cret@127.0.0.1:9092"}, "bootstrap: "),
    ],
)
def test_settings_that_do_not_fit_together_are_refused_without_their_secrets(settings, cause):
    with pytest.raises(DriftwellError, match=cause) as refusal:
        load_settings(**settings)
    assert "s3cret" not in f"{refusal.value} {refusal.value.__cause__}"


def test_the_documented_acls_are_enough_with_or_without_the_right_to_create_topics(cluster, app):
    user, port = cluster.allow(app, documented_acls()), free_port()
    with pytest.raises(DriftwellError, match=f"--create --topic {app.name}.predictions --partitions 1"):
        create_topics(**app.given | user)
    app.create_topics()

    app.send([*VALUES[:1500], b"not JSON"], keys=1)
    worker = app.worker(**user, http_port=port)
    app.catch_up()
    assert "authorization failed" in dashboard_state(port, lambda state: state["problem"])["problem"]
    worker.terminate()

    cluster.allow(app, [("topic", f"driftwell.{role}", "Read") for role in ("events", "rejects")])
    app.send(VALUES[1500:], keys=1)
    worker = app.worker(**user, http_port=port)
    app.catch_up()
    assert "took 1 models at offset 1501" in worker.log
    dashboard_state(port, lambda state: state["rejects"] and state["keys"]["found"] == 1)
    assert not any("s3cret" in fetch(port, path).text for path in ("/", "/metrics", "/api/state"))
    worker.terminate()
    assert app.assert_exact() == {"predictions": 3000, "events": 3 + 2, "rejects": 1}  # metrics and answers

    reading = [acl for acl in documented_acls() if acl[0] == "topic" and acl[2] == "Read"]
    reader = cluster.allow(app, [*reading, ("group", "driftwell", "Describe")], f"{app.name}-reader")
    run_as(reader, app, "models", "export", "key-0", "-o", app.folder / "model")
    run_as(user, app, "models", "import", app.folder / "model", "--key", "copy")

    cluster.allow(app, [("topic", "driftwell.predictions", "Read")])
    app.admin.delete_consumer_groups([app.name])[app.name].result()
    assert "goes on at offset 3001" in run_as(user, app, "repair")

    app.delete_topics()
    cluster.allow(app, [(resource, name, "Create") for resource, name, _ in documented_acls() if resource == "topic"])
    assert set(create_topics(**app.given | user).values()) == {1}


def test_the_other_commands_need_what_the_manual_says(cluster, app):
    """The rights grow from one command to the next."""
    user = cluster.allow(app, [("topic", "driftwell.examples", "Write")])
    assert run_as(user, app, "replay", "sea1-abrupt", "--limit", 10).startswith("Sent 10 rows")

    app.create_topics()
    source, producer = app.create_topic("source", 1), app.producer()
    producer.produce(source, b'{"id": 1, "x": [1], "shop": "a"}')
    producer.produce(app.settings.topic("events"), b'{"type":"drift"}', b"k")
    producer.flush()
    cluster.allow(app, [("topic", "driftwell.events", "Read"), ("group", "driftwell", "Describe")])
    assert run_as(user, app, "tail", "events", "--no-follow") == '{"key":"k","type":"drift"}\n'

    cluster.allow(app, [("topic", "driftwell.examples", "Read")])
    assert "10" in run_as(user, app, "worker", "--check")

    own = [("group", "driftwell-forward", "Read"), ("transactionalId", "driftwell-forward", "Write")]
    cluster.allow(app, [*own, ("topic", "driftwell.source", "Read")])
    run_as(user, app, "forward", source, "--key", "shop", "--no-follow")
    assert app.records(app.examples)[-1].key() == b"a"


def test_a_worker_that_may_look_but_not_act_stops_and_says_what_it_lacks(cluster, app):
    app.send(VALUES[:100], keys=1)
    worker = app.worker()
    app.catch_up()
    worker.terminate()
    lacking = {
        ("group", "driftwell", "Read"): f"read the group {app.name}",
        ("topic", "driftwell-models-changelog", "Read"): f"read {app.name}-models-changelog",
        ("topic", "driftwell.predictions", "Write"): "authorization failed",
    }
    app.send(VALUES[100:200], keys=1)
    user = cluster.allow(app, documented_acls() - lacking.keys() | {(*acl[:2], "Describe") for acl in lacking})
    for acl, cause in lacking.items():
        assert cause in app.worker(**user).error()
        cluster.allow(app, [acl])


def test_the_lag_monitor_ends_a_worker_whose_password_is_no_longer_good(cluster, app):
    with Cluster(settings := Settings(**app.given | cluster.allow(app, documented_acls()), stall_seconds=0.1)) as kafka:
        cluster.set_password(app.name, WRONG)
        with pytest.raises(DriftwellError, match="Kafka refused the login"):
            LagMonitor(kafka, 1, Monitor(settings)).run()


@pytest.mark.parametrize(
    ("brokers", "setting", "replicas", "in_sync"),
    [(1, None, 1, None), (3, None, 3, "2"), (9, None, 3, "2"), (9, 2, 2, None)],
)
def test_a_new_topic_gets_three_replicas_where_there_are_brokers_for_them(brokers, setting, replicas, in_sync):
    count, config = replication_of(brokers, setting)
    assert (count, config.get("min.insync.replicas")) == (replicas, in_sync)


def test_more_replicas_than_brokers_is_an_error(app):
    with pytest.raises(DriftwellError, match=r"could not create .* only 1 broker"):
        create_topics(**app.given, replication=3)
