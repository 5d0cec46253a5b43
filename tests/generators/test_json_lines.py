import pytest

from driftwell.generators import Messages, SourceError, open_source


@pytest.fixture
def messages(save):
    return lambda content, **options: next(open_source(save(content, "a.jsonl"), **options).chunks())


def test_messages_pass_through_and_give_up_their_key(messages):
    lines = b'{"id": "t1", "y": 1}\r\n\n{"key":"shop","x":[1.5]}\n{"x": \xff\n[1]\n'
    assert messages(b"\xef\xbb\xbf" + lines) == Messages(
        [b'{"id": "t1", "y": 1}', b'{"x":[1.5]}', b'{"x": \xff', b"[1]"], [None, b"shop", None, None]
    )


def test_flat_rows_take_their_label_by_name_whatever_the_order(messages):
    assert messages('{"x":1}\n{"x":NaN,"y":2.0}\n{"y":3,"x":4}\noops\n').values == [
        b'{"x":{"x":1},"y":null}',
        b'{"x":{"x":null},"y":2}',
        b'{"x":{"x":4},"y":3}',
        b"oops",
    ]


def test_quoted_numbers_are_numbers_only_in_a_file_that_quotes_them_all(messages):
    assert messages('{"a":"1.5","n":"2","y":"7"}\n{"a":"n/a","n":"3","y":"8"}').values == [
        b'{"x":{"a":1.5,"n":2.0},"y":"7"}',
        b'{"x":{"a":null,"n":3.0},"y":"8"}',
    ]
    assert messages('{"a":1.5,"mcc":"5411","y":1}').values == [b'{"x":{"a":1.5,"mcc":"5411"},"y":1}']
    assert messages('{"a":"1.5","mcc":"5411","y":1}', categorical=["mcc"]).values == [
        b'{"x":{"a":1.5,"mcc":"5411"},"y":1}'
    ]


def test_the_target_is_found_in_any_letter_case(messages):
    assert messages('{"Kind":"a","size":0.5}', target="kind").values == [b'{"x":{"size":0.5},"y":"a"}']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a":1,"b":0.5}', "looks continuous"),
        ('{"a":1,"b":1}\n{"a":-Infinity,"b":1}', "line 2, column 'a': -inf is infinite"),
        ('[\n{"a":1,"b":1},\n{"a":1,"b":1}\n]', "one JSON object a line"),
        ('{\n"a": 1\n}', "one JSON object a line"),
    ],
)
def test_a_fault_is_named(messages, text, message):
    with pytest.raises(SourceError, match=message):
        messages(text)
