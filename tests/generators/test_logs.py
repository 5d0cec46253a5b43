"""The public logs, from a server on loopback that stands in for their addresses."""

import gzip
import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from driftwell.generators import SourceError, logs, open_source
from driftwell.pipeline.cli.handlers import reproduce as reproducing

CSV = gzip.compress(b"0,tcp,normal.\n1,udp,smurf.\n")
ARFF = b"@relation power\n@attribute supply numeric\n@attribute hour {0,1}\n@data\n117.4,0\n139.1,1\n"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(logs.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache" / "logs"


@pytest.fixture
def offer(tmp_path, monkeypatch, cache):
    """Serve a log's copies. None is one that has gone."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()

    def offer(name, *copies, sha256=None):
        for number, content in enumerate(copies):
            (tmp_path / f"{name}{number}").unlink(missing_ok=True)
            if content:
                (tmp_path / f"{name}{number}").write_bytes(content)
        addresses = tuple(f"http://127.0.0.1:{server.server_port}/{name}{number}" for number in range(len(copies)))
        monkeypatch.setitem(logs.LOGS, name, logs.Log(addresses, sha256))

    for name in logs.LOGS:
        offer(name, None)
    yield offer
    server.shutdown()
    server.server_close()


def labels(name):
    return [label for chunk in open_source(name).chunks() for label in chunk.labels.to_pylist()]


def test_a_log_is_downloaded_once(offer, capsys):
    offer("kddcup99", CSV, sha256=hashlib.sha256(CSV).hexdigest())
    assert labels("KDDCup99") == ["normal.", "smurf."]
    offer("kddcup99", None)
    assert labels("kddcup99") == ["normal.", "smurf."]
    assert capsys.readouterr().err.count("Downloading kddcup99") == 1


def test_the_next_address_is_tried_and_a_web_page_is_not_kept(offer):
    offer("powersupply", None, b"<html>Gone, sorry\nFind, it\nelse, where", ARFF)
    assert labels("powersupply") == ["0", "1"]


def test_a_failure_keeps_nothing_and_says_how_to_give_a_copy(offer, cache):
    offer("sensor", None, ARFF, sha256="0" * 64)
    with pytest.raises(SourceError, match=r"HTTP 404.*checksum does not match.*local copy.*logs.sensor$"):
        open_source("sensor")
    assert list(cache.iterdir()) == []
    (cache / "sensor").write_bytes(CSV)
    assert labels("sensor") == ["normal.", "smurf."]


def test_reproduce_fetches_a_log_that_it_is_asked_for(offer, monkeypatch, tmp_path):
    class RunsBeganError(Exception):
        pass

    def stop(*arguments):
        raise RunsBeganError(*arguments)

    monkeypatch.setattr(reproducing, "warm_up", lambda *_, **__: None)
    monkeypatch.setattr(reproducing.cdcms, "run_experiments", stop)
    offer("kddcup99", CSV, sha256=hashlib.sha256(CSV).hexdigest())
    with pytest.raises(RunsBeganError) as began:
        reproducing.reproduce_paper("cdcms", 1, None, False, ["kddcup99"], tmp_path / "report.html", print)
    assert began.value.args == ([], {"kddcup": "kddcup99"}, 1)
