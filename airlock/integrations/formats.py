"""For a hand-written loop: tools and responses, as the model providers' APIs take them."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from airlock.core.plain import to_json
from airlock.core.response import AirlockResponse
from airlock.core.tool import Tool

Data = dict[str, Any]


def openai_chat_tools(tools: Iterable[Tool]) -> list[Data]:
    """`tools=` of the Chat Completions API."""
    return [{"type": "function", "function": _define(tool, "parameters")} for tool in tools]


def openai_chat_result(tool_call_id: str, response: AirlockResponse) -> Data:
    """A message of the Chat Completions API."""
    return {"role": "tool", "tool_call_id": tool_call_id, "content": _text(response)}


def openai_responses_tools(tools: Iterable[Tool]) -> list[Data]:
    """`tools=` of the Responses API, whose strict mode would make every parameter required."""
    return [{"type": "function", **_define(tool, "parameters"), "strict": False} for tool in tools]


def openai_responses_result(call_id: str, response: AirlockResponse) -> Data:
    """An input item of the Responses API."""
    return {"type": "function_call_output", "call_id": call_id, "output": _text(response)}


def anthropic_tools(tools: Iterable[Tool]) -> list[Data]:
    """`tools=` of the Messages API."""
    return [_define(tool, "input_schema") for tool in tools]


def anthropic_result(tool_use_id: str, response: AirlockResponse) -> Data:
    """A content block of the Messages API, for the next user message."""
    block = {"type": "tool_result", "tool_use_id": tool_use_id, "content": _text(response)}
    return block | {"is_error": not response.ok}


def _define(tool: Tool, key: str) -> Data:
    schema = {"type": "object", "properties": {}} | deepcopy(tool.input_schema)
    return {"name": tool.name, "description": tool.description, key: schema}


def _text(response: AirlockResponse) -> str:
    """The bare result, unless there is more to tell."""
    if not response.ok or response.fix_hints:
        return str(response)
    return response.result if isinstance(response.result, str) else to_json(response.result)
