"""What is particular to tools that a JSON Schema describes."""

from datetime import date

import pytest

from airlock import Airlock
from airlock.arguments import from_schema
from airlock.core.errors import SetupError

INT, STR = {"type": "integer"}, {"type": "string"}


def record(**properties):
    return {"type": "object", "properties": properties}


def send(schema, args, **facts):
    guard = Airlock()
    guard.tool(name="tool", input_schema=schema, **facts)(lambda **keywords: keywords)
    return guard.call("tool", args)


@pytest.mark.parametrize(
    ("schema", "kept"),
    [
        (record(a=INT), "a"),
        (record(), ""),
        (record(a=INT) | {"additionalProperties": False}, "a"),
        (record(a=INT) | {"required": ["b"]}, "ab"),
        (record(a=INT) | {"additionalProperties": INT}, "abz"),
        ({"type": "object"}, "abz"),
        ({"allOf": [record(a=INT), record(b=INT)]}, "ab"),
        ({"type": "object", "anyOf": [record(a=INT), record(b=INT)]}, "ab"),
        ({"anyOf": [record(a=STR), {"type": "object"}]}, "abz"),
        ({"$ref": "#/$defs/a~1b", "$defs": {"a/b": record(a=INT)}}, "a"),
        ({"$ref": "#it", "$defs": {"x": record(a=INT) | {"$anchor": "it"}}}, "a"),
        ({"patternProperties": {"^[ab]$": INT}, "additionalProperties": False}, "ab"),
        (record(a=INT) | {"if": {"required": ["a"]}, "then": record(b=INT)}, "ab"),
    ],
)
def test_which_arguments_are_unknown(schema, kept):
    assert "".join(send(schema, {"a": 1, "b": 2, "z": 3}).result) == kept


def test_a_nested_object_that_lists_nothing_takes_anything():
    args = {"a": {"x": 1}, "b": {"x": 1}}
    assert send(record(a={"type": "object"}, b=record()), args).result == args


def test_names():
    assert from_schema(record(a=INT)).names == ["a"]
    assert from_schema({"type": "object", "additionalProperties": True}).names is None


@pytest.mark.parametrize(
    ("draft", "keyword"),
    [
        ("http://json-schema.org/draft-07/schema#", "items"),
        ("https://json-schema.org/draft/2020-12/schema", "prefixItems"),
    ],
)
def test_tuples_in_both_drafts(draft, keyword):
    schema = record(pair={"type": "array", keyword: [INT, STR]}) | {"$schema": draft}
    assert send(schema, {"pair": ["1", 2]}).suggested_args == {"pair": [1, "2"]}


def test_only_defaults_that_the_schema_accepts_are_filled_in():
    schema = record(a=INT | {"default": 1}, b=STR | {"default": None}, c=STR)
    assert send(schema, {}).result == {"a": 1}
    assert send(schema | {"maxProperties": 1}, {"c": ""}).result == {"c": ""}


def test_a_default_is_not_shared_between_calls():
    @Airlock().tool(input_schema=record(seen={"type": "array", "default": []}))
    def tool(seen):
        seen.append(1)
        return seen

    assert tool() == tool() == [1]


def test_a_value_that_fits_two_branches_of_one_of_is_refused():
    assert send(record(a={"oneOf": [INT, {"type": "number"}]}), {"a": 1}).fix_hints


def test_python_values_become_json_data():
    schema = record(day=STR, pair={"type": "array"})
    result = send(schema, {"day": date(2027, 3, 1), "pair": (1, 2)}).result
    assert result == {"day": "2027-03-01", "pair": [1, 2]}


def test_a_lone_surrogate_does_not_get_past_a_rule():
    for rule in ({"pattern": "^a$"}, {"enum": ["a"]}, {"minLength": 9}):
        assert send(record(a=STR | rule), '{"a": "\\ud800"}').code == "invalid_arguments"


def test_an_injected_parameter_leaves_the_schema():
    schema = record(key=INT, a=INT) | {"required": ["key", "a"]}
    assert from_schema(schema, ["key"]).schema == record(a=INT) | {"required": ["a"]}
    assert send(schema, {"a": 1}, inject={"key": lambda _: 7}).result == {"a": 1, "key": 7}
    assert "key" in schema["properties"]


@pytest.mark.parametrize(
    "schema",
    [
        record(a={"type": "int"}),
        record(a={"$ref": "#/$defs/nowhere"}),
        record(a={"$ref": "http://127.0.0.1:1/schema.json"}),
        record(a={"pattern": "("}),
        {"type": "array"},
        "object",
    ],
)
def test_a_wrong_schema_raises_at_decoration(schema):
    with pytest.raises(SetupError, match="input_schema"):
        send(schema, {})
