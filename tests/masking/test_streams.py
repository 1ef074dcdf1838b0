import contextlib
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airlock import Airlock, AirlockConfig, mask
from tests.masking.samples import CARD, HARMLESS, TEXTS, TOKENS, shape, unmarked

SAMPLES = [unmarked(text) for _, text in TEXTS] + HARMLESS + list(TOKENS.values())
GAPS = [" ", "\n", ", ", ". ", "\r\n", '" ', " and then "]
texts = st.lists(st.tuples(st.sampled_from(SAMPLES), st.sampled_from(GAPS)), max_size=6).map(
    lambda pairs: "".join(itertools.chain(*pairs))
)
keys = st.sampled_from(["a", "password", "card", "phone", "token", "id", "value", "name", "ssn"])
leaves = (
    texts
    | st.text('"\\\n :=,')
    | st.sampled_from(
        [int(CARD), -int(CARD), 4155552671, 1.5e300, None, "password=", "password: '"]
    )
)
documents = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8
)


def streamed(items, **settings):
    @Airlock(AirlockConfig(**settings))
    def stream():
        yield from items

    return stream()


def cut(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


@pytest.mark.parametrize("text", SAMPLES)
def test_one_character_at_a_time(text):
    for form in (text, json.dumps([text])):
        assert "".join(streamed(form)) == mask(form)


@given(texts | documents.map(json.dumps), st.integers(1, 40), st.booleans())
def test_any_cut_gives_the_same_text(text, size, binary):
    whole = text.encode() if binary else text
    items = list(streamed(cut(whole, size)))
    assert len(items) == len(cut(whole, size))
    assert whole[:0].join(items) == mask(whole)


@given(documents, st.sampled_from([None, 1]), st.booleans())
def test_json_stays_valid(document, indent, escaped):
    text = json.dumps([document], indent=indent, ensure_ascii=escaped)
    assert len(json.loads(mask(text))) == 1


@given(texts | documents | documents.map(json.dumps))
def test_masking_twice_changes_nothing(value):
    masked = mask(value)
    assert mask(masked) == masked


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SSN 536-22-1478. 555 0134(mobile", "SSN <US_SSN>. <PHONE>(mobile"),
        ("536-22-1478.0044 20 7946 0958", "<US_SSN>.<PHONE>"),
        (f"{CARD}.{TOKENS['telegram']}", "<CREDIT_CARD>.<SECRET>"),
        (TOKENS["entra"] * 6, "<SECRET>"),
    ],
)
def test_a_finding_does_not_hide_its_neighbour(text, expected):
    assert shape(mask(text)) == shape("".join(streamed(text))) == expected


@pytest.mark.parametrize("password", ["密码hunter2", "hunter2비밀x"])
@pytest.mark.parametrize(
    "place",
    [
        "db://ada:{}@host/shop",
        "db://用户:{}@host/shop",
        "ada:{}@tcp(db:3306)/shop",
        "mysql -u root -p{} shop",
        'db.setPassword("{}");',
    ],
)
def test_a_password_in_a_script_without_spaces_is_held_whole(place, password):
    assert shape("".join(streamed(place.format(password)))) == place.format("<SECRET>")


def test_such_a_password_in_a_tag():
    assert shape("".join(streamed("<pwd>hunter2비밀x</pwd>"))) == "<pwd><SECRET></pwd>"


@pytest.mark.parametrize("size", [7, 1000, 1 << 20])
def test_a_wide_heading_labels_every_row_of_a_long_table(size):
    heading = "id,password," + ",".join(f"column{n}" for n in range(100))
    rows = [f"{n},word{'s' * (n % 9)}" + "," * 100 for n in range(700)]
    masked = shape("".join(streamed(cut("\n".join([heading, *rows]), size))))
    assert masked.split("\n") == [heading, *(f"{n},<SECRET>" + "," * 100 for n in range(700))]


def test_a_table_that_follows_another_at_once():
    text = "user\tapi_key\nada\tabc\nINSERT INTO t (a, password)\nVALUES (1, 'letmein');"
    expected = text.replace("abc", "<SECRET>").replace("letmein", "<SECRET>")
    for size in range(1, len(text) + 1):
        assert shape("".join(streamed(cut(text, size)))) == expected


def test_a_number_in_json_becomes_a_string():
    inner = json.dumps({"n": int(CARD)})
    text = json.dumps({"n": int(CARD), "all": [int(CARD)], "say": f"[{CARD}]", "inner": inner})
    masked = json.loads(shape(mask(text)))
    assert json.loads(masked.pop("inner")) == {"n": "<CREDIT_CARD>"}
    assert masked == {"n": "<CREDIT_CARD>", "all": ["<CREDIT_CARD>"], "say": "[<CREDIT_CARD>]"}


def test_an_own_pattern_cannot_break_json():
    tool = Airlock(AirlockConfig(mask_patterns={"tag": r"T-\S+"}))(lambda: '{"a":"T-1","b":2}')
    assert shape(tool()) == '{"a":"<TAG>","b":2}'


def test_a_finding_goes_into_the_first_of_its_items():
    items = streamed(["Card 4111 11", "11 1111", " 1111 is", " fine", {"to": "ada@example.com"}])
    assert (
        shape(str(list(items))) == "['Card <CREDIT_CARD>', '', ' is', ' fine', {'to': '<EMAIL>'}]"
    )


@pytest.mark.parametrize(
    "item", ["Plain words ", "line 1234567\n", "the token is kept. \n", "你好。"]
)
def test_what_cannot_start_a_finding_is_not_held(item):
    source = iter([item, "next"])
    assert next(streamed(source)) == item
    assert list(source) == ["next"]


def test_long_text_is_masked_as_short_text_is():
    line = " and then\n".join(SAMPLES) + "\n"
    assert mask(line * 40) == mask(line) * 40


def test_a_long_quoted_secret_is_held_to_its_end():
    text = json.dumps({"password": "correct horse " * 200})
    assert shape("".join(streamed(cut(text, 5)))) == '{"password": "<SECRET>"}'


def test_a_line_that_never_ends_is_not_held_for_ever():
    assert next(streamed(itertools.repeat("x" * 50_000))) == "x" * 50_000


def test_a_stream_is_cut_as_a_whole():
    items = list(streamed(["one two ", "three four ", "five "], max_output_chars=10))
    assert items == ["one two ", "th… [truncated to 10 characters]"]


def test_a_returned_iterator_is_lazy_and_masks_its_failure():
    def rows():
        yield {"to": "ada@example.com"}
        raise KeyError("bob@example.com")

    result = Airlock()(lambda: {"rows": rows()})()["rows"]
    assert shape(next(result)["to"]) == "<EMAIL>"
    with pytest.raises(KeyError, match="EMAIL_") as caught:
        next(result)
    assert caught.value.__context__ is None


async def test_a_returned_async_iterator():
    async def chunks():
        yield "ada@exa"
        yield "mple.com!"

    async with contextlib.aclosing(Airlock()(lambda: chunks())()) as result:
        assert [shape(item) async for item in result] == ["<EMAIL>", "!"]
