"""The rules that hold alike for a signature and for the JSON Schema of that signature."""

import copy
import json
import logging
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from airlock import Airlock, AirlockConfig


class Filter(BaseModel):
    tag: str
    max_price: float = 10


class Text(BaseModel):
    type: Literal["text"]
    text: str


class Image(BaseModel):
    type: Literal["image"]
    width: int


class Tree(BaseModel):
    value: int
    children: list["Tree"] = []


def search(
    query: str,
    limit: Annotated[int, Field(le=100)] = 10,
    amount: float = 0,
    dry_run: bool = False,
    state: Literal["active", "closed"] = "active",
    level: Literal[1, 2] = 1,
    tags: list[str] | None = None,
    ids: list[int] | None = None,
    filter: Filter | None = None,
    either: str | dict = "",
    block: Text | Image | None = None,
    tagged: Annotated[Text | Image, Field(discriminator="type")] | None = None,
    tree: Tree | None = None,
):
    return {name: v.model_dump() if isinstance(v, BaseModel) else v for name, v in locals().items()}


def sender(door, tool=search, **settings):
    guard = Airlock(**settings)
    if door == "signature":
        guard.tool(name="search")(tool)
    else:
        described = Airlock()
        described(tool)
        guard.tool(name="search", input_schema=described.tools()[0].input_schema)(lambda **a: a)
    return lambda **args: guard.call("search", {"query": "q"} | args)


@pytest.fixture(params=["signature", "schema"])
def door(request):
    return request.param


@pytest.fixture
def send(door):
    return sender(door)


@pytest.mark.parametrize(
    ("name", "sent", "received"),
    [
        ("limit", 5.0, 5),
        ("level", 2.0, 2),
        ("ids", [1.0, 2], [1, 2]),
        ("tags", '["a", "b"]', ["a", "b"]),
        ("filter", '{"tag": "a", "max_price": 1}', {"tag": "a", "max_price": 1}),
        ("query", '{"tag": "a"}', '{"tag": "a"}'),
        ("either", '{"tag": "a"}', '{"tag": "a"}'),
        ("either", {"any": {"thing": 1}}, {"any": {"thing": 1}}),
        ("tags", None, None),
    ],
)
def test_json_forms_run(send, name, sent, received):
    result = send(**{name: sent}).result
    assert result[name] == received
    assert type(result[name]) is type(received)


def test_defaults_are_filled_in(send):
    assert send().result["limit"] == 10


@pytest.mark.parametrize(
    ("sent", "repaired"),
    [
        ({"limit": "5"}, {"limit": 5}),
        ({"amount": "1.5"}, {"amount": 1.5}),
        ({"dry_run": "true"}, {"dry_run": True}),
        ({"query": 5}, {"query": "5"}),
        ({"level": "2"}, {"level": 2}),
        ({"tags": "a b"}, {"tags": ["a b"]}),
        ({"tags": "['a', 'b']"}, {"tags": ["a", "b"]}),
        ({"ids": "5"}, {"ids": [5]}),
        ({"ids": '["5"]'}, {"ids": [5]}),
        ({"limit": None}, {}),
        ({"state": "CLOSED"}, {"state": "closed"}),
        ({"state": "closd"}, {"state": "closed"}),
        ({"dryrun": True}, {"dry_run": True}),
        ({"dryRun": "true"}, {"dry_run": True}),
        ({"lmit": 1, "ghost": 1}, {"limit": 1}),
        ({"filter": {"tag": 1, "maxPrice": 2}}, {"filter": {"tag": "1", "max_price": 2}}),
        ({"block": {"type": "image", "width": "3"}}, {"block": {"type": "image", "width": 3}}),
        ({"tagged": {"type": "text", "text": 3}}, {"tagged": {"type": "text", "text": "3"}}),
        ({"tagged": {"type": "Text", "text": "a"}}, {"tagged": {"type": "text", "text": "a"}}),
    ],
)
def test_an_evident_repair_is_suggested_and_passes(send, sent, repaired):
    before = copy.deepcopy(sent)
    response = send(**sent)
    assert response.code == "invalid_arguments"
    assert json.dumps(response.suggested_args) == json.dumps({"query": "q"} | repaired)
    assert send(**response.suggested_args).ok
    assert sent == before


@pytest.mark.parametrize(
    ("sent", "hint"),
    [
        ({"limit": "many"}, "limit: Expected int, got str. Try: limit=0"),
        ({"limit": True}, "limit: Expected int, got bool"),
        ({"limit": 1.5}, "limit: Expected int, got float"),
        ({"limit": "007"}, "limit: Expected int, got str"),
        ({"limit": 500}, "100"),
        ({"limit": "500"}, "100"),
        ({"level": True}, "level: Expected one of 1, 2, got bool"),
        ({"amount": True}, "amount: Expected float, got bool"),
        ({"amount": float("nan")}, "amount: Expected a finite number"),
        ({"either": {"a": [float("inf")]}}, "Expected a finite number"),
        ({"amount": "NaN"}, "amount: Expected float"),
        ({"amount": "0.12345678901234567890123"}, "amount: Expected float"),
        ({"query": None}, "query: Expected str, got None"),
        ({"tags": "a, b"}, "tags: Expected list or None, got str"),
        ({"tags": '["a"'}, "tags: Expected list or None, got str"),
        ({"ids": "abc"}, "ids: Expected list or None, got str"),
        ({"state": "inactive"}, 'state: Expected one of "active", "closed"'),
        ({"filter": {}}, "filter.tag: Missing required parameter"),
        ({"filter": '{"tag": "a", "tag": "b"}'}, "filter: Expected dict or None"),
        ({"dry": True}, "Did you mean 'dry_run'?"),
        ({"tree": {"value": 1, "children": [{"value": []}]}}, "tree.children[0].value: Expected"),
    ],
)
def test_no_value_is_invented(send, sent, hint):
    response = send(**sent)
    assert response.code == "invalid_arguments"
    assert any(hint in line for line in response.fix_hints), response.fix_hints
    assert "suggested_args" not in response


def test_one_refusal_lists_every_error(door):
    response = sender(door, unknown_args_mode="block")(limit="x", state=3, ghost=True)
    assert {tuple(e["loc"]) for e in response.validation_errors} == {
        ("limit",),
        ("state",),
        ("ghost",),
    }
    assert response.fix_hints[-1] == "Remove unknown parameters: ghost"
    assert response.blocked_args == ["ghost"]


def test_coerce_applies_only_lossless_conversions(door):
    send = sender(door, config=AirlockConfig(coerce=True))
    result = send(query=5, limit="5", dry_run="false", ids=["1"]).result
    assert [result[n] for n in ("query", "limit", "dry_run", "ids")] == ["5", 5, False, [1]]
    assert not any(send(**sent).ok for sent in ({"limit": True}, {"tags": "a"}, {"limit": "1.5"}))


@pytest.mark.parametrize(
    ("mode", "blocked", "stripped"),
    [
        ("block", ["filter.colour", "toolCallId"], []),
        ("strip_and_log", [], ["filter.colour", "toolCallId"]),
        ("strip_silent", [], []),
    ],
)
def test_unknown_arguments_follow_the_mode_at_any_depth(door, mode, blocked, stripped):
    send = sender(door, unknown_args_mode=mode)
    response = send(filter={"tag": "a", "colour": "red"}, toolCallId="1")
    assert (sorted(response.blocked_args), sorted(response.stripped_args)) == (blocked, stripped)
    assert response.ok == (not blocked)
    assert "colour" not in str(response.result or response.suggested_args)
    assert not send(dryrun=True).ok


def test_a_near_miss_of_a_parameter_that_was_given_is_only_unknown(send):
    assert send(dry_run=True, dryrun=False).result["dry_run"] is True


def test_a_name_that_a_client_always_adds_is_logged_once(door, send, caplog):
    name = f"call_id_from_{door}"
    with caplog.at_level(logging.WARNING, "airlock"):
        assert all(send(**{name: number}).ok for number in range(3))
    assert sum(name in record.getMessage() for record in caplog.records) == 1


def test_refusals_stay_small(door):
    send = sender(door, unknown_args_mode="block")
    for sent in (
        {"ids": ["x"] * 10_000},
        {"ids": ["1"] * 10_000},
        {f"made_up_{number}": 1 for number in range(10_000)},
        {"k" * 100_000: 1, "limit": "x" * 100_000, "state": "y" * 100_000},
    ):
        response = send(**sent)
        assert response.code == "invalid_arguments"
        assert len(str(response)) < 6000


def test_a_large_call_gets_no_suggestion(send):
    assert "suggested_args" not in send(query="é" * 1100, limit="5")


def test_hints_repeat_no_value_but_the_suggestion_does(send):
    response = send(tags="ada@example.com", query=4111111111111111)
    assert response.pop("suggested_args") == {
        "query": "4111111111111111",
        "tags": ["ada@example.com"],
    }
    assert "ada@" not in str(response)
    assert "4111" not in str(response)


class AllOf(BaseModel):
    of: list["AllOf | AnyOf"]
    op: Literal["all"] = "all"


class AnyOf(BaseModel):
    of: list["AllOf | AnyOf"]
    op: Literal["any"] = "any"


def test_a_deep_recursive_union_is_answered(door):
    def match(condition: AllOf | AnyOf): ...

    def nested(levels, innermost):
        return {"of": [nested(levels - 1, innermost)] if levels else innermost, "op": "any"}

    send = sender(door, match)
    assert send(condition=nested(30, [])).ok
    assert send(condition=nested(30, [1])).code == "invalid_arguments"
    assert send(condition=nested(2, [1])).fix_hints[0].startswith("condition.of[0].of[0].of[0]: ")


NAMES = st.sampled_from([*search.__annotations__, "tag", "type", "text", "value", "Limit", "x"])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from(["5", "true", "[1]", "{}", "Active", "text", '{"tag": "a"}']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)


def test_both_kinds_of_tool_agree_on_any_call():
    senders = [sender(door, unknown_args_mode="block") for door in ("signature", "schema")]

    @settings(max_examples=500, derandomize=True, deadline=None, database=None)
    @given(st.dictionaries(NAMES, VALUES, max_size=2))
    def agree(args):
        responses = [send(**args) for send in senders]
        assert responses[0].code == responses[1].code
        for send, response in zip(senders, responses, strict=True):
            assert response.ok or (response.code == "invalid_arguments" and response.fix_hints)
            assert response.suggested_args is None or send(**response.suggested_args).ok

    agree()


def test_one_object_for_a_list_of_them(door):
    def tool(query: str, filters: list[Filter]): ...

    response = sender(door, tool)(filters={"tag": "a"})
    assert response.suggested_args == {"query": "q", "filters": [{"tag": "a"}]}
    assert response.stripped_args == []


def mail(query: str, cc: str = "", mode: Literal["enable", "read"] = "read"): ...


@pytest.mark.parametrize("sent", [{"bcc": "ada"}, {"mode": "unable"}])
def test_another_word_is_not_suggested(door, sent):
    response = sender(door, mail)(**sent)
    assert "Did you mean" in response.fix_hints[0]
    assert "suggested_args" not in response


def test_a_mistyped_letter_in_a_short_word(door):
    assert sender(door, mail)(mode="reed").suggested_args == {"query": "q", "mode": "read"}


def test_a_tool_that_takes_any_name_does_not_swallow_a_parameter(door):
    def tool(query: str, dry_run: bool = False, id: int = 0, **options): ...

    send = sender(door, tool)
    assert send(dryRun=True).suggested_args == {"query": "q", "dry_run": True}
    assert send(dryRun=True, dry_run=None).suggested_args == {"query": "q", "dry_run": True}
    assert send(dryRun=True, dry_run=True).ok
    assert send(dry=True, _id=1, ids=[1]).ok
