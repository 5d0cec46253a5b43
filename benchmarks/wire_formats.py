"""One worker's throughput on the same rows in each shape and wire format."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice
from typing import Any

import fastavro
import orjson
from google.protobuf import descriptor_pb2, message_factory

from .pipelines import Bench
from .table import Table

_TYPES = descriptor_pb2.FieldDescriptorProto


@contextmanager
def _registry(schema: dict[str, Any]) -> Iterator[str]:
    """The address of a server that gives this Avro schema for any id."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(orjson.dumps({"schema": orjson.dumps(schema).decode()}))

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _avro(rows: list[dict[str, Any]]) -> tuple[dict[str, Any], list[bytes]]:
    fields = [{"name": name, "type": "string" if type(value) is str else "double"} for name, value in rows[0].items()]
    schema = {"type": "record", "name": "Row", "fields": fields}
    parsed, values = fastavro.parse_schema(schema), []
    for row in rows:
        fastavro.schemaless_writer(body := io.BytesIO(), parsed, row)
        values.append(b"\0\0\0\0\1" + body.getvalue())
    return schema, values


def _protobuf(rows: list[dict[str, Any]]) -> tuple[bytes, list[bytes]]:
    fields = [
        {"name": name, "number": number, "type": _TYPES.TYPE_STRING if type(value) is str else _TYPES.TYPE_DOUBLE}
        for number, (name, value) in enumerate(rows[0].items(), 1)
    ]
    file = {"name": "row.proto", "syntax": "proto3", "message_type": [{"name": "Row", "field": fields}]}
    files = descriptor_pb2.FileDescriptorSet(file=[file])
    message = message_factory.GetMessages(files.file)["Row"]
    return files.SerializeToString(), [message(**row).SerializeToString() for row in rows]


def compare(bench: Bench, count: int) -> None:
    messages = [*map(orjson.loads, bench.values)]
    flat = [message["x"] | {"y": message["y"]} for message in messages]
    nested = [
        orjson.dumps(
            {
                "source": "web",
                "payload": {"customer": message["x"], "trace": f"t{number}"},
                "review": {"outcome": message["y"]},
            }
        )
        for number, message in enumerate(messages)
    ]
    first = f"customer.{next(iter(flat[0]))}"
    route = {"features": "payload", "label": "review.outcome", "ignore": ["trace"], "schema": {first: "number"}}
    (schema, avro), (descriptors, protobuf) = _avro(flat), _protobuf(flat)
    (file := bench.folder / "row.desc").write_bytes(descriptors)
    table, rates = Table("input", "records/s", "of the plain rate"), []
    with _registry(schema) as registry:
        for title, values, settings in (
            ("plain messages", bench.values, {}),
            ("nested records under a route", nested, {"routes": [route]}),
            ("Avro", avro, {"routes": [{"features": "."}], "schema_registry": registry}),
            ("Protobuf", protobuf, {"routes": [{"features": "."}], "protobuf_descriptor_file": str(file)}),
        ):
            with bench.app() as app:
                app.send(islice(cycle(values), count))
            rates.append(bench.throughput("auto", app.examples, **settings))
            table.add(title, f"{rates[-1]:,.0f}", f"{rates[-1] / rates[0]:.2f}")
