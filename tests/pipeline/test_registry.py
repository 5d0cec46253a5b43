import base64
import datetime
import io
import re
import threading
import uuid
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fastavro
import orjson
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from hypothesis import given
from hypothesis import strategies as st

from driftwell.models import DriftwellError, InvalidInputError
from driftwell.pipeline.decoders import RegistryAwayError, ValueDecoder
from driftwell.pipeline.engine import parse
from driftwell.pipeline.forwarding.forwarder import Forwarder
from driftwell.pipeline.partition import Records
from driftwell.pipeline.settings import Settings, load_settings
from tests.operations import tokens
from tests.pipeline.test_decoding import PROTO_FILE, assert_decoders_agree
from tests.rig import wait_for

USER_INFO = "reader:s3cret-word"
FIELDS = {
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "at": ["null", {"type": "long", "logicalType": "timestamp-millis"}],
    "card": {"type": "record", "name": "Card", "fields": [{"name": "kind", "type": "string"}]},
    "outcome": ["null", "string"],
}
SCHEMA = {
    "type": "record",
    "name": "Payment",
    "fields": [{"name": name, "type": kind} for name, kind in FIELDS.items()],
}


def payment(schema_id, number=1, at=None):
    record = {"amount": Decimal(number % 7) / 4, "at": at, "card": {"kind": "debit"}, "outcome": "ab"[number % 3 > 0]}
    fastavro.schemaless_writer(body := io.BytesIO(), SCHEMA, record)
    return b"\x00" + schema_id.to_bytes(4) + body.getvalue()


def record_of(**fields):
    return {"type": "record", "name": "R", "fields": [{"name": name, "type": kind} for name, kind in fields.items()]}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


GUID = uuid.UUID(int=7)
TYPES = record_of(
    id=logical("bytes", "decimal", precision=18),
    nanos=logical("long", "timestamp-nanos"),
    never=logical("long", "timestamp-millis"),
    day=logical("int", "date"),
    raw="bytes",
)
CARD = {"name": "Card", "subject": "card", "version": 1}
PAYMENT = {"name": "payment.proto", "subject": "payment", "version": 1}
LINE = {"name": "Line", "field": [{"name": "card", "number": 1, "type_name": "shop.Card"}]}  # as the registry leaves it
ORDER = FileDescriptorProto(
    syntax="proto3",
    dependency=["payment.proto", "confluent/type/decimal.proto"],
    message_type=[
        {
            "name": "Order",
            "nested_type": [LINE],
            "field": [{"name": "total", "number": 1, "type_name": ".confluent.type.Decimal"}],
        }
    ],
)
ANSWERS = {
    "/schemas/ids/1": {"schema": SCHEMA},
    "/schemas/ids/2": {"schema": SCHEMA},
    f"/schemas/guids/{GUID}": {"schema": SCHEMA},
    "/schemas/ids/3": {"schema": TYPES},
    "/schemas/ids/4": {"schema": record_of(card="Card"), "references": [CARD]},
    "/schemas/ids/5": {"schema": record_of(card="Card"), "references": [CARD | {"version": 2}]},
    "/subjects/card/versions/1": {"schema": FIELDS["card"], "subject": "card", "version": 1, "id": 99},
    "/schemas/ids/6": {"schema": record_of(next=["null", "R"])},
    "/schemas/ids/7": {"schema": record_of(nothing={"type": "array", "items": "null"})},
    "/schemas/ids/8": {"schema": {"type": "object"}, "schemaType": "JSON"},
    "/schemas/ids/10": {"schema": PROTO_FILE, "schemaType": "PROTOBUF"},
    "/schemas/ids/11": {"schema": ORDER, "schemaType": "PROTOBUF", "references": [PAYMENT]},
    "/subjects/payment/versions/1": {
        "schema": PROTO_FILE,
        "schemaType": "PROTOBUF",
        "subject": "payment",
        "version": 1,
        "id": 10,
    },
}


SOURCES = {
    PROTO_FILE.SerializeToString(): """
        syntax = "proto3";
        package shop;
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        enum Outcome { OUTCOME_UNSPECIFIED = 0; FRAUD = 1; }
        message Card { string country = 1; sint32 age = 2; Card replaces = 3; }
        message Payment {
          uint64 id = 1; double amount = 2; oneof how { Card card = 3; string iban = 4; }
          google.protobuf.Timestamp at = 5; google.protobuf.StringValue note = 6; bool online = 7; int32 items = 20;
          Outcome outcome = 8; repeated float vector = 9; repeated string tags = 10; bytes raw = 11;
          optional sfixed32 tip = 12;
        }""",
    ORDER.SerializeToString(): """
        syntax = "proto3";
        import "payment.proto";
        import "confluent/type/decimal.proto";
        message Order { message Line { shop.Card card = 1; } confluent.type.Decimal total = 1; }""",
}


def format_schema(schema, is_serialized):
    """A Protobuf schema is source text unless it is asked for as a descriptor, which then has no file's name."""
    if isinstance(schema, str):
        return schema
    if not isinstance(schema, FileDescriptorProto):
        return orjson.dumps(schema).decode()
    if not is_serialized:
        # Confluent's parser accepts source text that protoc does not, such as an option with no import.
        return SOURCES.get(schema.SerializeToString(), 'syntax = "proto3"; option (undeclared) = 1;')
    serialized = schema.SerializeToString() + FileDescriptorProto(name="default").SerializeToString()
    return base64.b64encode(serialized).decode()


def serialize_as_karapace(source):
    """Karapace omits the synthetic oneof of an optional field, and leaves a map's type as text."""
    fields = [{"name": "tip", "number": 1, "type": "TYPE_INT32", "proto3_optional": True}] * ("optional" in source)
    fields += [{"name": "rates", "number": 2, "type_name": "map<string, double>"}] * ("map<" in source)
    return FileDescriptorProto(syntax="proto3", message_type=[{"name": "M", "field": fields}]) if fields else source


def build_response(server, target):
    """The status and the document for an authenticated request."""
    path = unquote(urlsplit(target).path)
    query = dict(parse_qsl(urlsplit(target).query))
    if path == "/subjects":
        return 200, ["card", "payment"] if server.is_authorized else []
    context = None if server.is_karapace else server.contexts.get(query.get("subject"))
    # The id is looked up in the subject's context first, and then in the default context.
    answer = server.answers.get((context, path)) or server.answers.get(path)
    if answer is None or not server.is_authorized or ("guids" in path and not server.knows_guids):
        return 404, refusal(path, server.knows_guids)
    if isinstance(answer, list):
        return 200, answer
    schema = answer["schema"]
    is_serialized = query.get("format") == "serialized"
    if server.is_karapace and is_serialized:
        if path.startswith("/subjects/"):
            is_serialized = False
        elif answer.get("references"):
            return 500, {"error_code": 500, "message": "Internal server error"}
        elif isinstance(schema, str):
            schema = serialize_as_karapace(schema)
    return 200, answer | {"schema": format_schema(schema, is_serialized)}


def refusal(path, knows_guids):
    """As Confluent's registry answers. A path that fits none of its resources gives Jersey's plain 404."""
    if (found := re.fullmatch(r"/schemas/ids/(\d+)", path)) and int(found[1]) < 2**31:
        return {"error_code": 40403, "message": "Schema not found"}
    if path.startswith("/schemas/guids/") and knows_guids:
        return {"error_code": 40403, "message": "Schema not found"}
    if path.startswith("/subjects/"):
        return {"error_code": 40402, "message": "Version not found."}
    return {"error_code": 404, "message": "HTTP 404 Not Found"}


@pytest.fixture(scope="module")
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.request_headers.append(self.headers)
            status, document = build_response(server, self.path)
            body = orjson.dumps(document)
            if not re.fullmatch(server.authorization, self.headers["Authorization"] or ""):
                status, body = 401, b'{"error_code": 401, "message": "Unauthorized"}'
            elif len(server.request_headers) > server.request_limit:
                status, body = 429, b'{"error_code": 429, "message": "Too many requests"}'
            status, body = server.failure or (status, body)
            if status:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.settings = {
            "schema_registry": f"http://127.0.0.1:{server.server_port}",
            "schema_registry_user_info": USER_INFO,
        }
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def registry(server):
    """A stand-in that knows ANSWERS. Its `failure` is a status and a body to answer with instead."""
    server.failure, server.knows_guids = None, True
    server.answers = dict(ANSWERS)  # by path, or by context and path
    server.contexts = {}  # by subject
    server.is_karapace = False
    server.is_authorized = True  # if not, it hides every subject and schema, as Karapace does
    server.authorization = re.escape(f"Basic {base64.b64encode(USER_INFO.encode()).decode()}")
    server.request_headers = []
    server.request_limit = 10**9
    return server


def decoded(registry, *values, headers=None):
    found = ValueDecoder(Settings(**registry.settings)).decode(values, headers or {})
    return [value and message_or_reason(value) for value in found]


def message_or_reason(value):
    try:
        return parse(value)
    except InvalidInputError as error:
        return str(error)


def framed(schema_id, schema, record):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, record)
    return b"\x00" + schema_id.to_bytes(4) + body.getvalue()


def test_avro_becomes_json_and_only_a_records_own_faults_reject_it(registry):
    at = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
    good, *bad, plain, tombstone = decoded(
        registry, payment(1, at=at), payment(1)[:-2], payment(9), b"\x00", b'{"x": 1}', None
    )
    assert good == {"amount": 0.25, "at": at.timestamp(), "card": {"kind": "debit"}, "outcome": "b"}
    assert [error[:27] for error in bad] == [
        "the value is not valid Avro",
        "the schema registry has no ",
        "the value is not JSON, and ",
    ]
    assert [plain, tombstone] == [{"x": 1}, None]


def test_logical_types_references_and_json_schema(registry):
    types = {"id": Decimal(123), "nanos": 1_500_000_000, "never": 2**63 - 1, "day": 2**31 - 1, "raw": b"\xff"}
    card = {"card": {"kind": "debit"}}
    values = framed(3, TYPES, types), framed(4, record_of(card=FIELDS["card"]), card), b'\0\0\0\0\x08{"x": 1}'
    found = decoded(registry, *values)
    assert found == [
        {"id": 123, "nanos": 1.5, "never": (2**63 - 1) / 1000, "day": 2**31 - 1, "raw": "/w=="},
        card,
        {"x": 1},
    ]
    assert type(found[0]["id"]) is int


def test_protobuf_with_message_indexes_and_references(registry):
    card = b"\x0a\x02NL"
    first, second, nested, total, no_such, junk = decoded(
        registry,
        b"\0\0\0\0\x0a\0" + card,
        b"\0\0\0\0\x0a\x02\x02\x1a\x04" + card,
        b"\0\0\0\0\x0b\x04\0\0\x0a\x04" + card,
        b"\0\0\0\0\x0b\0\x0a\x05\x0a\x01\x7d\x18\x02",
        b"\0\0\0\0\x0a\x02\x08",
        b"\0\0\0\0\x0a\0\x0a\x7f",
    )
    assert first == second["card"] == nested["card"] == {"country": "NL", "age": 0}
    assert (total, junk) == ({"total": 1.25}, "the value is not a valid Protobuf shop.Card")
    assert "names no message of its schema" in no_such


def test_a_schema_may_be_named_by_a_guid_and_in_a_header(registry):
    body, prefix = payment(1)[5:], b"\x01" + GUID.bytes
    headers = {1: [("__value_schema_id", prefix)], 2: [("__value_schema_id", b"junk")]}
    in_value, in_header, junk = decoded(registry, prefix + body, body, body, headers=headers)
    assert in_value == in_header == decoded(registry, payment(1))[0]
    assert junk == "neither the value nor a header __value_schema_id names a schema"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"\0\xff\xff\xff\xffabc", "names a schema"),
        (b"\0\x80\0\0\0abc", "has no schema 2147483648"),
        (b"\x01" + b"junk" * 5, "has no schema 6a756e6b-"),
        (b"\0\0\0\0\x05\0", "has no version 2 of card"),
        (b"\0\0\0\0\x06" + b"\x02" * 900_000, "not valid Avro (RecursionError)"),
        (b"\0\0\0\0\x07\xfe" + b"\xff" * 7 + b"\x01", "array of empty items"),
    ],
    ids=range(6),
)
def test_junk_is_rejected_and_pauses_nothing(registry, value, cause):
    registry.knows_guids = False
    assert cause in decoded(registry, value)[0]


def test_any_bytes_under_any_framing_give_json_or_a_reason(registry):
    decoder, registry.knows_guids = ValueDecoder(Settings(**registry.settings)), False
    prefixes = st.sampled_from([b"", b"\0", b"\1", *(number.to_bytes(5) for number in range(12))])

    @given(prefixes, st.binary(max_size=40), st.none() | st.binary(max_size=20))
    def check(prefix, body, header):
        (found,) = decoder.decode([prefix + body], {0: [("__value_schema_id", header)]})
        assert type(message_or_reason(found)) in (dict, str)

    check()


def test_a_wrong_address_is_not_blamed_on_the_records(registry):
    settings = registry.settings | {"schema_registry": registry.settings["schema_registry"] + "/wrong"}
    with pytest.raises(RegistryAwayError, match="404"):
        ValueDecoder(Settings(**settings)).decode([payment(1)], {})


@pytest.mark.parametrize(
    "failure", [(None, b""), (503, b""), (404, b"<html>"), (200, b"<html>"), (200, b"{}"), (401, USER_INFO.encode())]
)
def test_no_failure_of_the_registry_is_blamed_on_a_record_or_shows_a_secret(registry, failure):
    reader, registry.failure = ValueDecoder(Settings(**registry.settings)), failure
    with pytest.raises(RegistryAwayError) as caught:
        reader.decode([payment(1)], {})
    assert "s3cret" not in str(caught.value)
    registry.failure = None
    assert parse(*reader.decode([payment(1)], {}))["amount"] == 0.25


@pytest.mark.parametrize(
    "settings",
    [
        {"schema_registry": "http://reader:s3cret@127.0.0.1"},
        {"schema_registry": "http://127.0.0.1", "schema_registry_user_info": "s3cret"},
    ],
)
def test_a_misplaced_secret_is_refused_but_not_quoted(settings):
    with pytest.raises(DriftwellError, match="schema_registry") as caught:
        load_settings(**settings)
    assert "s3cret" not in str(caught.value)


def test_an_outage_pauses_only_the_partition_that_needs_the_registry(new_app, registry):
    with new_app(learner="htnb", routes=[{"features": ".", "label": "outcome"}], **registry.settings) as app:
        app.send([payment(1, number) for number in range(400)] + [payment(9)] * 2, keys=2)
        worker = app.worker()
        app.catch_up()
        registry.failure = 503, b""
        app.send([payment(2, number) for number in range(100)], keys=1)
        worker.wait_for_log("Partition 0: paused at offset 201: the schema registry answers with HTTP status 503")
        app.send([payment(1, number) for number in range(200)], keys=2)
        wait_for(lambda: app.committed() == [201, 301])
        registry.failure = None
        app.catch_up()
        counts = app.assert_exact()
        assert (counts["predictions"], counts["rejects"], worker.log.count("paused")) == (700, 2, 1)
        assert app.messages("rejects")[0]["value"].encode() == payment(9)
        assert "s3cret" not in worker.log


def register(registry, schema, schema_id=20, **fields):
    """Add a schema, which is Protobuf if it is not JSON. Returns the prefix of its values."""
    is_protobuf = isinstance(schema, str | FileDescriptorProto)
    schema_type = {"schemaType": "PROTOBUF"} if is_protobuf else {}
    registry.answers[f"/schemas/ids/{schema_id}"] = {"schema": schema, **schema_type, **fields}
    return schema_id.to_bytes(5) + b"\0" * is_protobuf


def register_in_context(registry, topic):
    """Schema 20 has other fields in the topic's context than in the default one. Returns a value."""
    prefix = register(registry, record_of(age="long", score="long"))
    registry.contexts[f"{topic}-value"] = ".shop"
    registry.answers[".shop", "/schemas/ids/20"] = {"schema": record_of(amount="long", label="long")}
    return prefix + b"\xf4\x03\x02"


def assert_columnar(registry, value, routes=({"features": "."},)):
    (encoded,) = ValueDecoder(Settings(**registry.settings)).decode([value], {})
    assert assert_decoders_agree(encoded.format, [encoded.payload], list(routes)) == 1


def test_a_schema_id_is_resolved_in_the_context_of_its_topic(registry):
    value = register_in_context(registry, "driftwell.examples")
    assert decoded(registry, value) == [{"amount": 250, "label": 1}]
    headers = {1: [("driftwell.topic", b"other")], 2: [("driftwell.topic", b"\xff not a topic")]}
    messages = decoded(registry, value, value, value, headers=headers)
    assert [list(message) for message in messages] == [["amount", "label"], ["age", "score"], ["amount", "label"]]


@pytest.mark.parametrize("key_field", ["amount", None])
def test_a_forwarded_record_keeps_the_context_of_its_source_topic(new_app, registry, key_field):
    with new_app(learner="htnb", **registry.settings) as app:
        source = app.create_topic("source", 1)
        producer = app.producer()
        producer.produce(source, register_in_context(registry, source))
        producer.flush()
        Forwarder(app.settings, [source], key_field, None).run(follow=False)
        records = Records.of(wait_for(lambda: app.records(app.examples)))
        assert records.keys == [key_field and b"250"]
        (value,) = ValueDecoder(app.settings).decode(records.values, records.headers)
        assert parse(value) == {"amount": 250, "label": 1}


@pytest.mark.parametrize("context_source", ["subject", "versions", "guid"])
def test_references_are_resolved_in_the_context_of_their_parent(registry, context_source):
    card = record_of(bank="Bank") | {"name": "Card"}
    bank = record_of(code="long") | {"name": "Bank"}
    parent = {"schema": record_of(card="Card"), "references": [CARD]}
    registry.answers |= {
        "/schemas/ids/20": parent | ({"subject": ":.shop:orders-value"} if context_source == "subject" else {}),
        f"/schemas/guids/{GUID}": parent,
        f"/schemas/guids/{GUID}/ids": [{"context": ".shop", "id": 20}],
        "/subjects/:.shop:card/versions/1": {
            "schema": card,
            "references": [{"name": "Bank", "subject": ":.banks:bank", "version": 1}],
        },
        "/subjects/:.banks:bank/versions/1": {"schema": bank},
    }
    if context_source == "versions":
        registry.answers["/schemas/ids/20/versions"] = [{"subject": ":.shop:orders-value", "version": 1}]
    prefix = b"\1" + GUID.bytes if context_source == "guid" else (20).to_bytes(5)
    assert decoded(registry, prefix + b"\x0e") == [{"card": {"bank": {"code": 7}}}]


def test_a_top_level_union_of_references_is_decoded(registry):
    registry.answers["/subjects/refund/versions/1"] = {"schema": record_of(amount="long", card="Card")}
    prefix = register(registry, ["Card", "R"], references=[CARD, {"name": "R", "subject": "refund", "version": 1}])
    card = {"kind": "x"}
    assert decoded(registry, prefix + b"\0\2x", prefix + b"\2\x0e\2x") == [card, {"amount": 7, "card": card}]
    assert_columnar(registry, prefix + b"\2\x0e\2x")


def test_karapaces_optional_fields_maps_and_references_are_decoded(registry):
    registry.is_karapace = True
    optional = register(registry, 'syntax = "proto3"; message M { optional int32 tip = 1; }')
    mapping = register(registry, 'syntax = "proto3"; message M { map<string, double> rates = 2; }', 21)
    order_line = b"\0\0\0\0\x0b\x04\0\0\x0a\x04\x0a\x02NL"
    assert decoded(registry, optional, optional + b"\x08\0", mapping + b"\x12\x03\x0a\x01a", order_line) == [
        {},
        {"tip": 0},
        {"rates": {"a": 0.0}},
        {"card": {"country": "NL", "age": 0}},
    ]


def test_a_schema_that_protoc_refuses_is_read_from_confluents_descriptor(registry):
    descriptor = FileDescriptorProto(syntax="proto3", dependency=["payment.proto"], message_type=[LINE])
    prefix = register(registry, descriptor, references=[PAYMENT])
    assert decoded(registry, prefix + b"\x0a\0") == [{"card": {"age": 0}}]


@pytest.mark.parametrize("references", [[], [PAYMENT]])
def test_an_invalid_schema_is_rejected_with_the_librarys_message(registry, references):
    registry.is_karapace = True
    invalid_protobuf = register(registry, 'syntax = "proto3"; message M { Absent a = 1; }', references=references)
    protobuf_reason, avro_reason = decoded(registry, invalid_protobuf, register(registry, record_of(a="Absent"), 21))
    assert re.fullmatch(r'schema 20 cannot be read: [^/]*"Absent" is not defined\.', protobuf_reason)
    assert re.fullmatch(r"schema 21 cannot be read: .*Absent.*", avro_reason)


def test_a_reference_name_is_never_a_path_outside_the_compilers_directory(registry, tmp_path):
    path = tmp_path / "outside.proto"
    names = [str(path), "../" * 20 + str(path)]
    for name in names:
        prefix = register(registry, 'syntax = "proto3"; message M {}', references=[PAYMENT | {"name": name}])
        assert "is not a relative path" in decoded(registry, prefix)[0]
    assert not path.exists()


def test_a_retried_batch_does_not_request_an_unknown_schema_again(registry):
    registry.request_limit = 75
    settings = Settings(**registry.settings)
    decoder = ValueDecoder(settings)
    values = [payment(schema_id) for schema_id in range(100, 200)]
    records = Records(0, 100, [*range(100)], [None] * 100, values, [0] * 100, {})
    with pytest.raises(RegistryAwayError, match="429"):
        records.decode(settings.policy, decoder)
    registry.request_headers.clear()
    assert len(records.decode(settings.policy, decoder).content.batch.invalid) == 100
    register(registry, SCHEMA, 100)
    assert parse(*decoder.decode(values[:1], {}))["amount"] == 0.25


def test_a_schema_with_only_a_public_import_has_the_imported_messages(registry):
    prefix = register(registry, 'syntax = "proto3"; import public "payment.proto";', references=[PAYMENT])
    assert decoded(registry, prefix + b"\x0a\x02NL") == [{"country": "NL", "age": 0}]


def test_avro_uuids_and_big_decimals_are_decoded(registry):
    big_decimal = logical("bytes", "big-decimal")
    schema = record_of(
        id=logical("fixed", "uuid", size=16) | {"name": "Id"}, a=big_decimal, b=big_decimal, c=big_decimal
    )
    row = {"id": GUID.bytes, "a": b"\2\x83\4", "b": b"\2\7\0", "c": b"\2\7\3"}
    register(registry, schema)
    value = framed(20, record_of(id={"type": "fixed", "name": "Id", "size": 16}, a="bytes", b="bytes", c="bytes"), row)
    assert repr(decoded(registry, value)) == repr([{"id": str(GUID), "a": -1.25, "b": 7, "c": 700}])
    assert "not valid Avro" in decoded(registry, value[:-4] + b"\2\x7e")[0]


def test_googles_decimal_and_money_are_numbers(registry):
    source = """syntax = "proto3"; import "google/type/decimal.proto"; import "google/type/money.proto";
        message M { google.type.Money price = 1; google.type.Decimal rate = 2; int32 count = 3; }"""
    prefix = register(registry, source)
    price = prefix + b"\x0a\x0d\x0a\x03EUR\x10\x0c\x18\x80\xca\xb5\xee\x01"
    rates = [prefix + bytes([0x12, len(text) + 2, 0x0A, len(text)]) + text for text in (b"-2.5e-1", b"7", b"", b"nan")]
    *messages, reason = decoded(registry, price, prefix + b"\x0a\0", *rates)
    expected = [
        {"price": 12.5, "price.currency_code": "EUR"},
        {"price": 0.0},
        {"rate": -0.25},
        {"rate": 7},
        {"rate": 0},
    ]
    assert repr(messages) == repr([message | {"count": 0} for message in expected])
    assert reason == "the value is not a valid Protobuf M"
    assert_columnar(registry, price)
    assert_columnar(registry, prefix + b"\x0a\0")


ENCRYPT_RULE = {"name": "encrypt", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT", "tags": ["PII"]}


@pytest.mark.parametrize("is_disabled", [False, True])
def test_encrypted_fields_are_missing(registry, is_disabled, caplog):
    contract = {
        "ruleSet": {"domainRules": [ENCRYPT_RULE | {"disabled": is_disabled}]},
        "metadata": {"tags": {"shop.*.iban": ["PII"], "**.city": ["PUBLIC"]}},
    }
    schema = record_of(name=["null", "string"], iban="string", city="string") | {"namespace": "shop"}
    schema["fields"][0]["confluent:tags"] = ["PII"]
    source = """syntax = "proto3"; package shop; import "confluent/meta.proto";
        message M { optional string name = 1 [(confluent.field_meta).tags = "PII"];
                    string iban = 2; string city = 3; }"""
    avro_value = register(registry, schema, **contract) + b"\2\2a\2b\2c"
    protobuf_value = register(registry, source, 21, **contract) + b"\x0a\1a\x12\1b\x1a\1c"
    for value in avro_value, protobuf_value:
        (message,) = decoded(registry, value)
        present = {name: text for name, text in message.items() if text is not None}
        assert present == ({"name": "a", "iban": "b", "city": "c"} if is_disabled else {"city": "c"})
        assert_columnar(registry, value)
    assert ("shop.R.iban, shop.R.name" in caplog.text) != is_disabled


@pytest.mark.parametrize(
    "rule_set",
    [{"encodingRules": [ENCRYPT_RULE | {"type": "ENCRYPT_PAYLOAD"}]}, {"domainRules": [ENCRYPT_RULE | {"tags": []}]}],
)
def test_a_fully_encrypted_record_is_rejected(registry, rule_set):
    prefix = register(registry, record_of(a="string"), ruleSet=rule_set)
    assert "Driftwell does not decrypt" in decoded(registry, prefix + b"\2a")[0]


def test_encrypted_fields_of_a_json_schema_are_missing(registry):
    text = {"type": "string", "confluent:tags": ["PII"]}
    schema = {
        "properties": {"name": text, "cards": {"items": {"$ref": "#/$defs/card"}}, "iban": {"type": "string"}},
        "$defs": {"card": {"oneOf": [{"type": "null"}, {"properties": {"pan": text}}]}},
    }
    contract = {"ruleSet": {"domainRules": [ENCRYPT_RULE]}, "metadata": {"tags": {"$.iban": ["PII"]}}}
    prefix = register(registry, schema, schemaType="JSON", **contract)
    value = prefix + b'{"name":"a","iban":"b","cards":[{"pan":"c","name":"d"}],"age":1}'
    assert decoded(registry, value) == [{"cards": [{"name": "d"}], "age": 1}]


def test_a_login_that_may_read_no_subject_pauses(registry):
    registry.is_karapace = True
    assert decoded(registry, payment(9)) == ["the schema registry has no schema 9 that this login may read"]
    registry.is_authorized = False
    with pytest.raises(RegistryAwayError, match=r"no subject.*driftwell\.examples-value"):
        decoded(registry, payment(1))


def test_a_bearer_token_is_read_from_its_file_for_each_request(registry, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text("s3cret-old\n")
    registry.authorization = "Bearer s3cret-new"
    settings = Settings(
        schema_registry=registry.settings["schema_registry"],
        schema_registry_token_file=token_file,
        schema_registry_logical_cluster="lsrc-1",
        schema_registry_identity_pool="pool-1",
    )
    decoder = ValueDecoder(settings)
    for token in "s3cret-old", "s3cret\nbroken":
        token_file.write_text(token)
        with pytest.raises(RegistryAwayError, match="schema_registry_token") as caught:
            decoder.decode([payment(1)], {})
        assert "s3cret" not in str(caught.value)
    token_file.write_text("s3cret-new\n")
    assert parse(*decoder.decode([payment(1)], {}))["amount"] == 0.25
    headers = registry.request_headers[-1]
    assert [headers["target-sr-cluster"], headers["Confluent-Identity-Pool-Id"]] == ["lsrc-1", "pool-1"]


def test_the_registry_can_use_kafkas_oauth_token(registry):
    registry.authorization = r"Bearer [\w-]+\.[\w-]+\."
    with tokens.endpoint("right", 600) as endpoint:
        login = {"oauth_token_url": endpoint.url, "oauth_client_id": "admin", "oauth_scope": "kafka", "tls": False}
        login |= {"schema_registry": registry.settings["schema_registry"], "schema_registry_oauth": True}
        decoder = ValueDecoder(Settings(**login, oauth_client_secret="right"))
        assert parse(*decoder.decode([payment(1)], {}))["amount"] == 0.25
        with pytest.raises(RegistryAwayError, match="oauth_token_url answers with HTTP status 401"):
            ValueDecoder(Settings(**login, oauth_client_secret="wrong")).decode([payment(1)], {})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"schema_registry_token": "s3cret", "schema_registry_user_info": "a:s3cret"}, "only one of"),
        ({"schema_registry_oauth": True}, "needs one of oauth_token_url"),
        ({"schema_registry_cert_file": "client.pem"}, "needs both"),
        ({"schema_registry_key_password": "s3cret"}, "needs schema_registry_key_file"),
        ({"schema_registry_token": "s3cret", "schema_registry": None}, "needs schema_registry"),
    ],
)
def test_inconsistent_registry_credentials_are_refused(settings, cause):
    with pytest.raises(DriftwellError, match=cause) as caught:
        load_settings(**{"schema_registry": "https://127.0.0.1"} | settings)
    assert "s3cret" not in str(caught.value)


def register_outcome(registry, zero_name, modifier=""):
    return register(
        registry,
        f"""syntax = "proto3"; enum Outcome {{ {zero_name} = 0; FRAUD = 1; }}
        message M {{ int32 amount = 1; Review review = 2; int32 id = 3; }}
        message Review {{ {modifier} Outcome outcome = 1; }}""",
    )


@pytest.mark.parametrize(
    ("zero_name", "modifier", "route", "expected"),
    [
        ("UNKNOWN", "", {}, None),
        ("OUTCOME_UNKNOWN", "", {}, None),
        ("OUTCOME_UNSPECIFIED", "", {}, None),
        ("LEGIT", "optional", {}, None),
        ("LEGIT", "", {"missing_labels": ["LEGIT"]}, None),
        ("LEGIT", "", {"missing_labels": []}, "LEGIT"),
    ],
)
def test_an_unset_enum_label_is_learnt_only_if_the_route_says_so(registry, zero_name, modifier, route, expected):
    prefix = register_outcome(registry, zero_name, modifier)
    settings = Settings(**registry.settings, routes=[{"features": ".", "label": "review.outcome"} | route])
    values = [prefix + b"\x12\0", prefix + b"\x12\2\x08\1"] * 1000
    records = Records(0, 2000, [*range(2000)], [None] * 2000, values, [0] * 2000, {})
    batch = records.decode(settings.policy, ValueDecoder(settings)).content.batch
    assert [batch.labels.get(label) for label in batch.cells.labels.tolist()] == [expected, "FRAUD"] * 1000
    assert not batch.invalid


def test_an_ambiguous_enum_label_pauses_until_the_route_decides(registry):
    prefix = register_outcome(registry, "LEGIT")
    decoder = ValueDecoder(Settings(**registry.settings, routes=[{"features": ".", "label": "review.outcome"}]))
    with pytest.raises(RegistryAwayError, match=r'review\.outcome.*missing_labels = \["LEGIT"\]'):
        decoder.decode([prefix], {})
    assert decoded(registry, prefix + b"\x12\0") == [{"amount": 0, "review": {"outcome": "LEGIT"}, "id": 0}]
