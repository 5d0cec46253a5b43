"""The schema registry and the token endpoint accept the private authorities that Kafka's clients accept."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from driftwell.models import DriftwellError
from driftwell.pipeline.decoders.registry import Registry, RegistryAwayError
from driftwell.pipeline.kafka.oauth import TokenError, TokenSource
from driftwell.pipeline.settings import Settings

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
OPENSSL_COMMANDS = [
    f"req -x509 {NEW_KEY} -subj /CN=authority -keyout ca.key -out ca.pem",
    f"req {NEW_KEY} -subj /CN=server -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.csr",
    "x509 -req -in server.csr -copy_extensions copy -CA ca.pem -CAkey ca.key -out server.pem",
]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_json({"schema": '"string"'})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_json({"access_token": "issued", "expires_in": 600})

    def send_json(self, document):
        body = orjson.dumps(document)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """An HTTPS server whose authority, `ca_file`, lacks the extensions that Python's strict verification requires."""
    directory = tmp_path_factory.mktemp("certificates")
    for command in OPENSSL_COMMANDS:
        subprocess.run(["openssl", *command.split()], cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "server.pem", directory / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"https://127.0.0.1:{server.server_port}"
        server.ca_file = directory / "ca.pem"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def fetch_schema(url, **settings):
    return Registry(Settings(schema_registry=url, **settings)).schema(1).text


def fetch_token(url, **settings):
    login = {"oauth_token_url": url, "oauth_client_id": "client", "oauth_client_secret": "secret"}
    return TokenSource(Settings(**login, **settings)).current()[0]


@pytest.mark.parametrize("setting", ["schema_registry_ca_file", "tls_ca_file"])
def test_the_registry_accepts_a_private_authority(server, setting):
    assert fetch_schema(server.url, **{setting: server.ca_file}) == '"string"'


def test_the_token_endpoint_accepts_a_private_authority(server):
    assert fetch_token(server.url, tls_ca_file=server.ca_file) == "issued"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_both_accept_an_authority_from_the_environment(server, variable, monkeypatch):
    monkeypatch.setenv(variable, str(server.ca_file))
    assert fetch_schema(server.url) == '"string"'
    assert fetch_token(server.url) == "issued"


@pytest.mark.parametrize(
    ("fetch", "error_type", "setting"),
    [(fetch_schema, RegistryAwayError, "schema_registry_ca_file"), (fetch_token, TokenError, "tls_ca_file")],
)
def test_a_refused_certificate_is_named_with_its_setting(server, fetch, error_type, setting):
    with pytest.raises(error_type, match=f"certificate.* refused: unable to get local issuer.*{setting}"):
        fetch(server.url)
    with pytest.raises(error_type, match="refused: Hostname mismatch"):
        fetch(server.url.replace("127.0.0.1", "localhost"), **{setting: server.ca_file})


def test_the_registry_gets_a_client_certificate(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client = authority.issue_cert("client.example")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    key = serialization.load_pem_private_key(client.private_key_pem.bytes(), None)
    encryption = serialization.BestAvailableEncryption(b"s3cret")
    key_text = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
    (tmp_path / "client.key").write_bytes(key_text)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    trust = {"schema_registry_ca_file": tmp_path / "ca.pem"}
    files = {"schema_registry_cert_file": tmp_path / "client.pem", "schema_registry_key_file": tmp_path / "client.key"}
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        try:
            assert fetch_schema(url, **trust, **files, schema_registry_key_password="s3cret") == '"string"'
            with pytest.raises(RegistryAwayError):
                fetch_schema(url, **trust)
            with pytest.raises(DriftwellError, match="schema_registry_key_password is wrong"):
                fetch_schema(url, **trust, **files)
        finally:
            server.shutdown()
