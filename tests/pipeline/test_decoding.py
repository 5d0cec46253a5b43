"""Decoding by shape gives just what decoding by record gives, in every format and for any bytes."""

import io
import json
import random
from decimal import Decimal
from unittest.mock import patch

import fastavro
import numpy as np
import orjson
import pytest
from google.protobuf import descriptor_pb2, text_format
from hypothesis import example, given, settings
from hypothesis import strategies as st

from driftwell.models import DriftwellError
from driftwell.pipeline.decoders import ValueDecoder, avro, protobuf
from driftwell.pipeline.decoders.registry import Schema
from driftwell.pipeline.engine import Policy, parse
from driftwell.pipeline.engine.decode import JSON, Payloads, by_shape, decode, stage
from driftwell.pipeline.engine.decode.leaves import GAVE_UP
from driftwell.pipeline.engine.decode.templates import _places
from driftwell.pipeline.settings import Settings

PROTO = """
name: "payment.proto" package: "shop" syntax: "proto3"
dependency: ["google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto"]
enum_type { name: "Outcome" value [{ name: "OUTCOME_UNSPECIFIED" number: 0 }, { name: "FRAUD" number: 1 }] }
message_type { name: "Card" field [
  { name: "country" number: 1 type: TYPE_STRING }, { name: "age" number: 2 type: TYPE_SINT32 },
  { name: "replaces" number: 3 type: TYPE_MESSAGE type_name: ".shop.Card" }
]}
message_type { name: "Payment" oneof_decl [{ name: "how" }, { name: "_tip" }] field [
  { name: "id" number: 1 type: TYPE_UINT64 }, { name: "amount" number: 2 type: TYPE_DOUBLE },
  { name: "card" number: 3 type: TYPE_MESSAGE type_name: ".shop.Card" oneof_index: 0 },
  { name: "iban" number: 4 type: TYPE_STRING oneof_index: 0 },
  { name: "at" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" },
  { name: "note" number: 6 type: TYPE_MESSAGE type_name: ".google.protobuf.StringValue" },
  { name: "online" number: 7 type: TYPE_BOOL }, { name: "items" number: 20 type: TYPE_INT32 },
  { name: "outcome" number: 8 type: TYPE_ENUM type_name: ".shop.Outcome" },
  { name: "vector" number: 9 type: TYPE_FLOAT label: LABEL_REPEATED },
  { name: "tags" number: 10 type: TYPE_STRING label: LABEL_REPEATED }, { name: "raw" number: 11 type: TYPE_BYTES },
  { name: "tip" number: 12 type: TYPE_SFIXED32 oneof_index: 1 proto3_optional: true }
]}
"""
PROTO_FILE = text_format.Parse(PROTO, descriptor_pb2.FileDescriptorProto())
AVRO = {
    "type": "record",
    "name": "Payment",
    "fields": [
        {"name": name, "type": kind}
        for name, kind in {
            "id": "long",
            "amount": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
            "card": ["null", {"type": "record", "name": "Card", "fields": [{"name": "country", "type": "string"}]}],
            "at": {"type": "long", "logicalType": "timestamp-micros"},
            "online": "boolean",
            "vector": {"type": "array", "items": ["float", "null"]},
            "tip": "double",
            "raw": ["null", "bytes"],
            "outcome": ["null", {"type": "enum", "name": "Outcome", "symbols": ["OK", "FRAUD"]}],
        }.items()
    ],
}
COUNTRIES = ["NL", "DE", "", "Österreich", "日本 \U0001f5fe", 'a "b"\n', "2026-01-02T03:04:05"]


@pytest.fixture(scope="module")
def descriptors(tmp_path_factory):
    path = tmp_path_factory.mktemp("proto") / "payment.desc"
    path.write_bytes(descriptor_pb2.FileDescriptorSet(file=[PROTO_FILE]).SerializeToString())
    return path


def payment_class(form):
    return form._class


def some_payment(chooser):
    return {
        "id": chooser.randrange(2**40),
        "amount": chooser.randrange(-500, 10**6) / 100,
        "card": chooser.choice([None, {"country": chooser.choice(COUNTRIES)}]),
        "online": chooser.random() < 0.5,
        "vector": [chooser.gauss(0, 1) for _ in range(chooser.choice([0, 3]))],
        "outcome": chooser.choice([None, "FRAUD"]),
    }


def as_json(chooser, _):
    return json.dumps(
        some_payment(chooser), ensure_ascii=chooser.random() < 0.5, indent=chooser.choice([None, 1])
    ).encode()


def as_avro(chooser, _):
    row = some_payment(chooser)
    row |= {"amount": Decimal(f"{row['amount']:.2f}"), "at": chooser.randrange(2**60), "tip": chooser.random()}
    fastavro.schemaless_writer(body := io.BytesIO(), AVRO, row | {"raw": b"\xff" if chooser.random() < 0.02 else None})
    return body.getvalue()


def as_protobuf(chooser, form):
    more = [{}, {"note": {}, "items": -3}, {"at": {"seconds": 17 * 10**8, "nanos": 5}, "tip": 0}] * 20 + [
        {"tags": ["a"]}
    ]
    return payment_class(form)(**some_payment(chooser), **chooser.choice(more)).SerializeToString()


@pytest.fixture(scope="module", params=["json", "avro", "protobuf"])
def wire(request, descriptors):
    """A format, and a function that writes a random payment in it."""
    return {
        "json": (JSON, as_json),
        "avro": (avro.from_registry(Schema("AVRO", orjson.dumps(AVRO).decode(), {})), as_avro),
        "protobuf": (protobuf.from_descriptor_file(descriptors, "Payment"), as_protobuf),
    }[request.param]


def damaged(payload, chooser):
    at = chooser.randrange(len(payload))
    junk = chooser.choice([b"", chooser.randbytes(1), chooser.choice(payload).to_bytes(), payload[at:][:3] * 2])
    return payload[:at] + junk + payload[at + chooser.choice([0, 1, 1, 2, 1000]) :]


def scanned(form, payloads):
    return by_shape._scanned(payloads, np.array([*map(len, payloads)]), form, 0)


def test_a_scanner_gives_up_or_finds_just_the_leaves_that_the_library_reads(wire):
    (form, write), chooser = wire, random.Random(1)
    sound = [write(chooser, form) for _ in range(1000)]
    payloads = sound + [damaged(payload, chooser) for payload in sound * 20]
    leaves, by_hash = scanned(form, payloads), {}
    assert (leaves.firsts[:1000] != GAVE_UP).mean() > 0.95
    for payload, first, shape in zip(payloads, leaves.firsts.tolist(), leaves.shapes.tolist(), strict=True):
        if first != GAVE_UP:
            message = [form.read(payload)]
            places = list(_places(message))
            if [repr(where[at]) for where, at in places] != [
                repr(leaves.value(first + at)) for at in range(len(places))
            ]:
                assert form is JSON  # a name twice, which the template's own check finds
                assert orjson.dumps(*message).count(b":") < payload.count(b":"), payload
                continue
            for where, at in places:
                where[at] = {str: "s", bool: "b"}.get(type(where[at]), "n")
            assert by_hash.setdefault(shape, message) == message, payload


def rows_of(content):
    (starts, features, values, labels), names = content.batch.cells, content.batch.names
    rows = [
        content.batch.invalid.get(row)
        or (
            [(names[token & ~1], token) for token in features[start:end].tolist()],
            repr(values[start:end].tolist()),
            repr(content.batch.labels.get(label)),
            content.ids.get(row),
        )
        for row, (start, end, label) in enumerate(zip(starts, starts[1:], labels.tolist(), strict=False))
    ]
    return rows, content.label_only


ROUTES = [
    [{"features": ".", "label": "outcome"}],
    [{"features": ["card", "amount", "vector"], "label": "online", "id": "@key", "ignore": ["vector.1"]}],
    [{"features": ".", "label": "outcome", "label_value": 1, "schema": {"card.country": "text", "online": "number"}}],
    [
        {"keys": "a", "features": ".", "label": "id", "id": "amount", "schema": {"amount": "category"}},
        {"keys": "b", "features": ".", "id": "card.country", "schema": {"card.country": "number", "id": "category"}},
    ],
]


@pytest.mark.parametrize("routes", ROUTES, ids=range(len(ROUTES)))
def test_both_ways_give_the_same_batch(wire, routes, monkeypatch):
    (form, write), chooser, policy = wire, random.Random(2), Policy(routes=routes)
    values = [write(chooser, form) for _ in range(3000)]
    values[::10] = [damaged(payload, chooser) for payload in values[::10]]
    values[::301] = [None] * len(values[::301])
    values, keys = Payloads(values, [(form, 0)], np.zeros(3000, int)), chooser.choices([b"a", b"b", b"", None], k=3000)
    one_by_one, by_record = [], stage.decode_by_record
    monkeypatch.setattr(stage, "decode_by_record", lambda *given: one_by_one.append(len(given[2])) or by_record(*given))
    monkeypatch.setattr(by_shape, "_LEAST_BYTES", 0)
    found = rows_of(decode(values, keys, policy))
    monkeypatch.setattr(stage, "_LEAST_FOR_SHAPES", 10**9)
    assert found == rows_of(decode(values, keys, policy))
    assert one_by_one[0] < one_by_one[1]


def assert_decoders_agree(form, payloads, routes, is_cache_cleared=True):
    """Compare the columnar decoder with the row decoder. Returns the number of rows that the first one decoded."""
    values = Payloads(payloads, [(form, 0)], np.zeros(len(payloads), int))
    keys = [b"a"] * len(payloads)
    policy = Policy(routes=routes)
    if is_cache_cleared:
        by_shape._TEMPLATES.clear()
    with (
        patch.multiple(by_shape, _LEAST_BYTES=0, _LEAST_ROWS=1),
        patch.object(stage, "_LEAST_FOR_SHAPES", 0),
        patch.object(stage, "decode_by_record", wraps=stage.decode_by_record) as row_decoder,
    ):
        actual = rows_of(decode(values, keys, policy))
    with patch.object(stage, "_LEAST_FOR_SHAPES", 10**9):
        assert actual == rows_of(decode(values, keys, policy))
    return len(payloads) - len(row_decoder.call_args.args[2])


def format_object(members):
    return "{" + ",".join(f'"{name}":{value}' for name, value in members) + "}"


JSON_NAMES = st.sampled_from(["a", r"\u0061", "b", "y", r"\u0079", "a.b", "/", r"\/", "é", r"\u00E9"])
# JSON text with % in place of each scalar.
JSON_PATTERNS = st.recursive(
    st.sampled_from(["%", "%", '"%"', "null", "{}", "[]"]),
    lambda values: (
        st.lists(st.tuples(JSON_NAMES, values), max_size=4).map(format_object)
        | st.lists(values, max_size=2).map(lambda items: f"[{','.join(items)}]")
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(st.lists(st.tuples(JSON_NAMES, JSON_PATTERNS), min_size=1, max_size=4).map(format_object))
@example('{"a":%,"y":"%","y":"%"}')
@example('{"a":null,"y":%,"a":%}')
@example('{"a":%,"y":%,"a":null}')
@example(r'{"b":[{"a":%,"\u0061":%}],"y":%}')
def test_a_repeated_json_key_decodes_identically_whatever_record_came_first(pattern):
    routes = [{"features": "."}]
    equal_values = pattern.replace("%", "0").encode()
    distinct_values = (pattern.replace("%", "%d") % tuple(range(pattern.count("%")))).encode()
    assert_decoders_agree(JSON, [equal_values, distinct_values], routes)
    assert_decoders_agree(JSON, [distinct_values], routes, is_cache_cleared=False)


def test_equal_keys_in_different_objects_use_the_columnar_decoder():
    payloads = [b'{"a":{"a":%d,"y":1},"b":[{"a":1},{"a":2}],"y":0}' % number for number in range(5)]
    assert assert_decoders_agree(JSON, payloads, [{"features": "."}]) == 5


def encode_varint(value, length=0):
    """A varint, padded to `length` bytes."""
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 7 * length, 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def list_varint_variants(value):
    """The varint at each length, with excess high bits, and unterminated."""
    padded = [encode_varint(value, length) for length in range(1, 13)]
    too_large = [encode_varint(value | 1 << bit) for bit in (28, 31, 32, 34, 35, 62, 63, 64, 69, 70)]
    return [*padded, *too_large, encode_varint(value, 2)[:-1], b"\xff" * 9 + b"\x01", b"\xff" * 10]


def serialize_parts(parts, varints):
    """An integer is a varint, bytes are literal, and a list is length-delimited. `varints` encodes each varint."""
    output = b""
    for part in parts:
        if isinstance(part, list):
            body = serialize_parts(part, varints)
            output += varints(len(body)) + body
        else:
            output += part if isinstance(part, bytes) else varints(part)
    return output


VARINT_MESSAGES = {
    "protobuf": [
        *(1 << 3, 7),
        *(3 << 3 | 2, [1 << 3 | 2, [b"NL"], 2 << 3, 5]),
        *(5 << 3 | 2, [1 << 3, 10, 2 << 3, 5]),
        *(6 << 3 | 2, [1 << 3 | 2, [b"hi"]]),
        *(7 << 3, 0, 8 << 3, 1, 20 << 3, 3),
        *(9 << 3 | 2, [bytes(8)]),
        *(30 << 3, 1, 31 << 3 | 2, [b"unknown"]),
    ],
    "avro": [14, 2, b"\x05", 2, 4, b"NL", 20, b"\x01", 4, 0, bytes(4), 2, 0, bytes(8), 0, 2, 2],
}


@pytest.mark.parametrize("wire", VARINT_MESSAGES, indirect=True)
def test_overlong_and_malformed_varints_decode_identically(wire, request):
    form, _ = wire
    parts = VARINT_MESSAGES[request.node.callspec.params["wire"]]
    routes = [{"features": ".", "label": "outcome"}]
    valid_payload = serialize_parts(parts, encode_varint)
    assert assert_decoders_agree(form, [valid_payload], routes) == 1

    @settings(max_examples=150)
    @given(st.dictionaries(st.integers(0, 29), st.integers(0, 24), min_size=1, max_size=3))
    def check_variants(variant_by_position):
        assert_decoders_agree(form, [valid_payload, serialize_variants(variant_by_position)], routes)

    def serialize_variants(variant_by_position):
        positions = iter(range(100))
        return serialize_parts(
            parts, lambda value: list_varint_variants(value)[variant_by_position.get(next(positions), 0)]
        )

    single_variants = [serialize_variants({position: variant}) for position in range(30) for variant in range(25)]
    assert_decoders_agree(form, [valid_payload, *single_variants], routes)
    check_variants()


@pytest.mark.parametrize(
    "route", [{}, {"label_value": "fraud"}, {"label_only": True}, {"features": ["amount"], "id": "@key"}]
)
@pytest.mark.parametrize("labels", [["none", "fraud"], [0, 1], [False, True], [0.0, 1.5]])
def test_missing_labels_decode_identically(route, labels):
    routes = [{"features": ".", "missing_labels": ["none", 0, False]} | route]
    payloads = [orjson.dumps({"id": row, "amount": row / 2, "y": labels[row % 2]}) for row in range(8)]
    assert assert_decoders_agree(JSON, payloads, routes) == (0 if type(labels[0]) is float else 8)
    content = decode(payloads[:1], [b"a"], Policy(routes=routes))
    assert (list(content.batch.labels.values()), content.batch.invalid, content.label_only) == ([None], {}, [])


def test_an_ambiguous_enum_label_in_a_descriptor_file_is_refused_at_the_start(tmp_path):
    file = text_format.Parse(PROTO.replace("OUTCOME_UNSPECIFIED", "LEGIT"), descriptor_pb2.FileDescriptorProto())
    path = tmp_path / "payment.desc"
    path.write_bytes(descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString())
    with pytest.raises(DriftwellError, match="missing_labels"):
        ValueDecoder(Settings(protobuf_descriptor_file=path, protobuf_message="Payment", routes=[{"label": "outcome"}]))


def test_a_repeated_avro_field_name_decodes_identically():
    fields = [{"name": name, "type": "long"} for name in ("a", "a", "y")]
    form = avro.from_registry(Schema("AVRO", json.dumps({"type": "record", "name": "R", "fields": fields}), {}))
    assert_decoders_agree(form, [b"\0\0\0", b"\2\4\6"], [{"features": "."}])


numbers = st.from_regex(rb"-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,20})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)


@settings(max_examples=50)
@given(st.lists(numbers | st.floats(1e-60, 1e60).map(lambda number: repr(number).encode()), min_size=20))
def test_a_number_is_the_nearest_float(texts):
    leaves = scanned(JSON, texts)
    for text, first in zip(texts, leaves.firsts.tolist(), strict=True):
        assert first == GAVE_UP or repr(leaves.value(first)) == repr(orjson.loads(text))


def test_protobufs_fields_mean_what_a_user_expects(descriptors):
    decoder = ValueDecoder(Settings(protobuf_descriptor_file=descriptors, protobuf_message="shop.Payment"))
    payment = payment_class(decoder._unframed)
    full = payment(
        id=7, iban="", at={"seconds": 10, "nanos": 5 * 10**8}, note={}, outcome="FRAUD", tags=["a"], raw=b"\xff", tip=0
    ).SerializeToString()
    values = [b"", full, b"\0\0\0\0\x09\x02\x02" + full, payment(outcome=5, card={}).SerializeToString(), b'{"y": 1}']
    empty, found, framed, unknown, plain, junk = decoder.decode([*values, b"\x08"], {})
    zeros = {"id": 0, "amount": 0.0, "online": False, "items": 0}
    assert parse(empty) == zeros
    set_fields = {
        "id": 7,
        "iban": "",
        "at": 10.5,
        "note": "",
        "outcome": "FRAUD",
        "tags": ["a"],
        "raw": "/w==",
        "tip": 0,
    }
    assert parse(found) == parse(framed) == zeros | set_fields
    assert (parse(unknown), parse(plain)) == (zeros | {"outcome": "5", "card": {"age": 0}}, {"y": 1})
    with pytest.raises(DriftwellError, match=r"not a valid Protobuf shop\.Payment"):
        parse(junk)


def test_a_wrong_descriptor_file_or_message_is_named(descriptors, tmp_path):
    with pytest.raises(DriftwellError, match=r"one of the file's messages: shop\.Card, shop\.Payment"):
        ValueDecoder(Settings(protobuf_descriptor_file=descriptors))
    (source := tmp_path / "payment.proto").write_text('syntax = "proto3"; message Payment {}')
    with pytest.raises(DriftwellError, match="is not what `protoc"):
        ValueDecoder(Settings(protobuf_descriptor_file=source))
