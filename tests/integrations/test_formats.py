import json

from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionToolMessageParam
from openai.types.responses import FunctionToolParam
from openai.types.responses.response_input_param import FunctionCallOutput
from pydantic import TypeAdapter

from airlock import Airlock
from airlock.integrations import formats

guard = Airlock()


@guard
def double(x: int) -> dict:
    """Double a number."""
    return {"double": 2 * x}


def test_the_openai_forms_are_those_of_its_client():
    tools, response = guard.tools(), guard.call("double", {"x": 2})
    for kind, value in [
        (ChatCompletionFunctionToolParam, *formats.openai_chat_tools(tools)),
        (ChatCompletionToolMessageParam, formats.openai_chat_result("1", response)),
        (FunctionToolParam, *formats.openai_responses_tools(tools)),
        (FunctionCallOutput, formats.openai_responses_result("1", response)),
    ]:
        assert TypeAdapter(kind).validate_python(value) == value


def test_a_definition_is_a_copy():
    (tool,) = formats.anthropic_tools(guard.tools())
    assert (tool["name"], tool["description"]) == ("double", "Double a number.")
    assert tool["input_schema"]["properties"].pop("x") == {"type": "integer"}
    assert "x" in guard.tools()[0].input_schema["properties"]


def test_a_result_is_bare_unless_there_is_more_to_tell():
    calls = ({"x": 2}, {"x": 2, "ghost": 1}, {"x": "2"})
    blocks = [formats.anthropic_result("1", guard.call("double", args)) for args in calls]
    bare, stripped, refused = (json.loads(block["content"]) for block in blocks)
    assert [block["is_error"] for block in blocks] == [False, False, True]
    assert bare == stripped["result"] == {"double": 4} and stripped["stripped_args"] == ["ghost"]
    assert refused["suggested_args"] == {"x": 2}
